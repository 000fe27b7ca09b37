//! The supervisor's life while the guest works: heartbeats, and what falls due between actions.

use std::{pin::Pin, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Error, message::ToGuest, state::RuntimeStatus};
use tokio::time::{Instant, sleep_until};

use super::{Supervisor, recover::Symptom};
use crate::{connect, policy::unsaved::Unsaved};

/// While somebody waits on the guest, or it is busy. On Kubernetes each one passes through the API server.
const CLOSE_HEARTBEAT: Duration = Duration::from_secs(1);
/// A death needs no heartbeat, as it breaks the link. So only a hang or a pause waits for this.
const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);
/// After this long without a fault, attempts are counted afresh.
const HEALTHY: Duration = Duration::from_secs(60);
/// How far the stored time of the last use may fall behind, so that use does not cost a commit each time.
const USE_SAVED_EVERY: Duration = Duration::from_secs(60);

impl Supervisor {
    /// Returns a fault, or `None` if the status has changed.
    pub(super) async fn serve(&mut self) -> Option<Symptom> {
        let since = Instant::now();
        // What the link had heard when the latest ping was sent.
        let mut heard_at_ping = None;
        let mut suspicion: Option<Pin<Box<dyn Future<Output = Error> + Send>>> = None;
        let mut heartbeat = std::pin::pin!(sleep_until(since));
        self.next_heartbeat = since + CLOSE_HEARTBEAT;
        self.dispatch();
        loop {
            if self.fallback_for.as_ref().is_some_and(|ids| !ids.iter().any(|&id| self.pending.contains(id))) {
                return Some(Symptom::Silent);
            }
            if self.fallback_for.is_none() && self.serve_request().await {
                // Nobody pinged the guest meanwhile, so its silence means nothing.
                heard_at_ping = None;
                suspicion = None;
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
                biased;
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
                        self.panics = 0;
                    }
                    if suspicion.is_none() && self.tend().await {
                        heard_at_ping = None;
                    }
                    self.schedule_heartbeat();
                }
                () = self.attend() => {}
                Some(_) = futures::future::OptionFuture::from(suspicion.as_mut()) => {
                    if heard_at_ping == self.link.as_ref().map(|link| link.heard()) {
                        return Some(Symptom::Silent);
                    }
                }
            }
        }
    }

    /// An action, a pipe or a job is at work.
    pub(super) fn note_use(&mut self) {
        self.last_active = Instant::now();
        let now = Timestamp::now();
        // Nobody waits for this, so nobody is woken.
        self.view.send_if_modified(|view| {
            view.last_used = now;
            false
        });
        if self.record.last_used.is_none_or(|saved| saved < now - USE_SAVED_EVERY) {
            self.record.last_used = Some(now);
            self.unsaved = true;
        }
    }

    pub(super) fn listen_closely(&mut self) {
        self.note_use();
        self.next_heartbeat = self.next_heartbeat.min(self.last_active + CLOSE_HEARTBEAT);
    }

    fn schedule_heartbeat(&mut self) {
        let close = self.last_active.elapsed() < CLOSE_HEARTBEAT / 2;
        let until_idle = self.idle_limit().map(|limit| limit.saturating_sub(self.last_active.elapsed()));
        let interval = if close { CLOSE_HEARTBEAT } else { until_idle.unwrap_or(IDLE_HEARTBEAT) };
        let due = Instant::now() + interval.clamp(CLOSE_HEARTBEAT, IDLE_HEARTBEAT);
        self.next_heartbeat =
            if interval >= IDLE_HEARTBEAT { nearest_shared_second(self.world.started, due) } else { due };
    }

    /// At least two heartbeats, so that a busy guest has had its say.
    fn idle_limit(&self) -> Option<Duration> {
        // Docker stops no container for being idle, and a side service gets no actions at all.
        let usual = self.world.settings.idle_seconds.filter(|_| !self.record.spec.as_docker);
        let seconds = self.record.spec.idle_seconds.or(usual)?;
        Some(Duration::from_secs_f64(seconds).max(2 * CLOSE_HEARTBEAT))
    }

    /// Does what has fallen due. True if that took long, or stopped the guest.
    async fn tend(&mut self) -> bool {
        if self.has_actions() || self.link.as_ref().is_some_and(|link| link.pipes().take_used()) {
            self.note_use();
        }
        // The count of claims is stored only in a lull, so that it does not cost a commit for each action.
        if self.unsaved || (self.claims_unsaved && self.last_active.elapsed() >= IDLE_HEARTBEAT) {
            self.save().await;
        }
        // A container that ends with its files waits until they can be saved.
        let can_stop = self.world.engine.keeps_containers() || self.saver.read(Unsaved::reason).is_none();
        if !self.is_idle() || !can_stop {
            return false;
        }
        self.save_bulk().await;
        if self.is_idle()
            && self.link.is_some()
            && let Err(error) = Box::pin(self.fall_asleep()).await
        {
            tracing::warn!(%error, "could not stop an idle runtime");
        }
        true
    }

    fn is_idle(&self) -> bool {
        self.idle_limit().is_some_and(|limit| self.last_active.elapsed() >= limit)
    }

    pub(super) async fn fall_asleep(&mut self) -> lifeboat_protocol::Result<()> {
        let frozen = match self.save_whole().await {
            Err(error) if !self.world.engine.keeps_containers() => {
                self.release_dispatch();
                return Err(error);
            }
            // The stopped container keeps what the history lacks.
            saved => saved.ok(),
        };
        if self.link.is_none() {
            return Err(connect::no_answer());
        }
        self.release_saved_answers();
        let link = self.take_link();
        self.world.engine.kill(&self.record.container).await?;
        drop((frozen, link));
        self.saver.update(Unsaved::end_life);
        self.record.status = RuntimeStatus::Stopped;
        self.save().await;
        Ok(())
    }

    pub(super) fn release_dispatch(&mut self) {
        self.is_dispatch_held = false;
        self.dispatch();
    }
}

/// Waking up costs more than a heartbeat does, so idle runtimes wake together.
fn nearest_shared_second(origin: Instant, due: Instant) -> Instant {
    origin + Duration::from_secs_f64(due.duration_since(origin).as_secs_f64().round())
}
