//! What a person can tell an agent. Each command is one commit, and waits for no model and no tool.

use std::{sync::Arc, time::Duration};

use futures::TryStreamExt;
use lifeboat_protocol::{
    Code, Result,
    agent::{ToolKind, ToolOutcome, UserMessage},
    event::EventBody,
    state::ExecutionStatus::{self, *},
};
use lifeboat_provider::Content;
use lifeboat_runtime::Origin;
use serde_json::{Map, Value};
use tracing::Instrument;

use super::{
    Confirmation, Progress, SecurityAnalyzer, Setup, asides, briefing,
    history::History,
    progress::Tally,
    run::{self, Reader},
    settings::Settings,
    tools::{self, Invocation},
};
use crate::{
    actions::Target,
    app::App,
    conversation::{Change, Conversation},
};

/// Room for several of the largest images that providers take.
const MESSAGE_BYTES: usize = 32 << 20;
/// How long a first message waits for what the sandbox adds to the system prompt. After that the run adds it.
const SURVEY_WAIT: Duration = Duration::from_secs(5);

/// A conversation that has an agent.
#[derive(Clone)]
pub struct Agent {
    pub app: Arc<App>,
    pub conversation: Arc<Conversation>,
}

pub struct Letter {
    pub content: Vec<Content>,
    pub sender: Option<String>,
    /// Also start a run, unless one is going.
    pub run: bool,
    /// Drop it if there is a message already.
    pub only_as_first: bool,
    /// Drop it if it is a repeat.
    pub origin: Option<Origin>,
}

impl Letter {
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
    pub fn of(app: &Arc<App>, conversation: Arc<Conversation>) -> Result<Self> {
        match conversation.snapshot().setup {
            Some(_) => Ok(Self { app: app.clone(), conversation }),
            None => Err(Code::Conflict.because("this conversation has no agent; create one with `agent`")),
        }
    }

    pub async fn send(&self, letter: Letter) -> Result<()> {
        letter.validate()?;
        let Letter { mut content, sender, run, only_as_first, origin } = letter;
        let (setup, settings) = self.settings()?;
        let mut opening = None;
        if self.progress().last_message.is_none() {
            let survey = tokio::time::timeout(SURVEY_WAIT, briefing::survey(self, &setup, &settings)).await;
            opening = Some(survey.ok().and_then(Result::ok).ok_or_else(|| briefing::plain(self, &setup, &settings)));
        }
        let masker = self.app.secrets.masker(self.conversation.runtime_id);
        for part in &mut content {
            if let Content::Text(text) = part {
                masker.mask(text);
            }
        }
        let (mut change, held) = self.begin_with_held_calls().await?;
        if change.progress().last_message.is_some() && only_as_first || change.progress().has_received(origin)? {
            return Ok(());
        }
        if let Some(opening) = opening.filter(|_| change.progress().last_message.is_none()) {
            change.progress().briefed = opening.is_ok();
            change.log(EventBody::SystemPrompt(opening.unwrap_or_else(|plain| plain)))?;
            if setup.options.autotitle && change.state.title.is_none() {
                change.state.title = asides::working_title(&content);
                change.progress().wants_title = change.state.title.is_some();
            }
        }
        // Words are no consent, though a bare request to run is.
        if let Some(history) = held.filter(|_| run) {
            reject(&mut change, &history, "The user sent a message instead.")?;
        }
        let (skills, additions) = briefing::additions(&settings, &content, &change.progress().triggered_skills);
        change.progress().triggered_skills.extend(skills.iter().cloned());
        change.log(EventBody::Message(UserMessage { content, sender, skills, additions }))?;
        change.progress().last_message = Some(change.place());
        if matches!(change.state.execution_status, Finished | Stuck) {
            change.set_status(Idle)?;
        }
        if run && change.state.execution_status != Running {
            start(&mut change)?;
        }
        self.conversation.control.note_heeded();
        if run { self.commit_and_rouse(change).await } else { change.commit().await }
    }

    /// Starts or resumes a run, allows the calls that wait for confirmation, or ends a wait for the provider.
    pub async fn run(&self) -> Result<()> {
        Target::conversation(&self.app, self.conversation.clone())?;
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
        self.commit_and_rouse(change).await
    }

    /// The model call or the tool that is under way goes on to its end.
    pub async fn pause(&self) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        let before = change.state.execution_status;
        if !matches!(before, Idle | Running) {
            return Ok(());
        }
        change.set_status(Paused)?;
        change.log(EventBody::Pause)?;
        change.progress().pausing = before == Running;
        if before == Running { self.commit_and_rouse(change).await } else { change.commit().await }
    }

    /// Pauses, and gives up the model call, the tool or the wait that is under way.
    pub async fn interrupt(&self) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        let before = change.state.execution_status;
        if !matches!(before, Idle | Running | Paused) {
            return Ok(());
        }
        change.set_status(Paused)?;
        change.log(EventBody::Interrupt)?;
        let progress = change.progress();
        (progress.wait, progress.retry_now, progress.interrupted) = (None, false, before != Idle);
        if before == Idle { change.commit().await } else { self.commit_and_rouse(change).await }
    }

    /// Refuses the calls that wait for confirmation, if any do.
    pub async fn reject(&self, reason: &str) -> Result<()> {
        let (mut change, Some(history)) = self.begin_with_held_calls().await? else { return Ok(()) };
        reject(&mut change, &history, reason)?;
        change.commit().await
    }

    pub async fn set_confirmation(&self, policy: Confirmation) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        change.progress().confirmation = policy;
        change.log_setting("confirmation_policy", &policy)?;
        change.commit().await
    }

    pub async fn set_analyzer(&self, analyzer: Option<SecurityAnalyzer>) -> Result<()> {
        let mut change = self.conversation.begin().await?;
        change.progress().analyzer = analyzer;
        change.log_setting("security_analyzer", &analyzer)?;
        change.commit().await
    }

    /// Takes effect at the next call. A run that waits for the old provider tries the new one at once.
    pub async fn switch_llm(&self, llm: Map<String, Value>) -> Result<()> {
        let setup = self.setup()?.with_llm(&self.app.vault, llm)?;
        let mut change = self.conversation.begin().await?;
        change.log_setting("agent", &setup.shown)?;
        change.set_setup(setup)?;
        let waiting = change.progress().wait.is_some();
        change.progress().retry_now = waiting;
        match waiting && change.state.execution_status == Running {
            true => self.commit_and_rouse(change).await,
            false => change.commit().await,
        }
    }

    /// The agent's latest words to the user: its `finish` message, or a reply with no calls.
    pub async fn final_response(&self) -> Result<String> {
        let mut events = std::pin::pin!(self.conversation.clone().read_back(u64::MAX));
        while let Some(event) = events.try_next().await? {
            let EventBody::ModelReply(reply) = event.body else { continue };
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
    async fn commit_and_rouse(&self, change: Change) -> Result<()> {
        let agent = self.clone();
        self.app.detached(async move { change.commit().await.map(|()| agent.rouse()) }).await
    }

    pub(super) fn rouse(&self) {
        if self.conversation.control.rouse() {
            let span = tracing::info_span!(parent: None, "run", conversation = %self.conversation.id);
            tokio::spawn(run::drive(self.clone()).instrument(span));
        }
    }

    /// With the history, if calls are waiting for confirmation.
    async fn begin_with_held_calls(&self) -> Result<(Change, Option<History>)> {
        let (mut reader, snapshot) = (Reader::new(&self.conversation), self.conversation.snapshot());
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

    pub(super) async fn begin_if_running(&self) -> Result<Option<Change>> {
        let mut change = self.conversation.begin().await?;
        Ok((change.state.execution_status == Running && !change.progress().interrupted).then_some(change))
    }

    pub(super) async fn history(&self) -> Result<History> {
        let mut reader = Reader::new(&self.conversation);
        reader.catch_up(self.conversation.snapshot().last_seq).await?;
        Ok(reader.history)
    }

    pub(super) fn is_running(&self) -> bool {
        self.conversation.snapshot().state.execution_status == ExecutionStatus::Running
    }

    pub(super) fn progress(&self) -> Progress {
        self.conversation.snapshot().state.agent.clone().unwrap_or_default()
    }

    fn setup(&self) -> Result<Arc<Setup>> {
        self.conversation.snapshot().setup.ok_or_else(|| Code::Internal.because("the conversation has lost its agent"))
    }

    pub(super) fn settings(&self) -> Result<(Arc<Setup>, Settings)> {
        let setup = self.setup()?;
        setup.open(&self.app.vault).map(|settings| (setup, settings))
    }

    /// Resolves once a person has interrupted.
    pub(super) async fn interrupted(&self) {
        let _ = self.conversation.control.commands().wait_for(|()| self.progress().interrupted).await;
    }
}

fn start(change: &mut Change) -> Result<()> {
    let run = Tally { began_after: change.last_seq(), ..Tally::default() };
    let progress = change.progress();
    (progress.run, progress.retry_now, progress.pausing) = (run, progress.wait.is_some(), false);
    change.set_status(Running)
}

fn reject(change: &mut Change, history: &History, reason: &str) -> Result<()> {
    change.set_status(Idle)?;
    for call in &history.pending {
        change.log(call.result(ToolOutcome::Rejected { reason: reason.to_owned() }))?;
    }
    Ok(())
}
