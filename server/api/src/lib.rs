//! The native routes, which each module declares, and the pages that describe and use them.

mod actions;
mod agent;
mod attend;
mod checkpoints;
mod console;
mod errors;
mod files;
mod health;
mod history;
mod images;
mod log;
mod mcp;
mod metrics;
mod overview;
mod pools;
pub mod preview;
mod projects;
mod runtimes;
mod secrets;
mod streams;
mod terminal;
mod tickets;
mod usage;
mod webhooks;
mod work_done;

use std::sync::Arc;

use axum::{Router, routing::get};
use lifeboat_http::{App, Json, Problem, Routes};
use utoipa_swagger_ui::{Config, SwaggerUi};

const DOCUMENT_PATH: &str = "/openapi.json";

pub fn routes() -> Routes {
    let parts = [
        actions::routes(),
        agent::routes(),
        attend::routes(),
        checkpoints::routes(),
        errors::routes(),
        files::routes(),
        health::routes(),
        history::routes(),
        images::routes(),
        log::routes(),
        mcp::routes(),
        metrics::routes(),
        overview::routes(),
        pools::routes(),
        preview::routes(),
        projects::routes(),
        runtimes::routes(),
        secrets::routes(),
        streams::routes(),
        terminal::routes(),
        tickets::routes(),
        usage::routes(),
        webhooks::routes(),
        work_done::routes(),
    ];
    parts.into_iter().fold(Routes::default(), Routes::merge).named_after_handlers()
}

/// Serves `routes`, their OpenAPI document, and the console.
pub fn router(routes: Routes) -> Router<Arc<App>> {
    let (router, document) = routes.split();
    let document = Arc::new(document);
    let read_document = async move || document.to_json().map(Json).map_err(Problem::from);
    router
        .route(DOCUMENT_PATH, get(read_document))
        .merge(SwaggerUi::new("/docs").config(Config::from(DOCUMENT_PATH)))
        .merge(console::router())
}
