//! From a fault to a working guest: look at the container, ask the ladder, take the step, and again until one works.
//!
//! A step counts as failed only if the container is to blame. While the engine or the store is, it is taken again.

use std::time::Duration;

use lifeboat_protocol::{
    Code, Error, Result,
    message::Readiness,
    observation::{Cause, Method},
    state::RuntimeStatus,
};
use tokio::time::{sleep, timeout};

use super::{Supervisor, files::Wanted, replace::NewContainer};
use crate::{
    News,
    connect::{self, Greeted},
    engine::ContainerState,
    policy::{
        account::describe,
        ladder::{Finding, Ladder, Rules, Step},
    },
    saver::Root,
};

/// Between looks at an engine or a store that is away.
pub const OUTAGE_POLL: Duration = Duration::from_millis(500);
/// Each try at an engine that starts nothing makes a container, so the waits between them double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Between looks at whether the runtime's own daemon has come back in the place of another.
const WRONG_ENGINE_POLL: Duration = Duration::from_secs(3);

/// Why the supervisor has no working guest.
#[derive(Debug, Clone, PartialEq)]
pub enum Symptom {
    /// An earlier server left the runtime behind.
    Adopted,
    LinkBroke,
    /// The guest has been proven silent.
    Silent,
    /// The guest says that it cannot work.
    Broken(Error),
    /// The container was stopped on purpose.
    Asleep,
    /// Recovery had given up, and somebody wants another try.
    Failed,
}

pub enum StepError {
    /// The guest answered, and says that it cannot work.
    Broken(Error),
    Other(Error),
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Whose fault it is that a step failed.
enum Blame {
    Engine(Error),
    Store,
    /// The engine works now, but may not have a moment ago.
    Unclear,
    Container,
}

/// What one recovery has learnt so far.
pub struct Episode {
    pub symptom: Symptom,
    pub cause: Option<Cause>,
    pub engine_was_away: bool,
    /// The guest was tried, and did not answer.
    hung: bool,
    /// The step under way has failed once already, and the engine has been seen to work since.
    pub engine_proven: bool,
    /// How many guests have said that they cannot work.
    broken: u32,
    is_brought_over: bool,
    last_error: Option<Error>,
    announced: Option<Step>,
    /// Before the next try at an engine that starts nothing.
    pause: Duration,
}

impl Episode {
    fn new(symptom: Symptom) -> Self {
        Self {
            broken: matches!(symptom, Symptom::Broken(_)).into(),
            symptom,
            cause: None,
            engine_was_away: false,
            hung: false,
            engine_proven: false,
            is_brought_over: false,
            last_error: None,
            announced: None,
            pause: OUTAGE_POLL,
        }
    }

    /// The first look at a dead container settles the cause: later ones show only what recovery itself did.
    fn cause_of(&self, state: ContainerState) -> Cause {
        let seen = match state {
            _ if self.is_brought_over => Cause::Requested,
            ContainerState::Gone => Cause::Removed,
            _ if self.symptom == Symptom::Asleep => Cause::Requested,
            ContainerState::Ended(cause) | ContainerState::Stopped(cause @ Cause::Oom) => cause,
            _ if self.engine_was_away => Cause::EngineRestart,
            ContainerState::Stopped(cause) => cause,
            ContainerState::Running | ContainerState::Paused => Cause::Unresponsive,
        };
        self.cause
            .filter(|_| !matches!(state, ContainerState::Gone | ContainerState::Ended(Cause::NodeLost)))
            .unwrap_or(seen)
    }
}

impl Supervisor {
    /// Ends with a link, or with the status `Failed`.
    pub(super) async fn recover(&mut self, symptom: Symptom) {
        tracing::debug!(?symptom, "recovering");
        self.take_link();
        self.symptom = None;
        self.fallback_for = None;
        // Somebody asked for the container, so it is started even with recovery off.
        let asked = matches!(symptom, Symptom::Asleep | Symptom::Failed) || self.record.rewinding.is_some();
        let rules = Rules { enabled: self.rules.enabled || asked, ..self.rules };
        if asked {
            self.ladder = Ladder::default();
        }
        if symptom != Symptom::Adopted {
            self.show_recovering();
        }
        self.climb(Episode::new(symptom), &rules).await;
        self.show_outage(None);
    }

    async fn climb(&mut self, mut episode: Episode, rules: &Rules) {
        loop {
            let state = self.inspect(&mut episode).await;
            let cause = episode.cause_of(state);
            self.is_short_of_memory = cause == Cause::Oom || self.record.spec.memory_mb.is_some();
            let rules = &Rules { enabled: rules.enabled || episode.is_brought_over, ..*rules };
            let (finding, fallback) = self.examine(&episode, state, rules).await;
            let ladder_before = self.ladder.clone();
            let Some(mut step) = self.ladder.climb(finding, rules) else {
                return self.give_up(cause, episode.last_error).await;
            };
            if step.method == Method::Restart {
                step.method = self.cheapest_start();
            }
            if episode.announced != Some(step) {
                if !step.wait.is_zero() {
                    self.meanwhile(sleep(step.wait)).await;
                }
                if step.method != Method::Reconnect {
                    episode.cause = Some(cause);
                    episode.announced = Some(step);
                    self.announce(cause, step).await;
                }
            }
            let error = match self.take(cause, step.method, state, &mut episode, fallback).await {
                Ok(greeted) => return self.conclude(&episode, cause, step, greeted).await,
                Err(StepError::Broken(fault)) => {
                    episode.symptom = Symptom::Broken(fault.clone());
                    // A successor that the history's files have broken would get the same files again.
                    episode.broken += if step.method >= Method::Migrate { 2 } else { 1 };
                    episode.engine_proven = false;
                    episode.last_error = Some(fault);
                    continue;
                }
                Err(StepError::Other(error)) => error,
            };
            let blame = self.blame(&error, step.method, &episode).await;
            if step.method >= Method::Restart {
                episode.engine_proven = matches!(blame, Blame::Unclear);
            }
            if !matches!(blame, Blame::Container) {
                self.ladder = ladder_before;
            }
            match blame {
                Blame::Engine(outage) => {
                    self.note_outage(&mut episode, outage);
                    self.meanwhile(sleep(episode.pause)).await;
                    episode.pause = LONGEST_PAUSE.min(episode.pause * 2);
                }
                Blame::Store => self.meanwhile(sleep(OUTAGE_POLL)).await,
                Blame::Unclear => {}
                Blame::Container => {
                    tracing::warn!(%error, method = ?step.method, "a step of recovery failed");
                    self.show_outage(None);
                    // A guest that was paused in the middle of the step has not had its chance.
                    let now = connect::inspect(&self.world, &self.record).await;
                    episode.hung = now != Ok(ContainerState::Paused) || state == ContainerState::Paused;
                    episode.last_error = Some(error);
                }
            }
        }
    }

    async fn blame(&mut self, error: &Error, method: Method, episode: &Episode) -> Blame {
        match error.code {
            Code::EngineUnavailable => Blame::Engine(error.clone()),
            Code::StoreFailed => Blame::Store,
            Code::NotFound | Code::ImageUnavailable => Blame::Container,
            _ if method < Method::Restart || *error == connect::no_answer() => Blame::Container,
            _ => match self.check_engine_starts().await {
                Err(outage) => Blame::Engine(outage),
                Ok(()) if episode.engine_proven => Blame::Container,
                Ok(()) => Blame::Unclear,
            },
        }
    }

    pub(super) fn cheapest_start(&self) -> Method {
        if self.world.engine.keeps_containers() { Method::Restart } else { Method::Migrate }
    }

    /// Waits for as long as the runtime's engine is away, another is in its place, or it will not say what has become
    /// of the container.
    async fn inspect(&mut self, episode: &mut Episode) -> ContainerState {
        let mut waited = false;
        loop {
            let outage = match self.find_container().await {
                Ok(state) => {
                    if waited {
                        self.show_outage(None);
                    }
                    self.bringing_over.drain(..).for_each(|reply| _ = reply.send(Ok(())));
                    return state;
                }
                Err(error) if error.code == Code::WrongEngine => error,
                Err(error) => Code::EngineUnavailable.because(error),
            };
            waited = true;
            let is_elsewhere = outage.code == Code::WrongEngine;
            self.note_outage(episode, outage);
            let pause = if is_elsewhere { WRONG_ENGINE_POLL } else { OUTAGE_POLL };
            let asked = async {
                while self.bringing_over.is_empty() || !is_elsewhere {
                    self.attend().await;
                }
            };
            if timeout(pause, asked).await.is_ok() {
                match self.bring_over().await {
                    Ok(()) => episode.is_brought_over = true,
                    Err(error) => self.bringing_over.drain(..).for_each(|reply| _ = reply.send(Err(error.clone()))),
                }
            }
        }
    }

    fn note_outage(&mut self, episode: &mut Episode, error: Error) {
        if !episode.engine_was_away {
            tracing::warn!(%error, "waiting for the container engine");
            self.show_recovering();
        }
        episode.engine_was_away = true;
        episode.engine_proven = false;
        // Whatever silence there was may have been the engine's.
        episode.hung = false;
        self.show_outage(Some(error));
    }

    pub(super) fn show_outage(&self, outage: Option<Error>) {
        let code = outage.as_ref().map(|error| error.code);
        self.view.send_if_modified(|view| std::mem::replace(&mut view.outage, outage).map(|old| old.code) != code);
    }

    pub(super) fn show_recovering(&mut self) {
        self.record.status = RuntimeStatus::Recovering;
        self.publish();
    }

    /// For a hung guest this starts the fallback one, as only its journal can tell whether an action is unstarted.
    async fn examine(&mut self, episode: &Episode, state: ContainerState, rules: &Rules) -> (Finding, Option<Greeted>) {
        self.handle_backlog();
        // A fallback's notice says that nothing was lost, which is known only of a guest that this server last heard.
        let is_known_guest = episode.symptom == Symptom::Silent
            && self.record.rewinding.is_none()
            && !episode.engine_was_away
            && episode.cause.is_none();
        let finding = match state {
            _ if matches!(episode.symptom, Symptom::Broken(_)) => Finding::Broken,
            ContainerState::Gone | ContainerState::Ended(_) => Finding::Gone,
            ContainerState::Stopped(_) => Finding::Stopped,
            ContainerState::Running | ContainerState::Paused if !episode.hung => Finding::Unlinked,
            ContainerState::Running if rules.enabled && is_known_guest && !self.pending.is_empty() => {
                let fallback = connect::fallback(&self.world, &self.record).await.ok();
                let useful = fallback.filter(|guest| !self.pending.unstarted(&guest.welcome).is_empty());
                return (Finding::Hung { unstarted: useful.is_some() }, useful);
            }
            ContainerState::Running | ContainerState::Paused => Finding::Hung { unstarted: false },
        };
        (finding, None)
    }

    async fn take(
        &mut self,
        cause: Cause,
        method: Method,
        state: ContainerState,
        episode: &mut Episode,
        fallback: Option<Greeted>,
    ) -> Result<Greeted, StepError> {
        let greeted = match (method, fallback) {
            (Method::Fallback, Some(greeted)) => greeted,
            (Method::Reconnect, _) => self.reconnect(state, episode).await?,
            (Method::Fallback | Method::Restart | Method::Rewind, _) => self.restart(state).await?,
            (Method::Migrate | Method::Reset, _) => {
                self.halt(state).await?;
                let spec = self.record.spec.clone();
                let asked =
                    NewContainer { cause, method, spec, image: None, broken: episode.broken, is_requested: false };
                return self.replace(asked).await;
            }
        };
        let (greeted, _) = self.ready_guest(&self.record.clone(), greeted, Wanted::of(Root::Used)).await?;
        greeted.healthy().map_err(StepError::Broken)
    }

    async fn reconnect(&self, state: ContainerState, episode: &Episode) -> Result<Greeted> {
        if state == ContainerState::Paused {
            self.world.engine.unpause(&self.record.container).await?;
        } else if episode.symptom == Symptom::Silent && !episode.engine_was_away {
            return connect::promptly(&self.world, &self.record).await;
        }
        connect::patiently(&self.world, &self.record, Readiness::Unchecked).await
    }

    async fn give_up(&mut self, cause: Cause, last_error: Option<Error>) {
        self.show_fault(cause);
        // A hung guest must not wake later and start actions that are about to be recorded as interrupted.
        if let Err(error) = self.world.engine.kill(&self.record.container).await {
            tracing::warn!(%error, "could not stop the container of a failed runtime");
        }
        let why = match self.rules.enabled {
            true => format!("{} attempts to recover it failed", self.rules.max_attempts),
            false => "recovery is off".to_owned(),
        };
        let tried_to_start = self.rules.enabled || last_error.is_some();
        let last = last_error.map(|error| format!("; the last error was: {error}")).unwrap_or_default();
        let error = Code::RuntimeDisconnected.because(format!("the sandbox {}, and {why}{last}", describe(cause)));
        tracing::error!(%error, "gave up on a runtime");
        self.record.status = RuntimeStatus::Failed;
        self.save().await;
        self.world.ledger.report(self.record.id, News::GaveUp(error.clone())).await;
        self.handle_backlog();
        // With recovery off a caller must learn of the death, even if none was waiting when it happened.
        if !self.rules.enabled && self.pending.is_empty() && self.requests.is_empty() {
            self.untold_failure = Some(error);
            return;
        }
        if tried_to_start {
            self.rescue_downloads().await;
        }
        self.fail_all(&error);
    }
}
