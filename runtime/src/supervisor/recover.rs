//! From a fault to a working guest: look at the container, ask the ladder, take the step, and again until one works.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, Error, Result,
    event::RecoveryAttempt,
    message::ToGuest,
    observation::{Cause, Loss, Method},
    state::RuntimeStatus,
};
use tokio::time::sleep;

use super::{
    Supervisor,
    connect::{self, Greeted},
    is_outage,
    steps::Files,
};
use crate::{
    News,
    engine::ContainerState,
    policy::{
        ladder::{Finding, Ladder, Rules, Step},
        notices::{Account, describe},
    },
};

const ENGINE_POLL: Duration = Duration::from_millis(500);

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

/// What one recovery has learnt so far.
struct Episode {
    symptom: Symptom,
    cause: Option<Cause>,
    engine_was_away: bool,
    /// The guest was tried, and did not answer.
    hung: bool,
    last_error: Option<Error>,
}

impl Episode {
    /// The first look at a dead container settles the cause: later ones show only what recovery itself did.
    fn blame(&mut self, state: ContainerState) -> Cause {
        let seen = match state {
            ContainerState::Gone => Cause::Removed,
            _ if self.symptom == Symptom::Asleep => Cause::Requested,
            ContainerState::Ended(cause) => cause,
            ContainerState::Stopped { oom: true } => Cause::Oom,
            _ if self.engine_was_away => Cause::EngineRestart,
            ContainerState::Stopped { oom: false } => Cause::Killed,
            ContainerState::Running | ContainerState::Paused => Cause::Unresponsive,
        };
        match self.cause {
            Some(cause) if state != ContainerState::Gone => cause,
            _ => seen,
        }
    }
}

impl Supervisor {
    /// Ends with a link, or with the status `Failed`.
    pub(super) async fn recover(&mut self, symptom: Symptom) {
        tracing::debug!(?symptom, "recovering");
        (self.link, self.symptom, self.fallback_for) = (None, None, None);
        // Somebody asked for the container, so it is started even with recovery off.
        let asked = matches!(symptom, Symptom::Asleep | Symptom::Failed);
        let rules = Rules { enabled: self.rules.enabled || asked, ..self.rules };
        if asked {
            self.ladder = Ladder::default();
        }
        if symptom != Symptom::Adopted {
            self.record.status = RuntimeStatus::Recovering;
            self.publish();
        }
        let mut episode = Episode { symptom, cause: None, engine_was_away: false, hung: false, last_error: None };
        loop {
            let state = match self.inspect(&mut episode).await {
                Ok(state) => state,
                Err(error) => return self.give_up(Cause::Unresponsive, Some(error)).await,
            };
            let cause = episode.blame(state);
            let (finding, fallback) = self.examine(&episode, state, &rules).await;
            let ladder_before = self.ladder.clone();
            let Some(mut step) = self.ladder.climb(finding, &rules) else {
                return self.give_up(cause, episode.last_error).await;
            };
            if step.method == Method::Restart {
                step.method = self.cheapest_start();
            }
            if !step.wait.is_zero() {
                self.meanwhile(sleep(step.wait)).await;
            }
            if step.method != Method::Reconnect {
                episode.cause = Some(cause);
                self.announce(cause, step).await;
            }
            match self.take(step.method, state, &episode, fallback).await {
                Ok((greeted, files)) => match greeted.welcome.fault.clone() {
                    None => return self.conclude(&episode, cause, step, greeted, files).await,
                    Some(fault) => {
                        (episode.symptom, episode.last_error) = (Symptom::Broken(fault.clone()), Some(fault))
                    }
                },
                // Neither is the container's fault, so neither uses up an attempt.
                Err(error) if is_outage(&error) || error.code == Code::StoreFailed => {
                    self.ladder = ladder_before;
                    episode.engine_was_away |= is_outage(&error);
                    self.meanwhile(sleep(ENGINE_POLL)).await;
                }
                Err(error) => {
                    tracing::warn!(%error, method = ?step.method, "a step of recovery failed");
                    // A guest that was paused in the middle of the step has not had its chance.
                    let now = connect::inspect(&self.world, &self.record).await;
                    episode.hung = now != Ok(ContainerState::Paused) || state == ContainerState::Paused;
                    episode.last_error = Some(error);
                }
            }
        }
    }

    fn cheapest_start(&self) -> Method {
        if self.world.engine.keeps_containers() { Method::Restart } else { Method::Migrate }
    }

    /// Waits for as long as the engine is away.
    async fn inspect(&mut self, episode: &mut Episode) -> Result<ContainerState> {
        loop {
            let state = connect::inspect(&self.world, &self.record).await;
            let outage = state.as_ref().err().filter(|error| is_outage(error)).cloned();
            let away = outage.is_some();
            self.view.send_if_modified(|view| std::mem::replace(&mut view.outage, outage).is_some() != away);
            if !away {
                return state;
            }
            if !episode.engine_was_away {
                tracing::warn!("waiting for the container engine");
                self.record.status = RuntimeStatus::Recovering;
                self.publish();
            }
            // Whatever silence there was may have been the engine's.
            (episode.engine_was_away, episode.hung) = (true, false);
            self.meanwhile(sleep(ENGINE_POLL)).await;
        }
    }

    /// For a hung guest this starts the fallback one, as only its journal can tell whether an action is unstarted.
    async fn examine(&mut self, episode: &Episode, state: ContainerState, rules: &Rules) -> (Finding, Option<Greeted>) {
        self.obey_backlog();
        let finding = match state {
            _ if matches!(episode.symptom, Symptom::Broken(_)) => Finding::Broken,
            ContainerState::Gone | ContainerState::Ended(_) => Finding::Gone,
            ContainerState::Stopped { .. } => Finding::Stopped,
            ContainerState::Running | ContainerState::Paused if !episode.hung => Finding::Unlinked,
            ContainerState::Running if rules.enabled && !self.pending.is_empty() => {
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
        method: Method,
        state: ContainerState,
        episode: &Episode,
        fallback: Option<Greeted>,
    ) -> Result<(Greeted, Files)> {
        if let Some(greeted) = fallback.filter(|_| method == Method::Fallback) {
            return Ok((greeted, Files::Kept));
        }
        let files = match method {
            Method::Reconnect if state == ContainerState::Paused => {
                self.world.engine.unpause(&self.record.container).await?;
                Files::Kept
            }
            Method::Reconnect if episode.symptom == Symptom::Silent && !episode.engine_was_away => {
                return Ok((connect::promptly(&self.world, &self.record).await?, Files::Kept));
            }
            Method::Reconnect => Files::Kept,
            Method::Fallback | Method::Restart => self.restart(state).await?,
            Method::Migrate => self.migrate(state).await?,
            Method::Reset => self.reset().await?,
        };
        Ok((connect::patiently(&self.world, &self.record).await?, files))
    }

    pub(super) async fn announce(&mut self, cause: Cause, step: Step) {
        let Step { method, attempt, .. } = step;
        tracing::info!(?cause, ?method, attempt, "recovering a runtime");
        self.show_fault(cause);
        self.record.status = RuntimeStatus::Recovering;
        self.publish();
        // Waking from idleness is routine, and stays out of the logs.
        if (cause, method, attempt) != (Cause::Requested, self.cheapest_start(), 1) {
            let max_attempts = self.rules.max_attempts;
            let attempt = RecoveryAttempt { cause, method, attempt, max_attempts, action_id: None };
            let mut under_way = self.pending.under_way();
            under_way.extend(self.errands.iter().map(|(id, errand)| (errand.waiter.scope, *id)));
            let news = News::Recovery { attempt, under_way };
            self.world.ledger.report(self.record.id, news).await;
        }
    }

    async fn conclude(&mut self, episode: &Episode, mut cause: Cause, mut step: Step, greeted: Greeted, files: Files) {
        if step.method == Method::Reconnect {
            let same_guest = greeted.welcome.life == self.record.life;
            if same_guest && episode.symptom == Symptom::Adopted && !episode.engine_was_away {
                return self.resume(greeted).await;
            }
            if !same_guest {
                // Somebody else, or a server that then died, has already started the container again.
                step.method = self.cheapest_start();
                let explained = episode.engine_was_away || cause == Cause::Requested;
                cause = episode.cause.unwrap_or(if explained { cause } else { Cause::Killed });
            }
            // Logged afterwards, because a link that breaks a moment before its container dies is no recovery.
            self.announce(cause, step).await;
        }
        if cause == Cause::Requested {
            self.ladder.count_afresh();
        }
        self.add_notice(cause, step, &greeted, files);
        if step.method == Method::Fallback {
            self.fallback_for = Some(self.pending.unstarted(&greeted.welcome));
            return self.link_up(greeted);
        }
        self.resume(greeted).await;
    }

    pub(super) fn add_notice(&mut self, cause: Cause, step: Step, greeted: &Greeted, files: Files) {
        let (welcome, mut lost) = (&greeted.welcome, Vec::new());
        let new_guest = step.method >= Method::Restart;
        if new_guest {
            lost = std::mem::take(&mut self.record.unreported_losses);
            lost.push(Loss::Processes);
            lost.extend((welcome.shell_state_lost || welcome.epoch != self.record.epoch).then_some(Loss::ShellState));
            lost.sort();
            lost.dedup();
        }
        if step.method == Method::Reset {
            self.replace_saved_image(None);
        }
        let account = Account {
            cause,
            method: step.method,
            lost,
            retry: (step.attempt > 0 && cause != Cause::Requested).then_some((step.attempt, self.rules.max_attempts)),
            from_checkpoint: files == Files::FromCheckpoint,
            ended_jobs: if new_guest { &welcome.ended_jobs } else { &[] },
        };
        let (now, notice) = (Timestamp::now(), account.into_notice());
        if cause != Cause::Requested {
            self.record.recoveries += 1;
            self.record.last_recovery = Some((now, notice.clone()));
        }
        self.record.notices.add(now, notice);
    }

    /// Takes up work with the container's own guest.
    pub(super) async fn resume(&mut self, greeted: Greeted) {
        self.adopt_guest(&greeted);
        self.ladder.recovered();
        self.save().await;
        self.link_up(greeted);
        self.world.ledger.report(self.record.id, News::Ready).await;
    }

    pub(super) fn adopt_guest(&mut self, greeted: &Greeted) {
        let record = &mut self.record;
        record.generation += u64::from(record.life != greeted.welcome.life);
        record.life.clone_from(&greeted.welcome.life);
        record.epoch.clone_from(&greeted.welcome.epoch);
        record.status = RuntimeStatus::Ready;
    }

    pub(super) fn link_up(&mut self, Greeted { link, welcome }: Greeted) {
        self.obey_backlog();
        for settled in self.pending.reconcile(&welcome) {
            self.deliver(settled);
        }
        if self.fallback_for.is_none() {
            self.unsent.drain(..).for_each(|message| link.send(&message));
        }
        self.pending.cancelled().for_each(|id| link.send(&ToGuest::Cancel(id)));
        self.tails = link.tails().clone();
        self.link = Some(link);
        self.last_active = tokio::time::Instant::now();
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
        let last = last_error.map(|error| format!("; the last error was: {error}")).unwrap_or_default();
        let error = Code::RuntimeDisconnected.because(format!("the sandbox {}, and {why}{last}", describe(cause)));
        tracing::error!(%error, "gave up on a runtime");
        self.record.status = RuntimeStatus::Failed;
        self.save().await;
        self.world.ledger.report(self.record.id, News::GaveUp(error.clone())).await;
        self.obey_backlog();
        // With recovery off a caller must learn of the death, even if none was waiting when it happened.
        if !self.rules.enabled && self.pending.is_empty() && self.requests.is_empty() {
            self.untold_failure = Some(error);
        } else {
            self.fail_all(&error);
        }
    }
}
