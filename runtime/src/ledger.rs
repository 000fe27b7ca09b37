//! What a runtime needs from the world above it: a place for its record, its secrets, and listeners for its news.

use std::collections::BTreeMap;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use lifeboat_history::Change;
use lifeboat_protocol::{
    ActionId, CheckpointId, ConversationId, Error, Result, RuntimeId, Scope,
    api::ProjectSpec,
    event::RecoveryAttempt,
    message::{Entrypoint, Secrets},
    observation::{Cause, Live, Loss, Method, Recovery},
    state::{RuntimeSpec, RuntimeStatus},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    EngineIdentity, JournalMark, Pipes,
    engine::{ContainerPlan, Layout, Membership, Owner, Purpose, normal_path},
    policy::{
        account::{Files, Restoration},
        notices::Notices,
    },
};

#[async_trait]
pub trait Ledger: Send + Sync + 'static {
    async fn save(&self, record: &Record) -> Result<()>;

    /// Stores it beside any of another reason. A deletion takes its owner's record away in the same commit.
    async fn note_removal(&self, removal: Removal) -> Result<()>;

    async fn removals(&self) -> Result<Vec<Removal>>;

    async fn forget_removals(&self, removals: &[Removal]) -> Result<()>;

    /// The gravest that holds for one of these actions. Only the outcomes of the `unacknowledged` are read.
    async fn lacks(&self, actions: &[(Scope, ActionId)], unacknowledged: &[ActionId]) -> Result<Lack>;

    /// Asked at every connection, because a guest holds secrets only in memory.
    async fn secrets(&self, runtime: RuntimeId) -> Result<Vec<(Scope, Secrets)>>;

    /// For a runtime that has a network policy: the certificates that its programs are to trust, in PEM.
    async fn authorities(&self, record: &Record) -> Result<String>;

    /// Such a runtime's guest has been greeted, so the connections of its proxy can be taken. Must not block.
    fn serve_proxy(&self, runtime: RuntimeId, pipes: Arc<Pipes>);

    /// Returns once the news is in the logs of the runtime's conversations.
    async fn report(&self, runtime: RuntimeId, news: News);

    /// Must not block. `scope` is the guest's word, so it may name another runtime's conversation.
    fn live(&self, runtime: RuntimeId, scope: Scope, live: Live);
}

/// What the store lacks of an action that a guest has started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lack {
    Nothing,
    /// What it did. Its conversation is gone, which a deletion explains too, or its outcome says that it never started.
    Work,
    /// The action alone, so the store has gone back.
    Action,
}

#[derive(Debug, Clone)]
pub enum News {
    Recovery {
        attempt: RecoveryAttempt,
        under_way: Vec<(Scope, ActionId)>,
    },
    /// A recovery or a wake-up has ended, and actions run again.
    Ready,
    Checkpoint(CheckpointId),
    GaveUp(Error),
}

/// All that a later server needs to take a runtime over. It is stored, so fields are only ever added, with defaults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: RuntimeId,
    pub created_at: Timestamp,
    #[serde(rename = "origin")]
    pub request_key: Option<RequestKey>,
    /// The conversation that it was made for. It is deleted with the last conversation on it.
    pub owner: Option<ConversationId>,
    /// The name of the image that it was made from.
    pub image: String,
    /// Absent from a record that 0.1.0 wrote, until the runtime has been found in an engine.
    #[serde(default)]
    pub engine: Option<EngineIdentity>,
    /// Up to a minute behind `Runtime::last_used`.
    #[serde(default)]
    pub(crate) last_used: Option<Timestamp>,
    pub spec: RuntimeSpec,
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// Its entrypoint waits for its turn in its project.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_entrypoint_held: bool,
    pub status: RuntimeStatus,
    pub container: String,
    /// Counts container starts.
    pub generation: u64,
    /// The guest's `Welcome::life`.
    pub(crate) life: String,
    /// The journal's epoch.
    pub epoch: String,
    /// At most the number of claims that the journal has made. `None` if its guest keeps no log of them.
    #[serde(default)]
    pub(crate) claims: Option<u64>,
    /// Holds its packs, and its parent's if it is a fork. Absent from a record that 0.1.0 wrote.
    #[serde(default)]
    pub(crate) history_space: Option<Uuid>,
    /// Its root is read-only, and has files of its parent's that are not the image's.
    #[serde(default)]
    pub(crate) has_inherited_root: bool,
    /// An image with its files outside the kept paths: for an inherited root, or as 0.1.0 last committed them.
    pub(crate) saved_image: Option<String>,
    /// An action that was sent to the runtime itself has left a job or a command running, and the guest is busy still.
    #[serde(default)]
    pub has_own_work: bool,
    /// The step that its files must be made like before anything else is done.
    #[serde(default)]
    pub(crate) rewinding: Option<u64>,
    /// The latest rewinds that had a key, each stored with its intent.
    #[serde(default)]
    pub(crate) keyed_rewinds: Vec<KeyedRewind>,
    /// A container that is being given its files, and must not be taken for the runtime's own.
    #[serde(default)]
    pub(crate) successor: Option<String>,
    /// The engines that it was brought over from. What is left of it there is out of date.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_engines: Vec<EngineIdentity>,
    /// Losses of a recovery that has not ended yet. Kept here so that a dying server cannot forget them.
    pub(crate) unreported_losses: Vec<Loss>,
    /// The same for a change of container.
    #[serde(default)]
    pub(crate) unreported_replacement: Option<Replacement>,
    /// The same for what was restored.
    #[serde(default)]
    pub(crate) unreported_restoration: Restoration,
    /// Stands for work that a store which went back has no intent of, until a step covers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unknown_work: Option<Change>,
    pub(crate) notices: Notices,
    /// How often it has come back from a fault. A wake-up or a migration on request is none.
    #[serde(default)]
    pub recoveries: u64,
    /// When the latest of those ended, and its notice.
    #[serde(default)]
    pub last_recovery: Option<(Timestamp, Recovery)>,
}

impl Record {
    /// To be stored with an action's intent.
    pub fn journal_mark(&self) -> JournalMark {
        JournalMark { epoch: self.epoch.clone(), claims: self.claims }
    }

    pub(crate) fn history_space(&self) -> Uuid {
        self.history_space.unwrap_or(self.id.0)
    }

    /// Such a fork has an image of its own, which is named after it.
    pub(crate) fn runs_on_first_releases_checkpoint(&self) -> bool {
        self.layout.image.contains(&self.id.to_string())
    }

    /// Whether it had files of its own before it had a history.
    pub(crate) fn has_files_of_first_release(&self) -> bool {
        self.history_space.is_none()
    }

    /// Whether its root may differ from its image.
    pub fn has_own_root(&self) -> bool {
        !self.spec.read_only || self.has_inherited_root || self.runs_on_first_releases_checkpoint()
    }

    pub(crate) fn folders_in_memory(&self) -> Vec<String> {
        self.plan(&self.layout.image, Purpose::First).tmpfs().into_keys().collect()
    }

    /// The folders where a container of this runtime does not show its image.
    pub(crate) fn mount_points(&self) -> Vec<String> {
        let options = &self.spec.container;
        let shared = self.membership.iter().flat_map(|membership| &membership.shared).map(|mount| &mount.path);
        let others = options.tmpfs.keys().chain(options.host_mounts.iter().map(|mount| &mount.path)).chain(shared);
        self.layout.kept_paths.iter().cloned().chain(others.map(|path| normal_path(path))).collect()
    }

    pub fn keeps_shared_volumes(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.service.is_none())
    }

    /// `None` if nothing is to run, or not yet.
    pub fn entrypoint(&self) -> Option<Entrypoint> {
        let argv = self.layout.entrypoint.clone();
        (!argv.is_empty() && !self.is_entrypoint_held)
            .then_some(Entrypoint { argv, restart: self.spec.container.restart })
    }

    /// The notices after the first `count`, and how many there have been in all.
    pub fn notices_after(&self, count: u64) -> (Vec<Recovery>, u64) {
        (self.notices.during(count), self.notices.count())
    }

    pub(crate) fn plan<'a>(&'a self, image: &'a str, purpose: Purpose<'a>) -> ContainerPlan<'a> {
        let membership = self.membership.as_ref();
        ContainerPlan { runtime: self.id, image, layout: &self.layout, spec: &self.spec, membership, purpose }
    }
}

/// Why and how a runtime got a new container.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Replacement {
    pub cause: Cause,
    pub method: Method,
    pub files: Files,
}

/// The request that made something, so that a repeat of it finds the same thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestKey {
    /// A digest of the idempotency key, its route and its caller.
    pub key: Uuid,
    /// A digest of the body.
    pub fingerprint: Uuid,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct KeyedRewind {
    pub key: Uuid,
    pub step: u64,
    pub previous_step: u64,
}

/// The store's record that an owner's containers, volumes and images may go. It is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub owner: Owner,
    pub reason: RemovalReason,
    pub at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalReason {
    /// No caller had it yet.
    Unused,
    Deleted,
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
    /// Holds its one step. Absent if 0.1.0 took it, and its files are in the engine.
    #[serde(default)]
    pub history_space: Option<Uuid>,
    /// As `Record::has_own_root`.
    #[serde(default)]
    pub has_own_root: bool,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub expires_at: Option<Timestamp>,
    /// On that of a project's main service: how the services are joined. Their settings are in their own checkpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectSpec>,
    /// On those of the project's other runtimes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<CheckpointId>,
}
