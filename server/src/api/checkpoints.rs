//! `/api/checkpoints`

use axum::http::StatusCode;
use jiff::Timestamp;
use lifeboat_protocol::{CheckpointId, RuntimeId};
use lifeboat_runtime::Checkpoint;
use serde::Serialize;
use utoipa::ToSchema;

use super::page::{Page, PageQuery};
use crate::{
    checkpoints,
    http::{Caller, Json, Path, Query, Reply},
};

#[derive(Serialize, ToSchema)]
pub struct CheckpointInfo {
    id: CheckpointId,
    /// Where it was taken. That runtime may be gone.
    runtime_id: RuntimeId,
    image: String,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

impl From<Checkpoint> for CheckpointInfo {
    fn from(Checkpoint { id, runtime, image, created_at, .. }: Checkpoint) -> Self {
        Self { id, runtime_id: runtime, image, created_at }
    }
}

/// Take a checkpoint
///
/// Saves every file, kept paths included. `POST /api/runtimes {"checkpoint": id}` forks it.
#[utoipa::path(post, path = "/api/runtimes/{id}/checkpoints", tag = "checkpoints",
    params(("id" = RuntimeId, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = CREATED, body = CheckpointInfo)))]
pub async fn take_checkpoint(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<(StatusCode, Json<CheckpointInfo>)> {
    let (runtime, origin) = (caller.runtime(id)?, caller.origin(("checkpoints", id), &())?);
    Ok((StatusCode::CREATED, Json(checkpoints::take(&caller.app, runtime, origin).await?.into())))
}

/// List checkpoints
#[utoipa::path(get, path = "/api/checkpoints", tag = "checkpoints", params(PageQuery),
    responses((status = OK, body = Page<CheckpointInfo>)))]
pub async fn list_checkpoints(caller: Caller, Query(page): Query<PageQuery>) -> Reply<Json<Page<CheckpointInfo>>> {
    caller.require_server_key()?;
    Ok(Json(page.select(caller.app.checkpoints.list().into_iter().map(CheckpointInfo::from), |info| info.id.0)?))
}

/// Get a checkpoint
#[utoipa::path(get, path = "/api/checkpoints/{id}", tag = "checkpoints", params(("id" = CheckpointId, Path)),
    responses((status = OK, body = CheckpointInfo)))]
pub async fn get_checkpoint(caller: Caller, Path(id): Path<CheckpointId>) -> Reply<Json<CheckpointInfo>> {
    caller.require_server_key()?;
    Ok(Json(caller.app.checkpoints.get(id)?.into()))
}

/// Delete a checkpoint
///
/// Its forks go on working.
#[utoipa::path(delete, path = "/api/checkpoints/{id}", tag = "checkpoints", params(("id" = CheckpointId, Path)),
    responses((status = OK, body = CheckpointInfo)))]
pub async fn delete_checkpoint(caller: Caller, Path(id): Path<CheckpointId>) -> Reply<Json<CheckpointInfo>> {
    caller.require_server_key()?;
    let checkpoint = caller.app.checkpoints.get(id)?;
    checkpoints::delete(&caller.app, id).await?;
    Ok(Json(checkpoint.into()))
}
