//! The task that carries out a run. It can be dropped at any `await`: every step begins from the log.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use lifeboat_protocol::{
    Code, Error, Result,
    agent::{ModelCall, ModelReply, ToolKind, ToolOutcome},
    error::Audience,
    event::{EventBody, Fatal},
    state::ExecutionStatus,
};
use lifeboat_provider::{FailureClass, Reply};
use lifeboat_store::decode;

use super::{
    Agent, Setup, asides, briefing,
    consult::{Consultant, Consulted, Question},
    decide::{self, Situation, Step},
    history::{History, PendingCall},
    settings::Settings,
    tools::{self, Workbench},
};
use crate::conversation::{Conversation, Feed};

const STORE_RETRY: Duration = Duration::from_millis(500);
/// A store that fails this often in a row will not mend by itself.
const STORE_TRIES: u32 = 20;
/// Far more than any model makes. The rest of a reply that has run wild is dropped.
const CALLS_IN_A_REPLY: usize = 256;

/// A history, and the means to bring it up to date without reading the store.
pub struct Reader {
    pub history: History,
    feed: BoxStream<'static, Result<Feed>>,
}

impl Reader {
    pub fn new(conversation: &Arc<Conversation>) -> Self {
        Self { history: History::default(), feed: conversation.clone().follow(0).boxed() }
    }

    pub async fn catch_up(&mut self, seq: u64) -> Result<()> {
        while self.history.seq < seq {
            match self.feed.try_next().await? {
                Some(Feed::Event { json, .. }) => self.history.apply(decode(&json)?),
                Some(Feed::Live(_)) => {}
                None => return Err(Code::NotFound.because("the conversation was deleted")),
            }
        }
        Ok(())
    }
}

struct Run {
    agent: Agent,
    reader: Reader,
    consultant: Consultant,
    opened: Option<(Arc<Setup>, Arc<Settings>)>,
    overflow: Option<String>,
}

/// Ends when there is nothing more to do, the conversation is deleted, or the server stops.
pub async fn drive(agent: Agent) {
    let (app, conversation) = (agent.app.clone(), agent.conversation.clone());
    tokio::select! {
        biased;
        () = conversation.deleted() => {}
        () = app.draining.cancelled() => {}
        () = steps(agent) => {}
    }
}

async fn steps(agent: Agent) {
    let reader = Reader::new(&agent.conversation);
    let mut run = Run { agent: agent.clone(), reader, consultant: Consultant::default(), opened: None, overflow: None };
    let mut store_failures = 0;
    while !agent.conversation.control.retire(|| agent.is_running() || agent.progress().is_stopping()) {
        let step = AssertUnwindSafe(run.step()).catch_unwind().await;
        let Err(error) = step.unwrap_or_else(|_| Err(Code::Internal.because("the agent's task panicked"))) else {
            store_failures = 0;
            continue;
        };
        if error.code == Code::ShuttingDown {
            return;
        }
        store_failures += 1;
        let passing = error.code == Code::StoreFailed && store_failures < STORE_TRIES;
        if passing || run.fail(&error).await.is_err() {
            tracing::warn!(%error, "the run cannot record its step, and will try again");
            tokio::time::sleep(STORE_RETRY).await;
        }
        run.reader = Reader::new(&agent.conversation);
    }
}

impl Run {
    async fn step(&mut self) -> Result<()> {
        let snapshot = self.agent.conversation.snapshot();
        let (Some(progress), Some(setup)) = (&snapshot.state.agent, &snapshot.setup) else { return Ok(()) };
        self.reader.catch_up(snapshot.last_seq).await?;
        if progress.interrupted {
            return self.abort().await;
        }
        if progress.pausing {
            return self.settle(setup).await;
        }
        if snapshot.state.execution_status != ExecutionStatus::Running {
            return Ok(());
        }
        let settings = self.settings(setup)?;
        let step = decide::next(&Situation {
            history: &self.reader.history,
            progress,
            options: &setup.options,
            condenser: settings.condenser.as_ref(),
            context_window: settings.llm.context_window(),
            overflow: self.overflow.as_deref(),
        });
        match step {
            Step::Call(call) => self.call(&settings, call).await,
            Step::Skip(call) => {
                let error = "This call was not made, because it came after `finish`.".to_owned();
                self.agent.log(call.result(ToolOutcome::Failed { error })).await
            }
            Step::Finish => self.end(ExecutionStatus::Finished).await,
            Step::Stuck => self.end(ExecutionStatus::Stuck).await,
            Step::Fail(error) => Err(error),
            Step::Brief => self.brief(setup, &settings).await,
            Step::Condense(range) => {
                let (history, consultant) = (&self.reader.history, &mut self.consultant);
                if asides::condense(&self.agent, Some(consultant), &settings, history, range).await? {
                    self.overflow = None;
                }
                Ok(())
            }
            Step::Ask => self.ask(&settings).await,
        }
    }

    fn settings(&mut self, setup: &Arc<Setup>) -> Result<Arc<Settings>> {
        if let Some((_, settings)) = self.opened.as_ref().filter(|(opened, _)| Arc::ptr_eq(opened, setup)) {
            return Ok(settings.clone());
        }
        let settings = Arc::new(setup.open(&self.agent.app.vault)?);
        (self.opened, self.overflow) = (Some((setup.clone(), settings.clone())), None);
        Ok(settings)
    }

    async fn brief(&mut self, setup: &Setup, settings: &Settings) -> Result<()> {
        let briefing = tokio::select! {
            briefing = briefing::survey(&self.agent, setup, settings) => briefing?,
            () = self.agent.interrupted() => return Ok(()),
        };
        let mut change = self.agent.conversation.begin().await?;
        if briefing != self.reader.history.briefing {
            change.log(EventBody::SystemPrompt(briefing))?;
        }
        change.progress().briefed = true;
        change.commit().await
    }

    async fn ask(&mut self, settings: &Arc<Settings>) -> Result<()> {
        let (agent, history) = (&self.agent, &mut self.reader.history);
        let tools = tools::for_model(&history.briefing.tools, agent.progress().analyzer.is_some());
        let messages = history.prompt(&briefing::addendum(agent));
        let question = Question { llm: &settings.llm, messages, tools: &tools, public: true };
        match self.consultant.consult(agent, question).await? {
            Consulted::Reply(reply, call) => self.record(settings, *reply, call).await?,
            Consulted::Overflow(reason) => self.overflow = Some(reason),
            Consulted::Again => {}
        }
        Ok(())
    }

    /// A reply is kept even if the run was paused meanwhile: it is paid for, and its calls can wait.
    async fn record(&mut self, settings: &Arc<Settings>, reply: Reply, call: ModelCall) -> Result<()> {
        let (history, Reply { id: response_id, mut message, .. }) = (&self.reader.history, reply);
        message.tool_calls.truncate(CALLS_IN_A_REPLY);
        let kind_of = |call| Some(tools::resolve(&history.briefing.tools, call).ok()?.0.clone());
        let kinds: Vec<_> = message.tool_calls.iter().map(kind_of).collect();
        let harmless = matches!(kinds[..], [Some(ToolKind::Finish | ToolKind::Think)]);
        let valid = message.tool_calls.iter().zip(&kinds).filter(|(_, kind)| kind.is_some());
        let ratings: Vec<_> = valid.map(|(call, _)| tools::rating(&call.arguments)).collect();

        let mut change = self.agent.conversation.begin().await?;
        change.log(EventBody::ModelReply(ModelReply { response_id, message, tools: kinds, seen: history.seq }))?;
        change.bill(call)?;
        let progress = change.progress();
        progress.run.replies += 1;
        let wants_title = std::mem::take(&mut progress.wants_title);
        if !harmless && !progress.interrupted && ratings.into_iter().any(|rating| progress.holds(rating)) {
            change.set_status(ExecutionStatus::WaitingForConfirmation)?;
        }
        change.commit().await?;
        // Only now, so that a wrong key or a rate limit costs one call and not two.
        if wants_title {
            asides::entitle(&self.agent, settings.clone(), history);
        }
        Ok(())
    }

    async fn call(&mut self, settings: &Settings, call: PendingCall) -> Result<()> {
        let (agent, history) = (&self.agent, &self.reader.history);
        let workbench = Workbench::new(agent, settings, history, call.place)?;
        let outcome = tokio::select! {
            biased;
            () = agent.interrupted() => return Ok(()),
            outcome = workbench.perform(&call.call) => outcome,
        };
        let error = match outcome {
            Ok(outcome) => return agent.log_result(&call, outcome).await,
            Err(error) => error,
        };
        let fatal = error.code.meaning().audience == Audience::Person;
        let words = match error.code {
            // The action is still pending, or was never accepted. The next run finds out which.
            Code::EngineUnavailable | Code::StoreFailed | Code::ShuttingDown | Code::NotFound => return Err(error),
            _ if fatal => "The call was cut short. Check what it had done before you repeat it.".to_owned(),
            _ => format!("The call could not be made: {error}"),
        };
        let mut change = agent.conversation.begin().await?;
        self.reader.catch_up(change.last_seq()).await?;
        change.log(call.result(ToolOutcome::Failed { error: words }))?;
        if fatal {
            change.fail(&error, self.reader.history.latest_error)?;
        }
        change.commit().await
    }

    /// After a pause, sees the call through that an earlier server began, and begins none.
    async fn settle(&mut self, setup: &Arc<Setup>) -> Result<()> {
        if let Some(call) = self.reader.history.pending.front().cloned()
            && tools::has_begun(&self.agent, call.place).await?
        {
            let settings = self.settings(setup)?;
            return self.call(&settings, call).await;
        }
        let mut change = self.agent.conversation.begin().await?;
        change.progress().pausing = false;
        change.commit().await
    }

    /// Gives every open call its result, after an interrupt.
    async fn abort(&mut self) -> Result<()> {
        let mut results = Vec::new();
        for (index, call) in self.reader.history.pending.iter().enumerate() {
            let error = match index {
                0 => tools::cancel(&self.agent, call.place).await,
                _ => "The user interrupted the run, so this call was not made.".to_owned(),
            };
            results.push(call.result(ToolOutcome::Failed { error }));
        }
        let mut change = self.agent.conversation.begin().await?;
        results.into_iter().try_for_each(|result| change.log(result).map(drop))?;
        change.progress().interrupted = false;
        change.commit().await
    }

    async fn end(&mut self, status: ExecutionStatus) -> Result<()> {
        let Some(mut change) = self.agent.begin_if_running().await? else { return Ok(()) };
        // A message has come since this was decided.
        if change.progress().last_message.is_some_and(|message| message.seq > self.reader.history.seq) {
            return Ok(());
        }
        change.set_status(status)?;
        change.commit().await
    }

    async fn fail(&mut self, error: &Error) -> Result<()> {
        let mut change = self.agent.conversation.begin().await?;
        // If the log cannot be read, the error may be logged twice.
        let _ = self.reader.catch_up(change.last_seq()).await;
        let progress = change.progress();
        (progress.interrupted, progress.pausing) = (false, false);
        change.fail(error, self.reader.history.latest_error)?;
        change.commit().await
    }
}

impl crate::conversation::Change {
    /// Ends the run, if it is still running. A runtime that gives up has logged that itself.
    fn fail(&mut self, error: &Error, latest_error: u64) -> Result<()> {
        if self.state.execution_status != ExecutionStatus::Running {
            return Ok(());
        }
        if error.code != Code::RuntimeDisconnected || latest_error <= self.progress().run.began_after {
            // A provider's other failures are logged where they are met.
            let class = (error.code == Code::ModelContextFull).then_some(FailureClass::ContextLength);
            self.log(EventBody::Error(Fatal { class, ..Fatal::from(error) }))?;
        }
        self.set_status(ExecutionStatus::Error)
    }
}

impl Agent {
    async fn log(&self, body: EventBody) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        change.log(body)?;
        change.commit().await
    }

    async fn log_result(&self, call: &PendingCall, outcome: ToolOutcome) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        if let ToolOutcome::Answered { tool: ToolKind::InvokeSkill, answer } = &outcome
            && let Some(name) = answer.details.get("skill_name").and_then(|name| name.as_str())
            && !answer.is_error
            && !change.progress().invoked_skills.iter().any(|known| known == name)
        {
            change.progress().invoked_skills.push(name.to_owned());
        }
        change.log(call.result(outcome))?;
        change.commit().await
    }
}
