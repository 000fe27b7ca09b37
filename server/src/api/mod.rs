//! The native routes. The router and the OpenAPI document come from the one list here.

mod actions;
mod attend;
mod checkpoints;
mod conversations;
mod errors;
mod files;
mod health;
mod images;
mod log;
mod mcp;
mod metrics;
mod overview;
mod page;
mod runtimes;
mod secrets;
mod terminal;
mod tickets;
mod usage;

use std::sync::Arc;

use axum::Router;
use lifeboat_protocol::observation::Live;
use utoipa::{
    OpenApi,
    openapi::{
        self, Components, Content, Ref, RefOr, ResponseBuilder, Schema,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::{router::OpenApiRouter, routes};
use utoipa_swagger_ui::SwaggerUi;

use crate::{app::App, dialect, http::ProblemBody};

#[derive(OpenApi)]
#[openapi(
    info(title = "Lifeboat", description = "Conversations and actions in containers that may fail at any instant."),
    paths(crate::preview::intercept),
    components(schemas(ProblemBody, Live)),
    security(("key" = [])),
)]
struct Document;

pub fn router() -> Router<Arc<App>> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(health::health))
        .routes(routes!(health::alive))
        .routes(routes!(health::ready))
        .routes(routes!(health::server_info))
        .routes(routes!(metrics::read_metrics))
        .routes(routes!(runtimes::create_runtime, runtimes::list_runtimes, runtimes::delete_runtimes))
        .routes(routes!(runtimes::get_runtime, runtimes::delete_runtime))
        .routes(routes!(runtimes::migrate_runtime))
        .routes(routes!(runtimes::get_pool))
        .routes(routes!(overview::read_overview))
        .routes(routes!(actions::run_in_addressed_runtime))
        .routes(routes!(actions::run_in_runtime))
        .routes(routes!(actions::get_runtime_action, actions::cancel_runtime_action))
        .routes(routes!(files::download_file, files::upload_file))
        .routes(routes!(files::download_archive, files::upload_archive))
        .routes(routes!(files::list_folder))
        .routes(routes!(checkpoints::take_checkpoint))
        .routes(routes!(checkpoints::list_checkpoints))
        .routes(routes!(checkpoints::get_checkpoint, checkpoints::delete_checkpoint))
        .routes(routes!(images::build_image, images::get_image))
        .routes(routes!(images::pull_image, images::get_pull))
        .routes(routes!(attend::attend_watched_command))
        .routes(routes!(runtimes::get_addressed_runtime))
        .routes(routes!(conversations::create_conversation, conversations::list_conversations))
        .routes(routes!(conversations::get_conversation, conversations::delete_conversation))
        .routes(routes!(log::read_log))
        .routes(routes!(actions::run_in_conversation))
        .routes(routes!(actions::get_conversation_action, actions::cancel_conversation_action))
        .routes(routes!(log::follow_log))
        .routes(routes!(terminal::open_terminal))
        .routes(routes!(tickets::create_ticket))
        .routes(routes!(usage::list_usage))
        .routes(routes!(errors::list_errors))
        .merge(dialect::router())
        .routes(routes!(mcp::get_runtime_mcp_servers, mcp::put_runtime_mcp_servers))
        .routes(routes!(mcp::get_conversation_mcp_servers, mcp::put_conversation_mcp_servers))
        .routes(routes!(secrets::set_runtime_secrets, secrets::list_runtime_secrets))
        .routes(routes!(secrets::set_conversation_secrets, secrets::list_conversation_secrets))
        .split_for_parts();
    describe_what_all_share(&mut document);
    document.components.iter_mut().for_each(join_kinds_to_their_fields);
    router.merge(SwaggerUi::new("/docs").url("/openapi.json", document)).merge(crate::console::router())
}

/// Any route can answer with a problem, and takes the key as a bearer token.
fn describe_what_all_share(document: &mut openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer);
    let problem = ResponseBuilder::new()
        .description("An error; see docs/errors.md")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for item in document.paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.entry("default".into()).or_insert_with(|| problem.clone().into());
        }
    }
}

/// utoipa describes an action as all of its fields, which refuse any other, and its `kind`. No value is both.
fn join_kinds_to_their_fields(Components { schemas, .. }: &mut Components) {
    let joined = |variant: &RefOr<Schema>| {
        let RefOr::T(Schema::AllOf(all)) = variant else { return None };
        let [RefOr::Ref(fields), RefOr::T(Schema::Object(kind))] = &all.items[..] else { return None };
        let name = fields.ref_location.rsplit('/').next()?;
        let RefOr::T(Schema::Object(fields)) = schemas.get(name)? else { return None };
        let mut action = fields.clone();
        action.properties = kind.properties.clone().into_iter().chain(action.properties).collect();
        action.required.extend(kind.required.clone());
        (action.title, action.description) = (Some(name.to_owned()), all.description.clone());
        Some(RefOr::T(Schema::Object(action)))
    };
    if let Some(RefOr::T(Schema::OneOf(mut actions))) = schemas.get("Action").cloned() {
        actions.items = actions.items.into_iter().map(|variant| joined(&variant).unwrap_or(variant)).collect();
        schemas.insert("Action".into(), RefOr::T(Schema::OneOf(actions)));
    }
}
