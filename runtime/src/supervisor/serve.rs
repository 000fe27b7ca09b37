//! The supervisor's life while the guest works: heartbeats, and what falls due between actions.

use std::{pin::Pin, sync::LazyLock, time::Duration};

use lifeboat_protocol::{message::ToGuest, state::RuntimeStatus};
use tokio::time::{Instant, sleep_until};

use super::{Supervisor, connect, recover::Symptom};

/// While somebody waits on the guest, or a ping is unanswered.
const CLOSE_HEARTBEAT: Duration = Duration::from_secs(1);
/// A death needs no heartbeat, as it breaks the link. So only a hang or a pause waits for this.
const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);
/// After this long without a fault, attempts are counted afresh.
const HEALTHY: Duration = Duration::from_secs(60);
/// A commit pauses the container, so it waits for a gap between actions.
const QUIET_BEFORE_CHECKPOINT: Duration = Duration::from_millis(500);

impl Supervisor {
    /// Returns a fault, or `None` if the status has changed.
    pub(super) async fn serve(&mut self) -> Option<Symptom> {
        let since = Instant::now();
        // What the link had heard when the latest ping was sent.
        let mut heard_at_ping = None;
        let mut suspicion: Option<Pin<Box<dyn Future<Output = ()> + Send>>> = None;
        let mut heartbeat = std::pin::pin!(sleep_until(since));
        self.next_heartbeat = since + CLOSE_HEARTBEAT;
        self.dispatch();
        loop {
            if self.fallback_for.as_ref().is_some_and(|ids| !ids.iter().any(|&id| self.pending.contains(id))) {
                return Some(Symptom::Silent);
            }
            if self.fallback_for.is_none() && self.serve_request().await {
                // A commit pauses the guest, so its silence meanwhile means nothing.
                (heard_at_ping, suspicion) = (None, None);
                continue;
            }
            let Some(link) = &self.link else { return self.symptom.take() };
            if heard_at_ping != Some(link.heard()) {
                suspicion = None;
            }
            if heartbeat.deadline() != self.next_heartbeat {
                heartbeat.as_mut().reset(self.next_heartbeat);
            }
            tokio::select! {
                () = self.attend() => {}
                Some(()) = futures::future::OptionFuture::from(suspicion.as_mut()) => {
                    if heard_at_ping == self.link.as_ref().map(|link| link.heard()) {
                        return Some(Symptom::Silent);
                    }
                }
                () = &mut heartbeat => {
                    let Some(link) = &self.link else { continue };
                    if heard_at_ping != Some(link.heard()) {
                        heard_at_ping = Some(link.heard());
                        link.send(&ToGuest::Ping);
                    } else if suspicion.is_none() {
                        suspicion = Some(Box::pin(connect::proven_silent(self.world.clone(), self.record.clone())));
                    }
                    if since.elapsed() >= HEALTHY {
                        self.ladder.count_afresh();
                    }
                    if suspicion.is_none() && self.tend().await {
                        heard_at_ping = None;
                    }
                    self.schedule_heartbeat();
                }
            }
        }
    }

    pub(super) fn listen_closely(&mut self) {
        self.last_active = Instant::now();
        self.next_heartbeat = self.next_heartbeat.min(self.last_active + CLOSE_HEARTBEAT);
    }

    fn schedule_heartbeat(&mut self) {
        let close = self.record.checkpoint_due || self.last_active.elapsed() < IDLE_HEARTBEAT;
        let until_idle = self.idle_limit().map(|limit| limit.saturating_sub(self.last_active.elapsed()));
        let interval = if close { CLOSE_HEARTBEAT } else { until_idle.unwrap_or(IDLE_HEARTBEAT) };
        let due = Instant::now() + interval.clamp(CLOSE_HEARTBEAT, IDLE_HEARTBEAT);
        self.next_heartbeat = if interval >= IDLE_HEARTBEAT { nearest_shared_second(due) } else { due };
    }

    /// At least two heartbeats, so that a busy guest has had its say.
    fn idle_limit(&self) -> Option<Duration> {
        let seconds = self.record.spec.idle_seconds.or(self.world.settings.idle_seconds)?;
        Some(Duration::from_secs_f64(seconds).max(2 * CLOSE_HEARTBEAT))
    }

    /// Does what has fallen due. True if that paused or stopped the guest.
    async fn tend(&mut self) -> bool {
        if self.has_actions() || self.link.as_ref().is_some_and(|link| link.pipes().take_used()) {
            self.last_active = Instant::now();
        }
        if self.unsaved {
            self.save().await;
        }
        let quiet = self.last_active.elapsed();
        if self.record.checkpoint_due && quiet >= QUIET_BEFORE_CHECKPOINT {
            self.checkpoint_after_install().await;
        } else if self.idle_limit().is_some_and(|limit| quiet >= limit) {
            if let Err(error) = self.fall_asleep().await {
                tracing::warn!(%error, "could not stop an idle runtime");
            }
        } else {
            return false;
        }
        true
    }

    pub(super) async fn fall_asleep(&mut self) -> lifeboat_protocol::Result<()> {
        self.link = None;
        self.world.engine.kill(&self.record.container).await?;
        self.record.status = RuntimeStatus::Stopped;
        self.save().await;
        Ok(())
    }
}

/// Waking up costs more than a heartbeat does, so idle runtimes wake together.
fn nearest_shared_second(due: Instant) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN + Duration::from_secs_f64(due.duration_since(*ORIGIN).as_secs_f64().round())
}
