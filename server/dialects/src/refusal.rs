//! An error as servers that are built on FastAPI give it, which all the peers' are.

use axum::http::StatusCode;
use lifeboat_http::Json;
use lifeboat_protocol::{Code, Error};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct Refusal {
    pub detail: String,
    code: Code,
    /// The same request may succeed later, unchanged.
    retryable: bool,
}

impl Refusal {
    pub fn of(error: &Error) -> Self {
        Self { detail: error.detail.clone(), code: error.code, retryable: error.code.meaning().retryable }
    }
}

pub fn status_of(error: &Error) -> StatusCode {
    match error.code {
        Code::MalformedJson => StatusCode::UNPROCESSABLE_ENTITY,
        code => StatusCode::from_u16(code.meaning().http_status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

pub fn refuse(error: &Error) -> (StatusCode, Json<Refusal>) {
    (status_of(error), Json(Refusal::of(error)))
}
