//! Containers of the default image, started before anybody asks for one.
//!
//! A spare has run nothing and is in no store, so a later server collects it as an orphan. It leaves the pool once,
//! for a runtime or for removal, and nothing ever comes back.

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
    Blueprint, Record,
    engine::{Layout, Owner},
    link::Link,
    supervisor::{Supervisor, World},
};

/// Between looks for spares that have died.
const ROUND: Duration = Duration::from_secs(1);
/// Starting a container takes much of a small machine, so the taker's first command goes first.
const HEAD_START: Duration = Duration::from_millis(50);
/// The longest wait after failures: an image that cannot be pulled must not be asked for every second.
const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub struct Spare {
    pub id: RuntimeId,
    pub layout: Layout,
    pub container: String,
    pub link: Link,
}

pub struct Pool {
    world: Arc<World>,
    stock: Mutex<Stock>,
    changed: Notify,
}

#[derive(Default)]
struct Stock {
    starting: Option<RuntimeId>,
    ready: VecDeque<Spare>,
    /// To be removed from the engine.
    spoilt: Vec<RuntimeId>,
}

/// Whether a spare's container is the one that `spec` would get. A setting that is not named here rules it out.
fn fits(spec: &RuntimeSpec, default_image: &str) -> bool {
    let same_container = RuntimeSpec {
        image: spec.image.clone().filter(|image| image == default_image),
        env: spec.env.clone(),
        labels: spec.labels.clone(),
        replay: spec.replay,
        recovery: spec.recovery,
        idle_seconds: spec.idle_seconds,
        ttl_seconds: spec.ttl_seconds,
        ..RuntimeSpec::default()
    };
    *spec == same_container
}

impl Pool {
    pub fn new(world: Arc<World>) -> Self {
        Self { world, stock: Mutex::default(), changed: Notify::new() }
    }

    pub fn ready(&self) -> usize {
        self.stock.lock().ready.iter().filter(|spare| !spare.link.is_broken()).count()
    }

    pub fn holds(&self, id: RuntimeId) -> bool {
        let stock = self.stock.lock();
        stock.starting == Some(id) || stock.ready.iter().any(|spare| spare.id == id)
    }

    /// The spare may have died a moment ago.
    pub fn take(&self, spec: &RuntimeSpec) -> Option<Spare> {
        let spare = fits(spec, &self.world.settings.default_image).then(|| self.stock.lock().ready.pop_front())??;
        self.changed.notify_one();
        Some(spare)
    }

    /// For a spare that was taken, and did not answer.
    pub fn discard(&self, id: RuntimeId) {
        self.stock.lock().spoilt.push(id);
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
        let mut backoff = ROUND;
        while !stop.is_cancelled() {
            self.remove(|spare| spare.link.is_broken()).await;
            if self.ready() >= size {
                stop.run_until_cancelled(timeout(ROUND, self.changed.notified())).await;
                sleep(HEAD_START).await;
            } else if let Err(error) = self.add().await {
                if backoff == ROUND {
                    tracing::warn!(%error, "could not start a container for the pool, and will keep trying");
                }
                stop.run_until_cancelled(sleep(backoff)).await;
                backoff = MAX_BACKOFF.min(backoff * 2);
            } else {
                backoff = ROUND;
            }
        }
    }

    async fn add(&self) -> Result<()> {
        let record = Record::new(&Blueprint::default(), &self.world.settings.default_image);
        let id = record.id;
        self.stock.lock().starting = Some(id);
        let started = Supervisor::new(self.world.clone(), record, mpsc::unbounded_channel().1).into_spare().await;
        let mut stock = self.stock.lock();
        stock.starting = None;
        started.map(|spare| stock.ready.push_back(spare)).inspect_err(|_| stock.spoilt.push(id))
    }

    /// Removes the spoilt spares, and these.
    async fn remove(&self, unwanted: impl Fn(&Spare) -> bool) {
        let ids = {
            let mut stock = self.stock.lock();
            let mut ids = std::mem::take(&mut stock.spoilt);
            ids.extend(stock.ready.iter().filter(|spare| unwanted(spare)).map(|spare| spare.id));
            stock.ready.retain(|spare| !ids.contains(&spare.id));
            ids
        };
        join_all(ids.into_iter().map(|id| self.world.purge(Owner::Runtime(id)))).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_settings_that_leave_the_container_as_it_is_fit_a_spare() {
        let fit = |spec| fits(&serde_json::from_value(spec).unwrap(), "default");
        assert!(fit(json!({"image": "default", "env": {"A": "1"}, "labels": {"a": "1"}, "ttl_seconds": 5})));
        for spec in [
            json!({"image": "other"}),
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
