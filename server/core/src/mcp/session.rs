//! One live connection to an MCP server. Dropping it ends a stdio server's process.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{Code, Error, Result, Scope, action::Mcp, message::PipeTarget};
use lifeboat_runtime::Runtime;
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig, ErrorCode, Implementation,
        ListToolsRequest, PaginatedRequestParams, PingRequest, ProtocolVersion, RequestId, ServerResult,
    },
    service::{
        ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions,
        RunningService,
    },
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    config::Transport,
    streamable,
    wire::{self, Health, failed},
};

/// After a call was given up, a server that answers a ping this soon is kept, with its state.
const PING: Duration = Duration::from_secs(1);
/// Of a list of tools. With [`wire::MESSAGE_BYTES`] it bounds what a server can make us hold.
const TOOL_PAGES: usize = 32;

/// Why a request has no result.
pub enum Failure {
    /// The server never got it, or said that it would not carry it out.
    Refused(Error),
    /// The server may have carried it out.
    AnswerLost(Error),
}

pub struct Session {
    service: RunningService<RoleClient, Listener>,
    health: Arc<Health>,
    _wire: Option<AbortOnDropHandle<()>>,
}

/// Our side of a session.
struct Listener {
    config: ClientConfig,
    health: Arc<Health>,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        self.config.clone()
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        *self.health.tools_changed.lock() = Some(Instant::now());
    }
}

/// Why a session did not begin.
enum Refusal {
    /// The server may speak only the current revision, which has no `initialize`.
    OfInitialize {
        error: Error,
        is_certain: bool,
    },
    /// It may speak only the transport that streamable HTTP replaced.
    OfPost(Error),
    Other(Error),
}

impl Refusal {
    fn of(error: ClientInitializeError, health: &Health) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(refusal) => Self::OfInitialize {
                is_certain: refusal.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
                error: failed(format!("it refused to begin: {}", refusal.message)),
            },
            ClientInitializeError::TransportError { error, .. } if has_status(&error, &["400", "404", "405"]) => {
                Self::OfPost(explain(health, error))
            }
            error => Self::Other(explain(health, error)),
        }
    }

    fn into_error(self) -> Error {
        let (Self::OfInitialize { error, .. } | Self::OfPost(error) | Self::Other(error)) = self;
        error
    }
}

/// For an error of the sandbox's, at a server's start.
pub fn not_started(error: Error) -> Error {
    match error.code {
        Code::RuntimeDisconnected => Code::CutOff.because(error),
        _ => failed(format!("it could not be started: {error}")),
    }
}

impl Session {
    /// `health` is the caller's, so that it can tell why a start that it gave up on was stuck.
    ///
    /// The older revisions are tried first, since some of their servers die of a request that they do not know.
    pub async fn open(runtime: &Runtime, scope: Scope, transport: &Transport, health: Arc<Health>) -> Result<Self> {
        let begin = |transport, mode| Self::begin(runtime, scope, transport, mode, Arc::default());
        match Self::begin(runtime, scope, transport.clone(), ClientLifecycleMode::Initialize, health).await {
            Err(Refusal::OfInitialize { error, is_certain }) => {
                let current = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
                begin(transport.clone(), current)
                    .await
                    .map_err(|next| if is_certain { next.into_error() } else { error })
            }
            Err(Refusal::OfPost(error)) if let Transport::Http(endpoint) = transport => {
                begin(Transport::Sse(endpoint.clone()), ClientLifecycleMode::Initialize).await.map_err(|_| error)
            }
            begun => begun.map_err(Refusal::into_error),
        }
    }

    async fn begin(
        runtime: &Runtime,
        scope: Scope,
        transport: Transport,
        mode: ClientLifecycleMode,
        health: Arc<Health>,
    ) -> Result<Self, Refusal> {
        let mut config =
            ClientConfig::new(Default::default(), Implementation::new("lifeboat", env!("CARGO_PKG_VERSION")));
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let client = Listener { config, health: health.clone() };
        let (transport, wire) = match transport {
            Transport::Stdio { argv, env, cwd } => {
                let pipe = runtime.open_pipe(scope, PipeTarget::Process { argv, env, cwd, activated: true }).await;
                wire::stdio(pipe.map_err(|error| Refusal::Other(not_started(error)))?, health.clone())
            }
            Transport::Sse(server) => wire::sse(server, health.clone()),
            Transport::Http(server) => {
                let transport = streamable::transport(&server, health.clone()).map_err(Refusal::Other)?;
                let service = client.serve_with_lifecycle(transport, mode).await;
                return Ok(Self {
                    service: service.map_err(|error| Refusal::of(error, &health))?,
                    health,
                    _wire: None,
                });
            }
        };
        let service = client.serve_with_lifecycle(transport, mode).await;
        Ok(Self { service: service.map_err(|error| Refusal::of(error, &health))?, health, _wire: Some(wire) })
    }

    pub fn health(&self) -> &Arc<Health> {
        &self.health
    }

    pub fn is_open(&self) -> bool {
        self.health.ended.get().is_none() && !self.service.is_transport_closed()
    }

    pub async fn responds(&self) -> bool {
        let ping = self.service.send_request(PingRequest::default().into());
        matches!(timeout(PING, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_))))
    }

    /// A page that rmcp has no type for, as when a tool has a field of a later revision, is taken as it is.
    pub async fn tools(&self) -> Result<Vec<Value>, Failure> {
        let mut tools = Vec::new();
        let mut cursor = None;
        for _ in 0..TOOL_PAGES {
            let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let mut page = match self.service.send_request(request.into()).await {
                // It has only resources or prompts.
                Err(ServiceError::McpError(refusal)) if refusal.code == ErrorCode::METHOD_NOT_FOUND => {
                    return Ok(tools);
                }
                page => json!(page.map_err(|error| self.explain(error))?),
            };
            let listed = page.get_mut("tools").and_then(Value::as_array_mut);
            tools.append(listed.ok_or_else(|| Failure::Refused(failed("its answer is not a list of tools")))?);
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(str::to_owned);
            if cursor.is_none() {
                return Ok(tools);
            }
        }
        Err(Failure::Refused(failed(format!("its list of tools has more than {TOOL_PAGES} pages"))))
    }

    /// If this is dropped, the server is told to stop.
    pub async fn call(&self, Mcp { tool, arguments, .. }: &Mcp) -> Result<Value, Failure> {
        let params = CallToolRequestParams::new(tool.clone()).with_arguments(arguments.clone().into_iter().collect());
        let request = CallToolRequest::new(params).into();
        let queued = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let sent = queued.map_err(|error| Failure::Refused(explain(&self.health, error)))?;
        let mut unanswered = Unanswered { peer: sent.peer.clone(), request: Some(sent.id.clone()) };
        let answer = sent.await_response().await;
        unanswered.request = None;
        // A call is what usually changes the list, and the news of that may come after the call's answer.
        if self.service.peer_info().is_some_and(|info| json!(info.capabilities)["tools"]["listChanged"] == true) {
            *self.health.tools_changed.lock() = Some(Instant::now());
        }
        match answer.map_err(|error| self.explain(error))? {
            ServerResult::CallToolResult(result) => Ok(json!(result)),
            // It has a kind of content that rmcp does not know.
            ServerResult::CustomResult(result) if result.0["content"].is_array() => Ok(result.0),
            ServerResult::InputRequiredResult(_) => {
                Err(Failure::Refused(failed("the tool asks its caller for more input, which is not supported")))
            }
            _ => Err(Failure::AnswerLost(failed("its answer is not a tool's result"))),
        }
    }

    fn explain(&self, error: ServiceError) -> Failure {
        match error {
            ServiceError::McpError(refusal) => {
                Failure::Refused(failed(format!("it refused the request: {}", refusal.message)))
            }
            error if was_turned_away(&error) => Failure::Refused(explain(&self.health, error)),
            error => Failure::AnswerLost(explain(&self.health, error)),
        }
    }
}

/// Whether an HTTP request provably did nothing. A gateway's 5xx proves nothing, nor does a connection that broke.
fn was_turned_away(error: &ServiceError) -> bool {
    let ServiceError::TransportSend(transport) = error else { return false };
    match transport.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => error.is_connect(),
        Some(StreamableHttpError::HttpStatus(error)) => error.status < 500,
        Some(StreamableHttpError::AuthRequired(_) | StreamableHttpError::InsufficientScope(_)) => true,
        _ => has_status(transport, &["3", "4"]),
    }
}

/// Whether the status starts with one of these. rmcp gives most of them only as text.
fn has_status(error: &DynamicTransportError, starts: &[&str]) -> bool {
    let Some(StreamableHttpError::<reqwest::Error>::UnexpectedServerResponse(answer)) = error.error.downcast_ref()
    else {
        return false;
    };
    answer.strip_prefix("HTTP ").is_some_and(|status| starts.iter().any(|start| status.starts_with(start)))
}

/// rmcp knows only that the transport closed; the wire knows why.
fn explain(health: &Health, error: impl std::error::Error + 'static) -> Error {
    health.ended.get().cloned().unwrap_or_else(|| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        failed(causes.last().map(ToString::to_string).unwrap_or_default())
    })
}

/// Tells the server to stop work on a request that nobody waits for any more.
struct Unanswered {
    peer: Peer<RoleClient>,
    request: Option<RequestId>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(id) = self.request.take() {
            let peer = self.peer.clone();
            let cancellation = CancelledNotificationParam::new(Some(id), None);
            tokio::spawn(async move { timeout(PING, peer.notify_cancelled(cancellation)).await });
        }
    }
}
