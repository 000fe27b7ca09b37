//! An action's way from a caller to its one recorded outcome:
//!
//!   store the intent -> hand it to the supervisor -> store the outcome -> tell the callers -> let the guest forget
//!
//! A task of its own takes each action along that way, so a caller that hangs up changes nothing, and a repeat of the
//! request only watches the same [`Flight`].

mod adopt;
mod flight;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result, RuntimeId, Scope, Status,
    error::Audience,
    event::{Event, EventBody},
    state::ExecutionStatus,
};
use lifeboat_runtime::{Origin, Runtime, Submission, Ticket};
use lifeboat_store::{Outcome, Write, decode, encode};
use serde::{Deserialize, Serialize};
use tracing::Instrument;
use uuid::Uuid;

use self::flight::{Phase, Pilot};
pub use self::{
    adopt::adopt_runtimes,
    flight::{Flight, Flights},
};
use crate::{
    app::App,
    conversation::Conversation,
    idempotency, mcp, secrets,
    telemetry::metrics,
    vault::{Sealed, Vault},
    watch,
};

/// Between tries to store an outcome. It is safe in the guest's journal meanwhile.
const STORE_RETRY: Duration = Duration::from_millis(500);

/// Where an action runs, and whose log it goes to.
#[derive(Clone)]
pub struct Target {
    pub runtime: Runtime,
    pub conversation: Option<Arc<Conversation>>,
}

pub struct Call {
    pub target: Target,
    pub action: Action,
    /// Its `key` becomes the action's id, so a repeat finds the first call's outcome.
    pub origin: Option<Origin>,
    /// No model reads the outcome, so recovery notices are kept for the next action that one does.
    pub unseen: bool,
}

/// What a later server needs to see an action through. It is stored, so fields are only ever added, with defaults.
#[derive(Serialize, Deserialize)]
struct Intent {
    id: ActionId,
    runtime: RuntimeId,
    scope: Scope,
    /// With its secrets hidden.
    action: Action,
    /// The action as it was given, if it spells out a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed: Option<Sealed>,
    fingerprint: Option<Uuid>,
    joined: Timestamp,
    unseen: bool,
    /// The journal's, when the action was accepted.
    epoch: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    working_dir: Option<String>,
}

impl Target {
    pub fn runtime(runtime: Runtime) -> Self {
        Self { runtime, conversation: None }
    }

    pub fn conversation(app: &App, conversation: Arc<Conversation>) -> Result<Self> {
        let gone =
            |_| Code::NotFound.because(format!("this conversation's runtime {} was deleted", conversation.runtime_id));
        Ok(Self { runtime: app.runtimes.get(conversation.runtime_id).map_err(gone)?, conversation: Some(conversation) })
    }

    pub fn scope(&self) -> Scope {
        self.conversation.as_ref().map(|conversation| conversation.id)
    }

    /// What its documents are deleted with.
    pub fn owner(&self) -> Uuid {
        owner(self.runtime.id(), self.scope())
    }

    /// Stores something that it owns, unless it has been deleted.
    pub async fn commit(&self, app: &App, write: Write) -> Result<()> {
        app.runtimes.get(self.runtime.id())?;
        let Some(conversation) = &self.conversation else { return app.store.commit(vec![write]).await };
        let mut change = conversation.begin().await?;
        change.also(write);
        change.commit().await
    }
}

fn owner(runtime: RuntimeId, scope: Scope) -> Uuid {
    scope.map_or(runtime.0, |conversation| conversation.0)
}

impl Intent {
    fn into_submission(self, vault: &Vault) -> Result<Submission> {
        let action = self.sealed.map_or(Ok(self.action), |sealed| vault.open_json(&sealed))?;
        Ok(Submission {
            id: self.id,
            scope: self.scope,
            action,
            joined: self.joined,
            unseen: self.unseen,
            working_dir: self.working_dir,
        })
    }
}

/// Runs an action and returns its outcome, or the error that only a person can mend.
pub async fn perform(app: &Arc<App>, call: Call) -> Result<Arc<Observation>> {
    let observation = start(app, call)?.outcome(app).await?;
    fatal(&observation).map_or(Ok(observation), Err)
}

/// The error in an outcome that is not the agent's to deal with.
pub fn fatal(observation: &Observation) -> Option<lifeboat_protocol::Error> {
    let error = observation.error.as_ref().filter(|error| error.code.meaning().audience == Audience::Person)?;
    Some(error.code.because(&error.message))
}

/// Sets an action on its way, or joins the first call with the same origin.
pub fn start(app: &Arc<App>, call: Call) -> Result<Flight> {
    call.action.validate()?;
    app.check_accepting()?;
    let id = ActionId(call.origin.map_or_else(Uuid::now_v7, |origin| origin.key));
    let (flight, pilot) = app.flights.board(id, call.target.runtime.id(), call.target.scope(), call.origin)?;
    if let Some(pilot) = pilot {
        let (shared, span) = (app.clone(), tracing::debug_span!("action", %id, kind = call.action.kind()));
        let fly = async move {
            let (app, conversation) = (shared, call.target.conversation.clone());
            let (kind, arrived) = (call.action.kind(), Instant::now());
            match accept(&app, id, call).await {
                Ok(Acceptance::New(ticket, notes)) => {
                    let observation = see_through(&app, &pilot, conversation, Ok(ticket), notes).await;
                    metrics::action_ended(kind, &observation, arrived.elapsed());
                    pilot.land(&app, Ok(observation));
                }
                Ok(Acceptance::Repeat(observation)) => pilot.land(&app, Ok(observation)),
                Err(error) => pilot.land(&app, Err(error)),
            }
        };
        app.work.spawn(fly.instrument(span));
    }
    Ok(flight)
}

/// An action of `runtime` or of its conversation `scope`, whether it is under way or long finished.
pub async fn find(app: &App, runtime: RuntimeId, scope: Scope, id: ActionId) -> Result<Flight> {
    let missing = || Code::NotFound.because(format!("there is no action {id} here"));
    if let Some(flight) = app.flights.get(id) {
        return if (flight.runtime, flight.scope) == (runtime, scope) { Ok(flight) } else { Err(missing()) };
    }
    let stored = app.store.action(id).await?.filter(|stored| stored.owner == owner(runtime, scope));
    let outcome = stored.and_then(|stored| stored.outcome).ok_or_else(missing)?;
    Ok(Flight::landed(runtime, scope, stored_outcome(app, scope, &outcome)?))
}

fn stored_outcome(app: &App, scope: Scope, payload: &[u8]) -> Result<Arc<Observation>> {
    if scope.is_none() {
        // A sealed one is a JSON string.
        return if payload.starts_with(b"\"") { app.vault.open_json(&decode(payload)?) } else { decode(payload) };
    }
    match decode::<Event>(payload)?.body {
        EventBody::Observation { observation, .. } => Ok(observation.into()),
        _ => Err(Code::StoreFailed.because("an action's outcome points at an event of another kind")),
    }
}

enum Acceptance {
    /// With notes for its outcome.
    New(Ticket, Vec<String>),
    Repeat(Arc<Observation>),
}

async fn accept(app: &Arc<App>, id: ActionId, Call { target, action, origin, unseen }: Call) -> Result<Acceptance> {
    let scope = target.scope();
    if origin.is_some()
        && let Some(first) = app.store.action(id).await?
    {
        idempotency::check_same(first.fingerprint, origin)?;
        let unsettled = || Code::StoreFailed.because("the action is recorded, and is settled when the server restarts");
        return stored_outcome(app, scope, &first.outcome.ok_or_else(unsettled)?).map(Acceptance::Repeat);
    }
    let notes = secrets::prepare(app, &target, &action).await?;
    watch::begin(app, &target, id, &action).await?;
    let record = target.runtime.record();
    let (action, sealed) = match app.secrets.masker(record.id).masked_action(&action)? {
        Some(masked) => (masked, Some(app.vault.seal_json(&action)?)),
        None => (action, None),
    };
    let joined = target.conversation.as_ref().map_or(record.created_at, |joined| joined.snapshot().state.created_at);
    let fingerprint = origin.map(|origin| origin.fingerprint);
    let intent = Intent {
        id,
        runtime: record.id,
        scope,
        action,
        sealed,
        fingerprint,
        joined,
        unseen,
        epoch: record.epoch.clone(),
        working_dir: target.conversation.as_ref().and_then(|joined| joined.snapshot().state.working_dir.clone()),
    };
    let (owner, at) = (owner(record.id, scope), Timestamp::now());
    let write = Write::Intent { id, owner, fingerprint, at, intent: encode(&intent)? };
    match &target.conversation {
        None => app.store.commit(vec![write]).await?,
        Some(conversation) => {
            let mut change = conversation.begin().await?;
            change.log(EventBody::Action { action_id: id, action: Box::new(intent.action.clone()) })?;
            // An agent's status is its run's, and only another run clears its error.
            if change.state.agent.is_none() && change.state.execution_status == ExecutionStatus::Error {
                change.state.execution_status = ExecutionStatus::Idle;
            }
            change.also(write);
            change.commit().await?;
        }
    }
    let ticket = match intent.into_submission(&app.vault)? {
        submission if mcp::serves(&submission.action) => mcp::submit(app, &target.runtime, submission),
        submission => target.runtime.submit(submission),
    };
    Ok(Acceptance::New(ticket, notes))
}

/// From a stored intent to a stored outcome. An error in place of the ticket says why there is none.
async fn see_through(
    app: &App,
    pilot: &Pilot,
    conversation: Option<Arc<Conversation>>,
    ticket: Result<Ticket>,
    notes: Vec<String>,
) -> Arc<Observation> {
    pilot.report(Phase::Accepted);
    let outcome = async { ticket?.outcome().await.ok_or_else(runtime_deleted) };
    let mut observation = outcome.await.unwrap_or_else(|error| Observation {
        error: Some(error.into()),
        ..Observation::new(pilot.id, Status::Interrupted)
    });
    observation.notes.extend(notes);
    loop {
        match record_outcome(app, pilot.runtime, conversation.as_ref(), &observation).await {
            Err(error) if error.code == Code::StoreFailed => {
                if pilot.report(Phase::Stalled(error.clone())) {
                    tracing::error!(%error, "could not store an outcome; trying until it works");
                }
                tokio::time::sleep(STORE_RETRY).await;
            }
            // Otherwise its conversation is gone, and the log with it.
            Ok(()) | Err(_) => break,
        }
    }
    if let Ok(runtime) = app.runtimes.get(pilot.runtime) {
        runtime.acknowledge(pilot.id);
    }
    Arc::new(observation)
}

fn runtime_deleted() -> lifeboat_protocol::Error {
    Code::Cancelled.because("the runtime was deleted")
}

async fn record_outcome(
    app: &App,
    runtime: RuntimeId,
    conversation: Option<&Arc<Conversation>>,
    observation: &Observation,
) -> Result<()> {
    let action_id = observation.action_id;
    let Some(conversation) = conversation else {
        // An `exec` may ask to see conversations' secrets.
        let masker = app.secrets.masker(runtime);
        let shows_secret = observation.stdout.iter().chain(&observation.stderr).any(|text| masker.finds(text));
        let payload = if shows_secret { encode(&app.vault.seal_json(observation)?) } else { encode(observation) };
        return app.store.commit(vec![Write::Outcome(action_id, Outcome::Payload(payload?))]).await;
    };
    let mut change = conversation.begin().await?;
    let seq = change.log(EventBody::Observation { action_id, observation: Box::new(observation.clone()) })?;
    change.also(Write::Outcome(action_id, Outcome::Event(seq)));
    // Accepting the action cleared the status, if recovery had given up before it came.
    if change.state.agent.is_none() && fatal(observation).is_some_and(|error| error.code == Code::RuntimeDisconnected) {
        change.state.execution_status = ExecutionStatus::Error;
    }
    change.commit().await
}
