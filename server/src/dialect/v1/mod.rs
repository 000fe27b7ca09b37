//! The protocol of the OpenHands agent server (V1), as `openhands-sdk` 1.58.2 and its front-ends speak it.

mod conversations;
mod handshake;
mod settings;
mod unsupported;
mod workspace;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Error};
use serde_json::{Value, json};

pub use self::{
    conversations::{ConversationInfo, Detail, SendMessage, batch_of_conversations, unsealed},
    settings::TOOLS,
    unsupported::refusal,
    workspace::CommandNews,
};
use super::Routes;
use crate::http::Json;

pub const TAG: &str = "openhands-v1";

pub fn routes() -> Routes {
    let mut routes = Routes::tagged(TAG);
    routes = routes.merge(conversations::routes()).merge(workspace::routes()).merge(settings::routes());
    routes.errors_as(error_response)
}

/// The answer to a command that has nothing else to say.
pub fn success() -> Json<Value> {
    Json(json!({"success": true}))
}

fn error_response(error: &Error) -> Response {
    let meaning = error.code.meaning();
    let (status, detail) = match error.code {
        Code::Unauthorized => (meaning.http_status, "Unauthorized"),
        Code::MalformedJson => (StatusCode::UNPROCESSABLE_ENTITY.as_u16(), error.detail.as_str()),
        _ => (meaning.http_status, error.detail.as_str()),
    };
    let body = json!({"detail": detail, "code": error.code, "retryable": meaning.retryable});
    (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body)).into_response()
}
