//! Errors in E2B's three shapes, and the refusal of fields that we cannot honour.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use lifeboat_http::Json;
use lifeboat_protocol::{Code, Error, Result};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::refusal::status_of;

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Error)]
pub struct Refusal {
    /// The status.
    code: u16,
    message: String,
}

/// An error of Connect RPC.
#[derive(Serialize, ToSchema)]
#[schema(as = e2b::RpcError)]
pub struct RpcError {
    pub code: &'static str,
    pub message: String,
}

pub fn of_control(error: &Error) -> (StatusCode, Json<Refusal>) {
    let status = match (error.code, status_of(error)) {
        (Code::ImageUnavailable, _) => StatusCode::NOT_FOUND,
        (Code::UnknownUser, _) => StatusCode::UNAUTHORIZED,
        // To the SDK, 409 means that a sandbox is paused already.
        (Code::WrongEngine | Code::HistoryDamaged, _) => StatusCode::INTERNAL_SERVER_ERROR,
        (_, StatusCode::UNPROCESSABLE_ENTITY) => StatusCode::BAD_REQUEST,
        (_, status) => status,
    };
    (status, Json(Refusal { code: status.as_u16(), message: error.detail.clone() }))
}

/// The SDK knows a sandbox that is not running by this status and these words.
pub fn of_inside(error: &Error) -> (StatusCode, Json<Refusal>) {
    if error.code != Code::NotFound {
        return of_control(error);
    }
    let status = StatusCode::BAD_GATEWAY;
    (status, Json(Refusal { code: status.as_u16(), message: not_found(error) }))
}

pub fn of_rpc(error: &Error) -> (StatusCode, Json<RpcError>) {
    let (status, code) = match error.code {
        Code::NotFound => (StatusCode::BAD_GATEWAY, "unavailable"),
        Code::FileNotFound | Code::ProcessNotFound => (StatusCode::NOT_FOUND, "not_found"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "already_exists"),
        Code::InvalidRequest | Code::InvalidArgument | Code::MalformedJson | Code::TooLarge => {
            (StatusCode::BAD_REQUEST, "invalid_argument")
        }
        Code::IsADirectory | Code::NotADirectory | Code::NotEmpty => (StatusCode::BAD_REQUEST, "invalid_argument"),
        Code::Unauthorized | Code::Forbidden | Code::UnknownUser => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
        Code::AtCapacity => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
        Code::Unsupported => (StatusCode::NOT_IMPLEMENTED, "unimplemented"),
        Code::CutOff => (StatusCode::CONFLICT, "aborted"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
    };
    let message = if error.code == Code::NotFound { not_found(error) } else { error.detail.clone() };
    (status, Json(RpcError { code, message }))
}

fn not_found(error: &Error) -> String {
    format!("The sandbox was not found: {error}")
}

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        let (_, Json(shaped)) = of_rpc(&error);
        shaped
    }
}

/// For the fields of a request that we do not know. An empty one asks for nothing.
pub fn refuse_unknown(fields: &BTreeMap<String, Value>) -> Result<()> {
    let asks = |value: &Value| match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        Value::Bool(_) | Value::Number(_) | Value::String(_) => true,
    };
    match fields.iter().find(|(_, value)| asks(value)) {
        Some((name, _)) => Err(Code::Unsupported.because(format!("`{name:.100}` is not supported by Lifeboat"))),
        None => Ok(()),
    }
}
