//! Routes that need no key.

use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    app::App,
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
    })
}
