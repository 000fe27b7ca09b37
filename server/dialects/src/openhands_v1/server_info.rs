//! `/server_info`, which needs no key.

use std::sync::Arc;

use axum::extract::State;
use lifeboat_http::{App, Json, Routes};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::settings::TOOLS;

const PROTOCOL_VERSION: &str = "1.58.2";

pub fn routes() -> Routes {
    Routes::tagged("health").get("/server_info", "The server's version and engine", server_info).public()
}

#[derive(Serialize, ToSchema)]
pub struct ServerInfo {
    title: &'static str,
    /// Of the OpenHands agent server whose protocol this speaks. Its front-ends go by it.
    version: &'static str,
    lifeboat_version: &'static str,
    engine: &'static str,
    /// Seconds.
    uptime: f64,
    /// Seconds since an action was last under way, in any runtime.
    idle_time: f64,
    /// Of the server's own process, in bytes, where the system tells: `memory` and `io`.
    #[schema(value_type = Object)]
    resources: Value,
    /// The tools that an agent may name.
    usable_tools: Vec<&'static str>,
    /// Under OpenHands' names.
    capabilities: Vec<&'static str>,
    docs: &'static str,
}

/// The numbers that a file of `/proc/self` has under these labels.
fn own_figures(file: &str, unit: u64, fields: [(&str, &str); 2]) -> Option<Value> {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).ok()?;
    let figure =
        |label| text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    fields.into_iter().map(|(name, label)| figure(label).map(|figure: u64| (name, figure * unit))).collect()
}

async fn server_info(State(app): State<Arc<App>>) -> Json<ServerInfo> {
    Json(ServerInfo {
        title: "Lifeboat",
        version: PROTOCOL_VERSION,
        lifeboat_version: env!("CARGO_PKG_VERSION"),
        engine: app.core.runtimes.engine().name(),
        uptime: app.started.elapsed().as_secs_f64(),
        idle_time: app.core.in_flight.idle_since(app.started).elapsed().as_secs_f64(),
        resources: json!({
            "memory": own_figures("status", 1024, [("rss", "VmRSS:"), ("vms", "VmSize:")]),
            "io": own_figures("io", 1, [("read_bytes", "read_bytes:"), ("write_bytes", "write_bytes:")]),
        }),
        usable_tools: TOOLS.map(|(name, ..)| name).into(),
        capabilities: vec!["conversation_runtime_routes_v1", "idempotent_conversation_create_v1", "tool_catalog_v1"],
        docs: "/docs",
    })
}
