//! Warm pools that callers name, and that outlast the server; and the one of the settings.

use std::{collections::BTreeMap, sync::Arc};

use lifeboat_protocol::{
    CheckpointId, Code, Result,
    api::{NamedPool, PoolRequest},
    limits::{NAME_BYTES, POOLS},
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::{Blueprint, Pool, container_part};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use crate::{
    documents::{Documents, Kind},
    runtimes::Runtimes,
};

const STORED: Kind<Stored> = Kind::named("pool");

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    name: String,
    size: usize,
    runtime: RuntimeSpec,
}

struct Kept {
    stored: Stored,
    /// The error is why a stored pool can no longer be had, as after a change of the settings.
    pool: Result<Arc<Pool>>,
}

impl Kept {
    fn describe(&self) -> NamedPool {
        let Stored { name, size, runtime } = self.stored.clone();
        let failure = self.pool.as_ref().map_or_else(|error| Some(error.clone()), |pool| pool.failure());
        let ready = self.pool.as_ref().map_or(0, |pool| pool.ready());
        NamedPool { name, size, runtime, ready, failure: failure.map(|error| error.detail) }
    }

    fn close(self) {
        self.pool.iter().for_each(|pool| pool.close());
    }
}

pub struct Pools {
    documents: Documents,
    /// Of all pools together.
    most_spares: usize,
    of_settings: Mutex<Option<(usize, Arc<Pool>)>>,
    named: Mutex<BTreeMap<String, Kept>>,
    keepers: TaskTracker,
    /// Held while a pool is changed, and while a checkpoint is deleted.
    pub(crate) changing: tokio::sync::Mutex<()>,
}

impl Pools {
    pub(crate) fn new(documents: Documents, most_spares: usize) -> Self {
        Self {
            documents,
            most_spares,
            of_settings: Mutex::default(),
            named: Mutex::default(),
            keepers: TaskTracker::new(),
            changing: ().into(),
        }
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<NamedPool> {
        self.named.lock().values().map(Kept::describe).collect()
    }

    pub fn get(&self, name: &str) -> Result<NamedPool> {
        let found = self.named.lock().get(name).map(Kept::describe);
        found.ok_or_else(|| Code::NotFound.because(format!("there is no pool `{name}`")))
    }

    pub fn ready_in_that_of_settings(&self) -> usize {
        self.of_settings.lock().as_ref().map_or(0, |(_, pool)| pool.ready())
    }

    pub fn ready_in_all(&self) -> usize {
        self.ready_in_that_of_settings() + self.list().iter().map(|pool| pool.ready).sum::<usize>()
    }

    /// Returns once their containers are gone.
    pub(crate) async fn close_all(&self) {
        let _changing = self.changing.lock().await;
        self.of_settings.lock().take().into_iter().for_each(|(_, pool)| pool.close());
        std::mem::take(&mut *self.named.lock()).into_values().for_each(Kept::close);
        self.keepers.close();
        self.keepers.wait().await;
    }

    /// Call it with `changing` held.
    pub(crate) async fn remove_those_of(&self, checkpoint: CheckpointId) -> Result<()> {
        let its_own = self.list().into_iter().filter(|pool| pool.runtime.checkpoint == Some(checkpoint));
        for pool in its_own {
            self.remove(&pool.name).await?;
        }
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        self.documents.delete(&STORED, vec![name.to_owned()]).await?;
        self.named.lock().remove(name).into_iter().for_each(Kept::close);
        Ok(())
    }

    fn check_room(&self, name: &str, size: usize) -> Result<()> {
        let others = Vec::from_iter(self.list().into_iter().filter(|pool| pool.name != name).map(|pool| pool.size));
        let taken = others.iter().sum::<usize>() + self.of_settings.lock().as_ref().map_or(0, |(size, _)| *size);
        let most = self.most_spares;
        if others.len() >= POOLS {
            Err(Code::Conflict.because(format!("there may be {POOLS} pools; delete one")))
        } else if size > most.saturating_sub(taken) {
            let why = format!("size: all pools together may hold {most}, the `[runtimes] max`; others hold {taken}");
            Err(Code::InvalidRequest.because(why))
        } else {
            Ok(())
        }
    }
}

fn check(name: &str, PoolRequest { size, runtime }: &PoolRequest) -> Result<()> {
    let refuse = |why: String| Err(Code::InvalidRequest.because(why));
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if !(1..=NAME_BYTES).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with('.') {
        return refuse(format!("name: must be 1 to {NAME_BYTES} letters, digits, `.`, `_` or `-`, with no `.` first"));
    }
    if *size == 0 {
        return refuse("size: must be at least 1; delete the pool to keep none".into());
    }
    if runtime.from.is_some() {
        return refuse("runtime.from: a pool is kept for a checkpoint, so take one".into());
    }
    runtime.validate()
}

impl Runtimes {
    /// Starts to fill the stored pools, and one of `size` containers of the default image.
    pub async fn open_pools(&self, size: usize) -> Result<()> {
        let _changing = self.pools.changing.lock().await;
        if size > 0 {
            let pool = self.start_pool(self.blueprint_of(RuntimeSpec::default()).await?, size);
            *self.pools.of_settings.lock() = Some((size, pool));
        }
        for stored in self.pools.documents.list(&STORED, "").await? {
            let blueprint = self.blueprint_of(stored.runtime.clone()).await;
            let pool = blueprint.map(|blueprint| self.start_pool(blueprint, stored.size));
            self.pools.named.lock().insert(stored.name.clone(), Kept { stored, pool });
        }
        Ok(())
    }

    /// Makes the pool, or changes it. It is filled in the background.
    pub async fn put_pool(self: &Arc<Self>, name: String, request: PoolRequest) -> Result<NamedPool> {
        check(&name, &request)?;
        let stored = Stored { name: name.clone(), size: request.size, runtime: container_part(&request.runtime) };
        let runtimes = self.clone();
        let put = async move {
            let pools = &runtimes.pools;
            let _changing = pools.changing.lock().await;
            pools.check_room(&name, stored.size)?;
            let blueprint = runtimes.blueprint_of(request.runtime).await?;
            pools.documents.put(&STORED, &name, None, &stored).await?;
            let mut named = pools.named.lock();
            let pool = match named.remove(&name) {
                Some(Kept { stored: before, pool: Ok(pool) }) if before.runtime == stored.runtime => {
                    pool.resize(stored.size);
                    pool
                }
                other => {
                    other.into_iter().for_each(Kept::close);
                    runtimes.start_pool(blueprint, stored.size)
                }
            };
            Ok(named.entry(name).or_insert(Kept { stored, pool: Ok(pool) }).describe())
        };
        self.shutdown.detached(put).await
    }

    /// Its containers are removed in the background.
    pub async fn delete_pool(self: &Arc<Self>, name: String) -> Result<NamedPool> {
        let pools = self.pools.clone();
        let delete = async move {
            let _changing = pools.changing.lock().await;
            let last = pools.get(&name)?;
            pools.remove(&name).await.map(|()| last)
        };
        self.shutdown.detached(delete).await
    }

    /// As a creation with this spec would come to be.
    async fn blueprint_of(&self, spec: RuntimeSpec) -> Result<Blueprint> {
        self.refuse_part_of_project(&spec)?;
        let (mut spec, fork_of) = self.resolve_fork(spec).await?;
        if spec.network == Network::Bridge {
            spec.network = self.egress.default_network();
        }
        self.vet(&spec)?;
        Ok(Blueprint { spec, fork_of, ..Blueprint::default() })
    }

    fn start_pool(&self, blueprint: Blueprint, size: usize) -> Arc<Pool> {
        let pool = self.manager.open_pool(blueprint, size, self.shutdown.draining.child_token());
        let kept = pool.clone();
        self.shutdown.work.spawn(self.pools.keepers.track_future(async move { kept.keep().await }));
        pool
    }
}
