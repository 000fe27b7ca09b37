//! Commands that are started now and asked about later, with a list of those that have run.
//!
//! A command is an `exec` action with the command's id, so its output is that action's stored outcome and outlives the
//! server. The history adds only what was asked, and when it began and ended.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Action, ActionId, Code, Observation, Result, action::Exec};
use lifeboat_runtime::{RequestKey, Runtime};
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    Core,
    actions::{ActionWatch, Call},
    conversation::now,
    documents::Kind,
    target::Target,
};

/// Of each of stdout and stderr. A harness reads whole patches and test logs this way.
pub const OUTPUT_BYTES: usize = 32 << 20;
/// Ended commands that a history keeps, give or take one pruning. A search reads them all.
const KEPT: usize = 1000;
const COMMANDS_PER_PRUNING: u32 = 64;
/// Events that a follower may fall behind by. They hold no output.
const BACKLOG: usize = 1024;
const DEFAULT_SECONDS: u64 = 300;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CommandRequest {
    /// Run by `/bin/sh`.
    pub command: String,
    pub cwd: Option<String>,
    /// Seconds; 300 if absent.
    timeout: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub id: Uuid,
    /// With its secrets masked.
    pub request: CommandRequest,
    started_at: Timestamp,
    /// When the server first saw its outcome.
    ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Started,
    Ended,
}

#[derive(Clone)]
pub struct CommandEvent {
    pub stage: Stage,
    pub timestamp: Timestamp,
    pub command: Arc<Command>,
    /// Where it is at hand, which spares reading megabytes back from the store.
    outcome: Option<Arc<Observation>>,
}

impl Command {
    /// Clients round a fraction of a second down to 0.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.request.timeout.unwrap_or(DEFAULT_SECONDS).max(1))
    }

    pub fn start_event(self: &Arc<Self>) -> CommandEvent {
        self.event(Stage::Started, self.started_at)
    }

    pub fn end_event(self: &Arc<Self>) -> Option<CommandEvent> {
        self.ended_at.map(|timestamp| self.event(Stage::Ended, timestamp))
    }

    fn events(self: &Arc<Self>) -> impl Iterator<Item = CommandEvent> + use<> {
        std::iter::once(self.start_event()).chain(self.end_event())
    }

    fn event(self: &Arc<Self>, stage: Stage, timestamp: Timestamp) -> CommandEvent {
        CommandEvent { stage, timestamp, command: self.clone(), outcome: None }
    }
}

impl CommandEvent {
    fn position(&self) -> (Timestamp, Stage, Uuid) {
        (self.timestamp, self.stage, self.command.id)
    }
}

/// One protocol's histories.
#[derive(Clone)]
pub struct CommandHistories {
    records: &'static Kind<Arc<Command>>,
    /// Each event as it happens, with its history's owner.
    events: broadcast::Sender<(Uuid, CommandEvent)>,
}

impl CommandHistories {
    pub fn new(records: &'static Kind<Arc<Command>>) -> Self {
        Self { records, events: broadcast::Sender::new(BACKLOG) }
    }

    /// The history of the target's conversation, else of its runtime. Either way the commands are the runtime's own
    /// actions, and enter no conversation's log.
    pub fn of(&self, core: Arc<Core>, target: Target) -> CommandHistory {
        CommandHistory { all: self.clone(), core, owner: target.owner(), runtime: target.runtime }
    }
}

#[derive(Clone)]
pub struct CommandHistory {
    all: CommandHistories,
    core: Arc<Core>,
    runtime: Runtime,
    owner: Uuid,
}

/// One history's events as they happen.
pub struct Follower {
    events: broadcast::Receiver<(Uuid, CommandEvent)>,
    owner: Uuid,
}

impl Follower {
    pub async fn next(&mut self) -> Result<CommandEvent> {
        loop {
            let next = self.events.recv().await;
            let (owner, event) = next.map_err(|_| Code::AtCapacity.because("this follower fell too far behind"))?;
            if owner == self.owner {
                return Ok(event);
            }
        }
    }
}

impl CommandHistory {
    pub fn owner(&self) -> Uuid {
        self.owner
    }

    /// Returns once the command is on disk. A repeat of `request_key` gets the first request's command.
    pub async fn start(&self, mut request: CommandRequest, request_key: Option<RequestKey>) -> Result<Arc<Command>> {
        let first = request_key.unwrap_or_else(|| RequestKey { key: Uuid::now_v7(), fingerprint: Uuid::nil() });
        let argv = vec!["/bin/sh".into(), "-c".into(), request.command.clone()];
        self.core.secrets.input_masker(self.runtime.id(), None).mask(&mut request.command);
        let command = Arc::new(Command { id: first.key, request, started_at: now(), ended_at: None });
        let exec = Exec {
            argv,
            cwd: command.request.cwd.clone(),
            timeout: Some(command.timeout().as_secs_f64()),
            max_output_bytes: Some(OUTPUT_BYTES),
            // A harness reads the agent's work this way, and needs it unchanged. No model sees it.
            show_conversation_secrets: true,
            ..Exec::default()
        };
        let target = Target::runtime(self.runtime.clone());
        let call = Call { target, action: Action::Exec(exec), request_key: Some(first), unseen: false };
        let history = self.clone();
        let record = async move {
            let _turn = history.core.turns.take(command.id).await;
            history.core.actions.start(call)?.accepted().await?;
            if request_key.is_some()
                && let Some(first) = history.get(command.id).await?
            {
                return Ok(first);
            }
            history.record(command.start_event()).await?;
            history.watch(command.clone());
            Ok(command)
        };
        self.core.shutdown.detached(record).await
    }

    /// Waits for the command's end.
    pub async fn end(&self, command: &Command) -> Result<CommandEvent> {
        self.note_end(command, self.wait_for(command).await?).await
    }

    /// The command's end, unless `patience` is spent first.
    pub async fn end_within(&self, command: &Arc<Command>, patience: Duration) -> Result<Option<CommandEvent>> {
        if let Some(end) = command.end_event() {
            return Ok(Some(end));
        }
        let outcome = match self.action_of(command).await? {
            Some(mut watch) => match tokio::time::timeout(patience, watch.outcome()).await {
                Ok(Ok(outcome)) => Some(outcome),
                // After an error, too, the action goes on.
                Ok(Err(_)) | Err(_) => return Ok(None),
            },
            None => None,
        };
        self.note_end(command, outcome).await.map(Some)
    }

    /// Returns once the command has ended.
    pub async fn stop(&self, command: &Command) -> Result<()> {
        if let Some(mut watch) = self.action_of(command).await? {
            watch.cancel().await?;
        }
        self.end(command).await.map(drop)
    }

    pub async fn get(&self, id: Uuid) -> Result<Option<Arc<Command>>> {
        self.core.documents.get(self.all.records, &self.key(id)).await
    }

    /// Oldest first.
    pub async fn events(&self) -> Result<Vec<CommandEvent>> {
        let mut events: Vec<_> = self.commands().await?.iter().flat_map(Command::events).collect();
        events.sort_by_key(CommandEvent::position);
        Ok(events)
    }

    pub async fn follow(&self) -> Result<Follower> {
        let events = self.all.events.subscribe();
        // Commands that an earlier server started have nobody watching them.
        let unended = self.commands().await?.into_iter().filter(|command| command.ended_at.is_none());
        unended.for_each(|command| self.watch(command));
        Ok(Follower { events, owner: self.owner })
    }

    /// For an answer, so its recovery notices count as told. `None` once the store's retention has dropped it.
    pub async fn hand_over(&self, end: &CommandEvent) -> Result<Option<Arc<Observation>>> {
        let outcome = match &end.outcome {
            Some(outcome) => Some(outcome.clone()),
            None => self.wait_for(&end.command).await?,
        };
        self.core.notices.mark_told(self.runtime.id(), ActionId(end.command.id));
        Ok(outcome)
    }

    /// All but the `kept` that ended last. Returns how many events that was.
    pub async fn forget_ended(&self, kept: usize) -> Result<usize> {
        let mut ends: Vec<_> = self.commands().await?.iter().filter_map(Command::end_event).collect();
        ends.sort_by_key(CommandEvent::position);
        ends.truncate(ends.len().saturating_sub(kept));
        let keys = ends.iter().map(|end| self.key(end.command.id)).collect();
        self.core.documents.delete(self.all.records, keys).await?;
        Ok(ends.iter().flat_map(|end| end.command.events()).count())
    }

    async fn commands(&self) -> Result<Vec<Arc<Command>>> {
        let mut commands = Vec::new();
        for command in self.core.documents.list(self.all.records, &self.owner.to_string()).await? {
            commands.push(self.end_within(&command, Duration::ZERO).await?.map_or(command, |end| end.command));
        }
        Ok(commands)
    }

    /// Notes the command's end when it comes, whether or not anybody asks.
    fn watch(&self, command: Arc<Command>) {
        let history = self.clone();
        tokio::spawn(async move {
            // After a failure here, the next request for the command notes its end.
            let _ = history.end(&command).await;
            if rand::random_ratio(1, COMMANDS_PER_PRUNING) {
                let _ = history.forget_ended(KEPT).await;
            }
        });
    }

    /// The first to see the end records it, so that every reader gets the same time.
    async fn note_end(&self, command: &Command, outcome: Option<Arc<Observation>>) -> Result<CommandEvent> {
        let _turn = self.core.turns.take(command.id).await;
        let stored = self.get(command.id).await?;
        if let Some(end) = stored.as_ref().and_then(Command::end_event) {
            return Ok(CommandEvent { outcome, ..end });
        }
        let timestamp = now().max(command.started_at);
        let end = Arc::new(Command { ended_at: Some(timestamp), ..command.clone() }).event(Stage::Ended, timestamp);
        if stored.is_some() {
            self.record(end.clone()).await?;
        }
        Ok(CommandEvent { outcome, ..end })
    }

    async fn wait_for(&self, command: &Command) -> Result<Option<Arc<Observation>>> {
        let Some(mut watch) = self.action_of(command).await? else { return Ok(None) };
        watch.outcome().await.map(Some)
    }

    /// `None` once the store's retention has dropped the action.
    async fn action_of(&self, command: &Command) -> Result<Option<ActionWatch>> {
        match self.core.actions.find(self.runtime.id(), None, ActionId(command.id)).await {
            Err(error) if error.code == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn record(&self, event: CommandEvent) -> Result<()> {
        self.core
            .documents
            .put(self.all.records, &self.key(event.command.id), Some(self.owner), &event.command)
            .await?;
        let _ = self.all.events.send((self.owner, event));
        Ok(())
    }

    fn key(&self, id: Uuid) -> String {
        format!("{}/{id}", self.owner)
    }
}
