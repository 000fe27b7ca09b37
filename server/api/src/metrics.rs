//! `/metrics`

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_core::metrics;
use lifeboat_http::{Caller, Probe, Reply, Routes, media};
use lifeboat_protocol::Code;

pub fn routes() -> Routes {
    Routes::tagged("health")
        .get("/metrics", "Metrics for Prometheus", read_metrics)
        .answers::<media::OpenMetrics>()
        .probes(Probe::Metrics)
}

async fn read_metrics(caller: Caller) -> Reply<Response> {
    caller.require_server_key()?;
    let core = caller.core();
    let gauges = metrics::Gauges {
        runtimes: core.runtimes.list().iter().map(|runtime| runtime.record().status).collect(),
        unfinished_actions: core.in_flight.count(),
        spares: core.runtimes.pools.ready_in_all(),
        histories: core.runtimes.list().iter().map(|runtime| runtime.history_status()).collect(),
        commits: core.commit_totals(),
    };
    let text = metrics::render(gauges).map_err(|error| Code::Internal.because(error))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
