//! E2B's API, for its SDKs: a runtime for each sandbox, a checkpoint for each snapshot, a built image for each template.
//!
//! `control` is what a server's key opens. `inside` is what E2B serves from within a sandbox.

mod control;
mod errors;
mod inside;
mod sandbox;
mod templates;

use axum::response::{IntoResponse, Response};
use lifeboat_http::{Problem, Routes};
use lifeboat_protocol::Code;

/// What E2B has routes for below these, and we lack.
const COLLECTIONS: [&str; 5] = ["sandboxes", "secrets", "snapshots", "templates", "volumes"];

pub fn routes() -> Routes {
    control::routes().merge(templates::routes()).errors_as(errors::of_control).merge(inside::routes())
}

pub fn refusal(path: &str, unauthorized: Option<&Problem>) -> Option<Response> {
    let collection = path.split('/').find(|part| !matches!(*part, "" | "v2" | "v3"))?;
    let unsupported = || Code::Unsupported.because(format!("{path}: Lifeboat does not serve this part of E2B's API"));
    let error = unauthorized.map_or_else(unsupported, |problem| problem.error.clone());
    COLLECTIONS.contains(&collection).then(|| errors::of_control(&error).into_response())
}
