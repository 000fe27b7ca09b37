//! One live connection to an MCP server. Dropping it ends a stdio server's process.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{Code, Error, Result, Scope, action::Mcp, message::PipeTarget};
use lifeboat_runtime::Runtime;
use rmcp::{
    Peer, RoleClient, ServiceError, ServiceExt,
    model::{
        CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientConfig, Implementation, PingRequest,
        ProtocolVersion, RequestId, ServerResult,
    },
    service::{PeerRequestOptions, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    config::Server,
    failed,
    wire::{self, Health, MESSAGE_BYTES},
};
use crate::remote;

/// After a call was given up, a server that answers a ping this soon is kept, with its state.
const PING: Duration = Duration::from_secs(1);
/// Of a list of tools. With [`MESSAGE_BYTES`] it bounds what a server can make us hold.
const TOOL_PAGES: usize = 32;

pub struct Session {
    service: RunningService<RoleClient, ClientConfig>,
    health: Arc<Health>,
    _wire: Option<AbortOnDropHandle<()>>,
}

impl Session {
    /// `health` is the caller's, so that it can tell why a start that it gave up on was stuck.
    pub async fn open(runtime: &Runtime, scope: Scope, server: Server, health: Arc<Health>) -> Result<Self> {
        let mut client =
            ClientConfig::new(Default::default(), Implementation::new("lifeboat", env!("CARGO_PKG_VERSION")));
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let (transport, wire) = match server {
            Server::Stdio { argv, env, cwd } => {
                let pipe = runtime.open_pipe(scope, PipeTarget::Process { argv, env, cwd }).await;
                let pipe = pipe.map_err(|error| match error.code {
                    Code::RuntimeDisconnected => Code::CutOff.because(error),
                    _ => failed(format!("it could not be started: {error}")),
                })?;
                wire::stdio(pipe, health.clone())
            }
            Server::Sse(server) => wire::sse(server, health.clone()),
            Server::Http(server) => {
                let headers = server.header_map().into_iter().filter_map(|(name, value)| Some((name?, value)));
                let config = StreamableHttpClientTransportConfig::with_uri(server.url)
                    .custom_headers(headers.collect())
                    .max_sse_event_size(MESSAGE_BYTES)
                    .max_json_response_size(MESSAGE_BYTES);
                let transport = StreamableHttpClientTransport::with_client(remote::client().map_err(failed)?, config);
                let service = client.serve(transport).await.map_err(|error| explain(&health, error))?;
                return Ok(Self { service, health, _wire: None });
            }
        };
        let service = client.serve(transport).await.map_err(|error| explain(&health, error))?;
        Ok(Self { service, health, _wire: Some(wire) })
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

    pub async fn tools(&self) -> Result<Value> {
        let tools = self.service.list_all_tools_with_max_pages(TOOL_PAGES).await;
        Ok(json!({"tools": tools.map_err(|error| self.explain(error))?.items}))
    }

    /// If this is dropped, the server is told to stop.
    pub async fn call(&self, Mcp { tool, arguments, .. }: &Mcp) -> Result<Value> {
        let params = CallToolRequestParams::new(tool.clone()).with_arguments(arguments.clone().into_iter().collect());
        let (request, options) = (CallToolRequest::new(params).into(), PeerRequestOptions::no_options());
        let sent =
            self.service.send_cancellable_request(request, options).await.map_err(|error| self.explain(error))?;
        let mut unanswered = Unanswered(sent.peer.clone(), Some(sent.id.clone()));
        let answer = sent.await_response().await;
        unanswered.1 = None;
        match answer.map_err(|error| self.explain(error))? {
            ServerResult::CallToolResult(result) => Ok(json!(result)),
            _ => Err(failed("its answer is not a tool's result")),
        }
    }

    fn explain(&self, error: ServiceError) -> Error {
        match error {
            ServiceError::McpError(refusal) => failed(format!("it refused the request: {}", refusal.message)),
            error => explain(&self.health, error),
        }
    }
}

/// rmcp knows only that the transport closed; the wire knows why.
fn explain(health: &Health, error: impl std::error::Error + 'static) -> Error {
    health.ended.get().cloned().unwrap_or_else(|| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        failed(causes.last().map(ToString::to_string).unwrap_or_default())
    })
}

struct Unanswered(Peer<RoleClient>, Option<RequestId>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(id) = self.1.take() {
            let (peer, cancellation) = (self.0.clone(), CancelledNotificationParam::new(Some(id), None));
            tokio::spawn(async move { timeout(PING, peer.notify_cancelled(cancellation)).await });
        }
    }
}
