//! Containers of one kind, started and given their files before anybody asks for one.
//!
//! A spare has run nothing, and its guest waits to be told whose it is. It is marked as unused, so a later server may
//! remove it. It leaves the pool once, for a runtime or for removal, and nothing ever comes back.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures::future::join_all;
use lifeboat_protocol::{Error, Result, RuntimeId, state::RuntimeSpec};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Blueprint, Record,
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
    blueprint: Blueprint,
    spares: Mutex<Spares>,
    changed: Notify,
    stop: CancellationToken,
}

#[derive(Default)]
struct Spares {
    wanted: usize,
    starting: Option<RuntimeId>,
    ready: VecDeque<Spare>,
    /// To be removed from the engine.
    broken: Vec<RuntimeId>,
    /// Of the latest start.
    failure: Option<Error>,
}

/// What decides a runtime's container and its files. The rest is given to a spare when it is taken.
pub fn container_part(spec: &RuntimeSpec) -> RuntimeSpec {
    RuntimeSpec {
        network: spec.network.without_policy(),
        env: Default::default(),
        labels: Default::default(),
        replay: None,
        recovery: None,
        idle_seconds: None,
        ttl_seconds: None,
        deadline: None,
        mcp_servers: None,
        ..spec.clone()
    }
}

/// An image is compared by the record's name for it, since a spec may leave it to the default.
fn fits(spare: &Record, wanted: &Record) -> bool {
    let unnamed = |record: &Record| RuntimeSpec { image: None, ..container_part(&record.spec) };
    wanted.membership.is_none() && spare.image == wanted.image && unnamed(spare) == unnamed(wanted)
}

impl Pool {
    pub(crate) fn new(world: Arc<World>, blueprint: Blueprint, size: usize, stop: CancellationToken) -> Self {
        let blueprint = Blueprint { spec: container_part(&blueprint.spec), ..blueprint };
        let spares = Mutex::new(Spares { wanted: size, ..Spares::default() });
        Self { world, blueprint, spares, changed: Notify::new(), stop }
    }

    pub fn ready(&self) -> usize {
        self.spares.lock().ready.iter().filter(|spare| !spare.link.is_broken()).count()
    }

    /// Why it is not being filled.
    pub fn failure(&self) -> Option<Error> {
        self.spares.lock().failure.clone()
    }

    pub fn resize(&self, size: usize) {
        let mut spares = self.spares.lock();
        spares.wanted = size;
        spares.failure = None;
        self.changed.notify_one();
    }

    /// No spare is handed out from now on, and `keep` ends.
    pub fn close(&self) {
        self.stop.cancel();
    }

    pub(crate) fn holds(&self, id: RuntimeId) -> bool {
        let spares = self.spares.lock();
        spares.starting == Some(id) || spares.ready.iter().any(|spare| spare.record.id == id)
    }

    /// For a container that has died or was paused.
    pub(crate) fn give_up(&self, id: RuntimeId) {
        let mut spares = self.spares.lock();
        if let Some(place) = spares.ready.iter().position(|spare| spare.record.id == id) {
            spares.ready.remove(place);
            spares.broken.push(id);
            self.changed.notify_one();
        }
    }

    /// The spare may have died a moment ago.
    pub(crate) fn take(&self, wanted: &Record) -> Option<Spare> {
        let mut spares = self.spares.lock();
        let place = spares.ready.iter().position(|spare| !self.stop.is_cancelled() && fits(&spare.record, wanted))?;
        self.changed.notify_one();
        spares.ready.remove(place)
    }

    /// Keeps it full until it is closed, then removes its spares.
    pub async fn keep(&self) {
        // A start is never given up halfway, and a slow one must not keep the other spares alive.
        let close = async {
            self.stop.cancelled().await;
            self.remove_beyond(0).await;
        };
        tokio::join!(self.refill(), close);
        self.remove_beyond(0).await;
    }

    async fn refill(&self) {
        let mut backoff = CHECK_INTERVAL;
        while !self.stop.is_cancelled() {
            let wanted = self.spares.lock().wanted;
            self.remove_beyond(wanted).await;
            if self.ready() >= wanted {
                self.wait(CHECK_INTERVAL).await;
                sleep(HEAD_START).await;
                continue;
            }
            let failure = self.add().await.err();
            self.spares.lock().failure.clone_from(&failure);
            let Some(error) = failure else {
                backoff = CHECK_INTERVAL;
                continue;
            };
            if backoff == CHECK_INTERVAL {
                tracing::warn!(%error, "could not start a container for a pool, and will keep trying");
            }
            self.remove_beyond(wanted).await;
            self.wait(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn wait(&self, longest: Duration) {
        self.stop.run_until_cancelled(timeout(longest, self.changed.notified())).await;
    }

    async fn add(&self) -> Result<()> {
        let record = self.world.new_record(&self.blueprint).await?;
        let id = record.id;
        self.spares.lock().starting = Some(id);
        let start = async {
            self.world.mark_unused(Owner::Runtime(id)).await?;
            let saver = Saver::new(self.world.clone(), &record);
            let supervisor = Supervisor::new(saver, record, mpsc::unbounded_channel().1);
            supervisor.into_spare(self.blueprint.fork_of.as_ref()).await
        };
        let started = start.await;
        let mut spares = self.spares.lock();
        spares.starting = None;
        started.map(|spare| spares.ready.push_back(spare)).inspect_err(|_| spares.broken.push(id))
    }

    /// Removes the broken spares, and all others but the first `kept`.
    async fn remove_beyond(&self, kept: usize) {
        let ids = {
            let mut spares = self.spares.lock();
            let (mut sound, mut unwanted): (Vec<_>, Vec<_>) =
                spares.ready.drain(..).partition(|spare| !spare.link.is_broken());
            unwanted.extend(sound.drain(kept.min(sound.len())..));
            spares.ready = sound.into();
            Vec::from_iter(unwanted.iter().map(|spare| spare.record.id).chain(spares.broken.drain(..)))
        };
        join_all(ids.into_iter().map(|id| self.world.discard_unused(Owner::Runtime(id)))).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_settings_that_leave_the_container_as_it_is_are_given_to_a_spare_later() {
        let part = |spec| container_part(&serde_json::from_value(spec).unwrap());
        assert_eq!(part(json!({"env": {"A": "1"}, "labels": {"a": "1"}, "ttl_seconds": 5})), RuntimeSpec::default());
        assert_eq!(part(json!({"network": {"allow": ["example.com"]}})), part(json!({"network": "none"})));
        for spec in [
            json!({"user": "nobody"}),
            json!({"working_dir": "/app"}),
            json!({"persist": ["/data"]}),
            json!({"memory_mb": 64}),
            json!({"network": "none"}),
            json!({"read_only": true}),
            json!({"checkpoint": uuid::Uuid::nil()}),
        ] {
            assert_ne!(part(spec.clone()), RuntimeSpec::default(), "{spec}");
        }
    }
}
