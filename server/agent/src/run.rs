//! The task that carries out a run. It can be dropped at any `await`: every step begins from the log.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use lifeboat_core::conversation::{Change, Setup};
use lifeboat_protocol::{
    Code, Error, Result,
    agent::{Briefing, HookPoint, ModelCall, ModelReply, Place, ToolKind, ToolOutcome},
    event::{EventBody, Fatal},
    state::ExecutionStatus,
};
use lifeboat_provider::{FailureClass, Finish, Reply};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Agent, calls,
    decide::{self, Situation, Step},
    hooks::Occasion,
    model_call::{CallOutcome, ModelCaller, ModelRequest},
    prompt,
    rating::{self, Rated},
    reader::HistoryReader,
    side_calls,
    spec::Spec,
    tools,
};

const STORE_RETRY: Duration = Duration::from_millis(500);
/// A store that fails this often in a row will not mend by itself.
const STORE_TRIES: u32 = 20;
/// Far more than any model makes. The rest of a reply that has run wild is dropped.
const CALLS_IN_A_REPLY: usize = 256;

struct Run {
    agent: Agent,
    reader: HistoryReader,
    caller: ModelCaller,
    opened: Option<(Arc<Setup>, Arc<Spec>)>,
    overflow: Option<String>,
    /// When this task last asked the MCP servers for their tools.
    tools_listed: Option<Instant>,
}

/// Ends when there is nothing more to do, the conversation is deleted, or the server stops.
pub async fn drive(agent: Agent) {
    let draining = agent.core.shutdown.draining.clone();
    let conversation = agent.conversation.clone();
    tokio::select! {
        biased;
        () = conversation.deleted() => {}
        () = draining.cancelled() => {}
        () = steps(agent) => {}
    }
}

async fn steps(agent: Agent) {
    let reader = HistoryReader::new(&agent.conversation);
    let mut run = Run {
        agent: agent.clone(),
        reader,
        caller: ModelCaller::default(),
        opened: None,
        overflow: None,
        tools_listed: None,
    };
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
        run.reader = HistoryReader::new(&agent.conversation);
    }
}

impl Run {
    async fn step(&mut self) -> Result<()> {
        let snapshot = self.agent.conversation.snapshot();
        let (Some(progress), Some(setup)) = (&snapshot.state.agent, &snapshot.setup) else { return Ok(()) };
        self.reader.catch_up(snapshot.last_seq).await?;
        if progress.interrupted {
            return calls::finish_interrupting(&self.agent, &self.reader.history).await;
        }
        if !progress.pausing && snapshot.state.execution_status != ExecutionStatus::Running {
            return Ok(());
        }
        let spec = self.spec(setup)?;
        let agent = &self.agent;
        let history = &self.reader.history;
        if progress.pausing {
            return calls::finish_pausing(agent, &spec, history).await;
        }
        let overflow = self.overflow.as_deref();
        let step = decide::next(&Situation { history, progress, options: &setup.options, spec: &spec, overflow });
        if matches!(step, Step::Ask | Step::Condense(_))
            && let Some(error) = agent.exhausted_budget_above().await?
        {
            return Err(error);
        }
        match step {
            Step::Call(together) => calls::make(agent, &spec, history, &together).await,
            // It ran beside an earlier one, under an earlier server.
            Step::Skip(call, _) if calls::has_begun(agent, &call).await? => {
                calls::make(agent, &spec, history, &[call]).await
            }
            Step::Skip(call, why) => agent.log(call.result(ToolOutcome::Failed { error: why.to_owned() })).await,
            Step::Hooks(point, about) => self.run_hooks(&spec, point, about).await,
            Step::Finish => self.end(ExecutionStatus::Finished).await,
            Step::Stuck => self.end(ExecutionStatus::Stuck).await,
            Step::Fail(error) => Err(error),
            Step::CompletePrompt => self.complete_prompt(setup, &spec).await,
            Step::Condense(range) => {
                if side_calls::condense(agent, Some(&mut self.caller), &spec, history, range).await? {
                    self.overflow = None;
                }
                Ok(())
            }
            Step::Ask if self.may_have_new_tools() => self.list_tools_again(setup, &spec).await,
            Step::Ask => self.ask(&spec).await,
        }
    }

    fn spec(&mut self, setup: &Arc<Setup>) -> Result<Arc<Spec>> {
        if let Some((_, spec)) = self.opened.as_ref().filter(|(opened, _)| Arc::ptr_eq(opened, setup)) {
            return Ok(spec.clone());
        }
        let spec = Arc::new(self.agent.open(setup)?);
        self.opened = Some((setup.clone(), spec.clone()));
        self.overflow = None;
        Ok(spec)
    }

    async fn complete_prompt(&mut self, setup: &Setup, spec: &Spec) -> Result<()> {
        self.tools_listed = Some(Instant::now());
        let briefing = tokio::select! {
            briefing = prompt::complete(&self.agent, setup, spec, Some(&self.reader.history)) => briefing?,
            () = self.agent.interrupted() => return Ok(()),
        };
        self.brief(briefing).await
    }

    fn may_have_new_tools(&self) -> bool {
        let conversation = &self.agent.conversation;
        self.tools_listed
            .is_none_or(|time| self.agent.core.mcp.has_news(conversation.runtime_id, Some(conversation.id), time))
    }

    async fn list_tools_again(&mut self, setup: &Setup, spec: &Spec) -> Result<()> {
        let changed = tokio::select! {
            changed = prompt::with_current_tools(&self.agent, setup, spec, &self.reader.history.briefing) => changed?,
            () = self.agent.interrupted() => return Ok(()),
        };
        self.tools_listed = Some(Instant::now());
        match changed {
            Some(briefing) => self.brief(briefing).await,
            None => Ok(()),
        }
    }

    async fn brief(&mut self, briefing: Briefing) -> Result<()> {
        let mut change = self.agent.conversation.begin().await?;
        if briefing != self.reader.history.briefing {
            prompt::log(&mut change, briefing)?;
        }
        change.progress().briefed = true;
        change.commit().await
    }

    async fn run_hooks(&mut self, spec: &Spec, point: HookPoint, about: Option<Place>) -> Result<()> {
        let history = &self.reader.history;
        let facts = match (point, about) {
            (HookPoint::UserPromptSubmit, Some(place)) => json!({"message": history.text_of_message(place)}),
            (HookPoint::Stop, _) => json!({"metadata": {"reason": "agent_finished"}}),
            _ => Value::Null,
        };
        let occasion = Occasion { point, about, since_rewind: history.latest_rewind, tool_name: None, facts };
        tokio::select! {
            runs = spec.hooks.run(&self.agent, occasion) => self.agent.log_hooks(runs?).await,
            () = self.agent.interrupted() => Ok(()),
        }
    }

    async fn ask(&mut self, spec: &Arc<Spec>) -> Result<()> {
        let agent = &self.agent;
        let history = &mut self.reader.history;
        let tools =
            tools::for_model(&history.briefing.tools, agent.progress().analyzer.is_some_and(|it| it.asks_the_model()));
        let messages = history.prompt(&prompt::secrets_notice(agent));
        let request = ModelRequest { llm: &spec.llm, messages, tools: &tools, public: true };
        match self.caller.call(agent, request).await? {
            CallOutcome::Reply(reply, call) => self.record(spec, *reply, call).await?,
            CallOutcome::Overflow(reason) => self.overflow = Some(reason),
            CallOutcome::Again => {}
        }
        Ok(())
    }

    /// A reply is kept even if the run was paused meanwhile: it is paid for, and its calls can wait.
    async fn record(&mut self, spec: &Arc<Spec>, reply: Reply, call: ModelCall) -> Result<()> {
        let Reply { id: response_id, mut message, repairs, .. } = reply;
        let history = &self.reader.history;
        let offered = &history.briefing.tools;
        message.tool_calls.truncate(CALLS_IN_A_REPLY);
        message.tool_calls.iter_mut().for_each(|call| tools::mend(offered, call));
        let kind_of = |call| Some(tools::resolve(offered, call).ok()?.0.clone());
        let mut kinds: Vec<_> = message.tool_calls.iter().map(kind_of).collect();
        if message.finish == Finish::Length {
            kinds.last_mut().map(Option::take);
        }
        let harmless = matches!(kinds[..], [Some(ToolKind::Finish | ToolKind::Think)]);

        let mut change = self.agent.conversation.begin().await?;
        let progress = change.progress();
        let is_held = |(call, tool): (_, &Option<ToolKind>)| {
            let rate = |tool| rating::rate(progress.analyzer.as_ref()?, &Rated { call, tool, said: &message });
            tool.as_ref().is_some_and(|tool| progress.confirmation.holds(rate(tool)))
        };
        let waits = !harmless && !progress.interrupted && message.tool_calls.iter().zip(&kinds).any(is_held);
        progress.run.replies += 1;
        progress.run.waits = 0;
        progress.held_child = None;
        let wants_title = std::mem::take(&mut progress.wants_title);
        change.log(EventBody::ModelReply(ModelReply {
            response_id,
            message,
            tools: kinds,
            seen: history.seq,
            repairs,
        }))?;
        change.bill(call)?;
        if waits {
            change.set_status(ExecutionStatus::WaitingForConfirmation)?;
        }
        change.commit().await?;
        // Only now, so that a wrong key or a rate limit costs one call and not two.
        if wants_title {
            side_calls::ask_for_title(&self.agent, spec.clone(), history);
        }
        Ok(())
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
        progress.interrupted = false;
        progress.pausing = false;
        log_failure(&mut change, error, self.reader.history.latest_error)?;
        change.commit().await
    }
}

/// Ends the run, if it is still running. A runtime that gives up has logged that itself.
pub(crate) fn log_failure(change: &mut Change, error: &Error, latest_error: u64) -> Result<()> {
    if change.state.execution_status != ExecutionStatus::Running {
        return Ok(());
    }
    if error.code != Code::RuntimeDisconnected || latest_error <= change.progress().run.began_after {
        // A provider's other failures are logged where they are met.
        let class = (error.code == Code::ModelContextFull).then_some(FailureClass::ContextLength);
        change.log(EventBody::Error(Fatal { class, ..Fatal::from(error) }))?;
    }
    change.set_status(ExecutionStatus::Error)
}

impl Agent {
    async fn log(&self, body: EventBody) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        change.log(body)?;
        change.commit().await
    }
}
