//! The action server of OpenHands V0, as the `ActionExecutionClient` of openhands-ai 0.62.0 speaks to it.
//!
//! Only a 200 with an observation lets its agent go on, so whatever a model can act on is one, recoveries included.
//! A 404 means to the client that the sandbox is gone, and is sent for nothing else.

mod files;
mod mcp;
mod observation;
mod python;
mod resend;
mod shell;
mod transfer;

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Error, Result, limits::TIMEOUT_SECONDS};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::{observation::Observed, resend::Receipt};
use super::{Routes, steps::Steps};
use crate::{
    http::{Caller, Json, Reply},
    idempotency,
};

const TAG: &str = "openhands-v0";
const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
/// The client gives the whole run up 5 s after an action's timeout.
const LATEST_ANSWER_SECONDS: f64 = 4.5;

pub fn routes() -> Routes {
    Routes::tagged(TAG)
        .post("/execute_action", "Run a command or a cell, or read, write or edit a file", execute_action)
        .post("/upload_file", "Upload a file, or a zip to unpack, into a folder", transfer::upload)
        .get("/download_files", "Download a folder as a zip", transfer::download)
        .post("/list_files", "List a folder", transfer::list)
        .get("/vscode/connection_token", "No token: there is no editor", async |_: Caller| Json(json!({"token": null})))
        .merge(mcp::routes())
        .errors_as(error_response)
}

fn error_response(error: &Error) -> Response {
    let status = match error.code {
        Code::Unauthorized => 403,
        Code::MalformedJson => 422,
        Code::Unsupported => 500,
        Code::NotFound => 404,
        code if code.meaning().http_status == 404 => 400,
        code => code.meaning().http_status,
    };
    detailed(status, error)
}

/// The error body of both of V0's protocols.
pub fn detailed(status: u16, error: &Error) -> Response {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, Json(json!({"detail": error.detail, "code": error.code}))).into_response()
}

#[derive(Deserialize)]
struct Envelope {
    action: Event,
}

#[derive(Deserialize)]
struct Event {
    action: String,
    #[serde(default)]
    args: serde_json::Map<String, Value>,
    timeout: Option<f64>,
    /// Only an agent's actions have one.
    id: Option<i64>,
}

fn parse<T: DeserializeOwned>(within: &str, value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|fault| Code::InvalidRequest.because(format!("{within}: {fault}")))
}

async fn execute_action(caller: Caller, Json(body): Json<Value>) -> Reply<Json<Observed>> {
    let fingerprint = idempotency::digest(&body);
    let event = parse::<Envelope>("the body", body)?.action;
    let timeout = event.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(0.0, TIMEOUT_SECONDS);
    let patience = Duration::from_secs_f64(timeout + LATEST_ANSWER_SECONDS);
    let mut steps = Steps::new(caller.app.clone(), caller.addressed_runtime().await?, None);
    let receipt = Receipt::take(&mut steps, fingerprint, event.id.is_some_and(|id| id >= 0), patience).await?;
    let observed = tokio::time::timeout(patience, obey(&mut steps, event, timeout)).await.unwrap_or_else(|_| {
        let late = "The sandbox did not answer in time; it may be restarting. The action was accepted and may still \
                    take effect, so check before sending it again.";
        Ok(Observed::error(format!("{}{late}", steps.notice)))
    });
    // After these the action is still pending, and the client's next try must join it.
    let pending = [Code::ShuttingDown, Code::EngineUnavailable, Code::StoreFailed];
    if !observed.as_ref().is_err_and(|error| pending.contains(&error.code)) {
        receipt.delivered(&steps.app).await;
    }
    Ok(Json(observed?))
}

async fn obey(steps: &mut Steps, event: Event, timeout: f64) -> Result<Observed> {
    let args = Value::Object(event.args);
    match event.action.as_str() {
        "run" => shell::run(steps, parse("args", args)?, timeout).await,
        "run_ipython" => python::run(steps, parse("args", args)?, timeout).await,
        "read" => files::read(steps, parse("args", args)?).await,
        "write" => files::write(steps, parse("args", args)?).await,
        "edit" => files::edit(steps, parse("args", args)?).await,
        "browse" | "browse_interactive" => Ok(Observed::error(
            "Browsing is not supported: this sandbox has no browser. Fetch a page with `curl` or `wget` instead.",
        )),
        other => Err(Code::Unsupported.because(format!(
            "the action `{other}` is unknown; expected run, run_ipython, read, write or edit (MCP is at /mcp/sse)"
        ))),
    }
}
