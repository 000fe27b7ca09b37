//! `/api/runtimes`

use std::collections::BTreeMap;

use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use lifeboat_protocol::{
    Code, RuntimeId,
    observation::Recovery,
    state::{Migration, Network, RuntimeSpec, RuntimeStatus},
};
use lifeboat_runtime::{Record, Runtime};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, PageQuery};
use crate::{
    http::{Caller, Json, Path, Query, Reply},
    runtimes,
};

/// Removals at once: the engine gains little from more.
const PARALLEL_DELETES: usize = 8;

#[derive(Serialize, ToSchema)]
pub struct RuntimeInfo {
    id: RuntimeId,
    status: RuntimeStatus,
    /// Counts its container starts.
    generation: u64,
    container_id: String,
    /// Every route is also served under this address, for this runtime.
    url: String,
    /// Opens this runtime and its conversations, and nothing else.
    key: String,
    image: String,
    working_dir: String,
    /// The folders that outlive every container.
    kept_paths: Vec<String>,
    memory_mb: Option<u64>,
    cpus: Option<f64>,
    pids: Option<u64>,
    network: Network,
    runtime_class: Option<String>,
    labels: BTreeMap<String, String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// How often it has come back from a fault.
    recoveries: u64,
    last_recovery: Option<LastRecovery>,
}

#[derive(Serialize, ToSchema)]
struct LastRecovery {
    /// When it ended.
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    #[serde(flatten)]
    notice: Recovery,
}

fn describe(caller: &Caller, runtime: &Runtime) -> RuntimeInfo {
    let record = runtime.record();
    let Record { id, status, generation, container, image, layout, spec, created_at, .. } = &*record;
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
        network: spec.network,
        runtime_class: spec.runtime_class.clone(),
        labels: spec.labels.clone(),
        created_at: *created_at,
        recoveries: record.recoveries,
        last_recovery: record.last_recovery.clone().map(|(at, notice)| LastRecovery { at, notice }),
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
        let labels = &runtime.record().spec.labels;
        self.label.as_ref().is_none_or(|label| match label.split_once('=') {
            Some((name, value)) => labels.get(name).is_some_and(|set| set == value),
            None => labels.contains_key(label),
        })
    }
}

#[derive(Serialize, ToSchema)]
pub struct Deleted {
    deleted: Vec<RuntimeId>,
}

/// Create a runtime
///
/// Answers once it can run an action.
#[utoipa::path(post, path = "/api/runtimes", tag = "runtimes", request_body = RuntimeSpec,
    params(("Idempotency-Key" = Option<String>, Header)), responses((status = CREATED, body = RuntimeInfo)))]
pub async fn create_runtime(caller: Caller, Json(spec): Json<RuntimeSpec>) -> Reply<(StatusCode, Json<RuntimeInfo>)> {
    caller.require_server_key()?;
    let origin = caller.origin("runtimes", &spec)?;
    let runtime = runtimes::create(&caller.app, spec, origin, None).await?;
    Ok((StatusCode::CREATED, Json(describe(&caller, &runtime))))
}

/// List runtimes, oldest first
#[utoipa::path(get, path = "/api/runtimes", tag = "runtimes", params(LabelQuery, PageQuery),
    responses((status = OK, body = Page<RuntimeInfo>)))]
pub async fn list_runtimes(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<RuntimeInfo>>> {
    caller.require_server_key()?;
    let matching = caller.app.runtimes.list().into_iter().filter(|runtime| filter.matches(runtime));
    Ok(Json(page.select(matching.map(|runtime| describe(&caller, &runtime)), |info| info.id.0)?))
}

/// Delete every runtime with a label
#[utoipa::path(delete, path = "/api/runtimes", tag = "runtimes", params(LabelQuery),
    responses((status = OK, body = Deleted)))]
pub async fn delete_runtimes(caller: Caller, Query(filter): Query<LabelQuery>) -> Reply<Json<Deleted>> {
    caller.require_server_key()?;
    if filter.label.is_none() {
        return Err(Code::InvalidRequest.because("label: is required, so that no slip deletes every runtime").into());
    }
    let matching = caller.app.runtimes.list().into_iter().filter(|runtime| filter.matches(runtime));
    let deleted: Vec<RuntimeId> = matching.map(|runtime| runtime.id()).collect();
    let app = &caller.app;
    let delete = async |id| match runtimes::delete(app, id).await {
        Err(error) if error.code != Code::NotFound => Err(error),
        _ => Ok(()),
    };
    let deletions: Vec<_> = deleted.iter().copied().map(delete).collect();
    stream::iter(deletions).buffer_unordered(PARALLEL_DELETES).try_collect::<()>().await?;
    Ok(Json(Deleted { deleted }))
}

#[derive(Serialize, ToSchema)]
pub struct PoolInfo {
    /// The setting `[pool] size`.
    size: usize,
    /// Containers that are started, and wait to be taken.
    ready: usize,
}

/// Get the state of the warm pool
#[utoipa::path(get, path = "/api/pool", tag = "runtimes", responses((status = OK, body = PoolInfo)))]
pub async fn get_pool(caller: Caller) -> Reply<Json<PoolInfo>> {
    caller.require_server_key()?;
    Ok(Json(PoolInfo { size: caller.app.config.pool.size, ready: caller.app.runtimes.spares() }))
}

/// Get a runtime
#[utoipa::path(get, path = "/api/runtimes/{id}", tag = "runtimes", params(("id" = RuntimeId, Path)),
    responses((status = OK, body = RuntimeInfo)))]
pub async fn get_runtime(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    Ok(Json(describe(&caller, &caller.runtime(id)?)))
}

/// Get the addressed runtime
///
/// That is the one under whose `url` or with whose `key` the request is made, or else the default runtime, which is
/// made if need be.
#[utoipa::path(post, path = "/api/runtimes/addressed", tag = "runtimes", responses((status = OK, body = RuntimeInfo)))]
pub async fn get_addressed_runtime(caller: Caller) -> Reply<Json<RuntimeInfo>> {
    Ok(Json(describe(&caller, &caller.addressed_runtime().await?)))
}

/// Delete a runtime
///
/// Removes its container, volumes and own images, and answers with the runtime as it last was. Its conversations keep
/// their logs.
#[utoipa::path(delete, path = "/api/runtimes/{id}", tag = "runtimes", params(("id" = RuntimeId, Path)),
    responses((status = OK, body = RuntimeInfo)))]
pub async fn delete_runtime(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<RuntimeInfo>> {
    let runtime = caller.runtime(id)?;
    runtimes::delete(&caller.app, id).await?;
    Ok(Json(describe(&caller, &runtime)))
}

/// Move a runtime to a new container
///
/// Every file and the shells' state are kept; processes are not. It needs the server's key, as it can lift limits.
#[utoipa::path(post, path = "/api/runtimes/{id}/migrate", tag = "runtimes", params(("id" = RuntimeId, Path)),
    request_body = Migration, responses((status = OK, body = RuntimeInfo)))]
pub async fn migrate_runtime(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(to): Json<Migration>,
) -> Reply<Json<RuntimeInfo>> {
    caller.require_server_key()?;
    let runtime = caller.runtime(id)?;
    runtime.migrate(to).await?;
    Ok(Json(describe(&caller, &runtime)))
}
