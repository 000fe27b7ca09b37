//! Creating, starting, saving and deleting a project.
//!
//! Its record is stored before its runtimes are made, and goes after they have gone. Each runtime is made under a key of
//! its own, so a request that is repeated after a crash goes on where the first one stopped.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    TryFutureExt,
    future::{join_all, try_join_all},
};
use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ProjectId, Result, RuntimeId,
    api::{CheckpointRequest, Condition, ProjectSpec, ProjectStatus, VolumePlace},
    state::{Network, NetworkPolicy, RuntimeSpec},
};
use lifeboat_runtime::{
    Checkpoint, RequestKey, Runtime,
    engine::{Membership, Owner},
};
use tokio::sync::watch;
use uuid::Uuid;

use crate::{
    Core,
    checkpoints::{ProjectParts, part_id},
    idempotency,
    projects::{Project, service_of, wiring},
    readiness,
};

const TRIES_AFTER_A_CRASH: usize = 3;

/// Refuses a project that this server cannot run, or may not.
pub fn vet(core: &Core, spec: &ProjectSpec) -> Result<()> {
    spec.validate()?;
    let engine = core.runtimes.engine();
    if !engine.runs_projects() {
        wiring::check_needs_no_wiring(spec, engine.name())?;
    }
    let vet_service = |name: &String| {
        let runtime = wiring::runtime(spec, name);
        if runtime.network.policy().is_some() && wiring::has_way_out(spec, name) {
            return Err(Code::InvalidRequest.because("network.allow: each network that it joins must be `internal`"));
        }
        core.egress.check(&runtime.network).and_then(|()| core.runtimes.vet(&runtime))
    };
    spec.services.keys().try_for_each(|name| vet_service(name).map_err(|it| it.in_service(name)))
}

/// Returns once every service is ready, or with `hold` once it can run an action. If it fails, nothing is left.
pub async fn create(core: &Arc<Core>, mut spec: ProjectSpec, request_key: Option<RequestKey>) -> Result<Project> {
    core.egress.confine(&mut spec);
    vet(core, &spec)?;
    let id = ProjectId(request_key.map_or_else(Uuid::now_v7, |request_key| request_key.key));
    let shared = core.clone();
    let work = async move {
        let core = &shared;
        let _turn = core.turns.take(id.0).await;
        let is_repeat = core.projects.get(id).is_ok();
        let mut project = match core.projects.get(id) {
            Ok(first) if first.status == ProjectStatus::Deleting => return Err(being_deleted(id)),
            Ok(first) => idempotency::check_same(first.fingerprint, request_key).map(|()| first)?,
            Err(_) => core.projects.put(new_project(core, id, &spec, request_key)?).await?,
        };
        if project.status == ProjectStatus::Creating {
            let mut made = make_runtimes(core, &project, &spec).await;
            // What a dead server left half made may hold a service's address, and the engine may still be starting it.
            for _ in 0..TRIES_AFTER_A_CRASH {
                if is_repeat && made.as_ref().is_err_and(|error| error.code == Code::EngineRefused) {
                    core.sweep_engine().await?;
                    made = make_runtimes(core, &project, &spec).await;
                }
            }
            undo_unless_passing(core, id, made).await?;
            project = core.projects.put(Project { status: ProjectStatus::Created, ..project }).await?;
        }
        if spec.hold { Ok(project) } else { bring_up(core, project).await }
    };
    core.shutdown.detached(work).await
}

fn being_deleted(id: ProjectId) -> lifeboat_protocol::Error {
    Code::Conflict.because(format!("project {id} is being deleted"))
}

fn new_project(core: &Core, id: ProjectId, asked: &ProjectSpec, request_key: Option<RequestKey>) -> Result<Project> {
    let mut spec = asked.clone();
    for service in spec.services.values_mut() {
        // Its settings are its runtime's. The project's networks, and its forks', need only know that it has a policy.
        let network = service.runtime.network.policy().map(|_| Network::Policy(NetworkPolicy::default()));
        service.runtime = RuntimeSpec { network: network.unwrap_or_default(), ..RuntimeSpec::default() };
    }
    if let Some(checkpoint) = asked.checkpoint {
        let not_one = || Code::InvalidRequest.because(format!("checkpoint: {checkpoint} is not a project's"));
        let ProjectSpec { services, main, networks, .. } =
            core.checkpoints.get(checkpoint)?.project.ok_or_else(not_one)?;
        spec = ProjectSpec { services, main, networks, ..spec };
    }
    let fingerprint = request_key.map(|request_key| request_key.fingerprint);
    Ok(Project { id, created_at: Timestamp::now(), status: ProjectStatus::Creating, fingerprint, spec })
}

/// After a fault of the server's own, the caller repeats its request.
async fn undo_unless_passing(core: &Core, id: ProjectId, outcome: Result<()>) -> Result<()> {
    if outcome.as_ref().is_err_and(|error| error.code != Code::ShuttingDown)
        && let Err(error) = remove(core, id).await
    {
        tracing::warn!(%error, project = %id, "could not remove a project that failed to start");
    }
    outcome
}

/// `asked` has the services' own settings, unless it is a fork's.
async fn make_runtimes(core: &Core, project: &Project, asked: &ProjectSpec) -> Result<()> {
    let make = async |mut spec: RuntimeSpec, membership: Membership| {
        if let Some(head) = asked.checkpoint {
            let is_main = membership.service.as_deref() == Some(project.main());
            let checkpoint = if is_main { head } else { part_id(head, membership.service.as_deref()) };
            spec = RuntimeSpec { checkpoint: Some(checkpoint), ..RuntimeSpec::default() };
        }
        spec.labels.extend(asked.labels.clone());
        let request_key = idempotency::request_key(&("runtime of", project.id, &membership.service), &());
        core.runtimes.create_member(spec, request_key, membership).await
    };
    let described = if asked.checkpoint.is_some() { &project.spec } else { asked };
    let keeper = match wiring::keeper(described) {
        Some(spec) => {
            let made = make(spec, Membership { project: project.id, ..Membership::default() }).await;
            Some(
                made.map_err(|error| error.in_service(described.services.keys().next().map_or("", String::as_str)))?
                    .id(),
            )
        }
        None => None,
    };
    let services = described.services.keys().map(async |name| {
        let membership = wiring::membership(project.id, &project.spec, name, keeper);
        make(wiring::runtime(described, name), membership).await.map_err(|error| error.in_service(name))
    });
    // Each is awaited, so that none appears after the others have been removed.
    join_all(services).await.into_iter().try_for_each(|made| made.map(drop))
}

/// For a project that was created with `hold`. If it fails, nothing is left of the project.
pub async fn start(core: &Arc<Core>, id: ProjectId) -> Result<Project> {
    let shared = core.clone();
    let work = async move {
        let _turn = shared.turns.take(id.0).await;
        bring_up(&shared, shared.projects.get(id)?).await
    };
    core.shutdown.detached(work).await
}

async fn bring_up(core: &Arc<Core>, project: Project) -> Result<Project> {
    match project.status {
        ProjectStatus::Created => {}
        ProjectStatus::Ready => return Ok(project),
        ProjectStatus::Deleting => return Err(being_deleted(project.id)),
        ProjectStatus::Creating => {
            return Err(Code::Conflict.because("its creation was cut off; repeat that request, or delete the project"));
        }
    }
    let stopping = || Err(Code::ShuttingDown.because("the server stopped while the project was starting"));
    let started = core.shutdown.draining.run_until_cancelled(start_services(core, &project)).await;
    undo_unless_passing(core, project.id, started.unwrap_or_else(stopping)).await?;
    core.projects.put(Project { status: ProjectStatus::Ready, ..project }).await
}

/// How far a service has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Progress {
    Waiting,
    Started,
    Healthy,
    Completed,
}

async fn start_services(core: &Arc<Core>, project: &Project) -> Result<()> {
    let runtimes = services(core, project.id);
    let one_shots = wiring::one_shots(&project.spec);
    let progress: BTreeMap<_, _> =
        project.spec.services.keys().map(|name| (name, watch::Sender::new(Progress::Waiting))).collect();
    let missing = |name: &str| Code::NotFound.because(format!("the runtime of `{name}` was deleted"));
    let start_one = async |name: &String, own: &watch::Sender<Progress>| {
        let runtime = runtimes.get(name).ok_or_else(|| missing(name))?;
        for (other, condition) in project.spec.services.get(name).into_iter().flat_map(|service| &service.depends_on) {
            let (theirs, progress) = runtimes.get(other).zip(progress.get(other)).ok_or_else(|| missing(other))?;
            let wanted = match condition {
                Condition::Started => Progress::Started,
                Condition::Completed => Progress::Completed,
                Condition::Healthy if theirs.record().layout.health_check.is_some() => Progress::Healthy,
                Condition::Healthy => {
                    let why = format!("it waits for `{other}` to be healthy, which has no health check");
                    return Err(Code::InvalidRequest.because(why));
                }
            };
            let _ = progress.subscribe().wait_for(|reached| *reached >= wanted).await;
        }
        let is_one_shot = one_shots.contains(name.as_str());
        // What it did for the parent is among a fork's files, and must not be done twice.
        if !(is_one_shot && project.spec.checkpoint.is_some()) {
            runtime.start_entrypoint().await?;
        }
        own.send_replace(Progress::Started);
        if is_one_shot {
            readiness::await_completion(core, runtime).await?;
        } else {
            readiness::await_ready(core, runtime).await?;
        }
        own.send_replace(if is_one_shot { Progress::Completed } else { Progress::Healthy });
        Ok(())
    };
    let starts = progress.iter().map(|(name, own)| start_one(name, own).map_err(|error| error.in_service(name)));
    try_join_all(starts.collect::<Vec<_>>()).await.map(drop)
}

pub fn services(core: &Core, id: ProjectId) -> BTreeMap<String, Runtime> {
    core.projects.runtimes(id).into_iter().filter_map(|runtime| Some((service_of(&runtime)?, runtime))).collect()
}

pub fn volumes(core: &Core, project: &Project) -> BTreeMap<String, VolumePlace> {
    let runtimes = core.projects.runtimes(project.id);
    let locate = |(name, place): (String, wiring::Place)| {
        let runtime = runtimes.iter().find(|runtime| service_of(runtime) == place.service)?;
        Some((name, VolumePlace { runtime_id: runtime.id(), path: place.path }))
    };
    wiring::places(&project.spec).into_iter().filter_map(locate).collect()
}

/// Saves every runtime of the project. The checkpoint that is returned is the main service's, and stands for them all.
pub async fn checkpoint(
    core: &Core,
    id: ProjectId,
    request: CheckpointRequest,
    request_key: Option<RequestKey>,
) -> Result<Checkpoint> {
    let project = core.projects.get(id)?;
    let unready = || Code::Conflict.because(format!("project {id} has not been started"));
    let is_main = |runtime: &Runtime| service_of(runtime).as_deref() == Some(project.main());
    let (main, others): (Vec<_>, Vec<_>) = core.projects.runtimes(id).into_iter().partition(is_main);
    let main = main.into_iter().next().filter(|_| project.status == ProjectStatus::Ready).ok_or_else(unready)?;
    core.checkpoints.take(main, Some(ProjectParts { spec: project.spec, others }), request, request_key).await
}

/// A service is saved only with the rest of its project.
pub async fn checkpoint_runtime(
    core: &Core,
    runtime: Runtime,
    request: CheckpointRequest,
    request_key: Option<RequestKey>,
) -> Result<Checkpoint> {
    match runtime.record().membership.as_ref() {
        Some(membership) => checkpoint(core, membership.project, request, request_key).await,
        None => core.checkpoints.take(runtime, None, request, request_key).await,
    }
}

/// It does not wait for a start that is under way, which then fails.
pub async fn delete(core: &Arc<Core>, id: ProjectId) -> Result<()> {
    let shared = core.clone();
    let work = async move {
        let status = shared.projects.get(id)?.status;
        if status == ProjectStatus::Created {
            remove_runtimes(&shared, id).await?;
        }
        let _turn = shared.turns.take(id.0).await;
        remove(&shared, id).await
    };
    core.shutdown.detached(work).await
}

/// Deletes a runtime, with the rest of its project if it is the main service. Any other service is refused.
pub async fn delete_runtime(core: &Arc<Core>, id: RuntimeId) -> Result<()> {
    let record = core.runtimes.get(id)?.record();
    let found = record.membership.as_ref().and_then(|it| Some((core.projects.get(it.project).ok()?, &it.service)));
    match found {
        None => core.runtimes.delete(id).await,
        Some((project, service)) if service.as_deref() == Some(project.main()) => delete(core, project.id).await,
        Some((project, _)) => Err(Code::Conflict.because(format!(
            "this runtime is a part of project {}; delete that, or the runtime of its service `{}`",
            project.id,
            project.main()
        ))),
    }
}

async fn remove(core: &Core, id: ProjectId) -> Result<()> {
    let Ok(project) = core.projects.get(id) else { return Ok(()) };
    core.projects.put(Project { status: ProjectStatus::Deleting, ..project }).await?;
    remove_runtimes(core, id).await?;
    core.projects.forget(id).await?;
    core.runtimes.manager.purge(Owner::Project(id)).await;
    Ok(())
}

/// The keeper goes last, since a volume cannot be removed while a container has it.
async fn remove_runtimes(core: &Core, id: ProjectId) -> Result<()> {
    let (services, keeper): (Vec<_>, Vec<_>) =
        core.projects.runtimes(id).into_iter().partition(|it| service_of(it).is_some());
    for runtimes in [services, keeper] {
        let deleted = join_all(runtimes.iter().map(|runtime| core.runtimes.delete(runtime.id()))).await;
        deleted.into_iter().filter_map(Result::err).find(|error| error.code != Code::NotFound).map_or(Ok(()), Err)?;
    }
    Ok(())
}
