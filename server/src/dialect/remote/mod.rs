//! OpenHands' Remote Runtime API, for V0's `RemoteRuntime` and V1's `APIRemoteWorkspace`: a runtime for each session.
//!
//! A session is a label on its runtime, so there is nothing else to store, and nothing to fall out of step.

mod images;
mod start;

use lifeboat_protocol::{Code, Result, RuntimeId, state::RuntimeStatus};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Routes, v0::detailed};
use crate::{
    http::{Caller, Json, Path, Reply},
    runtimes,
};

const SESSION_LABEL: &str = "openhands.session";
/// Present if the client is V0's.
const V0_LABEL: &str = "openhands.v0";

pub fn routes() -> Routes {
    Routes::tagged("openhands-remote-runtime")
        .post("/start", "Start a session's runtime, or find it again", start::start)
        .get("/sessions/{session_id}", "Get a session's runtime", by_session)
        .get("/runtime/{runtime_id}", "Get a runtime", by_id)
        .get("/list", "List the sessions' runtimes", list)
        .post("/pause", "Stop a runtime's container, and keep its files", pause)
        .post("/resume", "Start a paused runtime's container", resume)
        .post("/stop", "Delete a runtime", stop)
        .get("/registry_prefix", "The prefix of the names that a client gives its builds", images::prefix)
        .get("/image_exists", "Whether an image, or an alias of one, is known", images::exists)
        .post("/build", "Make a name an alias of a Dockerfile's base image", images::build)
        .get("/build_status", "Get the outcome of a build", images::status)
        .errors_as(|error| detailed(error.code.meaning().http_status, error))
}

fn session_of(runtime: &Runtime) -> Option<String> {
    runtime.record().spec.labels.get(SESSION_LABEL).cloned()
}

fn describe(caller: &Caller, runtime: &Runtime) -> Value {
    let record = runtime.record();
    let (status, pod_status) = match record.status {
        RuntimeStatus::Ready => ("running", "ready"),
        RuntimeStatus::Creating | RuntimeStatus::Recovering => ("running", "pending"),
        // A client resumes a paused runtime, which gives a failed one its fresh start too.
        RuntimeStatus::Stopped | RuntimeStatus::Failed => ("paused", "paused"),
    };
    // V1's client refuses a path, so its runtime is told apart by its key alone.
    let path = if record.spec.labels.contains_key(V0_LABEL) { format!("/r/{}", record.id) } else { String::new() };
    json!({
        "runtime_id": record.id,
        "session_id": session_of(runtime),
        "status": status,
        "pod_status": pod_status,
        "url": caller.base_url() + &path,
        "session_api_key": caller.app.keys.runtime_key(record.id),
        "work_hosts": {},
        "restart_count": record.generation.saturating_sub(1),
        "restart_reasons": [],
        "image": record.image,
        "runtime_class": record.spec.runtime_class,
    })
}

fn find(caller: &Caller, id: &str) -> Result<Runtime> {
    let id: RuntimeId = id.parse().map_err(|_| Code::NotFound.because(format!("there is no runtime {id}")))?;
    caller.runtime(id)
}

async fn by_session(caller: Caller, Path(session): Path<String>) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let found = caller.app.runtimes.list().into_iter().find(|runtime| session_of(runtime).as_ref() == Some(&session));
    let runtime = found.ok_or_else(|| Code::NotFound.because(format!("the session {session} has no runtime")))?;
    Ok(Json(describe(&caller, &runtime)))
}

async fn by_id(caller: Caller, Path(id): Path<String>) -> Reply<Json<Value>> {
    Ok(Json(describe(&caller, &find(&caller, &id)?)))
}

async fn list(caller: Caller) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let of_sessions = caller.app.runtimes.list().into_iter().filter(|runtime| session_of(runtime).is_some());
    let runtimes: Vec<_> = of_sessions.map(|runtime| describe(&caller, &runtime)).collect();
    Ok(Json(json!({"total": runtimes.len(), "runtimes": runtimes})))
}

#[derive(Deserialize)]
struct Named {
    runtime_id: String,
}

async fn pause(caller: Caller, Json(named): Json<Named>) -> Reply<Json<Value>> {
    let runtime = find(&caller, &named.runtime_id)?;
    runtime.stop().await?;
    Ok(Json(describe(&caller, &runtime)))
}

async fn resume(caller: Caller, Json(named): Json<Named>) -> Reply<Json<Value>> {
    let runtime = find(&caller, &named.runtime_id)?;
    runtime.wake().await?;
    Ok(Json(describe(&caller, &runtime)))
}

/// A runtime that is gone already is no error: V0's client would fail a finished task over it.
async fn stop(caller: Caller, Json(named): Json<Named>) -> Reply<Json<Value>> {
    match async { runtimes::delete(&caller.app, find(&caller, &named.runtime_id)?.id()).await }.await {
        Err(error) if error.code != Code::NotFound => Err(error.into()),
        _ => Ok(Json(json!({"runtime_id": named.runtime_id, "status": "stopped"}))),
    }
}
