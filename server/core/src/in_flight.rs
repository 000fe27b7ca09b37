//! The actions under way, and how any number of callers follow one.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use lifeboat_protocol::{ActionId, Code, Error, Observation, Result, RuntimeId, Scope};
use lifeboat_runtime::RequestKey;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use crate::idempotency;

/// Actions that one runtime may have under way or queued. Each is held in memory.
const PER_RUNTIME: usize = 1024;

#[derive(Clone, PartialEq)]
pub(crate) enum Phase {
    /// The intent is not on disk yet.
    Arriving,
    Accepted,
    /// It has an outcome, which the store will not take yet.
    Stalled(Error),
    /// An error means that it was never accepted.
    Ended(Result<Arc<Observation>>),
}

/// One action, as those who wait for it see it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub id: ActionId,
    pub runtime: RuntimeId,
    pub scope: Scope,
    fingerprint: Option<Uuid>,
    phase: watch::Receiver<Phase>,
}

/// The one handle that moves an action from phase to phase.
pub(crate) struct Reporter {
    pub id: ActionId,
    pub runtime: RuntimeId,
    phase: watch::Sender<Phase>,
}

#[derive(Default)]
pub struct InFlight(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_id: BTreeMap<ActionId, Entry>,
    per_runtime: HashMap<RuntimeId, usize>,
    last_ended: Option<Instant>,
}

impl InFlight {
    /// Only the first caller with this id gets the reporter.
    pub(crate) fn join(
        &self,
        id: ActionId,
        runtime: RuntimeId,
        scope: Scope,
        request_key: Option<RequestKey>,
    ) -> Result<(Entry, Option<Reporter>)> {
        let mut table = self.0.lock();
        if let Some(first) = table.by_id.get(&id) {
            idempotency::check_same(first.fingerprint, request_key)?;
            return Ok((first.clone(), None));
        }
        if table.per_runtime.get(&runtime).is_some_and(|&count| count >= PER_RUNTIME) {
            return Err(Code::AtCapacity.because(format!("this runtime already has {PER_RUNTIME} unfinished actions")));
        }
        let (entry, reporter) = table.add(id, runtime, scope, request_key.map(|request_key| request_key.fingerprint));
        Ok((entry, Some(reporter)))
    }

    /// For an action that an earlier server accepted.
    pub(crate) fn take_over(
        &self,
        id: ActionId,
        runtime: RuntimeId,
        scope: Scope,
        fingerprint: Option<Uuid>,
    ) -> Reporter {
        self.0.lock().add(id, runtime, scope, fingerprint).1
    }

    /// From here on a repeat of the request finds the outcome in the store.
    pub(crate) fn end(&self, reporter: Reporter, outcome: Result<Arc<Observation>>) {
        self.0.lock().remove(reporter.id, reporter.runtime);
        reporter.phase.send_replace(Phase::Ended(outcome));
    }

    pub(crate) fn get(&self, id: ActionId) -> Option<Entry> {
        self.0.lock().by_id.get(&id).cloned()
    }

    pub fn is_under_way(&self, id: ActionId) -> bool {
        self.get(id).is_some()
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }

    pub fn ids_in(&self, scope: Scope) -> Vec<ActionId> {
        self.0.lock().by_id.values().filter(|entry| entry.scope == scope).map(|entry| entry.id).collect()
    }

    /// Now, if an action is under way; `start` if there has been none.
    pub fn idle_since(&self, start: Instant) -> Instant {
        let table = self.0.lock();
        if table.by_id.is_empty() { table.last_ended.unwrap_or(start) } else { Instant::now() }
    }

    pub fn any_on(&self, runtime: RuntimeId) -> bool {
        self.0.lock().per_runtime.contains_key(&runtime)
    }

    /// Whether one is under way that was sent to the runtime itself, and not to a conversation on it.
    pub fn any_sent_to(&self, runtime: RuntimeId) -> bool {
        self.0.lock().by_id.values().any(|entry| entry.runtime == runtime && entry.scope.is_none())
    }

    pub fn any_in(&self, scope: Scope) -> bool {
        self.0.lock().by_id.values().any(|entry| entry.scope == scope)
    }
}

impl Table {
    fn add(&mut self, id: ActionId, runtime: RuntimeId, scope: Scope, fingerprint: Option<Uuid>) -> (Entry, Reporter) {
        let (sender, phase) = watch::channel(Phase::Arriving);
        let entry = Entry { id, runtime, scope, fingerprint, phase };
        self.by_id.insert(id, entry.clone());
        *self.per_runtime.entry(runtime).or_default() += 1;
        (entry, Reporter { id, runtime, phase: sender })
    }

    fn remove(&mut self, id: ActionId, runtime: RuntimeId) {
        self.by_id.remove(&id);
        self.last_ended = Some(Instant::now());
        if let Some(count) = self.per_runtime.remove(&runtime).filter(|&count| count > 1) {
            self.per_runtime.insert(runtime, count - 1);
        }
    }
}

impl Reporter {
    /// True if this is news.
    pub fn report(&self, phase: Phase) -> bool {
        self.phase.send_if_modified(|current| std::mem::replace(current, phase.clone()) != phase)
    }
}

impl Entry {
    pub fn ended(runtime: RuntimeId, scope: Scope, observation: Arc<Observation>) -> Self {
        let id = observation.action_id;
        Self { id, runtime, scope, fingerprint: None, phase: watch::channel(Phase::Ended(Ok(observation))).1 }
    }

    /// Waits for a phase that is `wanted`.
    pub async fn reach(&mut self, wanted: impl FnMut(&Phase) -> bool) -> Result<Phase> {
        let phase = self.phase.wait_for(wanted).await;
        phase.map(|phase| phase.clone()).map_err(|_| Code::Internal.because("the action's task ended early"))
    }
}
