//! `/api/checkpoints`

use lifeboat_core::project_lifecycle;
use lifeboat_http::{
    Caller, Created, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes,
    page::{Page, PageQuery},
};
use lifeboat_protocol::{
    CheckpointId, RuntimeId,
    api::{CheckpointInfo, CheckpointRequest},
};
use lifeboat_runtime::Checkpoint;

use crate::runtimes::LabelQuery;

pub fn routes() -> Routes {
    Routes::tagged("checkpoints")
        .post("/api/runtimes/{id}/checkpoints", "Take a checkpoint", take_checkpoint)
        .about("Saves every file, kept paths included. `POST /api/runtimes {\"checkpoint\": id}` forks it.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/checkpoints", "List checkpoints", list_checkpoints)
        .get("/api/checkpoints/{id}", "Get a checkpoint", get_checkpoint)
        .delete("/api/checkpoints/{id}", "Delete a checkpoint", delete_checkpoint)
        .about("Its forks go on working.")
}

pub fn describe(Checkpoint { id, runtime, image, created_at, labels, expires_at, .. }: Checkpoint) -> CheckpointInfo {
    CheckpointInfo { id, runtime_id: runtime, image, created_at, labels, expires_at }
}

async fn take_checkpoint(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(request): Json<CheckpointRequest>,
) -> Reply<Created<CheckpointInfo>> {
    let runtime = caller.runtime(id)?;
    if runtime.record().membership.as_ref().is_some_and(|membership| !membership.is_alone) {
        // It saves the other services too.
        caller.require_server_key()?;
    }
    let request_key = caller.request_key(("checkpoints", id), &request)?;
    Ok(Created(describe(project_lifecycle::checkpoint_runtime(caller.core(), runtime, request, request_key).await?)))
}

async fn list_checkpoints(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<CheckpointInfo>>> {
    caller.require_server_key()?;
    let matching =
        caller.core().checkpoints.list().into_iter().filter(|it| it.part_of.is_none() && filter.is_among(&it.labels));
    Ok(Json(page.select(matching.map(describe), |info| info.id.0)?))
}

async fn get_checkpoint(caller: Caller, Path(id): Path<CheckpointId>) -> Reply<Json<CheckpointInfo>> {
    caller.require_server_key()?;
    Ok(Json(describe(caller.core().checkpoints.get(id)?)))
}

async fn delete_checkpoint(caller: Caller, Path(id): Path<CheckpointId>) -> Reply<Json<CheckpointInfo>> {
    caller.require_server_key()?;
    let checkpoint = caller.core().checkpoints.get(id)?;
    caller.core().checkpoints.delete(id).await?;
    Ok(Json(describe(checkpoint)))
}
