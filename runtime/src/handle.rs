//! A runtime, as its callers see it. Every method is a message to the supervisor or a look at what it last published.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{
    Action, ActionId, CheckpointId, Code, Error, Observation, Result, RuntimeId, Scope,
    message::{Attendance, Drawn, PipeTarget, Screen, Secrets, ToGuest, Typing},
    observation::Cause,
    state::{Migration, RuntimeStatus},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use crate::{
    Checkpoint, Pipe, Record, Sample,
    policy::notices::describe,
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
    pub(crate) engine_wait: Duration,
}

/// An action whose intent is already stored.
#[derive(Debug, Clone)]
pub struct Submission {
    pub id: ActionId,
    pub scope: Scope,
    pub action: Action,
    /// When the scope came to be: it is not told of earlier recoveries.
    pub joined: Timestamp,
    /// No model reads this action's outcome, so it does not use up the scope's recovery notices.
    pub unseen: bool,
    /// Where the scope's shells start and its relative paths begin, if not in the runtime's working directory.
    pub working_dir: Option<String>,
}

/// The claim to an action's outcome. Store the outcome, then call [`Runtime::acknowledge`].
pub struct Ticket(pub(crate) ActionId, pub(crate) oneshot::Receiver<Observation>);

impl Ticket {
    /// `None` if the runtime was deleted first.
    pub async fn outcome(self) -> Option<Observation> {
        self.1.await.ok()
    }

    pub fn id(&self) -> ActionId {
        self.0
    }
}

impl Runtime {
    pub fn id(&self) -> RuntimeId {
        self.id
    }

    pub fn record(&self) -> Arc<Record> {
        self.view.borrow().record.clone()
    }

    pub fn submit(&self, submission: Submission) -> Ticket {
        let (reply, outcome) = oneshot::channel();
        let ticket = Ticket(submission.id, outcome);
        self.tell(Command::Submit(Box::new(submission), reply));
        ticket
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

    /// Wakes the runtime, or waits for its recovery, if need be.
    pub async fn open_pipe(&self, scope: Scope, target: PipeTarget) -> Result<Pipe> {
        match self.ask(Request::Pipes).await?.open(scope, target.clone()).await {
            // The link broke a moment before the supervisor noticed.
            Err(error) if error.code == Code::RuntimeDisconnected => {
                self.ask(Request::Pipes).await?.open(scope, target).await
            }
            outcome => outcome,
        }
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
            Ok(Err(_)) => self.deleted().detail,
            Ok(Ok(None)) | Err(_) => "the link to the container broke".to_owned(),
        }
    }

    /// Oldest first.
    pub fn usage_after(&self, after: Timestamp) -> Vec<Sample> {
        self.view.borrow().usage.after(after, Timestamp::now())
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
        self.commands.send(question(reply)).map_err(|_| self.deleted())?;
        let screen = tokio::time::timeout(LOOK_WAIT, screen).await.ok().and_then(Result::ok);
        screen.ok_or_else(|| Code::RuntimeDisconnected.because("the guest cannot be reached just now"))
    }

    /// Returns once it can run an action.
    pub async fn wake(&self) -> Result<()> {
        self.ask(Request::Pipes).await.map(drop)
    }

    /// Stops the container as if it were idle, once no action is under way.
    pub async fn stop(&self) -> Result<()> {
        self.ask(Request::Stop).await
    }

    pub async fn migrate(&self, to: Migration) -> Result<()> {
        self.record().spec.migrated(to.clone()).validate()?;
        self.ask(|reply| Request::Migrate(to, reply)).await
    }

    pub async fn checkpoint(&self, id: CheckpointId) -> Result<Checkpoint> {
        self.ask(|reply| Request::Checkpoint(id, reply)).await
    }

    /// Resolves once the engine has been away for as long as a caller should wait.
    pub async fn engine_outage(&self) -> Error {
        let mut view = self.view.clone();
        loop {
            let Ok(Some(error)) = view.wait_for(|view| view.outage.is_some()).await.map(|view| view.outage.clone())
            else {
                return std::future::pending().await;
            };
            if tokio::time::timeout(self.engine_wait, view.wait_for(|view| view.outage.is_none())).await.is_err() {
                return error;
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

    fn deleted(&self) -> Error {
        Code::NotFound.because(format!("runtime {} was deleted", self.id))
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.tell(Command::Request(request(reply)));
        tokio::select! {
            answer = answer => answer.unwrap_or_else(|_| Err(self.deleted())),
            error = self.engine_outage() => Err(error),
        }
    }
}
