//! Finding, pausing and stopping a session's runtime.
//!
//! A session is a label on its runtime, so there is nothing else to store, and nothing to fall out of step.

use std::collections::BTreeMap;

use lifeboat_http::{Caller, Json, Path, Query, Reply};
use lifeboat_protocol::{Code, Result, RuntimeId, state::RuntimeStatus};
use lifeboat_runtime::Runtime;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub const SESSION_LABEL: &str = "openhands.session";
/// Present if the client is V0's.
pub const V0_LABEL: &str = "openhands.v0";
/// The fields of its `/start` that have no effect, with commas between them.
pub const UNSUPPORTED_LABEL: &str = "openhands.unsupported";

#[derive(Serialize, ToSchema)]
#[schema(as = remote::Session)]
pub struct Session {
    runtime_id: RuntimeId,
    session_id: Option<String>,
    /// `running` or `paused`.
    status: &'static str,
    /// `ready`, `pending` or `paused`.
    pod_status: &'static str,
    url: String,
    session_api_key: String,
    work_hosts: BTreeMap<String, u16>,
    restart_count: u64,
    restart_reasons: Vec<String>,
    /// The one that really runs.
    image: String,
    runtime_class: Option<String>,
    /// The fields of `/start` that have no effect.
    unsupported: Vec<String>,
}

impl Session {
    pub fn of(caller: &Caller, runtime: &Runtime) -> Self {
        let record = runtime.record();
        let labels = &record.spec.labels;
        let (status, pod_status) = match record.status {
            RuntimeStatus::Ready => ("running", "ready"),
            RuntimeStatus::Creating | RuntimeStatus::Recovering => ("running", "pending"),
            // A client resumes a paused runtime, which gives a failed one its fresh start too.
            RuntimeStatus::Stopped | RuntimeStatus::Failed => ("paused", "paused"),
        };
        // V1's client refuses a path, so its runtime is told apart by its key alone.
        let path = if labels.contains_key(V0_LABEL) { format!("/r/{}", record.id) } else { String::new() };
        let unsupported = labels.get(UNSUPPORTED_LABEL).into_iter().flat_map(|fields| fields.split(','));
        Self {
            runtime_id: record.id,
            session_id: session_id(runtime),
            status,
            pod_status,
            url: caller.base_url() + &path,
            session_api_key: caller.app.keys.runtime_key(record.id),
            work_hosts: BTreeMap::new(),
            restart_count: record.generation.saturating_sub(1),
            restart_reasons: Vec::new(),
            image: record.image.clone(),
            runtime_class: record.spec.runtime_class.clone(),
            unsupported: unsupported.map(str::to_owned).collect(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::Sessions)]
pub struct Sessions {
    total: usize,
    runtimes: Vec<Session>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = remote::NamedRuntime)]
pub struct NamedRuntime {
    runtime_id: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::Stopped)]
pub struct Stopped {
    runtime_id: String,
    status: &'static str,
}

fn session_id(runtime: &Runtime) -> Option<String> {
    runtime.record().spec.labels.get(SESSION_LABEL).cloned()
}

fn find(caller: &Caller, id: &str) -> Result<Runtime> {
    let id: RuntimeId = id.parse().map_err(|_| Code::NotFound.because(format!("there is no runtime {id}")))?;
    caller.runtime(id)
}

pub async fn by_session(caller: Caller, Path(session): Path<String>) -> Reply<Json<Session>> {
    caller.require_server_key()?;
    let found =
        caller.core().runtimes.list().into_iter().find(|runtime| session_id(runtime).as_ref() == Some(&session));
    let runtime = found.ok_or_else(|| Code::NotFound.because(format!("the session {session} has no runtime")))?;
    Ok(Json(Session::of(&caller, &runtime)))
}

#[derive(Deserialize, IntoParams)]
pub struct Batch {
    #[serde(default)]
    ids: Vec<String>,
}

pub async fn batch(caller: Caller, Query(Batch { ids }): Query<Batch>) -> Reply<Json<Vec<Session>>> {
    caller.require_server_key()?;
    let all = caller.core().runtimes.list().into_iter();
    let found = all.filter(|runtime| session_id(runtime).is_some_and(|session| ids.contains(&session)));
    Ok(Json(found.map(|runtime| Session::of(&caller, &runtime)).collect()))
}

pub async fn by_id(caller: Caller, Path(id): Path<String>) -> Reply<Json<Session>> {
    Ok(Json(Session::of(&caller, &find(&caller, &id)?)))
}

pub async fn list(caller: Caller) -> Reply<Json<Sessions>> {
    caller.require_server_key()?;
    let of_sessions = caller.core().runtimes.list().into_iter().filter(|runtime| session_id(runtime).is_some());
    let runtimes: Vec<_> = of_sessions.map(|runtime| Session::of(&caller, &runtime)).collect();
    Ok(Json(Sessions { total: runtimes.len(), runtimes }))
}

pub async fn pause(caller: Caller, Json(named): Json<NamedRuntime>) -> Reply<Json<Session>> {
    let runtime = find(&caller, &named.runtime_id)?;
    runtime.stop().await?;
    Ok(Json(Session::of(&caller, &runtime)))
}

pub async fn resume(caller: Caller, Json(named): Json<NamedRuntime>) -> Reply<Json<Session>> {
    let runtime = find(&caller, &named.runtime_id)?;
    runtime.wake().await?;
    Ok(Json(Session::of(&caller, &runtime)))
}

/// A runtime that is gone already is no error: V0's client would fail a finished task over it.
pub async fn stop(caller: Caller, Json(NamedRuntime { runtime_id }): Json<NamedRuntime>) -> Reply<Json<Stopped>> {
    match async { caller.core().runtimes.delete(find(&caller, &runtime_id)?.id()).await }.await {
        Err(error) if error.code != Code::NotFound => Err(error.into()),
        _ => Ok(Json(Stopped { runtime_id, status: "stopped" })),
    }
}
