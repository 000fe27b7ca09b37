//! A runtime, as its callers see it. Every method is a message to the supervisor or a look at what it last published.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_history::Change;
use lifeboat_protocol::{
    ActionId, Code, Error, Observation, Result, RuntimeId, Scope,
    error::Audience,
    message::{Attendance, Capacity, Drawn, PipeTarget, Screen, Secrets, ToGuest, Typing},
    observation::Cause,
    state::{Migration, RuntimeSpec, RuntimeStatus},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Pipe, Record, Sample, Submission,
    policy::{
        account::describe,
        unsaved::{Unsaved, Work},
    },
    saver::{Saver, Upload},
    submission::{Answer, lost_to_panic},
    supervisor::{Command, Request, View},
};

/// For a guest to show a screen. A silent one is the heartbeat's business.
const LOOK_WAIT: Duration = Duration::from_secs(5);
/// For the supervisor to find out why a link broke, on a busy host.
const DIAGNOSIS_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Runtime {
    pub(crate) id: RuntimeId,
    pub(crate) commands: mpsc::UnboundedSender<Command>,
    pub(crate) view: watch::Receiver<View>,
    pub(crate) saver: Arc<Saver>,
    pub(crate) engine_wait: Duration,
    /// Cancelled once the store has recorded the runtime's deletion.
    pub(crate) deleted: CancellationToken,
}

/// An action that a supervisor has been given.
pub struct PendingOutcome {
    id: ActionId,
    outcome: oneshot::Receiver<Answer>,
    runtime: Runtime,
}

#[derive(Debug)]
pub enum Ended {
    /// Store both in one commit, then call [`Runtime::acknowledge`].
    With(Box<Observation>, Option<Change>),
    RuntimeDeleted,
    /// The server is stopping. The intent must stay stored, for whoever runs this runtime next.
    SupervisorStopped,
}

impl PendingOutcome {
    pub async fn wait(self) -> Ended {
        match self.outcome.await {
            Ok((observation, change)) => Ended::With(Box::new(observation), change),
            Err(_) if self.runtime.deleted.is_cancelled() => Ended::RuntimeDeleted,
            Err(_) if self.runtime.commands.is_closed() => Ended::SupervisorStopped,
            // A supervisor that lives on drops a reply only in a panic.
            Err(_) => Ended::With(Box::new(lost_to_panic(self.id)), None),
        }
    }

    pub fn id(&self) -> ActionId {
        self.id
    }
}

impl Runtime {
    pub fn id(&self) -> RuntimeId {
        self.id
    }

    pub fn record(&self) -> Arc<Record> {
        self.view.borrow().record.clone()
    }

    /// Fails once the runtime has been deleted, so that nothing more is stored in its name.
    pub fn check_exists(&self) -> Result<()> {
        if self.deleted.is_cancelled() { Err(self.no_answer()) } else { Ok(()) }
    }

    /// When an action, a transfer or a job was last at work in it.
    pub fn last_used(&self) -> Timestamp {
        self.view.borrow().last_used
    }

    pub fn submit(&self, submission: Submission) -> PendingOutcome {
        let (reply, outcome) = self.expect_outcome(submission.id);
        self.tell(Command::Submit(Box::new(submission), reply));
        outcome
    }

    pub(crate) fn expect_outcome(&self, id: ActionId) -> (oneshot::Sender<Answer>, PendingOutcome) {
        let (reply, outcome) = oneshot::channel();
        (reply, PendingOutcome { id, outcome, runtime: self.clone() })
    }

    /// For a scope that comes to be now, as `Joined::AfterNotice`. It counts only those that a later server will have.
    pub fn notice_count(&self) -> u64 {
        self.view.borrow().stored_notices
    }

    /// The outcome is stored, so the guest's journal may forget the action.
    pub fn acknowledge(&self, id: ActionId) {
        self.tell(Command::Acknowledge(id));
    }

    pub fn cancel(&self, id: ActionId) {
        self.tell(Command::Cancel(id));
    }

    /// Call it after storing them: a new guest gets them from the ledger.
    pub fn set_secrets(&self, scope: Scope, secrets: Secrets) {
        self.tell(Command::Pass(Box::new(ToGuest::SetSecrets(scope, secrets))));
    }

    /// Ends the shells and the interpreter of a conversation that is being deleted.
    pub fn close_scope(&self, scope: Scope) {
        self.tell(Command::CloseScope(scope));
    }

    /// Wakes the runtime, or waits for its recovery, if need be. The kept paths can be read even if that fails.
    pub async fn open_pipe(&self, scope: Scope, target: PipeTarget) -> Result<Pipe> {
        let is_download = matches!(target, PipeTarget::ReadFile { .. } | PipeTarget::ReadArchive { .. });
        let request = if is_download { Request::Download } else { Request::Pipes };
        let mut pipe = match self.ask(request).await?.open(scope, target.clone()).await {
            // The link broke a moment before the supervisor noticed.
            Err(error) if error.code == Code::RuntimeDisconnected => {
                self.ask(request).await?.open(scope, target.clone()).await
            }
            outcome => outcome,
        }?;
        match &target {
            PipeTarget::WriteFile { path, .. } | PipeTarget::WriteArchive { path, .. } => {
                pipe.upload = Some(Box::new(Upload::begin(self.saver.clone(), path)));
            }
            PipeTarget::Terminal(_) | PipeTarget::Process { .. } => drop(self.saver.update(Unsaved::look_soon)),
            _ => {}
        }
        Ok(pipe)
    }

    /// In plain words, what broke the link of a pipe that was open at `since`.
    pub async fn explain_break(&self, since: Instant) -> String {
        let cause = |view: &View| match view.fault {
            Some((at, cause)) if at >= since => Some(cause),
            _ if view.outage.is_some() => Some(Cause::EngineRestart),
            _ => (view.record.status == RuntimeStatus::Stopped).then_some(Cause::Requested),
        };
        let mut view = self.view.clone();
        let found = async { view.wait_for(|view| cause(view).is_some()).await.map(|view| cause(&view)) };
        match tokio::time::timeout(DIAGNOSIS_WAIT, found).await {
            Ok(Ok(Some(cause))) => format!("the container {}", describe(cause)),
            Ok(Err(_)) => self.no_answer().detail,
            Ok(Ok(None)) | Err(_) => "the link to the container broke".to_owned(),
        }
    }

    /// Oldest first.
    pub fn usage_after(&self, after: Timestamp) -> Vec<Sample> {
        self.view.borrow().usage.after(after, Timestamp::now())
    }

    pub fn capacity(&self) -> Capacity {
        self.view.borrow().usage.capacity()
    }

    /// The screen of a watched `run`'s command; `None` if that is not running. It never wakes the runtime.
    pub async fn look(&self, run: ActionId, typing: Option<Typing>) -> Result<Option<Screen>> {
        self.glance(|reply| Command::Look(run, typing, reply)).await
    }

    /// Types a person's keys into that command, and gives what it has drawn. It never wakes the runtime either.
    pub async fn attend(&self, run: ActionId, attendance: Attendance) -> Result<Option<Drawn>> {
        self.glance(|reply| Command::Attend(run, attendance, reply)).await
    }

    async fn glance<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        let (reply, screen) = oneshot::channel();
        self.commands.send(question(reply)).map_err(|_| self.no_answer())?;
        let screen = tokio::time::timeout(LOOK_WAIT, screen).await.ok().and_then(Result::ok);
        screen.ok_or_else(|| Code::RuntimeDisconnected.because("the guest cannot be reached just now"))
    }

    /// Returns once it can run an action.
    pub async fn wake(&self) -> Result<()> {
        self.ask(Request::Pipes).await.map(drop)
    }

    /// Returns once its guest has answered. By then the record has the notice of any fault that came before the call.
    pub async fn confirm_alive(&self) -> Result<()> {
        // Nothing listens on this port, so the guest answers at once and starts nothing.
        match self.open_pipe(None, PipeTarget::Port { port: 0, shared_network: false }).await {
            Err(error) if error.code.meaning().audience == Audience::Person || error.code == Code::NotFound => {
                Err(error)
            }
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// For a service of a project, whose turn has come.
    pub async fn start_entrypoint(&self) -> Result<()> {
        self.ask(Request::StartEntrypoint).await
    }

    /// An action of another runtime of its project may have changed its files.
    pub fn note_foreign_change(&self, summary: String) {
        self.saver.update(|unsaved| unsaved.add_change(Work { summary, starts_processes: false }, Instant::now()));
    }

    /// Stops the container as if it were idle, once no action is under way.
    pub async fn stop(&self) -> Result<()> {
        // Only a new guest can give an action that was cut off its outcome, so that wakes the container once more.
        if self.ask(Request::Stop).await? {
            self.wake().await?;
            self.ask(Request::Stop).await?;
        }
        Ok(())
    }

    /// A runtime that lives in another engine is first brought over from its history.
    pub async fn migrate(&self, to: Migration) -> Result<()> {
        let spec = self.record().spec.migrated(to.clone());
        RuntimeSpec { checkpoint: None, from: None, ..spec }.validate()?;
        match self.ask(|reply| Request::Migrate(to.clone(), reply)).await {
            Err(error) if error.code == Code::WrongEngine => {}
            outcome => return outcome,
        }
        let (reply, moved) = oneshot::channel();
        self.tell(Command::BringOver(reply));
        moved.await.map_err(|_| self.no_answer())??;
        if to == Migration::default() { self.wake().await } else { self.ask(|reply| Request::Migrate(to, reply)).await }
    }

    /// Resolves once the engine has been away for as long as a caller should wait, or another is in its place.
    pub async fn engine_outage(&self) -> Error {
        let mut view = self.view.clone();
        loop {
            let Ok(Some(error)) = view.wait_for(|view| view.outage.is_some()).await.map(|view| view.outage.clone())
            else {
                return std::future::pending().await;
            };
            let code = error.code;
            let changed = view.wait_for(|view| view.outage.as_ref().map(|now| now.code) != Some(code));
            if code == Code::WrongEngine {
                return error;
            }
            match tokio::time::timeout(self.engine_wait, changed).await.map(|changed| changed.is_ok()) {
                Ok(true) => {}
                // The runtime was deleted during the outage.
                Ok(false) => return std::future::pending().await,
                Err(_) => return error,
            }
        }
    }

    /// Returns once its creation has succeeded or failed.
    pub(crate) async fn created(&self) {
        let _ = self.view.clone().wait_for(|view| view.record.status != RuntimeStatus::Creating).await;
    }

    /// A supervisor that has ended drops the command, and with it any reply, which its caller notices.
    pub(crate) fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// Why the supervisor dropped a question.
    fn no_answer(&self) -> Error {
        if self.deleted.is_cancelled() {
            Code::NotFound.because(format!("runtime {} was deleted", self.id))
        } else if self.commands.is_closed() {
            Code::ShuttingDown.because("the server is stopping")
        } else {
            Code::Internal.because("a fault in the server lost this request")
        }
    }

    pub(crate) async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(Command::Request(request(reply)));
        tokio::select! {
            biased;
            answer = answer => answer.unwrap_or_else(|_| Err(self.no_answer())),
            error = self.engine_outage() => Err(error),
        }
    }
}
