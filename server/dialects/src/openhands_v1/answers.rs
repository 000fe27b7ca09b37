//! What all of the dialect's routes answer alike.

use axum::http::StatusCode;
use lifeboat_http::{Json, Success};
use lifeboat_protocol::{Code, Error};

use crate::refusal::{self, Refusal};

pub const TAG: &str = "openhands-v1";

pub fn success() -> Json<Success> {
    Json(Success { success: true })
}

pub fn refuse(error: &Error) -> (StatusCode, Json<Refusal>) {
    let (status, Json(mut refusal)) = refusal::refuse(error);
    if error.code == Code::Unauthorized {
        refusal.detail = "Unauthorized".into();
    }
    (status, Json(refusal))
}
