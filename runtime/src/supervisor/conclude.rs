//! The end of a recovery: saying what happened, and taking up work with the guest.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{
    Result,
    event::RecoveryAttempt,
    message::{ToGuest, Welcome},
    observation::{Cause, Loss, Method, Recovery},
    state::RuntimeStatus,
};
use tokio::time::Instant;

use super::{
    Supervisor,
    recover::{Episode, Symptom},
};
use crate::{
    Lack, News,
    connect::Greeted,
    policy::{
        account::{self, Account, Files},
        ladder::Step,
        unsaved::{Unsaved, Work},
    },
    saver::Access,
};

impl Supervisor {
    pub(super) async fn announce(&mut self, cause: Cause, step: Step) {
        let Step { method, attempt, .. } = step;
        tracing::info!(?cause, ?method, attempt, "recovering a runtime");
        self.show_fault(cause);
        self.show_recovering();
        // Waking from idleness is routine, and stays out of the logs.
        if (cause, method, attempt) != (Cause::Requested, self.cheapest_start(), 1) {
            let max_attempts = self.rules.max_attempts;
            let attempt = RecoveryAttempt { cause, method, attempt, max_attempts, action_id: None };
            let mut under_way = self.pending.under_way();
            under_way.extend(self.server_actions.iter().map(|(id, action)| (action.waiter.scope, *id)));
            self.world.ledger.report(self.record.id, News::Recovery { attempt, under_way }).await;
        }
    }

    /// An intent is stored before its action is sent. So if the journal has claimed an action that the store lacks,
    /// the store has gone back in time, and everybody is told. That can happen only while no server runs.
    pub(super) async fn check_store_is_current(&mut self, welcome: &Welcome) -> Result<()> {
        if let Some(log) = welcome.claim_log.as_ref().filter(|_| !self.store_checked) {
            let claims = log.since(self.record.claims.unwrap_or(0));
            let lack = self.world.ledger.lacks(claims, &welcome.claimed).await?;
            // A request that was sent again has had its intent stored anew.
            self.handle_backlog();
            if lack == Lack::Action || claims.iter().any(|(_, id)| self.pending.is_new(*id)) {
                let step = Step { method: Method::Reconnect, attempt: 0, wait: Duration::ZERO };
                self.announce(Cause::StoreRollback, step).await;
                self.add_notice(account::store_rollback());
                self.record.unknown_work = self.saver.add_unknown_work("actions that the log no longer shows");
                self.is_store_behind = true;
                // It was finished long ago, and later work must not be taken back.
                self.record.rewinding = None;
            } else if lack == Lack::Work {
                self.record.unknown_work = self.saver.add_unknown_work("earlier actions that the records lack");
            }
            self.record.claims = Some(log.count);
        }
        self.store_checked = true;
        Ok(())
    }

    pub(super) async fn conclude(&mut self, episode: &Episode, mut cause: Cause, mut step: Step, greeted: Greeted) {
        let same_guest = step.method == Method::Fallback || greeted.welcome.life == self.record.life;
        if step.method == Method::Reconnect {
            // An engine that denied having the container had it replaced, for a while.
            self.record.unreported_replacement.take_if(|_| same_guest);
            if same_guest && episode.symptom == Symptom::Adopted && !episode.engine_was_away {
                return self.resume(greeted).await;
            }
            if let Some(replacement) = self.record.unreported_replacement.filter(|_| !same_guest) {
                cause = replacement.cause;
                step.method = replacement.method;
            } else if !same_guest {
                // Somebody else, or a server that then died, has already started the container again.
                step.method = if self.record.unreported_restoration.rewound_to.is_some() {
                    Method::Rewind
                } else {
                    self.cheapest_start()
                };
                let explained = episode.engine_was_away || cause == Cause::Requested;
                cause = episode.cause.unwrap_or(if explained { cause } else { Cause::Killed });
            }
            // Logged afterwards, because a link that breaks a moment before its container dies is no recovery.
            self.announce(cause, step).await;
        }
        if cause == Cause::Requested {
            self.ladder.count_afresh();
        }
        let retry = (step.attempt > 0 && cause != Cause::Requested).then_some((step.attempt, self.rules.max_attempts));
        if step.method <= Method::Fallback {
            self.add_notice(account::nothing_lost(cause, step.method, retry));
        } else {
            self.account_for_new_guest(cause, step.method, retry, &greeted.welcome);
            // A later server could not work this notice out again: the next save covers what was lost, and after a
            // rewind it would put the losses of later work down to that.
            self.adopt_guest(&greeted.welcome);
            self.save_before_going_on().await;
            return self.take_up_work(greeted).await;
        }
        if step.method == Method::Fallback {
            self.fallback_for = Some(self.pending.unstarted(&greeted.welcome));
            return self.link_up(greeted);
        }
        self.resume(greeted).await;
    }

    pub(super) fn account_for_new_guest(
        &mut self,
        mut cause: Cause,
        method: Method,
        retry: Option<(u32, u32)>,
        welcome: &Welcome,
    ) {
        let unstarted = self.pending.unstarted_ids(welcome);
        let (mut unsaved, unlisted) = self.saver.read(|unsaved| unsaved.at_risk(|id| unstarted.contains(&id)));
        let head = self.saver.head();
        let activity = head.as_ref().filter(|head| head.life == self.record.life).map(|head| &head.activity);
        // An earlier notice has named them, but nothing has been saved since they ended.
        if activity.is_none() && head.as_ref().is_some_and(|head| !head.activity.processes.is_empty()) {
            unsaved.push(Work { summary: "processes that ended earlier".into(), starts_processes: false });
        }
        let engine = &self.world.engine;
        let record = &mut self.record;
        let restoration = std::mem::take(&mut record.unreported_restoration);
        let replacement = record.unreported_replacement.take();
        let mut lost = std::mem::take(&mut record.unreported_losses);
        // A service's action that was under way, or its processes, may have written there unannounced.
        if record.keeps_shared_volumes() && restoration.has_workspace && cause != Cause::Requested {
            unsaved.push(Work { summary: "the services in their last seconds".into(), starts_processes: false });
        }
        let has_shells = (restoration.has_shells || restoration.is_checked) && !restoration.has_failed;
        let is_state_whole = has_shells && unsaved.is_empty() && activity.is_none_or(|it| !it.has_interpreter);
        if welcome.shell_state_lost || (welcome.epoch != record.epoch && !is_state_whole) {
            lost.push(Loss::ShellState);
        }
        // A pod that moves to another node also meets another boot, but its volume was put away in good order.
        let has_same_disk = engine.keeps_containers() || (cause == Cause::NodeLost && !restoration.has_new_disk());
        if boot(&welcome.epoch) != boot(&record.epoch) && has_same_disk {
            lost.extend((!restoration.is_checked || restoration.has_failed).then_some(Loss::RecentWrites));
            // A runtime class may give each container a kernel of its own.
            if cause == Cause::Killed && record.spec.runtime_class.is_none() {
                cause = Cause::EngineRestart;
            }
        }
        let account = Account {
            cause,
            method: replacement.map_or(method, |replacement| replacement.method.max(method)),
            retry,
            files: replacement.map_or(Files::Kept, |replacement| replacement.files),
            image: &record.image,
            read_only: record.spec.read_only,
            in_memory: &record.folders_in_memory(),
            has_history: self.saver.places().is_some(),
            is_container: self.saver.places().is_some_and(|places| places.is_container),
            is_only_volumes: record.keeps_shared_volumes(),
            restoration,
            unsaved: &unsaved,
            unlisted,
            processes: activity.map_or(&[], |activity| &activity.processes),
            lost,
            ended_jobs: &welcome.ended_jobs,
        };
        let notice = account.into_notice();
        self.add_notice(notice);
        self.saver.update(Unsaved::begin_life);
    }

    pub(super) fn add_notice(&mut self, notice: Recovery) {
        let now = Timestamp::now();
        if notice.cause != Cause::Requested {
            self.record.recoveries += 1;
            self.record.last_recovery = Some((now, notice.clone()));
        }
        self.record.notices.add(now, notice);
    }

    /// Takes up work with the container's own guest.
    pub(super) async fn resume(&mut self, greeted: Greeted) {
        self.adopt_guest(&greeted.welcome);
        self.save().await;
        self.take_up_work(greeted).await;
    }

    async fn take_up_work(&mut self, greeted: Greeted) {
        self.ladder.recovered();
        self.link_up(greeted);
        self.world.ledger.report(self.record.id, News::Ready).await;
    }

    pub(super) fn adopt_guest(&mut self, welcome: &Welcome) {
        let record = &mut self.record;
        record.generation += u64::from(record.life != welcome.life);
        record.life.clone_from(&welcome.life);
        record.epoch.clone_from(&welcome.epoch);
        record.claims = welcome.claim_log.as_ref().map(|log| log.count);
        record.status = RuntimeStatus::Ready;
    }

    pub(super) fn link_up(&mut self, greeted: Greeted) {
        let access = self.fallback_for.is_none().then(|| Access::new(&self.record, &greeted));
        let Greeted { link, welcome } = greeted;
        self.is_dispatch_held = false;
        self.is_store_behind = false;
        self.handle_backlog();
        if let Some(ids) = &mut self.fallback_for {
            // One of them may have been cancelled just now.
            let unstarted = self.pending.unstarted(&welcome);
            ids.retain(|id| unstarted.contains(id));
        }
        for settled in self.pending.reconcile(&welcome, self.fallback_for.as_deref()) {
            self.deliver(settled);
        }
        if self.fallback_for.is_none() {
            self.unsent.drain(..).for_each(|message| link.send(&message));
        }
        self.pending.cancelled().for_each(|id| link.send(&ToGuest::Cancel(id)));
        self.tails = link.tails().clone();
        self.link = Some(link);
        self.saver.set_access(access);
        if self.record.entrypoint().is_some() || self.record.keeps_shared_volumes() {
            self.saver.update(Unsaved::look_soon);
        }
        self.last_active = Instant::now();
    }
}

/// The part of a journal's epoch that changes when the kernel is started.
pub fn boot(epoch: &str) -> Option<&str> {
    Some(epoch.split_once('.')?.1)
}
