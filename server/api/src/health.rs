//! Routes that need no key.

use lifeboat_protocol::api::Health;
use std::sync::Arc;

use axum::{extract::State, http::request::Parts};
use lifeboat_http::{App, Caller, Json, Probe, Reply, Routes};

pub fn routes() -> Routes {
    Routes::tagged("health")
        .get("/health", "The server answers", health)
        .public()
        .probes(Probe::Alive)
        .get(
            "/alive",
            "The server answers. Under `/r/{id}`: that runtime exists, so an action will find or get a container",
            alive,
        )
        .public()
        .probes(Probe::Alive)
        .get("/ready", "The server takes new work, its store has room, and its engine answers", ready)
        .public()
        .probes(Probe::Ready)
}

fn ok(app: &App) -> Json<Health> {
    Json(Health { status: "ok".into(), instance: app.core.instance().to_owned() })
}

async fn health(State(app): State<Arc<App>>) -> Json<Health> {
    ok(&app)
}

async fn alive(State(app): State<Arc<App>>, request: Parts) -> Reply<Json<Health>> {
    Caller::prefixed_runtime(&request)?.map(|id| app.core.runtimes.get(id)).transpose()?;
    Ok(ok(&app))
}

async fn ready(State(app): State<Arc<App>>) -> Reply<Json<Health>> {
    app.core.shutdown.check_accepting()?;
    app.core.check_room().await?;
    app.core.runtimes.engine().version().await?;
    Ok(ok(&app))
}
