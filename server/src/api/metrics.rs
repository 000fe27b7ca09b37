//! `/metrics`

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::Code;

use crate::{
    http::{Caller, Reply},
    telemetry::metrics,
};

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "health",
    responses((status = OK, body = String, content_type = "application/openmetrics-text")))]
pub async fn read_metrics(caller: Caller) -> Reply<Response> {
    caller.require_server_key()?;
    let text = metrics::render(&caller.app).map_err(|error| Code::Internal.because(error))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
