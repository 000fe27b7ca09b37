//! The history of the bash routes' commands.
//!
//! A command is an `exec` action with the command's id, so its output is that action's stored outcome and outlives the
//! server. The history adds only what was asked, and when it began and ended.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Action, ActionId, Code, Observation, Result, Status, action::Exec};
use lifeboat_runtime::Origin;
use lifeboat_store::Write;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast;
use uuid::Uuid;

use super::Workspace;
use crate::{
    actions::{self, Call, Flight, Target},
    conversation::now,
    dialect::steps::remarks,
};

const KIND: &str = "v1_command";
/// Of each of stdout and stderr. A harness reads whole patches and test logs this way.
const OUTPUT_BYTES: usize = 32 << 20;
/// Ended commands that a history keeps, give or take one pruning. A search reads them all.
const KEPT: usize = 1000;
const COMMANDS_PER_PRUNING: u32 = 64;
/// News that a socket may fall behind by. It holds no output.
const BACKLOG: usize = 1024;
const DEFAULT_SECONDS: u64 = 300;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    command: String,
    cwd: Option<String>,
    timeout: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub id: Uuid,
    request: Request,
    started_at: Timestamp,
    /// When the server first saw its outcome.
    ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Kind {
    BashCommand,
    BashOutput,
}

/// A command's start, or its end with all its output.
#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub timestamp: Timestamp,
    pub command: Arc<Command>,
    /// Where it is at hand, which spares reading megabytes back from the store.
    outcome: Option<Arc<Observation>>,
}

/// Each event as it happens, with its history's owner.
pub struct CommandNews(pub(super) broadcast::Sender<(Uuid, Event)>);

impl Default for CommandNews {
    fn default() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }
}

/// An output's id is its command's with the last bit flipped, so either leads to the other.
fn twin(id: Uuid) -> Uuid {
    Uuid::from_u128(id.as_u128() ^ 1)
}

impl Command {
    /// OpenHands' client rounds a fraction of a second down to 0.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.request.timeout.unwrap_or(DEFAULT_SECONDS).max(1))
    }

    pub fn start_event(self: &Arc<Self>) -> Event {
        Event { kind: Kind::BashCommand, timestamp: self.started_at, command: self.clone(), outcome: None }
    }

    pub fn end_event(self: &Arc<Self>) -> Option<Event> {
        self.ended_at.map(|timestamp| Event { kind: Kind::BashOutput, timestamp, command: self.clone(), outcome: None })
    }

    pub fn events(self: &Arc<Self>) -> impl Iterator<Item = Event> + use<> {
        std::iter::once(self.start_event()).chain(self.end_event())
    }
}

impl Event {
    pub fn id(&self) -> Uuid {
        match self.kind {
            Kind::BashCommand => self.command.id,
            Kind::BashOutput => twin(self.command.id),
        }
    }

    pub fn position(&self) -> (Timestamp, Kind, Uuid) {
        (self.timestamp, self.kind, self.command.id)
    }
}

impl Workspace {
    /// Returns once the command is on disk. A repeat of `origin` gets the first request's command.
    pub async fn start(&self, mut request: Request, origin: Option<Origin>) -> Result<Arc<Command>> {
        request.cwd = request.cwd.filter(|cwd| !cwd.is_empty()).or_else(|| self.working_dir.clone());
        let first = origin.unwrap_or_else(|| Origin { key: Uuid::now_v7(), fingerprint: Uuid::nil() });
        let command = Arc::new(Command { id: first.key, request, started_at: now(), ended_at: None });
        let exec = Exec {
            argv: vec!["/bin/sh".into(), "-c".into(), command.request.command.clone()],
            cwd: command.request.cwd.clone(),
            timeout: Some(command.timeout().as_secs_f64()),
            max_output_bytes: Some(OUTPUT_BYTES),
            // A harness reads the agent's work this way, and needs it unchanged. No model sees it.
            show_conversation_secrets: true,
            ..Exec::default()
        };
        let target = Target::runtime(self.runtime.clone());
        let call = Call { target, action: Action::Exec(exec), origin: Some(first), unseen: false };
        let workspace = self.clone();
        let record = async move {
            let _turn = workspace.app.creations.take(command.id).await;
            actions::start(&workspace.app, call)?.accepted().await?;
            if origin.is_some()
                && let Some(first) = workspace.stored(command.id).await?
            {
                return Ok(first);
            }
            workspace.record(command.start_event()).await?;
            workspace.watch(command.clone());
            Ok(command)
        };
        self.app.detached(record).await
    }

    /// Notes the command's end when it comes, whether or not anybody asks.
    pub fn watch(&self, command: Arc<Command>) {
        let workspace = self.clone();
        tokio::spawn(async move {
            // After a failure here, the next request for the command notes its end.
            let _ = workspace.finished(&command).await;
            if rand::random_ratio(1, COMMANDS_PER_PRUNING) {
                let _ = workspace.forget_ended(KEPT).await;
            }
        });
    }

    /// Waits for the command's end.
    pub async fn finished(&self, command: &Arc<Command>) -> Result<Event> {
        self.note_end(command, self.outcome(command).await?).await
    }

    /// The command's end, unless `patience` is spent first.
    pub async fn end_within(&self, command: &Arc<Command>, patience: Duration) -> Result<Option<Event>> {
        if let Some(end) = command.end_event() {
            return Ok(Some(end));
        }
        let outcome = match self.flight(command).await? {
            Some(mut flight) => match tokio::time::timeout(patience, flight.outcome(&self.app)).await {
                Ok(Ok(outcome)) => Some(outcome),
                // After an error, too, the action goes on.
                Ok(Err(_)) | Err(_) => return Ok(None),
            },
            None => None,
        };
        self.note_end(command, outcome).await.map(Some)
    }

    /// The first to see the end records it, so that every reader gets the same time.
    async fn note_end(&self, command: &Command, outcome: Option<Arc<Observation>>) -> Result<Event> {
        let _turn = self.app.creations.take(command.id).await;
        let stored = self.stored(command.id).await?;
        if let Some(end) = stored.as_ref().and_then(Command::end_event) {
            return Ok(Event { outcome, ..end });
        }
        let timestamp = now().max(command.started_at);
        let command = Arc::new(Command { ended_at: Some(timestamp), ..command.clone() });
        let end = Event { kind: Kind::BashOutput, timestamp, command, outcome: None };
        if stored.is_some() {
            self.record(end.clone()).await?;
        }
        Ok(Event { outcome, ..end })
    }

    /// Returns once the command has ended.
    pub async fn stop(&self, command: &Arc<Command>) -> Result<()> {
        if let Some(mut flight) = self.flight(command).await? {
            flight.cancel(&self.app).await?;
        }
        self.finished(command).await.map(drop)
    }

    pub async fn stored(&self, id: Uuid) -> Result<Option<Arc<Command>>> {
        self.app.store.document(KIND, &self.key(id)).await
    }

    pub async fn event(&self, id: Uuid) -> Result<Option<Event>> {
        if let Some(command) = self.stored(id).await? {
            return Ok(Some(command.start_event()));
        }
        Ok(self.stored(twin(id)).await?.and_then(|command| command.end_event()))
    }

    pub async fn history(&self) -> Result<Vec<Arc<Command>>> {
        let mut commands = Vec::new();
        for command in self.app.store.documents(KIND, &self.owner.to_string()).await? {
            commands.push(self.end_within(&command, Duration::ZERO).await?.map_or(command, |end| end.command));
        }
        Ok(commands)
    }

    /// All but the `kept` that ended last. Returns how many events that was.
    pub async fn forget_ended(&self, kept: usize) -> Result<usize> {
        let mut ends: Vec<_> = self.history().await?.iter().filter_map(Command::end_event).collect();
        ends.sort_by_key(Event::position);
        ends.truncate(ends.len().saturating_sub(kept));
        let deletions = ends.iter().map(|end| Write::DeleteDocument { kind: KIND, key: self.key(end.command.id) });
        self.app.store.commit(deletions.collect()).await?;
        Ok(ends.iter().flat_map(|end| end.command.events()).count())
    }

    pub async fn render(&self, event: &Event) -> Result<Value> {
        let (command, id, timestamp) = (&event.command, event.id(), format!("{:.6}", event.timestamp));
        if event.kind == Kind::BashCommand {
            let Request { command: text, cwd, .. } = &command.request;
            let timeout = command.timeout().as_secs();
            return Ok(json!({
                "kind": "BashCommand", "id": id, "timestamp": timestamp, "command": text, "cwd": cwd, "timeout": timeout,
            }));
        }
        let outcome = match &event.outcome {
            Some(outcome) => Some(outcome.clone()),
            None => self.outcome(command).await?,
        };
        let (exit_code, stdout, stderr) = match &outcome {
            Some(outcome) => (exit_code(outcome), outcome.stdout.as_deref(), stderr(outcome, command.timeout())),
            None => (-1, None, "[This command's output is older than the server keeps.]\n".to_owned()),
        };
        Ok(json!({
            "kind": "BashOutput", "id": id, "timestamp": timestamp, "command_id": command.id, "order": 0,
            "exit_code": exit_code, "stdout": stdout.filter(|text| !text.is_empty()),
            "stderr": Some(stderr).filter(|text| !text.is_empty()),
        }))
    }

    async fn outcome(&self, command: &Command) -> Result<Option<Arc<Observation>>> {
        let Some(mut flight) = self.flight(command).await? else { return Ok(None) };
        flight.outcome(&self.app).await.map(Some)
    }

    /// `None` once the store's retention has dropped the action.
    async fn flight(&self, command: &Command) -> Result<Option<Flight>> {
        match actions::find(&self.app, self.runtime.id(), None, ActionId(command.id)).await {
            Err(error) if error.code == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    async fn record(&self, event: Event) -> Result<()> {
        let write = Write::document(KIND, self.key(event.command.id), Some(self.owner), &event.command)?;
        self.app.store.commit(vec![write]).await?;
        let _ = self.app.command_news.0.send((self.owner, event));
        Ok(())
    }

    fn key(&self, id: Uuid) -> String {
        format!("{}/{id}", self.owner)
    }
}

/// As Python reports a process's end; -1 if it did not reach one.
fn exit_code(outcome: &Observation) -> i32 {
    outcome.signal.map(i32::saturating_neg).or(outcome.exit_code).unwrap_or(-1)
}

/// The protocol has no field for what Lifeboat has to say, and stdout is often parsed.
fn stderr(outcome: &Observation, timeout: Duration) -> String {
    let mut added = outcome.notice() + &remarks(outcome);
    if outcome.status == Status::TimedOut {
        added += &format!("[The command timed out after {} seconds.]\n", timeout.as_secs());
    }
    if outcome.truncated {
        added += &format!("[The middle of the output was left out: {OUTPUT_BYTES} bytes of a stream are kept.]\n");
    }
    let own = outcome.stderr.as_deref().unwrap_or_default();
    let line_end = if added.is_empty() || own.is_empty() || own.ends_with('\n') { "" } else { "\n" };
    format!("{own}{line_end}{added}")
}
