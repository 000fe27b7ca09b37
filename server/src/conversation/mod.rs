//! A conversation: an ordered, durable log, and the state that follows from it.
//!
//! The state is behind one lock, held only to copy a snapshot or to swap in a committed change. A [`Change`] is made
//! on a private copy and becomes visible whole, after it is on disk. So a reader never waits for I/O, never sees half
//! a change, and never needs to look twice.

mod follow;
mod lifecycle;
mod registry;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ConversationId, Error, Result, RuntimeId,
    event::{Event, EventBody},
    observation::Live,
    state::ExecutionStatus,
};
use lifeboat_store::{Store, Write, encode};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedMutexGuard, broadcast};
use uuid::Uuid;

pub use self::{
    follow::Feed,
    lifecycle::{NewConversation, Placement, create, delete},
    registry::Conversations,
};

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
}

/// The state as of one event.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub state: Arc<State>,
    pub last_seq: u64,
    pub updated_at: Timestamp,
}

pub struct Conversation {
    pub id: ConversationId,
    pub runtime_id: RuntimeId,
    store: Arc<Store>,
    snapshot: Mutex<Snapshot>,
    /// Writers take turns, so that numbers have no gaps even when a commit fails. Readers never touch it.
    turn: Arc<tokio::sync::Mutex<()>>,
    deleted: AtomicBool,
    news: broadcast::Sender<follow::News>,
}

/// Events and a new state, to be committed together. Dropping it changes nothing. Other writers wait while it lives,
/// so do nothing slow before `commit`.
pub struct Change {
    pub state: State,
    conversation: Arc<Conversation>,
    before: Arc<State>,
    last_seq: u64,
    now: Timestamp,
    writes: Vec<Write>,
    news: Vec<follow::News>,
    _turn: OwnedMutexGuard<()>,
}

fn not_found(id: ConversationId) -> Error {
    Code::NotFound.because(format!("there is no conversation {id}"))
}

impl State {
    fn put(&self) -> Result<Write> {
        let Self { id, runtime_id: runtime, created_at, execution_status: status, .. } = *self;
        Ok(Write::PutConversation { id, runtime, created_at, status, state: encode(self)? })
    }
}

impl Conversation {
    fn new(store: Arc<Store>, state: State, last_event: Option<(u64, Timestamp)>) -> Self {
        let (last_seq, updated_at) = last_event.unwrap_or((0, state.created_at));
        Self {
            id: state.id,
            runtime_id: state.runtime_id,
            store,
            snapshot: Mutex::new(Snapshot { state: Arc::new(state), last_seq, updated_at }),
            turn: Arc::default(),
            deleted: false.into(),
            news: broadcast::Sender::new(follow::BACKLOG),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    pub async fn begin(self: &Arc<Self>) -> Result<Change> {
        let turn = self.turn.clone().lock_owned().await;
        if self.deleted.load(Ordering::Acquire) {
            return Err(not_found(self.id));
        }
        let Snapshot { state, last_seq, updated_at } = self.snapshot();
        Ok(Change {
            state: (*state).clone(),
            conversation: self.clone(),
            before: state,
            last_seq,
            now: updated_at,
            writes: Vec::new(),
            news: Vec::new(),
            _turn: turn,
        })
    }

    /// Passes news of an action under way to whoever follows the log.
    pub fn broadcast(&self, live: Live) {
        let _ = self.news.send(follow::News::Feed(Feed::Live(Arc::new(live))));
    }
}

/// The present, as precisely as the store keeps it.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}

impl Change {
    /// Returns the event's number.
    pub fn log(&mut self, body: EventBody) -> Result<u64> {
        // Strictly later, even if the clock steps back: some clients order events by their times.
        self.now = now().max(self.now + std::time::Duration::from_micros(1));
        self.last_seq += 1;
        let payload = encode(&Event { seq: self.last_seq, timestamp: self.now, body })?;
        self.news.push(follow::News::of_event(self.last_seq, &payload));
        self.also(Write::Append { conversation: self.conversation.id, seq: self.last_seq, at: self.now, payload });
        Ok(self.last_seq)
    }

    /// Adds another write to the same transaction.
    pub fn also(&mut self, write: Write) {
        self.writes.push(write);
    }

    /// Runs in a task of its own: were it dropped between the disk and the lock, the two would disagree.
    pub async fn commit(self) -> Result<()> {
        tokio::spawn(self.apply()).await.map_err(|panic| Code::Internal.because(panic))?
    }

    async fn apply(mut self) -> Result<()> {
        let state = match self.state == *self.before {
            true => self.before,
            false => {
                self.writes.push(self.state.put()?);
                Arc::new(self.state)
            }
        };
        self.conversation.store.commit(self.writes).await?;
        *self.conversation.snapshot.lock() = Snapshot { state, last_seq: self.last_seq, updated_at: self.now };
        for news in self.news {
            let _ = self.conversation.news.send(news);
        }
        Ok(())
    }
}
