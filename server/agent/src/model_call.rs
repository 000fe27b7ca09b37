//! A run's calls to a model, and its waits when the provider fails. A wait is in the stored state before it begins.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, Result,
    agent::ModelCall,
    event::{EventBody, Fatal, ProviderRetry},
    observation::Live,
    state::ExecutionStatus,
};
use lifeboat_provider::{Decision, Delta, Failure, FailureClass, Llm, Message, Reply, Tool, Wait};
use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep},
};

use super::{Agent, shared_wait::SharedWait};

/// Between the runs that follow one that got through.
const SPACING: Duration = Duration::from_millis(100);
/// Runs that fail together are given times a little apart. So small a difference is not worth an event.
const SLACK: Duration = Duration::from_secs(1);
/// Timers stop while a machine sleeps, so a long wait looks at the clock this often.
const CLOCK_CHECK: Duration = Duration::from_secs(30);
/// A streamed reply is passed on in pieces this far apart, so that a fast model cannot overrun its followers.
const DELTA_PERIOD: Duration = Duration::from_millis(20);

pub struct ModelRequest<'a> {
    pub llm: &'a Llm,
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
    /// Followers see the reply as it is streamed.
    pub public: bool,
}

pub enum CallOutcome {
    Reply(Box<Reply>, ModelCall),
    /// The prompt is too long, in the provider's words.
    Overflow(String),
    /// The state has changed, so the run must decide afresh.
    Again,
}

/// Holds the shared wait of the key that the run last used.
#[derive(Default)]
pub struct ModelCaller(Option<Arc<SharedWait>>);

enum Admission {
    Free,
    /// Its success ends the shared wait. Those who wait their turn do so until it is dropped.
    Trial(#[expect(dead_code, reason = "only held")] Option<OwnedMutexGuard<()>>),
}

impl ModelCaller {
    pub async fn call(&mut self, agent: &Agent, request: ModelRequest<'_>) -> Result<CallOutcome> {
        let mut commands = agent.conversation.control.commands();
        if !agent.is_running() {
            return Ok(CallOutcome::Again);
        }
        let progress = agent.progress();
        let shared = agent.agents.waits.of(request.llm);
        let known = self.0.replace(shared.clone()).is_some_and(|held| Arc::ptr_eq(&held, &shared));
        let admission = match &progress.wait {
            Some(_) if progress.retry_now => Some(Admission::Trial(None)),
            None if shared.current().is_none() => Some(Admission::Free),
            wait => {
                // An earlier server began this wait, so other runs do not know of it yet.
                if let Some(wait) = wait.as_ref().filter(|_| !known) {
                    shared.extend_to(wait);
                }
                let admission = tokio::select! {
                    admission = wait_for_turn(agent, &shared, wait.as_ref()) => admission,
                    _ = commands.changed() => return Ok(CallOutcome::Again),
                };
                match admission {
                    Ok(admission) => Some(admission),
                    Err(later) => schedule(agent, later, 0).await.map(|()| None)?,
                }
            }
        };
        let Some(admission) = admission else { return Ok(CallOutcome::Again) };
        if progress.wait.is_some() && !end_wait(agent).await? {
            return Ok(CallOutcome::Again);
        }
        let outcome = tokio::select! {
            outcome = ask(agent, request) => outcome,
            () = agent.interrupted() => return Ok(CallOutcome::Again),
        };
        if matches!(admission, Admission::Trial(_)) && !outcome.as_ref().is_err_and(|failure| failure.class.passes()) {
            shared.end();
        }
        match outcome {
            Ok((reply, call)) => Ok(CallOutcome::Reply(Box::new(reply), call)),
            Err(failure) if failure.class == FailureClass::ContextLength => Ok(CallOutcome::Overflow(failure.reason)),
            Err(failure) => on_failure(agent, &shared, &failure).await.map(|()| CallOutcome::Again),
        }
    }
}

/// The error is a later wait, which is to be announced first.
async fn wait_for_turn(agent: &Agent, shared: &SharedWait, own: Option<&Wait>) -> Result<Admission, Wait> {
    if let Some(own) = own {
        sleep_until(own.retry_at).await;
    }
    let turn = shared.turn().await;
    let current = shared.current();
    if let Some(wait) = current.as_ref().or(own) {
        let now = Timestamp::now();
        let retry_at = agent.agents.policy.next_allowed(wait.retry_at.max(now));
        if retry_at > now + SLACK {
            return Err(Wait { retry_at, ..wait.clone() });
        }
        sleep_until(retry_at).await;
    }
    if current.is_some() {
        return Ok(Admission::Trial(Some(turn)));
    }
    tokio::spawn(async move {
        sleep(SPACING).await;
        drop(turn);
    });
    Ok(Admission::Free)
}

async fn sleep_until(time: Timestamp) {
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now())) {
        sleep(left.min(CLOCK_CHECK)).await;
    }
}

fn announcement(wait: &Wait) -> ProviderRetry {
    let Wait { class, retry_at, attempt, max_attempts, .. } = *wait;
    ProviderRetry { class, reason: wait.reason.clone(), retry_at: Some(retry_at), attempt, max_attempts, shell: None }
}

/// A run that only joins the wait of another uses none of its `attempts`.
async fn schedule(agent: &Agent, wait: Wait, attempts: u32) -> Result<()> {
    let Some(mut change) = agent.begin_if_running().await? else { return Ok(()) };
    change.log(EventBody::RuntimeRecoveryScheduled(announcement(&wait)))?;
    let progress = change.progress();
    progress.run.waits += attempts;
    progress.wait = Some(wait);
    change.commit().await
}

/// False if the run has been stopped meanwhile.
async fn end_wait(agent: &Agent) -> Result<bool> {
    let Some(mut change) = agent.begin_if_running().await? else { return Ok(false) };
    change.progress().retry_now = false;
    if let Some(wait) = change.progress().wait.take() {
        change.log(EventBody::RuntimeRecoveryInjected(announcement(&wait)))?;
    }
    change.commit().await.map(|()| true)
}

async fn on_failure(agent: &Agent, shared: &SharedWait, failure: &Failure) -> Result<()> {
    let policy = &agent.agents.policy;
    let attempt = agent.progress().run.waits;
    let decision = policy.decide(failure, attempt, Timestamp::now());
    if let Decision::Wait(wait) = decision {
        shared.extend_to(&wait);
        return schedule(agent, wait, 1).await;
    }
    let Some(mut change) = agent.begin_if_running().await? else { return Ok(()) };
    if decision == Decision::Exhausted {
        let spent = ProviderRetry {
            class: failure.class,
            reason: failure.reason.clone(),
            retry_at: None,
            attempt,
            max_attempts: policy.max_attempts(),
            shell: None,
        };
        change.log(EventBody::RuntimeRecoveryExhausted(spent))?;
    }
    change.log(EventBody::Error(Fatal { class: Some(failure.class), ..(&error_of(failure)).into() }))?;
    change.set_status(ExecutionStatus::Error)?;
    change.commit().await
}

pub fn error_of(failure: &Failure) -> lifeboat_protocol::Error {
    let code = match failure.class {
        FailureClass::Auth => Code::ModelAuth,
        FailureClass::Quota => Code::ModelQuota,
        FailureClass::BadRequest | FailureClass::ContentPolicy => Code::ModelRefused,
        FailureClass::ContextLength => Code::ModelContextFull,
        FailureClass::RateLimit | FailureClass::Transient => Code::ModelUnavailable,
    };
    code.because(&failure.reason)
}

/// One call, with the request's own quick retries and no other wait.
pub async fn ask(agent: &Agent, request: ModelRequest<'_>) -> Result<(Reply, ModelCall), Failure> {
    let ModelRequest { llm, messages, tools, public } = request;
    let began = Instant::now();
    let pieces = Mutex::new(Pieces::default());
    let flush = || std::mem::take(&mut *pieces.lock()).into_live().map(|live| agent.conversation.broadcast(live));
    let call = agent.agents.client.complete(llm, messages, tools, |delta| {
        if public {
            pieces.lock().add(delta);
        }
    });
    let relay = async {
        loop {
            sleep(DELTA_PERIOD).await;
            flush();
        }
    };
    let reply = tokio::select! {
        reply = call => reply?,
        never = relay, if public && llm.stream => never,
    };
    flush();
    let call = ModelCall {
        usage_id: llm.usage_id.clone(),
        model: llm.model.clone(),
        response_id: reply.id.clone(),
        tokens: reply.usage,
        cost: reply.cost,
        seconds: began.elapsed().as_secs_f64(),
        context_window: llm.context_window(),
    };
    Ok((reply, call))
}

#[derive(Default, PartialEq)]
struct Pieces {
    text: String,
    reasoning: String,
    restart: bool,
}

impl Pieces {
    fn add(&mut self, delta: Delta) {
        match delta {
            Delta::Text(text) => self.text += text,
            Delta::Reasoning(reasoning) => self.reasoning += reasoning,
            Delta::Restart => *self = Self { restart: true, ..Self::default() },
        }
    }

    fn into_live(self) -> Option<Live> {
        let any = self != Self::default();
        any.then_some(Live::ReplyDelta { text: self.text, reasoning: self.reasoning, restart: self.restart })
    }
}
