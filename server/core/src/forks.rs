//! What a runtime that is forked from a checkpoint or from a step starts with.

use std::{collections::BTreeSet, sync::Arc};

use lifeboat_protocol::{
    CheckpointId, Code, Result,
    api::ProjectSpec,
    container::ContainerOptions,
    state::{ForkPoint, Network, RuntimeSpec},
};
use lifeboat_runtime::{
    ForkSource,
    engine::{Layout, local::HOST_IMAGE},
};

use crate::{moments, projects::wiring, runtimes::Runtimes};

impl Runtimes {
    /// A service that was forked alone would lack the others, and the volumes that it shares with them.
    pub(crate) fn refuse_part_of_project(&self, spec: &RuntimeSpec) -> Result<()> {
        let has_others = |project: &ProjectSpec| project.services.len() > 1 || wiring::keeper(project).is_some();
        let checkpoint = spec.checkpoint.and_then(|id| self.checkpoints.get(id).ok());
        let parent = spec.from.and_then(|point| self.get(point.runtime_id).ok());
        if checkpoint.is_some_and(|it| it.part_of.is_some() || it.project.as_ref().is_some_and(has_others))
            || parent.is_some_and(|it| it.record().membership.as_ref().is_some_and(|own| !own.is_alone))
        {
            let why = "a project is forked as a whole: take a checkpoint, and give it to `POST /api/projects`";
            return Err(Code::Conflict.because(why));
        }
        Ok(())
    }

    /// The runtime that `spec` asks for a fork of.
    pub(crate) fn parent_of(&self, spec: &RuntimeSpec) -> Option<lifeboat_protocol::RuntimeId> {
        let of_checkpoint = || Some(self.checkpoints.get(spec.checkpoint?).ok()?.runtime);
        spec.from.map(|point| point.runtime_id).or_else(of_checkpoint)
    }

    /// Adds what it inherits to `spec`, if that asks for a fork.
    pub(crate) async fn resolve_fork(&self, spec: RuntimeSpec) -> Result<(RuntimeSpec, Option<ForkSource>)> {
        let asks_for_policy = spec.network.policy().is_some();
        let (spec, source) = match (spec.checkpoint, spec.from) {
            (Some(id), _) => self.fork_of_checkpoint(spec, id).await?,
            (None, Some(point)) => self.fork_of_step(spec, point).await?,
            (None, None) => return Ok((spec, None)),
        };
        if asks_for_policy && spec.network == Network::None {
            return Err(Code::Conflict.because("network: a fork of a runtime that had none cannot be given a policy"));
        }
        Ok((spec, Some(source)))
    }

    async fn fork_of_checkpoint(&self, spec: RuntimeSpec, id: CheckpointId) -> Result<(RuntimeSpec, ForkSource)> {
        let mut checkpoint = self.checkpoints.get(id)?;
        self.secrets.open_environment(id.0, &mut checkpoint.spec).await?;
        let spec = inherit_settings(spec, &checkpoint.spec);
        let Some(space) = checkpoint.history_space else {
            return Ok((spec, ForkSource::Checkpoint(Box::new(checkpoint))));
        };
        let deleted = || Code::NotFound.because(format!("checkpoint {id} was deleted"));
        let [step] = self
            .manager
            .history()
            .pin(space, id.0, |steps| steps.last().map(|step| [step]).ok_or_else(deleted))
            .await?;
        let spec = inherit_layout(spec, &checkpoint.spec, &checkpoint.layout, &checkpoint.image);
        Ok((
            spec,
            ForkSource::Step { step: Arc::new(step), image: checkpoint.image, has_own_root: checkpoint.has_own_root },
        ))
    }

    async fn fork_of_step(&self, spec: RuntimeSpec, point: ForkPoint) -> Result<(RuntimeSpec, ForkSource)> {
        let parent = self.get(point.runtime_id)?;
        self.secrets.check_environment(parent.id())?;
        let step = match moments::named_in(&self.store, &parent, point.action_id, point.step).await? {
            Some(moment) => Arc::new(parent.pin_step(moment).await?),
            None => parent.save_now().await?,
        };
        let record = parent.record();
        let network = self.egress.allowlist_of(record.id).unwrap_or_else(|| record.spec.network.clone());
        let spec = inherit_settings(spec, &RuntimeSpec { network, ..record.spec.clone() });
        let spec = inherit_layout(spec, &record.spec, &record.layout, &record.image);
        Ok((spec, ForkSource::Step { step, image: record.image.clone(), has_own_root: record.has_own_root() }))
    }
}

/// A fork has its parent's environment, limits and restrictions, unless it says otherwise. Labels and lifetimes are
/// its own.
fn inherit_settings(fork: RuntimeSpec, parent: &RuntimeSpec) -> RuntimeSpec {
    RuntimeSpec {
        env: parent.env.clone().into_iter().chain(fork.env).collect(),
        as_docker: fork.as_docker || parent.as_docker,
        container: if fork.container == ContainerOptions::default() {
            parent.container.clone()
        } else {
            fork.container
        },
        sudo: fork.sudo.or(parent.sudo),
        memory_mb: fork.memory_mb.or(parent.memory_mb),
        cpus: fork.cpus.or(parent.cpus),
        pids: fork.pids.or(parent.pids),
        network: if parent.network == Network::None || fork.network == Network::Bridge {
            parent.network.clone()
        } else {
            fork.network
        },
        read_only: fork.read_only || parent.read_only,
        runtime_class: fork.runtime_class.or_else(|| parent.runtime_class.clone()),
        replay: fork.replay.or(parent.replay),
        recovery: fork.recovery.or(parent.recovery),
        ..fork
    }
}

/// The same for its user, working directory and kept paths. On the local engine, a fork has a folder of its own.
fn inherit_layout(fork: RuntimeSpec, parent: &RuntimeSpec, layout: &Layout, image: &str) -> RuntimeSpec {
    if image == HOST_IMAGE {
        return fork;
    }
    let keep_working_dir = fork.keep_working_dir.or(parent.keep_working_dir);
    let is_dropped = |path: &&String| fork.keep_working_dir == Some(false) && **path == layout.working_dir;
    let persist: BTreeSet<_> =
        layout.kept_paths.iter().filter(|path| !is_dropped(path)).chain(&fork.persist).cloned().collect();
    RuntimeSpec {
        user: fork.user.or_else(|| parent.user.clone()).or_else(|| layout.user.clone()),
        working_dir: fork.working_dir.or_else(|| Some(layout.working_dir.clone())),
        persist: persist.into_iter().collect(),
        keep_working_dir,
        ..fork
    }
}
