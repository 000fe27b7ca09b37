//! `/mcp`: the addressed runtime as an MCP server, over streamable HTTP.
//!
//! No session is kept, so any replica and any later server can take any request. A call's stream opens with an event
//! whose id names its action: a client that resumes from that id gets the one outcome, whatever happened meanwhile.

mod answer;
mod handler;
mod tools;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension,
    body::Body,
    http::{HeaderValue, Request, StatusCode, request::Parts},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::{StreamExt, stream};
use lifeboat_core::idempotency;
use lifeboat_http::{
    Caller, IDEMPOTENCY_KEY, Json, Repeat, Reply, Routes,
    media::{Empty, EventStream},
};
use lifeboat_protocol::{ActionId, Code, limits::JSON_BODY_BYTES};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use self::handler::{Calls, Handler};
use crate::json_rpc::Message;

const SESSION: &str = "mcp-session-id";
const REVISION: &str = "mcp-protocol-version";
/// Earlier clients take an event with no data for an error. Later ones do not resume, and hang up to cancel.
const RESUMING_REVISION: &str = "2025-11-25";
/// The official clients try twice, this far apart, which must outlast a restart.
const RESUME_AFTER_MILLISECONDS: u32 = 5000;

pub fn routes() -> Routes {
    Routes::tagged("mcp")
        .post("/mcp", "Send a message to Lifeboat's own MCP server", post)
        .takes::<Json<Message>>()
        .answers::<Json<Message>>()
        .answers::<EventStream>()
        .answers::<Empty<202>>()
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/mcp", "Resume a tool call from its Last-Event-ID", resume)
        .answers::<EventStream>()
        .sharing(Calls::default())
}

/// All that is needed to answer a call. It travels as an event's id.
#[derive(Serialize, Deserialize)]
struct ResumePoint {
    action: ActionId,
    request: Value,
}

impl ResumePoint {
    fn event(&self) -> String {
        let id = BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string());
        format!("id: {id}\nretry: {RESUME_AFTER_MILLISECONDS}\ndata:\n\n")
    }

    fn parse(id: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(id).ok()?).ok()
    }
}

async fn post(
    caller: Caller,
    Extension(calls): Extension<Calls>,
    head: Parts,
    Json(message): Json<Value>,
) -> Reply<Response> {
    let app = caller.app.clone();
    let method = message["method"].as_str();
    let request = &message["id"];
    app.core.shutdown.check_accepting()?;
    caller.addressed.map(|id| caller.runtime(id)).transpose()?;
    // A session's id only tells one client's requests from another's.
    let name = |request: &Value| Some(idempotency::digest(&(caller.confined_to, caller.header(SESSION)?, request)));
    if method == Some("notifications/cancelled") {
        calls.cancel(name(&message["params"]["requestId"])).await;
    }
    let keyed = caller.request_key(("mcp", caller.addressed, request), &message["params"])?;
    let request_key = keyed.unwrap_or_else(|| idempotency::request_key(&Uuid::new_v4(), &()));
    let revision = caller.header(REVISION).unwrap_or_default();
    let resumable = method == Some("tools/call") && revision == RESUMING_REVISION;
    let hanging_up_cancels = revision > RESUMING_REVISION;
    let name = name(request);
    let handler = Handler { caller: Arc::new(caller), calls, name, request_key, hanging_up_cancels };

    // The key is what keeps a rebound name out, so any `Host` will do.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(!resumable)
        .with_max_request_body_bytes(JSON_BODY_BYTES);
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(NeverSessionManager::default()), config);
    let mut response = service.handle(Request::from_parts(head, Body::from(message.to_string()))).await.map(Body::new);

    if method == Some("initialize")
        && let Ok(session) = HeaderValue::try_from(Uuid::new_v4().to_string())
    {
        response.headers_mut().insert(SESSION, session);
    }
    if !resumable && app.core.shutdown.halted.is_cancelled() {
        // As a status, and not a tool's error, so that a standby sends the call again.
        return Err(Code::ShuttingDown.because("the server is stopping; a tool call may still take effect").into());
    }
    if !resumable || response.status() != StatusCode::OK {
        return Ok(response);
    }
    let opening =
        stream::iter([Ok(ResumePoint { action: request_key.key.into(), request: request.clone() }.event().into())]);
    let halted = app.core.shutdown.halted.clone().cancelled_owned();
    Ok(response.map(|body| Body::from_stream(opening.chain(body.into_data_stream()).take_until(halted))))
}

async fn resume(caller: Caller) -> Reply<Response> {
    let Some(id) = caller.header("last-event-id").map(str::to_owned) else {
        return Err(Code::MethodNotAllowed.because("this MCP server sends nothing unasked; POST a message").into());
    };
    let ResumePoint { action, request } = ResumePoint::parse(&id)
        .ok_or_else(|| Code::InvalidRequest.because("Last-Event-ID: is no event of this server's"))?;
    let halted = caller.core().shutdown.halted.clone().cancelled_owned();
    let answered = async move {
        let outcome = async {
            let runtime = caller.addressed_runtime().await?.id();
            let mut watch = caller.core().actions.find(runtime, None, action).await?;
            watch.outcome().await.inspect(|_| watch.mark_told())
        };
        let mut result = answer::of(outcome.await);
        // That field is of a later revision.
        result.result_type = None;
        Event::default().data(json!({"jsonrpc": "2.0", "id": request, "result": result}).to_string())
    };
    let events = stream::iter([Event::default().id(id).comment("resumed")]).chain(stream::once(answered));
    Ok(Sse::new(events.map(Ok::<_, Infallible>).take_until(halted)).keep_alive(KeepAlive::default()).into_response())
}
