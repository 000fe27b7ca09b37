//! An action's way from a caller to its one recorded outcome:
//!
//!   store the intent -> hand it to the supervisor -> store the outcome -> tell the callers -> let the guest forget
//!
//! A task of its own takes each action along that way, so a caller that hangs up changes nothing, and a repeat of the
//! request only watches the same action.

mod adopt;
mod intent;
mod waiting;

use std::{
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use jiff::Timestamp;
use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Remark, Result, RuntimeId, Scope, Status,
    error::Audience,
    event::{Event, EventBody},
    nature::RunsIn,
    state::ExecutionStatus,
};
use lifeboat_runtime::{Ended, Manager, PendingOutcome, RequestKey, memory::Reservation};
use lifeboat_store::{Outcome, Store, Write, decode, encode};
use tracing::Instrument;
use uuid::Uuid;

use self::intent::Intent;
pub(crate) use self::intent::StoredIntents;
pub use self::waiting::ActionWatch;
use crate::{
    browser::Browsers,
    conversation::Conversation,
    egress::Egress,
    history_store, idempotency,
    in_flight::{Entry, InFlight, Phase, Reporter},
    mcp::Mcp,
    memory::Memory,
    metrics,
    notices::UntoldNotices,
    projects::{News, Projects},
    secrets::Secrets,
    shutdown::Shutdown,
    target::{Target, owner},
    vault::Vault,
    watch::Watches,
};

/// Between tries to store an outcome. It is safe in the guest's journal meanwhile.
const STORE_RETRY: Duration = Duration::from_millis(500);

pub struct Actions {
    pub(crate) store: Arc<Store>,
    pub(crate) vault: Arc<Vault>,
    pub(crate) manager: Arc<Manager>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) mcp: Arc<Mcp>,
    pub(crate) browsers: Arc<Browsers>,
    pub(crate) egress: Arc<Egress>,
    pub(crate) notices: Arc<UntoldNotices>,
    pub(crate) projects: Arc<Projects>,
    pub(crate) watches: Arc<Watches>,
    pub(crate) intents: Arc<StoredIntents>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) in_flight: Arc<InFlight>,
    pub(crate) shutdown: Shutdown,
}

pub struct Call {
    pub target: Target,
    pub action: Action,
    /// Its `key` becomes the action's id, so a repeat finds the first call's outcome.
    pub request_key: Option<RequestKey>,
    /// No model reads the outcome, so recovery notices are kept for the next action that one does.
    pub unseen: bool,
}

enum Acceptance {
    /// With remarks for its outcome, and the memory that it holds until then.
    New(PendingOutcome, Vec<Remark>, Reservation),
    Repeat(Arc<Observation>),
}

/// The error in an outcome that is not the agent's to deal with.
pub fn fatal(observation: &Observation) -> Option<lifeboat_protocol::Error> {
    let error = observation.error.as_ref().filter(|error| error.code.meaning().audience == Audience::Person)?;
    Some(error.code.because(&error.message))
}

fn runs_in_server(action: &Action) -> bool {
    action.nature().runs_in == RunsIn::Server
}

fn interrupted(id: ActionId, error: lifeboat_protocol::Error) -> Observation {
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}

/// Nobody may be left waiting for an action whose task has failed.
async fn unless_it_panics(work: impl Future<Output = Result<Arc<Observation>>>) -> Result<Arc<Observation>> {
    let doubt = |_| Code::Internal.because("a fault in the server lost this action, which may or may not have run");
    AssertUnwindSafe(work).catch_unwind().await.map_err(doubt)?
}

impl Actions {
    /// Runs an action and returns its outcome, or the error that only a person can mend.
    pub async fn perform(self: &Arc<Self>, call: Call) -> Result<Arc<Observation>> {
        let observation = self.start(call)?.outcome().await?;
        fatal(&observation).map_or(Ok(observation), Err)
    }

    /// Sets an action on its way, or joins the first call with the same request key.
    pub fn start(self: &Arc<Self>, call: Call) -> Result<ActionWatch> {
        call.action.validate()?;
        self.shutdown.check_accepting()?;
        let id = ActionId(call.request_key.map_or_else(Uuid::now_v7, |request_key| request_key.key));
        let (entry, reporter) =
            self.in_flight.join(id, call.target.runtime.id(), call.target.scope(), call.request_key)?;
        if let Some(reporter) = reporter {
            let span = tracing::debug_span!("action", %id, kind = call.action.kind());
            self.shutdown.work.spawn(self.clone().carry_out(call, reporter).instrument(span));
        }
        Ok(self.watch(entry))
    }

    async fn carry_out(self: Arc<Self>, call: Call, reporter: Reporter) {
        let conversation = call.target.conversation.clone();
        let kind = call.action.kind();
        let unseen = call.unseen;
        let arrived = Instant::now();
        let work = async {
            match self.accept(reporter.id, call).await? {
                Acceptance::New(pending, remarks, _held) => {
                    let observation =
                        self.see_through(&reporter, conversation, pending.wait(), remarks, unseen).await?;
                    metrics::action_ended(kind, &observation, arrived.elapsed());
                    Ok(observation)
                }
                Acceptance::Repeat(observation) => Ok(observation),
            }
        };
        let outcome = unless_it_panics(work).await;
        self.in_flight.end(reporter, outcome);
    }

    fn watch(&self, entry: Entry) -> ActionWatch {
        ActionWatch {
            runtime: self.manager.get(entry.runtime).ok(),
            notices: self.notices.clone(),
            halted: self.shutdown.halted.clone(),
            entry,
        }
    }

    /// Whether the store has an action of this id, finished or not.
    pub async fn was_accepted(&self, id: ActionId) -> Result<bool> {
        Ok(self.store.action(id).await?.is_some())
    }

    /// An action of `runtime` or of its conversation `scope`, whether it is under way or long finished.
    pub async fn find(&self, runtime: RuntimeId, scope: Scope, id: ActionId) -> Result<ActionWatch> {
        let missing = || Code::NotFound.because(format!("there is no action {id} here"));
        if let Some(entry) = self.in_flight.get(id) {
            return if entry.runtime == runtime && entry.scope == scope {
                Ok(self.watch(entry))
            } else {
                Err(missing())
            };
        }
        let stored = self.store.action(id).await?.filter(|stored| stored.owner == owner(runtime, scope));
        let bytes = stored.and_then(|stored| stored.outcome_bytes).ok_or_else(missing)?;
        Ok(self.watch(Entry::ended(runtime, scope, self.stored_outcome(scope, id, bytes).await?)))
    }

    async fn stored_outcome(&self, scope: Scope, id: ActionId, bytes: usize) -> Result<Arc<Observation>> {
        let _reading = self.memory.reads.reserve(bytes).await;
        let deleted = || Code::NotFound.because(format!("the action {id} was deleted"));
        let payload = &self.store.outcome(id).await?.ok_or_else(deleted)?;
        if scope.is_none() {
            // A sealed one is a JSON string.
            return if payload.starts_with(b"\"") { self.vault.open_json(&decode(payload)?) } else { decode(payload) };
        }
        match decode::<Event>(payload)?.body {
            EventBody::Observation { observation, .. } => Ok(observation.into()),
            _ => Err(Code::StoreFailed.because("an action's outcome points at an event of another kind")),
        }
    }

    async fn accept(&self, id: ActionId, Call { target, mut action, request_key, unseen }: Call) -> Result<Acceptance> {
        let scope = target.scope();
        if request_key.is_some()
            && let Some(first) = self.store.action(id).await?
        {
            idempotency::check_same(first.fingerprint, request_key)?;
            let unsettled =
                || Code::StoreFailed.because("the action is recorded, and is settled when the server restarts");
            let bytes = first.outcome_bytes.ok_or_else(unsettled)?;
            return self.stored_outcome(scope, id, bytes).await.map(Acceptance::Repeat);
        }
        self.manager.check_engine(&target.runtime).await?;
        let remarks = self.secrets.prepare(&target, &action).await?;
        self.watches.begin(&target, id, &action).await?;
        let record = target.runtime.record();
        let sealed = self.secrets.input_masker(record.id, scope).conceal(&mut action, &self.vault)?;
        let state = target.conversation.as_ref().map(|conversation| conversation.snapshot().state);
        let state = state.as_deref();
        let mark = record.journal_mark();
        let fingerprint = request_key.map(|request_key| request_key.fingerprint);
        let intent = Intent {
            id,
            runtime: record.id,
            scope,
            action,
            sealed,
            fingerprint,
            joined: state.map_or(record.created_at, |state| state.created_at),
            notices_before: state.map_or(Some(0), |state| state.notices_before),
            by_agent: state
                .is_some_and(|state| state.agent.is_some() && state.execution_status == ExecutionStatus::Running),
            unseen,
            epoch: mark.epoch,
            claims: mark.claims,
            working_dir: state.and_then(|state| state.working_dir.clone()),
        };
        let owner = owner(record.id, scope);
        let stored = encode(&intent)?;
        // Its request's own reservation ends if the caller hangs up.
        let held = self.memory.requests.count(stored.len());
        let logged = target.conversation.as_ref().map(|conversation| (conversation, Box::new(intent.action.clone())));
        let submission = intent.into_submission(stored.len(), &self.intents)?;
        let write = Write::Intent { id, owner, fingerprint, at: Timestamp::now(), intent: stored };
        match logged {
            None => self.store.commit(vec![write]).await?,
            Some((conversation, action)) => {
                let mut change = conversation.begin().await?;
                change.log(EventBody::Action { action_id: id, action })?;
                // An agent's status is its run's, and only another run clears its error.
                if change.state.agent.is_none() && change.state.execution_status == ExecutionStatus::Error {
                    change.state.execution_status = ExecutionStatus::Idle;
                }
                change.also(write);
                change.commit().await?;
            }
        }
        Ok(match &submission.action {
            Action::Browser(_) => Acceptance::New(self.browsers.submit(&target.runtime, submission), remarks, held),
            action if runs_in_server(action) => {
                Acceptance::New(self.mcp.submit(&target.runtime, submission), remarks, held)
            }
            _ => Acceptance::New(target.runtime.submit(submission), remarks, Reservation::default()),
        })
    }

    /// From a stored intent to a stored outcome. It fails only if the server stops first.
    async fn see_through(
        &self,
        reporter: &Reporter,
        conversation: Option<Arc<Conversation>>,
        ending: impl Future<Output = Ended>,
        remarks: Vec<Remark>,
        unseen: bool,
    ) -> Result<Arc<Observation>> {
        reporter.report(Phase::Accepted);
        let began = tokio::time::Instant::now();
        let (mut observation, change) = match ending.await {
            Ended::With(observation, change) => (*observation, change),
            Ended::RuntimeDeleted => {
                (interrupted(reporter.id, Code::Cancelled.because("the runtime was deleted")), None)
            }
            Ended::SupervisorStopped => {
                return Err(Code::ShuttingDown.because("the server is stopping; the next one collects the outcome"));
            }
        };
        let refusals = self.egress.remarks_since(reporter.runtime, began);
        remarks.into_iter().chain(refusals).for_each(|remark| observation.remark(remark));
        let scope = conversation.as_ref().map(|conversation| conversation.id);
        let mut news = if unseen {
            News::default()
        } else {
            self.projects.news(reporter.runtime, scope, change.is_some()).await?
        };
        observation.recoveries.append(&mut news.notices);
        if conversation.is_none() && !unseen {
            self.notices.repeat_in(reporter.runtime, &mut observation);
        }
        loop {
            let unsaved = change.as_ref().map(|change| history_store::put(change.document()));
            match self.record_outcome(reporter.runtime, conversation.as_ref(), &observation, unsaved, unseen).await {
                Err(error) if error.code == Code::StoreFailed => {
                    if reporter.report(Phase::Stalled(error.clone())) {
                        tracing::error!(%error, "could not store an outcome; trying until it works");
                    }
                    tokio::time::sleep(STORE_RETRY).await;
                }
                Ok(()) => break self.projects.mark_heard(reporter.runtime, scope, news).await,
                // Its conversation is gone, and the log with it. What it did to files is not.
                Err(_) => {
                    if let Some(change) = change.as_ref().filter(|_| self.manager.get(reporter.runtime).is_ok()) {
                        let _ = self.manager.history().record(change).await;
                    }
                    break;
                }
            }
        }
        if let Ok(runtime) = self.manager.get(reporter.runtime) {
            runtime.acknowledge(reporter.id);
        }
        Ok(Arc::new(observation))
    }

    /// `unsaved` says that the history may lack the action's changes.
    async fn record_outcome(
        &self,
        runtime: RuntimeId,
        conversation: Option<&Arc<Conversation>>,
        observation: &Observation,
        unsaved: Option<Write>,
        unseen: bool,
    ) -> Result<()> {
        let action_id = observation.action_id;
        let Some(conversation) = conversation else {
            // An `exec` may ask to see conversations' secrets.
            let shows_secret =
                observation.stdout.iter().chain(&observation.stderr).any(|text| self.secrets.are_in(runtime, text));
            let payload = if shows_secret { encode(&self.vault.seal_json(observation)?) } else { encode(observation) };
            let outcome = Write::Outcome(action_id, Outcome::Payload(payload?));
            let writes = [outcome].into_iter().chain(unsaved).collect();
            if unseen {
                self.store.commit(writes).await?;
            } else {
                self.notices.commit_with(writes, runtime, observation).await?;
            }
            if self.manager.get(runtime).is_err() {
                // This, or the intent, may have been stored just after the rest of the runtime was deleted.
                self.store.commit(vec![Write::DeleteRuntime(runtime)]).await?;
            }
            return Ok(());
        };
        let mut change = conversation.begin().await?;
        let seq = change.log(EventBody::Observation { action_id, observation: Box::new(observation.clone()) })?;
        change.also(Write::Outcome(action_id, Outcome::Event(seq)));
        if let Some(unsaved) = unsaved.filter(|_| self.manager.get(runtime).is_ok()) {
            change.also(unsaved);
        }
        // Accepting the action cleared the status, if recovery had given up before it came.
        if change.state.agent.is_none()
            && fatal(observation).is_some_and(|error| error.code == Code::RuntimeDisconnected)
        {
            change.state.execution_status = ExecutionStatus::Error;
        }
        change.commit().await
    }
}
