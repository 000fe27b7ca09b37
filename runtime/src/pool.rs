//! Containers of the default image, started before anybody asks for one.
//!
//! A spare has run nothing and is marked as unused, so a later server may remove it. It leaves the pool once, for a
//! runtime or for removal, and nothing ever comes back.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use lifeboat_protocol::{Result, RuntimeId, state::RuntimeSpec};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Blueprint,
    engine::Owner,
    saver::Saver,
    supervisor::{Spare, Supervisor},
    world::World,
};

/// Between looks for spares that have died.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Starting a container takes much of a small machine, so the taker's first command goes first.
const HEAD_START: Duration = Duration::from_millis(50);
/// The longest wait after failures: an image that cannot be pulled must not be asked for every second.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub struct Pool {
    world: Arc<World>,
    spares: Mutex<Spares>,
    changed: Notify,
}

#[derive(Default)]
struct Spares {
    starting: Option<RuntimeId>,
    ready: VecDeque<Spare>,
    /// To be removed from the engine.
    broken: Vec<RuntimeId>,
}

/// Whether `spec` would get a container like a spare's, given the same image. A setting that is not named here rules
/// that out.
fn fits(spec: &RuntimeSpec) -> bool {
    let same_container = RuntimeSpec {
        image: spec.image.clone(),
        env: spec.env.clone(),
        labels: spec.labels.clone(),
        replay: spec.replay,
        recovery: spec.recovery,
        idle_seconds: spec.idle_seconds,
        ttl_seconds: spec.ttl_seconds,
        deadline: spec.deadline,
        ..RuntimeSpec::default()
    };
    *spec == same_container
}

impl Pool {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, spares: Mutex::default(), changed: Notify::new() }
    }

    pub fn ready(&self) -> usize {
        self.spares.lock().ready.iter().filter(|spare| !spare.link.is_broken()).count()
    }

    pub fn holds(&self, id: RuntimeId) -> bool {
        let spares = self.spares.lock();
        spares.starting == Some(id) || spares.ready.iter().any(|spare| spare.record.id == id)
    }

    /// The spare may have died a moment ago.
    pub fn take(&self, spec: &RuntimeSpec, image: &str) -> Option<Spare> {
        let mut spares = self.spares.lock();
        let place = spares.ready.iter().position(|spare| spare.record.image == image).filter(|_| fits(spec))?;
        let spare = spares.ready.remove(place)?;
        self.changed.notify_one();
        Some(spare)
    }

    /// For a spare that was taken, and did not answer.
    pub fn discard(&self, id: RuntimeId) {
        self.spares.lock().broken.push(id);
        self.changed.notify_one();
    }

    /// Keeps `size` spares until `stop`, then removes them.
    pub async fn keep(&self, size: usize, stop: &CancellationToken) {
        // A start is never given up halfway, and a slow one must not keep the other spares alive.
        let close = async {
            stop.cancelled().await;
            self.remove(|_| true).await;
        };
        tokio::join!(self.refill(size, stop), close);
        self.remove(|_| true).await;
    }

    async fn refill(&self, size: usize, stop: &CancellationToken) {
        let mut backoff = CHECK_INTERVAL;
        while !stop.is_cancelled() {
            self.remove(|spare| spare.link.is_broken()).await;
            if self.ready() >= size {
                stop.run_until_cancelled(timeout(CHECK_INTERVAL, self.changed.notified())).await;
                sleep(HEAD_START).await;
            } else if let Err(error) = self.add().await {
                if backoff == CHECK_INTERVAL {
                    tracing::warn!(%error, "could not start a container for the pool, and will keep trying");
                }
                stop.run_until_cancelled(sleep(backoff)).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            } else {
                backoff = CHECK_INTERVAL;
            }
        }
    }

    async fn add(&self) -> Result<()> {
        let record = self.world.new_record(&Blueprint::default()).await?;
        let id = record.id;
        self.spares.lock().starting = Some(id);
        let start = async {
            self.world.mark_unused(Owner::Runtime(id)).await?;
            let saver = Saver::new(self.world.clone(), &record);
            Supervisor::new(saver, record, mpsc::unbounded_channel().1).into_spare().await
        };
        let started = start.await;
        let mut spares = self.spares.lock();
        spares.starting = None;
        started.map(|spare| spares.ready.push_back(spare)).inspect_err(|_| spares.broken.push(id))
    }

    /// Removes the broken spares, and these.
    async fn remove(&self, unwanted: impl Fn(&Spare) -> bool) {
        let ids = {
            let mut spares = self.spares.lock();
            let mut ids = std::mem::take(&mut spares.broken);
            ids.extend(spares.ready.iter().filter(|spare| unwanted(spare)).map(|spare| spare.record.id));
            spares.ready.retain(|spare| !ids.contains(&spare.record.id));
            ids
        };
        join_all(ids.into_iter().map(|id| self.world.discard_unused(Owner::Runtime(id)))).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_settings_that_leave_the_container_as_it_is_fit_a_spare() {
        let fit = |spec| fits(&serde_json::from_value(spec).unwrap());
        assert!(fit(json!({"image": "default", "env": {"A": "1"}, "labels": {"a": "1"}, "ttl_seconds": 5})));
        for spec in [
            json!({"user": "nobody"}),
            json!({"working_dir": "/app"}),
            json!({"persist": ["/data"]}),
            json!({"memory_mb": 64}),
            json!({"network": "none"}),
            json!({"read_only": true}),
            json!({"checkpoint": uuid::Uuid::nil()}),
        ] {
            assert!(!fit(spec.clone()), "{spec}");
        }
    }
}
