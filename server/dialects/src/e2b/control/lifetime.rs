//! A sandbox's timeout is its runtime's deadline. A paused one is stopped, and has none.

use std::{collections::BTreeMap, time::Duration};

use axum::{http::StatusCode, response::NoContent};
use jiff::Timestamp;
use lifeboat_http::{Caller, Json, Path, Reply};
use lifeboat_protocol::{Code, state::Deadline};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use utoipa::ToSchema;

use super::{describe::Access, find};
use crate::e2b::{errors::refuse_unknown, sandbox::USUAL_TIMEOUT};

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::Timeout)]
pub struct Timeout {
    /// Seconds from now.
    timeout: u32,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::Connect)]
pub struct Connect {
    /// Seconds from now; 300 if absent. It never shortens the sandbox's life.
    timeout: Option<u32>,
    /// No process outlives a pause, whatever this says. The next command is told.
    #[serde(rename = "memory")]
    #[schema(value_type = Option<bool>)]
    _memory: Option<IgnoredAny>,
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: BTreeMap<String, Value>,
}

pub async fn connect(
    caller: Caller,
    Path(id): Path<String>,
    Json(request): Json<Connect>,
) -> Reply<(StatusCode, Json<Access>)> {
    let sandbox = find(&caller, &id)?;
    refuse_unknown(&request.unknown)?;
    let timeout = request.timeout.unwrap_or(USUAL_TIMEOUT);
    let was_paused = sandbox.is_paused();
    let end = caller.core().runtimes.deadlines.of(&sandbox.runtime).map(|deadline| deadline.at);
    if was_paused || end < Some(Timestamp::now() + Duration::from_secs(timeout.into())) {
        sandbox.resume(caller.core(), timeout).await?;
    }
    Ok((if was_paused { StatusCode::CREATED } else { StatusCode::OK }, Json(Access::to(&sandbox, &caller))))
}

pub async fn set_timeout(caller: Caller, Path(id): Path<String>, Json(request): Json<Timeout>) -> Reply<NoContent> {
    let sandbox = find(&caller, &id)?;
    sandbox.check_running()?;
    caller.core().runtimes.set_deadline(&sandbox.runtime, Some(sandbox.settings.deadline(request.timeout))).await?;
    Ok(NoContent)
}

/// The deadline goes first, so that no failure lets it delete a paused sandbox.
pub async fn pause(caller: Caller, Path(id): Path<String>) -> Reply<NoContent> {
    let sandbox = find(&caller, &id)?;
    if sandbox.is_paused() {
        return Err(Code::Conflict.because("the sandbox is paused already").into());
    }
    let runtimes = caller.core().runtimes.clone();
    let pause = async move {
        let before = runtimes.deadlines.of(&sandbox.runtime);
        runtimes.set_deadline(&sandbox.runtime, None).await?;
        let Err(error) = sandbox.runtime.stop().await else { return Ok(()) };
        let left = |at: Timestamp| at.duration_since(Timestamp::now()).as_secs_f64().max(USUAL_TIMEOUT.into());
        runtimes
            .set_deadline(&sandbox.runtime, before.map(|it| Deadline { seconds: left(it.at), then: it.then }))
            .await?;
        // The SDK would take a conflict for a success.
        Err(Code::Internal.because(format!("the sandbox could not be paused: {error}")))
    };
    caller.core().shutdown.detached(pause).await?;
    Ok(NoContent)
}

pub async fn kill(caller: Caller, Path(id): Path<String>) -> Reply<NoContent> {
    caller.core().runtimes.delete(find(&caller, &id)?.runtime.id()).await?;
    Ok(NoContent)
}
