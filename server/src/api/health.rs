//! Routes that need no key.

use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    app::App,
    dialect::v1::TOOLS,
    http::{Caller, Json, Reply},
};

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
    /// The value of the label `lifeboat.instance` on this server's containers and volumes.
    instance: String,
}

fn ok(app: &App) -> Json<Health> {
    Json(Health { status: "ok", instance: app.store.instance().to_owned() })
}

#[derive(Serialize, ToSchema)]
pub struct ServerInfo {
    title: &'static str,
    version: &'static str,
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

/// The server answers.
#[utoipa::path(get, path = "/health", tag = "health", security(()), responses((status = OK, body = Health)))]
pub async fn health(State(app): State<Arc<App>>) -> Json<Health> {
    ok(&app)
}

/// The server answers. Under `/r/{id}`: that runtime exists, so an action will find or get a container.
#[utoipa::path(get, path = "/alive", tag = "health", security(()), responses((status = OK, body = Health)))]
pub async fn alive(State(app): State<Arc<App>>, request: Parts) -> Reply<Json<Health>> {
    Caller::prefixed_runtime(&request)?.map(|id| app.runtimes.get(id)).transpose()?;
    Ok(ok(&app))
}

/// The server takes new work, and its engine answers.
#[utoipa::path(get, path = "/ready", tag = "health", security(()), responses((status = OK, body = Health)))]
pub async fn ready(State(app): State<Arc<App>>) -> Reply<Json<Health>> {
    app.check_accepting()?;
    app.runtimes.engine().version().await?;
    Ok(ok(&app))
}

/// The server's version and engine.
#[utoipa::path(get, path = "/server_info", tag = "health", security(()), responses((status = OK, body = ServerInfo)))]
pub async fn server_info(State(app): State<Arc<App>>) -> Json<ServerInfo> {
    Json(ServerInfo {
        title: "Lifeboat",
        version: env!("CARGO_PKG_VERSION"),
        engine: app.runtimes.engine().name(),
        uptime: app.started.elapsed().as_secs_f64(),
        idle_time: app.flights.idle_since(app.started).elapsed().as_secs_f64(),
        resources: json!({
            "memory": own_figures("status", 1024, [("rss", "VmRSS:"), ("vms", "VmSize:")]),
            "io": own_figures("io", 1, [("read_bytes", "read_bytes:"), ("write_bytes", "write_bytes:")]),
        }),
        usable_tools: TOOLS.map(|(name, ..)| name).into(),
        capabilities: vec!["conversation_runtime_routes_v1", "idempotent_conversation_create_v1", "tool_catalog_v1"],
        docs: "/docs",
    })
}
