//! What nobody asks for: expired runtimes, checkpoints and conversations, removals that are due, and memory that is no longer used.
//!
//! Only at a deadline is a runtime deleted that is in use, and never one that its users have had no chance to use.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, Result,
    api::ProjectStatus,
    state::{Deadline, RuntimeStatus},
};
use lifeboat_runtime::{Knowledge, Runtime};
use lifeboat_store::{ConversationQuery, Write};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use uuid::Uuid;

use crate::{Core, lifecycle, project_lifecycle, projects::Project};

const EXPIRY_CHECK: Duration = Duration::from_secs(1);
/// Two heartbeats, so that a guest with a job has said so.
const SHORTEST_DISUSE: Duration = Duration::from_secs(2);
/// Conversations that one sweep deletes, so that it never holds up the store for long.
const RETENTION_BATCH: u32 = 1000;
/// How long users get to come back to a runtime: after the server's start, since it may have been down or be on a
/// backup, and after the runtime's last conversation has gone.
const GRACE: Duration = Duration::from_secs(600);

struct Housekeeping {
    core: Arc<Core>,
    started: Instant,
}

/// Runs for ever.
pub async fn run(core: Arc<Core>) {
    let housekeeping = Housekeeping { core: core.clone(), started: Instant::now() };
    let manager = &core.runtimes.manager;
    tokio::join!(
        every(EXPIRY_CHECK, || housekeeping.expire_runtimes()),
        every(EXPIRY_CHECK, || housekeeping.enforce_deadlines()),
        every(EXPIRY_CHECK, || housekeeping.expire_projects()),
        every(EXPIRY_CHECK, || housekeeping.expire_checkpoints()),
        housekeeping.keep_sweeping_history(),
        every(core.sweep, || async {
            housekeeping.expire_conversations().await?;
            housekeeping.delete_abandoned_runtimes().await
        }),
        every(core.sweep, || core.sweep_engine()),
        every(core.sweep, || housekeeping.expire_built_images()),
        housekeeping.isolate_adopted_runtimes(),
        manager.relay_alarms(),
    );
}

async fn every<F: Future<Output = Result<()>>>(period: Duration, chore: impl Fn() -> F) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        match chore().await {
            Err(error) if !matches!(error.code, Code::EngineUnavailable | Code::ShuttingDown | Code::NotFound) => {
                tracing::warn!(%error, "housekeeping failed, and will be tried again");
            }
            _ => {}
        }
    }
}

impl Core {
    /// Removes from the engine what the store has recorded as deleted or half made.
    pub(crate) async fn sweep_engine(&self) -> Result<()> {
        self.runtimes.manager.sweep(|id| self.checkpoints.knowledge(id), |id| self.projects.get(id).is_ok()).await
    }
}

impl Housekeeping {
    async fn expire_runtimes(&self) -> Result<()> {
        for runtime in self.core.runtimes.established() {
            let ttl = runtime.record().spec.ttl_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            if let Some(ttl) = ttl
                && self.is_unused_for(&runtime, ttl).await?
            {
                tracing::info!(runtime = %runtime.id(), "deleting a runtime at the end of its time to live");
                self.core.runtimes.delete(runtime.id()).await?;
            }
        }
        Ok(())
    }

    /// A new server first gives callers the time to move one, as it may have been down or be on a backup.
    async fn enforce_deadlines(&self) -> Result<()> {
        let runtimes = &self.core.runtimes;
        let has_had_time =
            |asked: &Deadline| self.started.elapsed() >= Duration::from_secs_f64(asked.seconds).min(GRACE);
        for runtime in runtimes.established() {
            if runtimes.deadlines.passed(&runtime).filter(has_had_time).is_some()
                && runtimes.manager.is_in_this_engine(&runtime).await
            {
                let runtimes = runtimes.clone();
                // A stop can take long, and must hold no other up.
                tokio::spawn(async move {
                    if let Err(error) = runtimes.deadlines.enforce(&runtime, runtimes.delete(runtime.id())).await {
                        tracing::warn!(%error, "could not keep a runtime's deadline, and will try again");
                    }
                });
            }
        }
        Ok(())
    }

    /// Also finishes the deletions that were cut off.
    async fn expire_projects(&self) -> Result<()> {
        for project in self.core.projects.list() {
            if project.status == ProjectStatus::Deleting || self.has_expired(&project).await? {
                project_lifecycle::delete(&self.core, project.id).await?;
            }
        }
        Ok(())
    }

    async fn has_expired(&self, project: &Project) -> Result<bool> {
        let ttl = project.spec.ttl_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let is_that_old = |ttl: &Duration| project.created_at.checked_add(*ttl).is_ok_and(|end| end < Timestamp::now());
        let Some(ttl) = ttl.filter(is_that_old).filter(|_| !self.core.turns.is_taken(project.id.0)) else {
            return Ok(false);
        };
        for runtime in self.core.projects.runtimes(project.id) {
            if !self.is_unused_for(&runtime, ttl).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn expire_built_images(&self) -> Result<()> {
        let runtimes = &self.core.runtimes;
        let Ok(images) = runtimes.engine().images() else { return Ok(()) };
        runtimes.built_images.remove_unused(images, |name| runtimes.uses_image(name)).await
    }

    async fn expire_checkpoints(&self) -> Result<()> {
        for id in self.core.checkpoints.expired(Timestamp::now()) {
            tracing::info!(checkpoint = %id, "deleting a checkpoint at the end of its time to live");
            self.core.checkpoints.delete(id).await?;
        }
        Ok(())
    }

    async fn keep_sweeping_history(&self) {
        let Core { runtimes, checkpoints, sweep, .. } = &*self.core;
        let exists =
            |id: Uuid| runtimes.get(id.into()).is_ok() || checkpoints.knowledge(id.into()) != Knowledge::Unknown;
        let uses_image = |name: &str| runtimes.uses_image(name);
        loop {
            let _ = timeout(*sweep, runtimes.manager.next_deletion()).await;
            // Deletions come in bursts, and whoever asked for one still holds the runtime.
            sleep(EXPIRY_CHECK).await;
            if let Err(error) = runtimes.manager.history().sweep(exists, uses_image, *sweep).await {
                tracing::warn!(%error, "could not remove the history of what was deleted, and will try again");
            }
        }
    }

    /// Their runtimes are left to `delete_abandoned_runtimes`.
    async fn expire_conversations(&self) -> Result<()> {
        let core = &self.core;
        if let Some(retention) = core.retention {
            let before = Timestamp::now() - retention;
            let old =
                ConversationQuery { quiet_since: Some(before), limit: Some(RETENTION_BATCH), ..Default::default() };
            for id in core.store.conversations(&old).await? {
                let old = core.conversations.get(id).await?;
                // A run can wait for its provider for longer than that.
                if !core.in_flight.any_in(Some(id)) && !old.control.is_active() {
                    lifecycle::delete_alone(core, &old).await?;
                }
            }
            core.store.commit(vec![Write::ExpireActions { before }]).await?;
        }
        core.conversations.evict_unused().await;
        Ok(())
    }

    async fn delete_abandoned_runtimes(&self) -> Result<()> {
        let core = &self.core;
        for runtime in core.runtimes.established() {
            if runtime.record().owner.is_some()
                && lifecycle::is_abandoned(core, &runtime).await?
                && self.is_unused_for(&runtime, core.retention.unwrap_or(GRACE)).await?
            {
                tracing::info!(runtime = %runtime.id(), "deleting a runtime whose conversations have all gone");
                core.runtimes.delete(runtime.id()).await?;
            }
        }
        Ok(())
    }

    /// Whether it could have been used for that long, and was not: by an action, a transfer, a job, or a conversation.
    async fn is_unused_for(&self, runtime: &Runtime, limit: Duration) -> Result<bool> {
        let core = &self.core;
        let limit = limit.max(SHORTEST_DISUSE);
        let Ok(since) = Timestamp::now().checked_sub(limit) else { return Ok(false) };
        let is_quiet = || {
            runtime.last_used() < since
                && runtime.record().status != RuntimeStatus::Recovering
                && !core.in_flight.any_on(runtime.id())
        };
        if self.started.elapsed() < limit.min(GRACE) || !is_quiet() {
            return Ok(false);
        }
        let on_it = ConversationQuery { runtime: Some(runtime.id()), ..ConversationQuery::default() };
        let conversations = core.conversations.select(&on_it).await?;
        let quiet = core.conversations.count(&ConversationQuery { quiet_since: Some(since), ..on_it }).await?;
        let mut loaded = conversations.iter().filter_map(|id| core.conversations.loaded(*id));
        if quiet < conversations.len() as u64 || loaded.any(|conversation| conversation.control.is_active()) {
            return Ok(false);
        }
        Ok(core.runtimes.manager.is_in_this_engine(runtime).await && is_quiet())
    }

    /// 0.1.0 let sandboxes reach each other. Ending that may break a connection, so it waits for a gap between actions.
    async fn isolate_adopted_runtimes(&self) {
        let core = &self.core;
        let mut waiting = Vec::from_iter(core.runtimes.established().map(|runtime| (runtime, Instant::now())));
        while !waiting.is_empty() {
            for (runtime, due) in std::mem::take(&mut waiting) {
                if runtime.check_exists().is_err() {
                    continue;
                }
                if due > Instant::now() || core.in_flight.any_on(runtime.id()) {
                    waiting.push((runtime, due));
                } else if let Err(error) = core.runtimes.manager.isolate(&runtime).await {
                    if !matches!(error.code, Code::EngineUnavailable | Code::WrongEngine) {
                        tracing::warn!(%error, runtime = %runtime.id(), "could not cut a sandbox off from the others");
                    }
                    waiting.push((runtime, Instant::now() + core.sweep));
                }
            }
            sleep(EXPIRY_CHECK).await;
        }
    }
}
