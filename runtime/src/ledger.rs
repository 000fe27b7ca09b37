//! What a runtime needs from the world above it: a place for its record, its secrets, and listeners for its news.

use async_trait::async_trait;
use jiff::Timestamp;
use lifeboat_protocol::{
    ActionId, CheckpointId, ConversationId, Error, Result, RuntimeId, Scope,
    event::RecoveryAttempt,
    message::Secrets,
    observation::{Live, Loss, Recovery},
    state::{RuntimeSpec, RuntimeStatus},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{engine::Layout, policy::notices::Notices};

#[async_trait]
pub trait Ledger: Send + Sync + 'static {
    async fn save(&self, record: &Record) -> Result<()>;

    /// Asked at every connection, because a guest holds secrets only in memory.
    async fn secrets(&self, runtime: RuntimeId) -> Result<Vec<(Scope, Secrets)>>;

    /// Returns once the news is in the logs of the runtime's conversations.
    async fn report(&self, runtime: RuntimeId, news: News);

    /// Must not block. `scope` is the guest's word, so it may name another runtime's conversation.
    fn live(&self, runtime: RuntimeId, scope: Scope, live: Live);
}

#[derive(Debug, Clone)]
pub enum News {
    Recovery {
        attempt: RecoveryAttempt,
        under_way: Vec<(Scope, ActionId)>,
    },
    /// A recovery or a wake-up has ended, and actions run again.
    Ready,
    Checkpoint(Option<CheckpointId>),
    GaveUp(Error),
}

/// All that a later server needs to take a runtime over. It is stored, so fields are only ever added, with defaults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: RuntimeId,
    pub created_at: Timestamp,
    pub origin: Option<Origin>,
    /// The conversation that it is deleted with.
    pub owner: Option<ConversationId>,
    /// The image's name as it was asked for.
    pub image: String,
    pub spec: RuntimeSpec,
    pub layout: Layout,
    pub status: RuntimeStatus,
    pub container: String,
    /// Counts container starts.
    pub generation: u64,
    /// The guest's `Welcome::life`.
    pub(crate) life: String,
    /// The journal's epoch.
    pub epoch: String,
    /// The latest commit, which a migration starts from when the container is gone.
    pub(crate) saved_image: Option<String>,
    /// Packages were installed since that commit.
    #[serde(default)]
    pub(crate) checkpoint_due: bool,
    /// Losses of a recovery that has not ended yet. Kept here so that a dying server cannot forget them.
    pub(crate) unreported_losses: Vec<Loss>,
    pub(crate) notices: Notices,
    /// How often it has come back from a fault. A wake-up or a migration on request is none.
    #[serde(default)]
    pub recoveries: u64,
    /// When the latest of those ended, and its notice.
    #[serde(default)]
    pub last_recovery: Option<(Timestamp, Recovery)>,
}

/// The request that made something, so that a repeat of it finds the same thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// A digest of the idempotency key, its route and its caller.
    pub key: Uuid,
    /// A digest of the body.
    pub fingerprint: Uuid,
}

/// Every file of a runtime at one moment, and the settings that its forks inherit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub id: CheckpointId,
    pub runtime: RuntimeId,
    pub created_at: Timestamp,
    pub image: String,
    pub spec: RuntimeSpec,
    pub layout: Layout,
}
