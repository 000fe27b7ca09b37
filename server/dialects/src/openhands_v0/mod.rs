//! The action server of OpenHands V0, as the `ActionExecutionClient` of openhands-ai 0.62.0 speaks to it.
//!
//! Only a 200 with an observation lets its agent go on, so whatever a model can act on is one, recoveries included.
//! A 404 means to the client that the sandbox is gone, and is sent for nothing else.

mod browse;
mod browser_calls;
mod execute;
mod files;
mod mcp;
mod observation;
mod python;
mod request;
mod resend;
mod shell;
mod transfer;

use axum::http::StatusCode;
use lifeboat_http::{
    Caller, Json, Repeat, Routes,
    media::{Empty, EventStream, Multipart, Zip},
};
use lifeboat_protocol::{Code, Error};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    form::OneFile,
    refusal::{self, Refusal},
};

pub fn routes() -> Routes {
    Routes::tagged("openhands-v0")
        .post("/execute_action", "Run a command or a cell, or read, write or edit a file", execute::execute_action)
        .takes::<Json<request::Envelope>>()
        .post("/upload_file", "Upload a file, or a zip to unpack, into a folder", transfer::upload)
        .takes::<Multipart<OneFile>>()
        .get("/download_files", "Download a folder as a zip", transfer::download)
        .answers::<Zip>()
        .post("/list_files", "List a folder", transfer::list)
        .repeats(Repeat::Freely)
        .get("/vscode/connection_token", "No token: there is no editor", editor_token)
        .post("/update_mcp_server", "Replace the runtime's stdio MCP servers", mcp::update)
        .get("/mcp/sse", "Open an MCP stream", mcp::open)
        .answers::<EventStream>()
        .post("/mcp/messages/", "Send an MCP message", mcp::post)
        .answers::<Empty<202>>()
        .sharing(resend::LastAnswers::default())
        .sharing(mcp::Streams::default())
        .errors_as(refuse)
}

#[derive(Serialize, ToSchema)]
#[schema(as = v0::EditorToken)]
struct EditorToken {
    token: Option<String>,
}

async fn editor_token(_: Caller) -> Json<EditorToken> {
    Json(EditorToken { token: None })
}

fn refuse(error: &Error) -> (StatusCode, Json<Refusal>) {
    let status = match (error.code, refusal::status_of(error)) {
        (Code::Unauthorized, _) => StatusCode::FORBIDDEN,
        (Code::Unsupported, _) => StatusCode::INTERNAL_SERVER_ERROR,
        (Code::NotFound, _) => StatusCode::NOT_FOUND,
        (_, StatusCode::NOT_FOUND) => StatusCode::BAD_REQUEST,
        (_, usual) => usual,
    };
    (status, Json(Refusal::of(error)))
}
