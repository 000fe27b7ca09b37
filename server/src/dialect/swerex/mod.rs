//! The protocol of SWE-ReX 1.4.0, as its `RemoteRuntime` speaks it. One base address is one sandbox.
//!
//! A recovery is no exception here: its notice starts the next output, and a command that it cut off has an exit code.

mod codec;
mod commands;
mod exception;
mod execute;
mod files;
mod sessions;

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_protocol::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Routes, steps::Steps};
use crate::{
    app::App,
    http::{Caller, Json, Problem, Reply, SentRequestId},
    idempotency,
};

pub fn routes() -> Routes {
    Routes::tagged("swe-rex")
        .get("/", "Greet", async |_: Caller| Json(json!({"message": "hello world"})))
        .get("/is_alive", "Whether the sandbox exists", is_alive)
        .post("/create_session", "Open a named shell", sessions::create)
        .post("/run_in_session", "Run, type into or interrupt a command", commands::run)
        .post("/close_session", "End a shell", sessions::close)
        .post("/close", "End every shell", sessions::close_all)
        .post("/execute", "Run one process", execute::execute)
        .post("/read_file", "Read a text file", files::read)
        .post("/write_file", "Write a text file", files::write)
        .post("/upload", "Upload a file, or a zip to unpack", files::upload)
        .errors_as(exception::error_response)
}

/// The client waits 0.15 s for this, so it waits for no container: the next call finds or gets one.
async fn is_alive(caller: Caller) -> Reply<Json<Value>> {
    caller.addressed.map(|id| caller.runtime(id)).transpose()?;
    Ok(Json(json!({"is_alive": true, "message": ""})))
}

/// A caller whose `X-Request-ID`, if it sent one, is an idempotency key.
struct Client {
    caller: Caller,
    request_id: Option<SentRequestId>,
}

impl FromRequestParts<Arc<App>> for Client {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Ok(Self { caller: Caller::from_request_parts(parts, app).await?, request_id: parts.extensions.remove() })
    }
}

impl Client {
    async fn steps(self, route: &str, body: &(impl Serialize + Sync)) -> Result<Steps> {
        let Self { caller, request_id } = self;
        let runtime = caller.addressed_runtime().await?;
        let origin = request_id.map(|SentRequestId(id)| {
            idempotency::origin(&("swe-rex", route, runtime.id(), caller.confined_to, id.as_bytes()), body)
        });
        Ok(Steps::new(caller.app, runtime, origin))
    }
}

/// The only kind that there is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SessionType {
    #[default]
    Bash,
}
