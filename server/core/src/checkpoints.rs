//! Checkpoints: every file of a runtime at one moment, to be forked. One lasts until it is deleted, or expires.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use lifeboat_protocol::{
    CheckpointId, Code, Result,
    api::{CheckpointRequest, ProjectSpec},
};
use lifeboat_runtime::{Checkpoint, Knowledge, Manager, RequestKey, Runtime, engine::Owner};
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{
    egress::Egress,
    idempotency::{self, Turns},
    pools::Pools,
    projects::service_of,
    secrets::Secrets,
    shutdown::Shutdown,
};

pub(crate) const KIND: &str = "checkpoint";

/// What is saved together with a project's main service.
pub(crate) struct ProjectParts {
    pub spec: ProjectSpec,
    pub others: Vec<Runtime>,
}

pub struct Checkpoints {
    store: Arc<Store>,
    manager: Arc<Manager>,
    secrets: Arc<Secrets>,
    egress: Arc<Egress>,
    pools: Arc<Pools>,
    shutdown: Shutdown,
    most: usize,
    turns: Turns,
    /// One that is being taken is `None`.
    known: Mutex<BTreeMap<CheckpointId, Option<Checkpoint>>>,
}

impl Checkpoints {
    pub(crate) async fn load(
        store: Arc<Store>,
        manager: Arc<Manager>,
        secrets: Arc<Secrets>,
        egress: Arc<Egress>,
        pools: Arc<Pools>,
        shutdown: Shutdown,
        most: usize,
    ) -> Result<Self> {
        let stored: Vec<Checkpoint> = store.documents(KIND, "").await?;
        // Release 0.1.0 kept it in the clear.
        for checkpoint in stored.iter().filter(|checkpoint| !checkpoint.spec.env.is_empty()) {
            if let Err(error) = store.commit(put(&secrets, checkpoint.clone())?).await {
                tracing::warn!(%error, checkpoint = %checkpoint.id, "its `env` stays in the clear until the next start");
            }
        }
        let known = Mutex::new(stored.into_iter().map(|checkpoint| (checkpoint.id, Some(checkpoint))).collect());
        Ok(Self { store, manager, secrets, egress, pools, shutdown, most, turns: Turns::default(), known })
    }

    pub fn get(&self, id: CheckpointId) -> Result<Checkpoint> {
        let found = self.known.lock().get(&id).cloned().flatten();
        found.ok_or_else(|| Code::NotFound.because(format!("there is no checkpoint {id}")))
    }

    /// In the order of their ids.
    pub fn list(&self) -> Vec<Checkpoint> {
        self.known.lock().values().flatten().cloned().collect()
    }

    pub(crate) fn knowledge(&self, id: CheckpointId) -> Knowledge {
        match self.known.lock().get(&id) {
            Some(Some(_)) => Knowledge::Stored,
            Some(None) => Knowledge::Unfinished,
            None => Knowledge::Unknown,
        }
    }

    fn reserve(&self, ids: &[CheckpointId]) -> Result<()> {
        let most = self.most;
        let mut known = self.known.lock();
        if known.len() + ids.len() > most {
            let detail = format!("there may be {most} checkpoints; delete one, or raise `[runtimes] max_checkpoints`");
            return Err(Code::AtCapacity.because(detail));
        }
        known.extend(ids.iter().map(|id| (*id, None)));
        Ok(())
    }

    pub(crate) async fn take(
        self: &Arc<Self>,
        runtime: Runtime,
        project: Option<ProjectParts>,
        request: CheckpointRequest,
        request_key: Option<RequestKey>,
    ) -> Result<Checkpoint> {
        request.validate()?;
        let id = CheckpointId(request_key.map_or_else(Uuid::now_v7, |request_key| request_key.key));
        let checkpoints = self.clone();
        self.shutdown
            .detached(async move {
                let _turn = checkpoints.turns.take(id.0).await;
                if let Ok(first) = checkpoints.get(id) {
                    let expires_at = expiry(first.created_at, &request);
                    let is_same = first.labels == request.labels && first.expires_at == expires_at;
                    return if is_same { Ok(first) } else { Err(idempotency::mismatch()) };
                }
                let (spec, others) = project.map(|project| (project.spec, project.others)).unzip();
                let mut parts = vec![(id, runtime)];
                parts.extend(others.into_iter().flatten().map(|it| (part_id(id, service_of(&it).as_deref()), it)));
                parts.iter().try_for_each(|(_, runtime)| checkpoints.secrets.check_environment(runtime.id()))?;
                let ids = Vec::from_iter(parts.iter().map(|(id, _)| *id));
                checkpoints.reserve(&ids)?;
                let taken = checkpoints.save(id, &parts, spec, request).await;
                let mut known = checkpoints.known.lock();
                known.retain(|id, _| !ids.contains(id));
                known.extend(taken?.into_iter().map(|checkpoint| (checkpoint.id, Some(checkpoint))));
                drop(known);
                checkpoints.get(id)
            })
            .await
    }

    /// Stores all the parts in one commit.
    async fn save(
        &self,
        head: CheckpointId,
        parts: &[(CheckpointId, Runtime)],
        project: Option<ProjectSpec>,
        request: CheckpointRequest,
    ) -> Result<Vec<Checkpoint>> {
        if parts.len() > 1 {
            // With the bulk out of the way, the saves that count are made within moments of each other.
            join_all(parts.iter().map(|(_, runtime)| runtime.save_now())).await;
        }
        let taken = join_all(parts.iter().map(|(id, runtime)| self.manager.take_checkpoint(runtime, *id))).await;
        let mut taken = taken.into_iter().collect::<Result<Vec<_>>>()?;
        let mut writes = Vec::new();
        for checkpoint in &mut taken {
            if let Some(network) = self.egress.allowlist_of(checkpoint.runtime) {
                checkpoint.spec.network = network;
            }
            if checkpoint.id == head {
                checkpoint.labels = request.labels.clone();
                checkpoint.expires_at = expiry(checkpoint.created_at, &request);
                checkpoint.project = project.clone();
            } else {
                checkpoint.part_of = Some(head);
            }
            writes.extend(put(&self.secrets, checkpoint.clone())?);
        }
        self.store.commit(writes).await?;
        for checkpoint in taken.iter().filter(|checkpoint| checkpoint.id == head) {
            self.manager.announce_checkpoint(checkpoint).await;
        }
        Ok(taken)
    }

    pub(crate) fn expired(&self, now: Timestamp) -> Vec<CheckpointId> {
        let known = self.known.lock();
        known.values().flatten().filter(|it| it.expires_at.is_some_and(|end| end <= now)).map(|it| it.id).collect()
    }

    /// Its pools and a project's parts go first, so that a deletion which was cut off can be repeated.
    pub async fn delete(self: &Arc<Self>, id: CheckpointId) -> Result<()> {
        let checkpoint = self.get(id)?;
        if let Some(head) = checkpoint.part_of {
            return Err(Code::Conflict.because(format!("it is a part of checkpoint {head}; delete that")));
        }
        let checkpoints = self.clone();
        self.shutdown
            .detached(async move {
                let _turn = checkpoints.turns.take(id.0).await;
                let _changing = checkpoints.pools.changing.lock().await;
                checkpoints.pools.remove_those_of(id).await?;
                let parts = checkpoints.list().into_iter().filter(|part| part.part_of == Some(id));
                for id in parts.map(|part| part.id).chain([id]) {
                    checkpoints.manager.delete_checkpoint(id).await?;
                    checkpoints.known.lock().remove(&id);
                }
                if checkpoint.history_space.is_none() {
                    checkpoints.manager.purge(Owner::Checkpoint(id)).await;
                }
                Ok(())
            })
            .await
    }
}

/// The checkpoint of a service, or with `None` of the keeper, that was taken with `head`.
pub(crate) fn part_id(head: CheckpointId, service: Option<&str>) -> CheckpointId {
    idempotency::digest(&(head, service)).into()
}

fn expiry(created_at: Timestamp, request: &CheckpointRequest) -> Option<Timestamp> {
    created_at.checked_add(Duration::try_from_secs_f64(request.ttl_seconds?).ok()?).ok()
}

fn put(secrets: &Secrets, mut checkpoint: Checkpoint) -> Result<Vec<Write>> {
    let mut writes = secrets.seal_environment(checkpoint.id.0, None, &mut checkpoint.spec)?;
    writes.push(Write::document(KIND, checkpoint.id, None, &checkpoint)?);
    Ok(writes)
}
