//! Shells that a caller opens and closes by name. Each has a stored record, so it outlives the server.
//!
//! The record also holds what one answer had no place for, until the next. A repeat of a request finds the record as its
//! first copy did.

use std::{mem, sync::Arc};

use lifeboat_protocol::{
    Action, Code, Observation, Remark, Result, Status,
    action::{CloseShell, Poll, Run},
    limits::DEFAULT_OUTPUT_BYTES,
    text,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::{
    documents::Kind,
    idempotency,
    steps::{Steps, failed_with},
    wording,
};

/// Each is a shell process and a terminal.
const SESSIONS_PER_RUNTIME: usize = 256;
/// Of output that waits for an answer, the end is kept. It is read again with every command of the session.
const LEFTOVER_BYTES: usize = 4 * DEFAULT_OUTPUT_BYTES;

/// One protocol's sessions.
pub struct ShellSessions {
    pub records: Kind<Session>,
    /// Starts the name of each one's shell.
    pub shell_prefix: &'static str,
}

#[derive(Serialize, Deserialize)]
pub struct Session {
    key: String,
    /// The request that opened it. It names the shell, so a session never meets the state of an earlier one.
    opened_by: Uuid,
    /// What the next request finds.
    leftover: Leftover,
    /// The request that last changed `leftover`, and what it found.
    changed_by: Option<(Uuid, Leftover)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Leftover {
    /// A command was left running, and nobody has seen its end.
    running: bool,
    #[serde(rename = "notice")]
    remarks: String,
    output: String,
}

fn key(steps: &Steps, name: &str) -> String {
    format!("{}/{}", steps.runtime.id(), idempotency::digest(&name))
}

impl Session {
    fn leftover_for(&self, steps: &Steps) -> Leftover {
        let repeat = self
            .changed_by
            .as_ref()
            .filter(|(by, _)| steps.request_key.is_some_and(|request_key| request_key.key == *by));
        repeat.map_or(&self.leftover, |(_, found)| found).clone()
    }
}

impl ShellSessions {
    /// Runs `startup` in a new session's shell. The session stays only if that completes. `None` if the name is taken.
    pub async fn open(&self, steps: &Steps, name: &str, startup: Run) -> Result<Option<Arc<Observation>>> {
        let opened_by = steps.request_key.map_or_else(Uuid::new_v4, |request_key| request_key.key);
        let session = Session { key: key(steps, name), opened_by, leftover: Leftover::default(), changed_by: None };
        let startup = Action::Run(Run { shell: self.shell(&session), ..startup });
        startup.validate()?;
        if !steps.reached("start").await? && !self.claim(steps, &session).await? {
            return Ok(None);
        }
        let started = steps.unseen("start", startup).await;
        if !started.as_ref().is_ok_and(|started| started.error.is_none() && started.status != Status::TimedOut) {
            self.end(steps, &session, "give up").await?;
        }
        started.map(Some)
    }

    /// `None` if there is no such session.
    pub async fn enter(&'static self, steps: Steps, name: &str) -> Result<Option<Exchange>> {
        let session = steps.core.documents.get(&self.records, &key(&steps, name)).await?;
        Ok(session.map(|session| {
            let Leftover { running, remarks, output } = session.leftover_for(&steps);
            Exchange { sessions: self, session, steps, running, remarks, output }
        }))
    }

    /// False if there was no such session.
    pub async fn close(&'static self, steps: Steps, name: &str) -> Result<bool> {
        if steps.reached("close").await? {
            return Ok(true);
        }
        let Some(session) = steps.core.documents.get(&self.records, &key(&steps, name)).await? else {
            return Ok(false);
        };
        // To its end, or a repeat would find the shell closed and leave the record.
        let shutdown = steps.core.shutdown.clone();
        shutdown.detached(async move { self.end(&steps, &session, "close").await }).await?;
        Ok(true)
    }

    pub async fn close_all(&self, steps: &Steps) -> Result<()> {
        for session in self.all(steps).await? {
            self.end(steps, &session, &session.opened_by.to_string()).await?;
        }
        Ok(())
    }

    fn shell(&self, session: &Session) -> Option<String> {
        Some(format!("{}{}", self.shell_prefix, session.opened_by))
    }

    /// A runtime's records change one at a time.
    async fn turn(&self, steps: &Steps) -> OwnedMutexGuard<()> {
        steps.core.turns.take(idempotency::digest(&(self.records.name(), steps.runtime.id()))).await
    }

    async fn all(&self, steps: &Steps) -> Result<Vec<Session>> {
        steps.core.documents.list(&self.records, &steps.runtime.id().to_string()).await
    }

    async fn is_open(&self, steps: &Steps, session: &Session) -> Result<bool> {
        let stored = steps.core.documents.get(&self.records, &session.key).await?;
        Ok(stored.is_some_and(|stored| stored.opened_by == session.opened_by))
    }

    async fn save(&self, steps: &Steps, session: &Session) -> Result<()> {
        steps.core.documents.put(&self.records, &session.key, Some(steps.runtime.id().0), session).await
    }

    /// False if another session has the name.
    async fn claim(&self, steps: &Steps, session: &Session) -> Result<bool> {
        let _turn = self.turn(steps).await;
        let open = self.all(steps).await?;
        if open.iter().any(|other| other.key == session.key && other.opened_by != session.opened_by) {
            return Ok(false);
        }
        if open.len() >= SESSIONS_PER_RUNTIME {
            return Err(Code::AtCapacity.because(format!("{SESSIONS_PER_RUNTIME} sessions are open; close one")));
        }
        self.save(steps, session).await.map(|()| true)
    }

    async fn end(&self, steps: &Steps, session: &Session, step: &str) -> Result<()> {
        steps.unseen(step, Action::CloseShell(CloseShell { shell: self.shell(session) })).await?;
        let _turn = self.turn(steps).await;
        if self.is_open(steps, session).await? {
            steps.core.documents.delete(&self.records, vec![session.key.clone()]).await?;
        }
        Ok(())
    }
}

/// One request's dealings with a session. It ends with [`Exchange::leave`].
pub struct Exchange {
    sessions: &'static ShellSessions,
    session: Session,
    steps: Steps,
    running: bool,
    remarks: String,
    /// What the shell has printed, and no answer has had. Whatever stays here waits for the next request.
    pub output: String,
}

impl Exchange {
    /// The `shell` of its actions.
    pub fn shell(&self) -> Option<String> {
        self.sessions.shell(&self.session)
    }

    pub fn has_command_running(&self) -> bool {
        self.running
    }

    pub async fn act(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let outcome = self.steps.seen(step, action).await?;
        if outcome.status != Status::Failed {
            self.running = matches!(outcome.status, Status::Running | Status::WaitingForInput);
            self.output += &outcome.output;
            if !outcome.has_remark(&Remark::NotTyped) {
                self.remarks += &wording::failure_and_remarks(&outcome);
            }
        } else if failed_with(&outcome, Code::NothingRunning) {
            self.running = false;
        }
        Ok(outcome)
    }

    /// Runs a command after one that was left running, whose output it gets too. `None` if that one outlasts `wait`.
    /// The two are functions so that they can count down a timeout.
    pub async fn run_when_free(
        &mut self,
        run: impl Fn() -> Run,
        wait: impl Fn() -> Poll,
    ) -> Result<Option<Arc<Observation>>> {
        if self.running {
            self.act("earlier", Action::Poll(wait())).await?;
        }
        if self.running {
            return Ok(None);
        }
        let outcome = self.act("run", Action::Run(run())).await?;
        if !failed_with(&outcome, Code::ShellBusy) {
            return Ok(Some(outcome));
        }
        self.act("unforeseen", Action::Poll(wait())).await?;
        if self.running {
            return Ok(None);
        }
        self.act("run when free", Action::Run(run())).await.map(Some)
    }

    /// For an answer that a model reads: the recovery notices, the remarks and the output.
    pub fn take_text(&mut self) -> String {
        let mut text = mem::take(&mut self.output);
        text.insert_str(0, &(self.steps.take_notice() + &mem::take(&mut self.remarks)));
        text
    }

    /// Nothing may be awaited between this and the answer. It stores nothing if nothing was found or is left.
    pub async fn leave(self) -> Result<()> {
        let Self { sessions, mut session, steps, running, remarks, output } = self;
        let leftover = Leftover { running, remarks, output: end_of(output) };
        if leftover != session.leftover {
            session.changed_by = steps.request_key.map(|request_key| (request_key.key, session.leftover_for(&steps)));
            session.leftover = leftover;
            let _turn = sessions.turn(&steps).await;
            if sessions.is_open(&steps, &session).await? {
                sessions.save(&steps, &session).await?;
            }
        }
        steps.answered();
        Ok(())
    }
}

fn end_of(output: String) -> String {
    let end = text::tail(&output, LEFTOVER_BYTES);
    match output.len() - end.len() {
        0 => output,
        left_out => text::marker(&[], left_out as u64) + end,
    }
}
