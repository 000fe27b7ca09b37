//! The requests that reach a replica: probes, those that a peer forwards, and callers' own.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::HeaderValue,
    response::{IntoResponse, Response},
};
use lifeboat_http::{Probe, site::PreviewRequest};
use lifeboat_protocol::Code;
use tower::ServiceExt;

use crate::{
    attempt::{TERM, problem},
    buffered::{BufferedRequest, IDEMPOTENCY_KEY},
    events,
    front::{Destination, Front},
    streams,
};

pub fn service(front: Arc<Front>) -> Router {
    Router::new().fallback(receive).with_state(front)
}

async fn receive(State(front): State<Arc<Front>>, request: Request) -> Response {
    if let Some(probe) = front.routes.probe(request.method(), request.uri().path())
        && request.extensions().get::<PreviewRequest>().is_none()
    {
        return answer_probe(&front, probe, request).await;
    }
    if let Some(term) = request.headers().get(TERM).and_then(|term| term.to_str().ok()?.parse().ok()) {
        return front.serve_peer(term, request).await;
    }
    let buffered = match BufferedRequest::read(request, &front.routes, front.silence).await {
        Ok(buffered) => buffered,
        Err(error) => return problem(error),
    };
    match front.deliver(&buffered).await {
        Ok(answer) if events::is_event_stream(&answer.response) && !buffered.is_for_a_preview() => {
            events::relay(front, buffered, answer)
        }
        Ok(answer) => streams::until_gone(answer),
        Err(mut response) => {
            // The caller needs it to repeat the request safely, and may not be the one who chose it.
            let key = buffered.head.headers.get(IDEMPOTENCY_KEY);
            response.headers_mut().extend(key.map(|key| (IDEMPOTENCY_KEY, key.clone())));
            *response
        }
    }
}

/// A standby is ready during a takeover too, as it holds requests until that is over.
async fn answer_probe(front: &Front, probe: Probe, request: Request) -> Response {
    let destination = front.view.borrow().1.clone();
    let role = if matches!(destination, Destination::Here(_)) { "holder" } else { "standby" };
    let mut response = match (destination, probe) {
        (_, Probe::Ready) if front.leaving.is_cancelled() => {
            problem(Code::ShuttingDown.because("this replica is stopping"))
        }
        (Destination::Here(local), _) => local.routes.clone().oneshot(request).await.into_response(),
        (Destination::Down(error), Probe::Ready) => problem(error),
        (_, Probe::Metrics) => front.probes.metrics(&request).unwrap_or_else(problem),
        _ => front.probes.health(),
    };
    response.headers_mut().insert("lifeboat-role", HeaderValue::from_static(role));
    response
}
