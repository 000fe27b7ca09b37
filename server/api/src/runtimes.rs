//! `/api/runtimes`

use std::collections::{BTreeMap, BTreeSet};

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lifeboat_core::{egress::Changer, project_lifecycle, readiness};
use lifeboat_http::{
    Caller, Created, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes,
    page::{Page, PageQuery},
};
use lifeboat_protocol::{
    Code, Result, RuntimeId,
    api::{Deleted, LastRecovery, RuntimeInfo},
    state::{Deadline, Migration, NetworkPolicy, RuntimeSpec},
};
use lifeboat_runtime::{Record, Runtime};
use serde::Deserialize;
use utoipa::IntoParams;

/// Removals at once: the engine gains little from more.
const PARALLEL_DELETES: usize = 8;

const UNKNOWN_ENTRYPOINT: &str =
    "this engine cannot read an image's ENTRYPOINT, CMD or HEALTHCHECK, so only those that were named are run";

pub fn routes() -> Routes {
    Routes::tagged("runtimes")
        .post("/api/runtimes", "Create a runtime", create_runtime)
        .about("Answers once it can run an action.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/runtimes", "List runtimes, in the order in which their first containers were made", list_runtimes)
        .delete("/api/runtimes", "Delete every runtime with a label", delete_runtimes)
        .get("/api/runtimes/{id}", "Get a runtime", get_runtime)
        .post("/api/runtimes/addressed", "Get the addressed runtime", get_addressed_runtime)
        .about(
            "That is the one under whose `url` or with whose `key` the request is made, or else the default \
             runtime, which is made if need be.",
        )
        .delete("/api/runtimes/{id}", "Delete a runtime", delete_runtime)
        .about(
            "Removes its container, volumes, own images and history, and answers with the runtime as it last was. Its \
             conversations keep their logs. A project's main service takes the rest of the project with it.",
        )
        .post("/api/runtimes/{id}/stop", "Stop a runtime's container", stop_runtime)
        .about("Every file is saved, and every process ends. The next action starts it again.")
        .put("/api/runtimes/{id}/network", "Replace a runtime's network policy", set_network)
        .about(
            "It holds at once, also for open connections. A runtime's key may add only what `[network] ceiling` has.",
        )
        .put("/api/runtimes/{id}/deadline", "Set or move a runtime's deadline", set_deadline)
        .about("It needs the server's key, as does taking one away.")
        .delete("/api/runtimes/{id}/deadline", "Take a runtime's deadline away", delete_deadline)
        .post("/api/runtimes/{id}/migrate", "Move a runtime to a new container", migrate_runtime)
        .about(
            "Every file and the shells' state are kept; processes are not. A runtime of another engine is brought \
             over from its history. It needs the server's key, as it can lift limits.",
        )
}

/// Its actions may have written there, and they are saved apart.
fn unsaved_in_shared_volumes(caller: &Caller, record: &Record) -> u64 {
    let mut mounts = record.membership.iter().flat_map(|membership| &membership.shared);
    let keeper = mounts.find(|mount| !mount.read_only).and_then(|mount| caller.core().runtimes.get(mount.keeper).ok());
    keeper.map_or(0, |keeper| keeper.history_status().unsaved_actions)
}

pub fn describe(caller: &Caller, runtime: &Runtime) -> RuntimeInfo {
    let record = runtime.record();
    let Record { id, status, generation, container, image, layout, spec, created_at, membership, .. } = &*record;
    let history = runtime.history_status();
    RuntimeInfo {
        id: *id,
        status: *status,
        generation: *generation,
        container_id: container.clone(),
        url: format!("{}/r/{id}", caller.base_url()),
        key: caller.app.keys.runtime_key(*id),
        image: image.clone(),
        working_dir: layout.working_dir.clone(),
        kept_paths: layout.kept_paths.clone(),
        memory_mb: spec.memory_mb,
        cpus: spec.cpus,
        pids: spec.pids,
        network: caller.core().egress.network_of(&record),
        runtime_class: spec.runtime_class.clone(),
        labels: spec.labels.clone(),
        created_at: *created_at,
        recoveries: record.recoveries,
        last_recovery: record.last_recovery.clone().map(|(at, notice)| LastRecovery { at, notice }),
        unsaved_actions: history.unsaved_actions.max(unsaved_in_shared_volumes(caller, &record)),
        unsaved_reason: history.unsaved_reason,
        history_bytes: history.bytes,
        project_id: membership.as_ref().map(|membership| membership.project),
        service: membership.as_ref().and_then(|membership| membership.service.clone()),
        entrypoint: layout.entrypoint.clone(),
        notes: Vec::from_iter(layout.is_entrypoint_unknown.then(|| UNKNOWN_ENTRYPOINT.to_owned())),
        deadline: caller.core().runtimes.deadlines.of(runtime),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LabelQuery {
    /// `name=value`, or `name` for any value.
    pub label: Option<String>,
}

impl LabelQuery {
    pub fn matches(&self, runtime: &Runtime) -> bool {
        self.is_among(&runtime.record().spec.labels)
    }

    pub fn is_among(&self, labels: &BTreeMap<String, String>) -> bool {
        self.label.as_ref().is_none_or(|label| match label.split_once('=') {
            Some((name, value)) => labels.get(name).is_some_and(|set| set == value),
            None => labels.contains_key(label),
        })
    }
}

async fn create_runtime(caller: Caller, Json(mut spec): Json<RuntimeSpec>) -> Reply<Created<RuntimeInfo>> {
    caller.require_server_key()?;
    let request_key = caller.request_key("runtimes", &spec)?;
    lifeboat_http::openhands::translate_runtime(&mut spec)?;
    let runtime = caller.core().runtimes.create(spec, request_key, None).await?;
    readiness::await_or_delete(caller.core(), &runtime).await?;
    Ok(Created(describe(&caller, &runtime)))
}

async fn list_runtimes(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<RuntimeInfo>>> {
    caller.require_server_key()?;
    let matching = caller.core().runtimes.list().into_iter().filter(|runtime| filter.matches(runtime));
    Ok(Json(page.select(matching.map(|runtime| describe(&caller, &runtime)), |info| info.id.0)?))
}

async fn delete_runtimes(caller: Caller, Query(filter): Query<LabelQuery>) -> Reply<Json<Deleted>> {
    caller.require_server_key()?;
    if filter.label.is_none() {
        return Err(Code::InvalidRequest.because("label: is required, so that no slip deletes every runtime").into());
    }
    let core = caller.core();
    let matching = Vec::from_iter(core.runtimes.list().into_iter().filter(|runtime| filter.matches(runtime)));
    let project_of =
        |runtime: &Runtime| Some(core.projects.get(runtime.record().membership.as_ref()?.project).ok()?.id);
    let labelled = core.projects.list().into_iter().filter(|project| filter.is_among(&project.spec.labels));
    let projects: BTreeSet<_> =
        labelled.map(|project| project.id).chain(matching.iter().filter_map(project_of)).collect();
    let alone = Vec::from_iter(matching.iter().filter(|runtime| project_of(runtime).is_none()).map(Runtime::id));
    let members = projects.iter().flat_map(|id| core.projects.runtimes(*id)).map(|runtime| runtime.id());
    let deleted: Vec<RuntimeId> = alone.iter().copied().chain(members).collect();
    let of_projects = projects.into_iter().map(|id| project_lifecycle::delete(core, id).boxed());
    let deletions = alone.into_iter().map(|id| core.runtimes.delete(id).boxed()).chain(of_projects);
    let unless_gone =
        |deleted: Result<()>| deleted.or_else(|error| if error.code == Code::NotFound { Ok(()) } else { Err(error) });
    let deletions: Vec<_> = deletions.map(|deletion| deletion.map(unless_gone)).collect();
    stream::iter(deletions).buffer_unordered(PARALLEL_DELETES).try_collect::<()>().await?;
    Ok(Json(Deleted { deleted }))
}

async fn get_runtime(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    Ok(Json(describe(&caller, &caller.runtime(id)?)))
}

async fn get_addressed_runtime(caller: Caller) -> Reply<Json<RuntimeInfo>> {
    Ok(Json(describe(&caller, &caller.addressed_runtime().await?)))
}

async fn delete_runtime(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    let last = describe(&caller, &caller.runtime(id)?);
    project_lifecycle::delete_runtime(caller.core(), id).await?;
    Ok(Json(last))
}

async fn stop_runtime(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    let runtime = caller.runtime(id)?;
    runtime.stop().await?;
    Ok(Json(describe(&caller, &runtime)))
}

async fn set_network(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(policy): Json<NetworkPolicy>,
) -> Reply<Json<RuntimeInfo>> {
    let runtime = caller.runtime(id)?;
    let by = if caller.confined_to.is_some() { Changer::RuntimeKey } else { Changer::ServerKey };
    caller.core().runtimes.set_network(&runtime, policy, by).await?;
    Ok(Json(describe(&caller, &runtime)))
}

async fn set_deadline(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(deadline): Json<Deadline>,
) -> Reply<Json<RuntimeInfo>> {
    replace_deadline(&caller, id, Some(deadline)).await
}

async fn delete_deadline(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    replace_deadline(&caller, id, None).await
}

async fn replace_deadline(caller: &Caller, id: RuntimeId, deadline: Option<Deadline>) -> Reply<Json<RuntimeInfo>> {
    caller.require_server_key()?;
    let runtime = caller.runtime(id)?;
    caller.core().runtimes.set_deadline(&runtime, deadline).await?;
    Ok(Json(describe(caller, &runtime)))
}

async fn migrate_runtime(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(to): Json<Migration>,
) -> Reply<Json<RuntimeInfo>> {
    caller.require_server_key()?;
    let runtime = caller.runtime(id)?;
    runtime.migrate(to).await?;
    Ok(Json(describe(&caller, &runtime)))
}
