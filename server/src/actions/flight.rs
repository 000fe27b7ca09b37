//! The actions under way, and how any number of callers wait for one.

use std::{collections::HashMap, sync::Arc, time::Instant};

use lifeboat_protocol::{ActionId, Code, Error, Observation, Result, RuntimeId, Scope};
use lifeboat_runtime::Origin;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use crate::{app::App, idempotency};

/// Actions that one runtime may have under way or queued. Each is held in memory.
const PER_RUNTIME: usize = 1024;

#[derive(Clone, PartialEq)]
pub enum Phase {
    /// The intent is not on disk yet.
    Boarding,
    Accepted,
    /// It has an outcome, which the store will not take yet.
    Stalled(Error),
    /// An error means that it was never accepted.
    Landed(Result<Arc<Observation>>),
}

/// A view of one action.
#[derive(Clone)]
pub struct Flight {
    pub id: ActionId,
    pub(super) runtime: RuntimeId,
    pub(super) scope: Scope,
    fingerprint: Option<Uuid>,
    phase: watch::Receiver<Phase>,
}

/// The one handle that moves an action on.
pub struct Pilot {
    pub id: ActionId,
    pub runtime: RuntimeId,
    phase: watch::Sender<Phase>,
}

#[derive(Default)]
pub struct Flights(Mutex<Airspace>);

#[derive(Default)]
struct Airspace {
    by_id: HashMap<ActionId, Flight>,
    per_runtime: HashMap<RuntimeId, usize>,
    last_landing: Option<Instant>,
}

impl Flights {
    /// Only the first caller with this id gets the pilot.
    pub(super) fn board(
        &self,
        id: ActionId,
        runtime: RuntimeId,
        scope: Scope,
        origin: Option<Origin>,
    ) -> Result<(Flight, Option<Pilot>)> {
        let mut airspace = self.0.lock();
        if let Some(first) = airspace.by_id.get(&id) {
            idempotency::check_same(first.fingerprint, origin)?;
            return Ok((first.clone(), None));
        }
        if airspace.per_runtime.get(&runtime).is_some_and(|&count| count >= PER_RUNTIME) {
            return Err(Code::AtCapacity.because(format!("this runtime already has {PER_RUNTIME} unfinished actions")));
        }
        let (flight, pilot) = airspace.add(id, runtime, scope, origin.map(|origin| origin.fingerprint));
        Ok((flight, Some(pilot)))
    }

    /// For an action that an earlier server accepted.
    pub(super) fn take_over(&self, id: ActionId, runtime: RuntimeId, scope: Scope, fingerprint: Option<Uuid>) -> Pilot {
        self.0.lock().add(id, runtime, scope, fingerprint).1
    }

    pub(super) fn get(&self, id: ActionId) -> Option<Flight> {
        self.0.lock().by_id.get(&id).cloned()
    }

    pub fn is_under_way(&self, id: ActionId) -> bool {
        self.get(id).is_some()
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }

    pub fn ids_in(&self, scope: Scope) -> Vec<ActionId> {
        self.0.lock().by_id.values().filter(|flight| flight.scope == scope).map(|flight| flight.id).collect()
    }

    /// Now, if an action is under way; `start` if there has been none.
    pub fn idle_since(&self, start: Instant) -> Instant {
        let airspace = self.0.lock();
        if airspace.by_id.is_empty() { airspace.last_landing.unwrap_or(start) } else { Instant::now() }
    }

    pub fn any_in(&self, scope: Scope) -> bool {
        self.0.lock().by_id.values().any(|flight| flight.scope == scope)
    }
}

impl Airspace {
    fn add(&mut self, id: ActionId, runtime: RuntimeId, scope: Scope, fingerprint: Option<Uuid>) -> (Flight, Pilot) {
        let (sender, phase) = watch::channel(Phase::Boarding);
        let flight = Flight { id, runtime, scope, fingerprint, phase };
        self.by_id.insert(id, flight.clone());
        *self.per_runtime.entry(runtime).or_default() += 1;
        (flight, Pilot { id, runtime, phase: sender })
    }

    fn remove(&mut self, id: ActionId, runtime: RuntimeId) {
        self.by_id.remove(&id);
        self.last_landing = Some(Instant::now());
        if let Some(count) = self.per_runtime.remove(&runtime).filter(|&count| count > 1) {
            self.per_runtime.insert(runtime, count - 1);
        }
    }
}

impl Pilot {
    /// True if this is news.
    pub fn report(&self, phase: Phase) -> bool {
        self.phase.send_if_modified(|current| std::mem::replace(current, phase.clone()) != phase)
    }

    /// From here on a repeat of the request finds the outcome in the store.
    pub fn land(self, app: &App, outcome: Result<Arc<Observation>>) {
        app.flights.0.lock().remove(self.id, self.runtime);
        self.phase.send_replace(Phase::Landed(outcome));
    }
}

impl Flight {
    pub(super) fn landed(runtime: RuntimeId, scope: Scope, observation: Arc<Observation>) -> Self {
        let id = observation.action_id;
        Self { id, runtime, scope, fingerprint: None, phase: watch::channel(Phase::Landed(Ok(observation))).1 }
    }

    /// Returns once the intent is on disk, with the outcome if there is one already.
    pub async fn accepted(&mut self) -> Result<Option<Arc<Observation>>> {
        match self.reach(|phase| *phase != Phase::Boarding).await? {
            Phase::Landed(outcome) => outcome.map(Some),
            Phase::Boarding | Phase::Accepted | Phase::Stalled(_) => Ok(None),
        }
    }

    /// Waits for the stored outcome. After any error but a refusal the action goes on, and can be waited for again.
    pub async fn outcome(&mut self, app: &App) -> Result<Arc<Observation>> {
        let runtime = app.runtimes.get(self.runtime).ok();
        let outage = futures::future::OptionFuture::from(runtime.as_ref().map(|runtime| runtime.engine_outage()));
        let phase = tokio::select! {
            biased;
            phase = self.reach(|phase| matches!(phase, Phase::Stalled(_) | Phase::Landed(_))) => phase?,
            Some(error) = outage => return Err(error.code.because(format!("{error}; the action stays pending"))),
            () = app.halted.cancelled() => {
                return Err(Code::ShuttingDown.because("the server is stopping; the next one collects the outcome"));
            }
        };
        match phase {
            Phase::Landed(outcome) => outcome,
            Phase::Stalled(error) => {
                Err(error.code.because(format!("{error}; the action ran, and its outcome is kept")))
            }
            Phase::Boarding | Phase::Accepted => unreachable!("waited for a later phase"),
        }
    }

    /// Asks for the action to be stopped. Its outcome says whether it was.
    pub async fn cancel(&mut self, app: &App) -> Result<()> {
        if self.accepted().await?.is_none() {
            app.runtimes.get(self.runtime)?.cancel(self.id);
        }
        Ok(())
    }

    async fn reach(&mut self, wanted: impl FnMut(&Phase) -> bool) -> Result<Phase> {
        let phase = self.phase.wait_for(wanted).await;
        phase.map(|phase| phase.clone()).map_err(|_| Code::Internal.because("the action's task ended early"))
    }
}
