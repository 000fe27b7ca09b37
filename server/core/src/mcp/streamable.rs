//! Streamable HTTP, which rmcp carries. This stands between it and the server, to see what it would hide or wait out.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::stream::BoxStream;
use lifeboat_protocol::Result;
use reqwest::{
    Client, StatusCode,
    header::{HeaderName, HeaderValue},
    redirect::{Attempt, Policy},
};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, ErrorCode, ServerJsonRpcMessage},
    transport::{
        StreamableHttpClientTransport,
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
            StreamableHttpPostResponse, StreamableHttpResponseLimits,
        },
    },
};
use sse_stream::Sse;

use super::wire::{Health, MESSAGE_BYTES, failed};
use crate::outbound::{Endpoint, describe};

const REDIRECTS: usize = 5;

type Headers = HashMap<HeaderName, HeaderValue>;
type Answer<T> = Result<T, StreamableHttpError<reqwest::Error>>;

/// Follows a redirect that keeps the request as it is, within its origin, as from `/mcp` to `/mcp/`.
pub fn client() -> Result<Client> {
    fn decide(attempt: Attempt) -> reqwest::redirect::Action {
        let keeps_request = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
        if keeps_request && stays && attempt.previous().len() <= REDIRECTS { attempt.follow() } else { attempt.stop() }
    }
    static CLIENT: LazyLock<Result<Client, String>> =
        LazyLock::new(|| Client::builder().redirect(Policy::custom(decide)).build().map_err(describe));
    CLIENT.clone().map_err(failed)
}

pub fn transport(server: &Endpoint, health: Arc<Health>) -> Result<StreamableHttpClientTransport<Watchful>> {
    let headers = server.header_map().into_iter().filter_map(|(name, value)| Some((name?, value)));
    let config = StreamableHttpClientTransportConfig::with_uri(server.url.as_str())
        .custom_headers(headers.collect())
        .max_sse_event_size(MESSAGE_BYTES)
        .max_json_response_size(MESSAGE_BYTES);
    let client = Watchful { client: client()?, health, has_begun: Arc::default() };
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

#[derive(Clone)]
pub struct Watchful {
    client: Client,
    health: Arc<Health>,
    has_begun: Arc<AtomicBool>,
}

impl StreamableHttpClient for Watchful {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<StreamableHttpPostResponse> {
        self.post_message_with_response_limits(uri, message, session, token, headers, Default::default()).await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Answer<StreamableHttpPostResponse> {
        let request = if let ClientJsonRpcMessage::Request(request) = &message { Some(request) } else { None };
        let begins = request.is_some_and(|request| matches!(request.request, ClientRequest::InitializeRequest(_)));
        // rmcp begins a new session by itself when the server has forgotten the last.
        if begins && self.has_begun.swap(true, Ordering::Relaxed) {
            self.health.was_renewed.store(true, Ordering::Relaxed);
        }
        let id = request.map(|request| request.id.clone());
        let in_session = session.is_some();
        let mut answer =
            self.client.post_message_with_response_limits(uri, message, session, token, headers, limits).await?;
        // An error with no id answers this request all the same. Servers send one when they do not know the session.
        if let StreamableHttpPostResponse::Json(ServerJsonRpcMessage::Error(refusal), _) = &mut answer
            && refusal.id.is_none()
        {
            let message = &refusal.error.message;
            if refusal.error.code == ErrorCode::INTERNAL_ERROR {
                return Err(StreamableHttpError::UnexpectedServerResponse(format!("it broke down: {message}").into()));
            }
            if in_session && id.is_some() {
                let _ = self.health.ended.set(failed(format!("it refused the request: {message}")));
            }
            refusal.id = id;
        }
        Ok(answer)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<()> {
        self.client.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        after: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Answer<BoxStream<'static, Result<Sse, SseError>>> {
        self.client.get_stream_with_max_sse_event_size(uri, session, after, token, headers, MESSAGE_BYTES).await
    }
}
