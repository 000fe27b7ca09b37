//! The runtime's MCP servers, offered as one over MCP's HTTP+SSE transport.
//!
//! A client opens a stream, posts its messages to the address in the stream's first event, and reads the answers from
//! the stream. It does so anew for each call, so a stream holds no state.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    sync::Arc,
};

use axum::{
    Extension,
    http::StatusCode,
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{StreamExt, future::join_all, stream};
use lifeboat_core::{
    mcp::Servers,
    outbound::Reach,
    steps::{Steps, succeeded},
    target::Target,
    wording,
};
use lifeboat_http::{Caller, Json, Query, Reply};
use lifeboat_protocol::{
    Action, Code, Observation, Result,
    action::{Mcp, McpTools},
};
use lifeboat_runtime::Runtime;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::request::parse;
use crate::json_rpc::Message;

/// The last revision that has this transport. Tools are the same in later ones.
const PROTOCOL_VERSION: &str = "2024-11-05";
/// Calls under way and answers unread, on one stream.
const CALLS_PER_STREAM: usize = 64;
/// The client waits 60 s for `/update_mcp_server`.
const START_SECONDS: f64 = 55.0;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;

/// By id: the runtime of each open stream, and where its answers go.
pub type Streams = Arc<Mutex<HashMap<Uuid, (Runtime, mpsc::Sender<Value>)>>>;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = v0::StdioServer)]
pub struct StdioServer {
    #[serde(default, skip_serializing)]
    name: String,
    command: String,
    args: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v0::ServersUpdated)]
pub struct ServersUpdated {
    detail: &'static str,
    /// A line for each server that could not start.
    router_error_log: String,
}

/// Starts each server, so that one which cannot is reported now.
pub async fn update(caller: Caller, Json(listed): Json<Vec<StdioServer>>) -> Reply<Json<ServersUpdated>> {
    let by_name = listed.iter().map(|server| (&server.name, json!(server)));
    let servers = Servers::parse("servers", json!({"mcpServers": Value::from_iter(by_name)}), Reach::SANDBOX)?;
    let steps = Steps::new(caller.core().clone(), caller.addressed_runtime().await?, None);
    caller.core().mcp.register(&Target::runtime(steps.runtime.clone()), &servers).await?;
    let router_error_log = faults(&listings(&steps).await?);
    Ok(Json(ServersUpdated { detail: "The MCP servers were replaced.", router_error_log }))
}

pub async fn open(caller: Caller, Extension(streams): Extension<Streams>) -> Reply<Response> {
    let runtime = caller.addressed_runtime().await?;
    let id = Uuid::new_v4();
    let base = reqwest::Url::parse(&caller.base_url()).map(|url| url.path().trim_end_matches('/').to_owned());
    let endpoint = format!("{}/r/{}/mcp/messages/?session_id={}", base.unwrap_or_default(), runtime.id(), id.simple());
    let (sender, mut answers) = mpsc::channel(CALLS_PER_STREAM);
    {
        let mut streams = streams.lock();
        streams.retain(|_, (_, sender)| !sender.is_closed());
        streams.insert(id, (runtime, sender));
    }
    let answers = stream::poll_fn(move |context| answers.poll_recv(context));
    let events = stream::iter([Event::default().event("endpoint").data(endpoint)])
        .chain(answers.map(|answer: Value| Event::default().event("message").data(answer.to_string())))
        .map(Ok::<_, Infallible>)
        .take_until(caller.core().shutdown.draining.clone().cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

#[derive(Deserialize, IntoParams)]
pub struct StreamId {
    session_id: Uuid,
}

pub async fn post(
    caller: Caller,
    Extension(streams): Extension<Streams>,
    Query(id): Query<StreamId>,
    Json(message): Json<Message>,
) -> Reply<Response> {
    let stream = streams.lock().get(&id.session_id).filter(|(_, sender)| !sender.is_closed()).cloned();
    let (runtime, sender) = stream.ok_or_else(|| Code::NotFound.because("that MCP stream is not open"))?;
    caller.may_reach(runtime.id())?;
    // A notification or a response needs no answer.
    if let Message { id: Some(id), method: Some(method), params, .. } = message {
        let full = |_| Code::AtCapacity.because(format!("the stream has {CALLS_PER_STREAM} unanswered calls"));
        let slot = sender.try_reserve_owned().map_err(full)?;
        let mut steps = Steps::new(caller.core().clone(), runtime, None);
        tokio::spawn(async move {
            let stream = slot.send(match answer(&mut steps, &method, &params).await {
                Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
                Err(error) => {
                    let code = match error.code {
                        Code::Unsupported => METHOD_NOT_FOUND,
                        Code::InvalidRequest => INVALID_PARAMS,
                        _ => INTERNAL_ERROR,
                    };
                    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": error.detail}})
                }
            });
            if !stream.is_closed() {
                steps.answered();
            }
        });
    }
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn answer(steps: &mut Steps, method: &str, params: &Value) -> Result<Value> {
    match method {
        "initialize" => Ok(json!({
            "protocolVersion": PROTOCOL_VERSION,
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "Lifeboat", "version": env!("CARGO_PKG_VERSION")},
        })),
        "ping" => Ok(json!({})),
        "tools/list" => {
            Ok(json!({"tools": Value::from_iter(tools(listings(steps).await?).into_iter().map(|tool| tool.offered))}))
        }
        "tools/call" => call(steps, params).await,
        other => Err(Code::Unsupported.because(format!("`{other}` is not offered; only tools are"))),
    }
}

struct Tool {
    server: String,
    name: String,
    /// Its description, under the name that clients call it by.
    offered: Value,
}

/// A server's name, and its tools or why it has none.
type Listing = (String, Result<Vec<Value>>);

async fn listings(steps: &Steps) -> Result<Vec<Listing>> {
    let servers = steps.core.mcp.servers(steps.runtime.id(), None).await?;
    let list = async |server: String| {
        let action = Action::McpTools(McpTools { server: server.clone(), timeout: Some(START_SECONDS) });
        let tools = steps.unseen("tools", action).await.and_then(|listed| {
            succeeded(&listed)?;
            Ok(listed.result.as_ref().and_then(|result| result["tools"].as_array().cloned()).unwrap_or_default())
        });
        (server, tools)
    };
    Ok(join_all(servers.names().cloned().map(list).collect::<Vec<_>>()).await)
}

fn faults(listings: &[Listing]) -> String {
    let faults = listings.iter().filter_map(|(name, tools)| Some(format!("{name}: {}", tools.as_ref().err()?)));
    faults.collect::<Vec<_>>().join("\n")
}

/// A server that fails has none, so that the others stay usable.
fn tools(listings: Vec<Listing>) -> Vec<Tool> {
    let mut tools = Vec::new();
    let several = listings.len() > 1;
    for (server, listed) in listings {
        for mut offered in listed.unwrap_or_default() {
            let Some(name) = offered["name"].as_str().map(str::to_owned) else { continue };
            if several {
                offered["name"] = format!("{server}_{name}").into();
            }
            tools.push(Tool { server: server.clone(), name, offered });
        }
    }
    tools
}

async fn call(steps: &mut Steps, params: &Value) -> Result<Value> {
    let listings = listings(steps).await?;
    let faults = faults(&listings);
    let Some(tool) = tools(listings).into_iter().find(|tool| tool.offered["name"] == params["name"]) else {
        let missing = wording::followed_by(&format!("There is no tool {}.", params["name"]), &faults);
        return Ok(json!({"content": [text(missing)], "isError": true}));
    };
    let arguments: Option<_> = parse("arguments", params["arguments"].clone())?;
    let call = Mcp { server: tool.server, tool: tool.name, arguments: arguments.unwrap_or_default(), timeout: None };
    let mut result = tool_result(&*steps.seen("call", Action::Mcp(call)).await?);
    if let Some(content) = result["content"].as_array_mut() {
        content.splice(..0, Some(steps.take_notice()).filter(|notice| !notice.is_empty()).map(text));
    }
    Ok(result)
}

fn text(text: String) -> Value {
    json!({"type": "text", "text": text})
}

/// The server's own result, with the images that the observation keeps apart put back.
fn tool_result(outcome: &Observation) -> Value {
    let Some(mut result) = outcome.result.clone().filter(Value::is_object) else {
        let said = outcome.error.as_ref().map_or(&outcome.output, |error| &error.message);
        return json!({"content": [text(said.clone())], "isError": outcome.error.is_some()});
    };
    let blocks = result["content"].as_array_mut().into_iter().flatten();
    for (block, image) in blocks.filter(|block| block["type"] == "image").zip(&outcome.images) {
        block["data"] = image.data.as_str().into();
    }
    result
}
