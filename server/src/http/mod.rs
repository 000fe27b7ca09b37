//! What all routes share: the prefix that names a runtime, keys, bodies, errors and tracing.

mod caller;
pub mod edge;
mod extract;
mod language;
mod pass;
mod problem;
pub mod socket;
mod unread;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, StatusCode, Uri},
    middleware,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::Code;
use tower::{Layer, util::MapRequestLayer};
use tower_http::{
    catch_panic::CatchPanicLayer,
    request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer},
    trace::TraceLayer,
};
use tracing::Span;

pub use self::{
    caller::{Caller, sent_keys},
    extract::{Body, Json, Path, Query},
    language::{Language, Wording},
    pass::{Pass, TicketQuery},
    problem::{Problem, ProblemBody, Reply},
};
use crate::{api, app::App, preview, telemetry};

/// The `{id}` of a path that began `/r/{id}`.
#[derive(Clone)]
struct Prefix(String);

/// The `X-Request-ID` that the client itself sent. The header is filled in where it sent none.
#[derive(Clone)]
pub struct SentRequestId(pub HeaderValue);

pub fn service(app: Arc<App>) -> Router {
    let routes = api::router()
        .fallback(no_route)
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Problem::from(Code::MethodNotAllowed.because(format!("{} does not take {method}", uri.path())))
        })
        .with_state(app.clone());
    let trace = TraceLayer::new_for_http().make_span_with(span).on_request(()).on_response(log).on_failure(());
    // The prefix must be gone before routing, so this layer goes around the router and not inside it.
    let routes = Router::new()
        .fallback_service(MapRequestLayer::new(strip_prefix).layer(routes))
        .layer(middleware::from_fn_with_state(app.clone(), preview::intercept))
        .layer(CatchPanicLayer::custom(panicked));
    edge::Edge::new(&app.config)
        .around(routes)
        .layer(trace)
        .layer((SetRequestIdLayer::x_request_id(MakeRequestUuid), PropagateRequestIdLayer::x_request_id()))
        .layer(MapRequestLayer::new(note_request_id))
}

fn note_request_id(mut request: Request) -> Request {
    if let Some(id) = request.headers().get("x-request-id").filter(|id| !id.is_empty()).cloned() {
        request.extensions_mut().insert(SentRequestId(id));
    }
    request
}

async fn no_route(uri: Uri, caller: Reply<Caller>) -> Response {
    let missing = || Problem::from(Code::NotFound.because(format!("there is no route {}", uri.path()))).into_response();
    crate::dialect::v1::refusal(uri.path(), caller).unwrap_or_else(missing)
}

fn strip_prefix(mut request: Request) -> Request {
    let Some(rest) = request.uri().path_and_query().and_then(|target| target.as_str().strip_prefix("/r/")) else {
        return request;
    };
    let (id, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let prefix = Prefix(id.to_owned());
    if let Ok(uri) = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse() {
        *request.uri_mut() = uri;
        request.extensions_mut().insert(prefix);
    }
    request
}

/// Leaves out the query, where some clients put their key, and a preview's ticket.
fn span(request: &Request) -> Span {
    let id = request.headers().get("x-request-id").and_then(|id| id.to_str().ok()).unwrap_or_default();
    let path = preview::without_ticket(request.uri().path());
    let span = tracing::info_span!("request", id, method = %request.method(), path);
    telemetry::join_trace(&span, request.headers());
    span
}

fn log(response: &Response, latency: Duration, _: &Span) {
    match response.status() {
        // SWE-ReX's status for an ordinary exception, such as a missing file.
        status if status.is_server_error() && status != StatusCode::NETWORK_AUTHENTICATION_REQUIRED => {
            tracing::warn!(status = status.as_u16(), ?latency, "answered")
        }
        status => tracing::debug!(status = status.as_u16(), ?latency, "answered"),
    }
}

fn panicked(panic: Box<dyn std::any::Any + Send>) -> Response {
    let detail = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Problem::from(Code::Internal.because(detail.unwrap_or("a handler panicked"))).into_response()
}
