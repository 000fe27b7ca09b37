//! What a person can tell an agent. Each command is one commit, and waits for no model and no tool.

use std::time::Duration;

use futures::TryStreamExt;
use lifeboat_core::conversation::{Change, Confirmation, SecurityAnalyzer, Setup, Tally};
use lifeboat_protocol::{
    Code, Result,
    agent::{ToolKind, ToolOutcome, UserMessage},
    event::EventBody,
    state::ExecutionStatus::*,
};
use lifeboat_provider::Content;
use lifeboat_runtime::RequestKey;
use tracing::Instrument;

use super::{
    Agent, check_analyzer,
    history::History,
    prompt,
    reader::HistoryReader,
    run, side_calls,
    tools::{self, Invocation},
};

/// Room for several of the largest images that providers take.
const MESSAGE_BYTES: usize = 32 << 20;
/// How long a first message waits for what the sandbox adds to the system prompt. After that the run adds it.
const SANDBOX_WAIT: Duration = Duration::from_secs(5);

pub struct NewMessage {
    pub content: Vec<Content>,
    pub sender: Option<String>,
    /// Also start a run, unless one is going.
    pub run: bool,
    /// Drop it if there is a message already.
    pub only_as_first: bool,
    /// Drop it if it is a repeat.
    pub request_key: Option<RequestKey>,
}

impl NewMessage {
    pub fn validate(&self) -> Result<()> {
        let parts = || self.content.iter().map(|(Content::Text(text) | Content::Image(text))| text);
        if parts().map(String::len).sum::<usize>() > MESSAGE_BYTES {
            return Err(Code::TooLarge.because(format!("content: a message may have {MESSAGE_BYTES} bytes at most")));
        }
        match parts().all(|text| text.trim().is_empty()) {
            true => Err(Code::InvalidRequest.because("content: the message is empty")),
            false => Ok(()),
        }
    }
}

impl Agent {
    pub async fn send(&self, message: NewMessage) -> Result<()> {
        message.validate()?;
        let NewMessage { mut content, sender, run, only_as_first, request_key } = message;
        let setup = self.setup()?;
        let spec = self.open(&setup)?;
        let mut complete_prompt = None;
        if self.progress().last_message.is_none() {
            let in_time = tokio::time::timeout(SANDBOX_WAIT, prompt::complete(self, &setup, &spec, None)).await;
            complete_prompt = in_time.ok().and_then(Result::ok);
        }
        let found_skills = match &complete_prompt {
            Some(briefing) => briefing.skills.clone(),
            None => prompt::found_skills(self).await?,
        };
        let masker = self.core.secrets.input_masker(self.conversation.runtime_id, Some(self.conversation.id));
        for part in &mut content {
            if let Content::Text(text) = part {
                masker.mask(text);
            }
        }
        let _no_rewind = self.conversation.control.rewinding.read().await;
        let (mut change, held) = self.begin_with_held_calls().await?;
        if change.progress().last_message.is_some() && only_as_first || change.progress().has_received(request_key)? {
            return Ok(());
        }
        if change.progress().last_message.is_none() {
            change.progress().briefed = complete_prompt.is_some();
            let system_prompt = complete_prompt.unwrap_or_else(|| prompt::without_sandbox(self, &setup, &spec));
            prompt::log(&mut change, system_prompt)?;
            if setup.options.autotitle && change.state.title.is_none() {
                change.state.title = side_calls::working_title(&content);
                change.progress().wants_title = change.state.title.is_some();
            }
        }
        // Words are no consent, though a bare request to run is.
        if let Some(history) = held.filter(|_| run) {
            reject(&mut change, &history, "The user sent a message instead.")?;
        }
        let (skills, additions) =
            prompt::additions(&spec, &found_skills, &content, &change.progress().triggered_skills);
        change.progress().triggered_skills.extend(skills.iter().cloned());
        change.log(EventBody::Message(UserMessage { content, sender, skills, additions }))?;
        let place = change.place();
        change.progress().last_message = Some(place);
        change.progress().rewound_to = None;
        if let Ok(runtime) = self.core.runtimes.get(self.conversation.runtime_id) {
            runtime.mark_message(place.seq, place.timestamp);
        }
        if matches!(change.state.execution_status, Finished | Stuck) {
            change.set_status(Idle)?;
        }
        if run && change.state.execution_status != Running {
            start(&mut change)?;
        }
        self.conversation.control.note_heeded();
        if run { self.commit_and_wake(change).await } else { change.commit().await }
    }

    /// Starts or resumes a run, allows the calls that wait for confirmation, or ends a wait for the provider.
    pub async fn run(&self) -> Result<()> {
        self.core.runtimes.target_of(self.conversation.clone())?;
        let _no_rewind = self.conversation.control.rewinding.read().await;
        let mut change = self.conversation.begin().await?;
        let waiting = change.progress().wait.is_some();
        match change.state.execution_status {
            Running if waiting => change.progress().retry_now = true,
            Running => return Err(Code::Conflict.because("the conversation is already running")),
            // There is nothing to do, but its followers are told so.
            Finished => {}
            Idle | Paused | WaitingForConfirmation | Error | Stuck => start(&mut change)?,
        }
        self.conversation.control.note_heeded();
        self.commit_and_wake(change).await
    }

    /// The model call or the tool that is under way goes on to its end.
    pub async fn pause(&self) -> Result<()> {
        for child in self.children_left_at_work().await? {
            Box::pin(child.pause()).await?;
        }
        let mut change = self.conversation.begin().await?;
        let before = change.state.execution_status;
        if !matches!(before, Idle | Running) {
            return Ok(());
        }
        change.set_status(Paused)?;
        change.log(EventBody::Pause)?;
        change.progress().pausing = before == Running;
        if before == Running { self.commit_and_wake(change).await } else { change.commit().await }
    }

    /// Pauses, and gives up the model call, the tool or the wait that is under way.
    pub async fn interrupt(&self) -> Result<()> {
        for child in self.children_left_at_work().await? {
            Box::pin(child.interrupt()).await?;
        }
        let mut change = self.conversation.begin().await?;
        let before = change.state.execution_status;
        if !matches!(before, Idle | Running | Paused) {
            return Ok(());
        }
        change.set_status(Paused)?;
        change.log(EventBody::Interrupt)?;
        let progress = change.progress();
        progress.wait = None;
        progress.retry_now = false;
        progress.interrupted = before != Idle;
        if before == Idle { change.commit().await } else { self.commit_and_wake(change).await }
    }

    /// Refuses the calls that wait for confirmation, if any do.
    pub async fn reject(&self, reason: &str) -> Result<()> {
        let (mut change, Some(history)) = self.begin_with_held_calls().await? else { return Ok(()) };
        reject(&mut change, &history, reason)?;
        change.commit().await
    }

    /// Answers the calls that wait, if `call_id` is the first of them, and goes on. `refusal` is its reason.
    pub async fn judge(&self, call_id: &str, refusal: Option<&str>) -> Result<()> {
        let _no_rewind = self.conversation.control.rewinding.read().await;
        let (mut change, history) = self.begin_with_held_calls().await?;
        let held = if history.is_some() { self.held_calls().await? } else { Vec::new() };
        let Some(history) = history.filter(|_| held.first().is_some_and(|call| call.id == call_id)) else {
            return Err(Code::Conflict.because("call_id: that call does not wait for a verdict"));
        };
        refusal.map_or(Ok(()), |reason| reject(&mut change, &history, reason))?;
        start(&mut change)?;
        self.commit_and_wake(change).await
    }

    /// Runs it, unless it is at work or waits for a verdict. So it allows nothing, and may be repeated.
    pub async fn resume(&self) -> Result<()> {
        self.core.runtimes.target_of(self.conversation.clone())?;
        let _no_rewind = self.conversation.control.rewinding.read().await;
        let mut change = self.conversation.begin().await?;
        match change.state.execution_status {
            Running => change.progress().retry_now = change.progress().wait.is_some(),
            Idle | Paused | Error | Stuck => start(&mut change)?,
            Finished | WaitingForConfirmation => return Ok(()),
        }
        self.commit_and_wake(change).await
    }

    /// Also for the sub-agents that have no policy of their own.
    pub async fn set_confirmation(&self, policy: Confirmation) -> Result<()> {
        for child in self.children().await? {
            if child.progress().confirmation == self.progress().confirmation {
                Box::pin(child.set_confirmation(policy)).await?;
            }
        }
        let mut change = self.conversation.begin().await?;
        change.progress().confirmation = policy;
        change.log_setting("confirmation_policy", &policy)?;
        change.commit().await
    }

    pub async fn set_analyzer(&self, analyzer: Option<SecurityAnalyzer>) -> Result<()> {
        analyzer.iter().try_for_each(check_analyzer)?;
        for child in self.children().await? {
            Box::pin(child.set_analyzer(analyzer.clone())).await?;
        }
        let mut change = self.conversation.begin().await?;
        change.log_setting("security_analyzer", &analyzer)?;
        change.progress().analyzer = analyzer;
        change.commit().await
    }

    /// Takes effect at the next call. A run that waits for the old provider tries the new one at once.
    pub async fn replace_setup(&self, setup: Setup) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        change.log_setting("agent", &setup.shown)?;
        change.set_setup(setup)?;
        let waiting = change.progress().wait.is_some();
        change.progress().retry_now = waiting;
        match waiting && change.state.execution_status == Running {
            true => self.commit_and_wake(change).await,
            false => change.commit().await,
        }
    }

    /// The agent's latest words to the user: its `finish` message, or a reply with no calls.
    pub async fn final_response(&self) -> Result<String> {
        let mut events = std::pin::pin!(self.conversation.clone().read_back(u64::MAX));
        let mut through = u64::MAX;
        while let Some(event) = events.try_next().await? {
            let reply = match event.body {
                _ if event.seq > through => continue,
                EventBody::ModelReply(reply) => reply,
                EventBody::Rewind { to_seq, .. } => {
                    through = to_seq;
                    continue;
                }
                _ => continue,
            };
            let mut calls = reply.message.tool_calls.iter().zip(&reply.tools);
            let finish = calls.find(|(_, tool)| **tool == Some(ToolKind::Finish));
            match finish.map(|(call, _)| tools::parse(&ToolKind::Finish, &call.arguments)) {
                Some(Ok(Invocation::Finish(finish))) => return Ok(finish.message),
                _ if reply.message.tool_calls.is_empty() => return Ok(reply.message.text),
                _ => {}
            }
        }
        Ok(String::new())
    }

    /// Together, even if the caller hangs up: a run that is stored must also have its task.
    async fn commit_and_wake(&self, change: Change) -> Result<()> {
        let agent = self.clone();
        self.core.shutdown.detached(async move { change.commit().await.map(|()| agent.wake()) }).await
    }

    pub(super) fn wake(&self) {
        if self.conversation.control.wake() {
            let span = tracing::info_span!(parent: None, "run", conversation = %self.conversation.id);
            tokio::spawn(run::drive(self.clone()).instrument(span));
        }
    }

    /// With the history, if calls are waiting for confirmation.
    async fn begin_with_held_calls(&self) -> Result<(Change, Option<History>)> {
        let mut reader = HistoryReader::new(&self.conversation);
        let snapshot = self.conversation.snapshot();
        // Most of the reading is done before other writers have to wait.
        if snapshot.state.execution_status == WaitingForConfirmation {
            reader.catch_up(snapshot.last_seq).await?;
        }
        let change = self.conversation.begin().await?;
        if change.state.execution_status != WaitingForConfirmation {
            return Ok((change, None));
        }
        reader.catch_up(change.last_seq()).await?;
        Ok((change, Some(reader.history)))
    }

    pub(super) async fn history(&self) -> Result<History> {
        let mut reader = HistoryReader::new(&self.conversation);
        reader.catch_up(self.conversation.snapshot().last_seq).await?;
        Ok(reader.history)
    }
}

fn start(change: &mut Change) -> Result<()> {
    let run = Tally { began_after: change.last_seq(), ..Tally::default() };
    let progress = change.progress();
    progress.run = run;
    progress.retry_now = progress.wait.is_some();
    progress.pausing = false;
    progress.rewound_to = None;
    change.set_status(Running)
}

/// Where the calls that wait are a sub-agent's, the next run passes the refusal on.
fn reject(change: &mut Change, history: &History, reason: &str) -> Result<()> {
    change.set_status(Idle)?;
    if let Some(held) = &mut change.progress().held_child {
        held.refusal = Some(reason.to_owned());
        return Ok(());
    }
    for call in &history.pending {
        change.log(call.result(ToolOutcome::Rejected { reason: reason.to_owned(), by_hook: false }))?;
    }
    Ok(())
}
