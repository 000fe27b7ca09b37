//! What all routes share: the prefix that names a runtime, keys, bodies, errors and tracing.

mod app;
pub mod browser;
mod caller;
pub mod client_rules;
pub mod connection;
pub mod e2b;
mod extract;
mod key_or_ticket;
pub mod keys;
mod language;
mod memory;
pub mod openhands;
pub mod page;
mod prefix;
mod problem;
mod routes;
mod server;
pub mod site;
pub mod socket;
pub mod tickets;
mod unread;
mod vary;

use std::{collections::HashMap, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, StatusCode, Uri},
    middleware,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::Code;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tower::{Layer, util::MapRequestLayer};
use tower_http::{
    catch_panic::CatchPanicLayer,
    request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer},
    trace::TraceLayer,
};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub use lifeboat_protocol::api::Success;

use self::client_rules::ClientRules;
pub use self::{
    app::{App, EngineKind, ModelOrigins, Settings},
    caller::{Caller, sent_keys},
    extract::{Body, Json, Path, Query},
    key_or_ticket::KeyOrTicket,
    language::{Language, Wording},
    memory::RequestMemory,
    problem::{Problem, Reply},
    routes::{
        Accepted, Created, Document, IDEMPOTENCY_KEY, Input, Operation, Output, PathValues, Probe, Repeat, RouteTable,
        Routes, Signature, media,
    },
    server::serve,
};

/// The `X-Request-ID` that the client itself sent. The header is filled in where it sent none.
#[derive(Clone)]
pub struct SentRequestId(pub HeaderValue);

/// Serves `routes` under `/r/{id}` too, in bounded memory, and answers a wrong method with a problem.
pub fn around_routes(routes: Router, settings: &Settings) -> Router {
    let routes = routes.method_not_allowed_fallback(async |method: Method, uri: Uri| {
        Problem::from(Code::MethodNotAllowed.because(format!("{} does not take {method}", uri.path())))
    });
    let bounded = middleware::from_fn_with_state(memory::Answers::new(settings.spool_dir.clone()), memory::bound);
    // The prefix must be gone before routing, so this layer goes around the router and not inside it.
    Router::new().fallback_service(MapRequestLayer::new(prefix::strip).layer(bounded.layer(routes)))
}

/// Adds what every request passes first: an id, a span, the [`ClientRules`], and an answer for a handler that panics.
pub fn service(routes: Router, client_rules: ClientRules) -> Router {
    let trace = TraceLayer::new_for_http().make_span_with(span).on_request(()).on_response(log).on_failure(());
    client_rules
        .around(routes.layer(CatchPanicLayer::custom(panicked)))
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

/// Leaves out the query, where some clients put their key, and a preview's ticket.
fn span(request: &Request) -> Span {
    let id = request.headers().get("x-request-id").and_then(|id| id.to_str().ok()).unwrap_or_default();
    let path = site::without_ticket(request.uri().path());
    let span = tracing::info_span!("request", id, method = %request.method(), path);
    if let Some(Ok(parent)) = request.headers().get("traceparent").map(HeaderValue::to_str) {
        let carrier = HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
        // It fails only where no traces are exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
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
