//! Checkpoints: every file of a runtime at one moment, to be forked. One lasts until it is deleted.

use std::{collections::BTreeMap, sync::Arc};

use lifeboat_protocol::{
    CheckpointId, Code, Result,
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::{Checkpoint, Origin, Runtime, engine::Owner};
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::app::App;

const KIND: &str = "checkpoint";

/// One that is being taken is `None`, so that it is not mistaken for an orphan.
pub struct Checkpoints(Mutex<BTreeMap<CheckpointId, Option<Checkpoint>>>);

impl Checkpoints {
    pub async fn load(store: &Store) -> Result<Self> {
        let stored: Vec<Checkpoint> = store.documents(KIND, "").await?;
        Ok(Self(Mutex::new(stored.into_iter().map(|checkpoint| (checkpoint.id, Some(checkpoint))).collect())))
    }

    pub fn get(&self, id: CheckpointId) -> Result<Checkpoint> {
        let found = self.0.lock().get(&id).cloned().flatten();
        found.ok_or_else(|| Code::NotFound.because(format!("there is no checkpoint {id}")))
    }

    /// In the order of their ids.
    pub fn list(&self) -> Vec<Checkpoint> {
        self.0.lock().values().flatten().cloned().collect()
    }

    pub fn knows(&self, id: CheckpointId) -> bool {
        self.0.lock().contains_key(&id)
    }

    fn reserve(&self, id: CheckpointId, most: usize) -> Result<()> {
        let mut known = self.0.lock();
        if known.len() >= most {
            let detail = format!("there may be {most} checkpoints; delete one, or raise `[runtimes] max_checkpoints`");
            return Err(Code::AtCapacity.because(detail));
        }
        known.insert(id, None);
        Ok(())
    }
}

pub async fn take(app: &Arc<App>, runtime: Runtime, origin: Option<Origin>) -> Result<Checkpoint> {
    let id = CheckpointId(origin.map_or_else(Uuid::now_v7, |origin| origin.key));
    let shared = app.clone();
    app.detached(async move {
        let app = shared;
        let _turn = app.creations.take(id.0).await;
        if let Ok(first) = app.checkpoints.get(id) {
            return Ok(first);
        }
        app.checkpoints.reserve(id, app.config.runtimes.max_checkpoints)?;
        let taken = async {
            let checkpoint = runtime.checkpoint(id).await?;
            app.store.commit(vec![Write::document(KIND, id, None, &checkpoint)?]).await?;
            Ok(checkpoint)
        };
        let taken: Result<Checkpoint> = taken.await;
        match &taken {
            Ok(checkpoint) => drop(app.checkpoints.0.lock().insert(id, Some(checkpoint.clone()))),
            Err(_) => forget(&app, id).await,
        }
        taken
    })
    .await
}

pub async fn delete(app: &Arc<App>, id: CheckpointId) -> Result<()> {
    app.checkpoints.get(id)?;
    let shared = app.clone();
    app.detached(async move {
        let _turn = shared.creations.take(id.0).await;
        shared.store.commit(vec![Write::DeleteDocument { kind: KIND, key: id.to_string() }]).await?;
        forget(&shared, id).await;
        Ok(())
    })
    .await
}

async fn forget(app: &App, id: CheckpointId) {
    app.checkpoints.0.lock().remove(&id);
    app.runtimes.purge(Owner::Checkpoint(id)).await;
}

/// A fork has its parent's environment, limits and restrictions, unless it says otherwise. Labels and lifetimes are
/// its own.
pub fn inherit(fork: RuntimeSpec, parent: &RuntimeSpec) -> RuntimeSpec {
    RuntimeSpec {
        env: parent.env.clone().into_iter().chain(fork.env).collect(),
        memory_mb: fork.memory_mb.or(parent.memory_mb),
        cpus: fork.cpus.or(parent.cpus),
        pids: fork.pids.or(parent.pids),
        network: if parent.network == Network::None { Network::None } else { fork.network },
        read_only: fork.read_only || parent.read_only,
        runtime_class: fork.runtime_class.or_else(|| parent.runtime_class.clone()),
        replay: fork.replay.or(parent.replay),
        recovery: fork.recovery.or(parent.recovery),
        ..fork
    }
}
