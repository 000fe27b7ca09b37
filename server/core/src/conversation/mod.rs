//! A conversation: an ordered, durable log, and the state that follows from it.
//!
//! The state is behind one lock, held only to copy a snapshot or to swap in a committed change. A [`Change`] is made
//! on a private copy and becomes visible whole, after it is on disk. So a reader never waits for I/O, never sees half
//! a change, and never needs to look twice.

mod change;
mod control;
mod follow;
mod guards;
mod progress;
mod registry;
mod setup;

use std::{collections::VecDeque, path::Path, sync::Arc};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ConversationId, Error, Result, RuntimeId,
    agent::{ModelCall, Place},
    observation::Live,
    state::ExecutionStatus,
};
pub use lifeboat_store::ConversationQuery;
use lifeboat_store::{Store, Write, encode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::{
    change::Change,
    control::Control,
    follow::{Feed, decode_event},
    guards::{Confirmation, Pattern, Patterns, Risk, SecurityAnalyzer},
    progress::{HeldSubAgent, Progress, Tally},
    registry::Conversations,
    setup::{ClientTool, Options, Setup, Thresholds},
};

/// Kinds of document.
const SETUP: &str = "agent";
const BILL: &str = "model_call";
/// They all go into one socket frame, which clients take up to 1 MiB. The totals count every call.
const BILLS_KEPT: usize = 1000;

/// Stored when it changes, so fields are only ever added, with defaults.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub id: ConversationId,
    pub runtime_id: RuntimeId,
    pub created_at: Timestamp,
    /// Of the request that created it, if that had an idempotency key.
    pub fingerprint: Option<Uuid>,
    pub execution_status: ExecutionStatus,
    /// As the creating request gave it, with `kind` and `working_dir` filled in.
    pub workspace: Arc<serde_json::Map<String, serde_json::Value>>,
    pub tags: Arc<serde_json::Map<String, serde_json::Value>>,
    /// The workspace's, where that is not the runtime's.
    #[serde(default)]
    pub working_dir: Option<String>,
    #[serde(default)]
    pub title: Option<String>,
    #[serde(default)]
    pub forked_from: Option<Parentage>,
    /// For a sub-agent: the conversation that made it, and that it is deleted with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ConversationId>,
    /// How many recovery notices its runtime had when it was made. Absent if 0.1.0 made it.
    #[serde(default)]
    pub notices_before: Option<u64>,
    #[serde(default)]
    pub agent: Option<Progress>,
    /// With no agent: the fields of the creating request that have no effect. An agent's are in its setup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unsupported: Vec<String>,
}

/// The conversation that a fork was copied from, and how far.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Parentage {
    pub conversation: ConversationId,
    pub through: Option<Place>,
}

/// One call to a model.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bill {
    pub place: Place,
    pub call: ModelCall,
}

/// The state as of one event.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub state: Arc<State>,
    pub last_seq: u64,
    pub updated_at: Timestamp,
    /// There is one exactly when the state has an `agent`.
    pub setup: Option<Arc<Setup>>,
    /// The latest, oldest first.
    pub bills: Arc<VecDeque<Arc<Bill>>>,
}

pub struct Conversation {
    pub id: ConversationId,
    pub runtime_id: RuntimeId,
    pub control: Control,
    store: Arc<Store>,
    snapshot: Mutex<Snapshot>,
    /// Writers take turns, so that numbers have no gaps even when a commit fails. Readers never touch it.
    turn: Arc<tokio::sync::Mutex<()>>,
    deleted: CancellationToken,
    news: broadcast::Sender<follow::News>,
    /// One for all conversations. It is told of each commit.
    grown: broadcast::Sender<(RuntimeId, ConversationId)>,
}

fn not_found(id: ConversationId) -> Error {
    Code::NotFound.because(format!("there is no conversation {id}"))
}

impl State {
    pub fn absolute_working_dir(&self, of_runtime: &str) -> String {
        let own = self.working_dir.as_ref().map(|dir| Path::new(of_runtime).join(dir).display().to_string());
        own.unwrap_or_else(|| of_runtime.to_owned())
    }

    fn put(&self) -> Result<Write> {
        let Self { id, runtime_id: runtime, created_at, execution_status: status, .. } = *self;
        Ok(Write::PutConversation { id, runtime, created_at, status, state: encode(self)? })
    }
}

impl Snapshot {
    fn new(state: State, last_event: Option<(u64, Timestamp)>) -> Self {
        let (last_seq, updated_at) = last_event.unwrap_or((0, state.created_at));
        Self { state: Arc::new(state), last_seq, updated_at, setup: None, bills: Arc::default() }
    }
}

impl Conversation {
    fn new(store: Arc<Store>, grown: broadcast::Sender<(RuntimeId, ConversationId)>, snapshot: Snapshot) -> Arc<Self> {
        Arc::new(Self {
            id: snapshot.state.id,
            runtime_id: snapshot.state.runtime_id,
            control: Control::default(),
            store,
            snapshot: Mutex::new(snapshot),
            turn: Arc::default(),
            deleted: CancellationToken::new(),
            news: broadcast::Sender::new(follow::BACKLOG),
            grown,
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    /// Its sub-agents. One that has been deleted is still named.
    pub fn children(&self) -> Vec<ConversationId> {
        self.snapshot().state.agent.as_ref().map(|progress| progress.children.clone()).unwrap_or_default()
    }

    pub async fn begin(self: &Arc<Self>) -> Result<Change> {
        let turn = self.turn.clone().lock_owned().await;
        if self.deleted.is_cancelled() { Err(not_found(self.id)) } else { Ok(Change::new(self.clone(), turn)) }
    }

    /// Resolves once it has been deleted.
    pub async fn deleted(&self) {
        self.deleted.cancelled().await;
    }

    /// Passes news of an action under way to whoever follows the log.
    pub fn broadcast(&self, live: Live) {
        let _ = self.news.send(follow::News::Feed(Feed::Live(Arc::new(live))));
    }
}

/// The present, as precisely as the store keeps it and a Python client can send it back.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
