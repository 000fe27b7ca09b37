//! Streams of Connect RPC. Each message is a frame: a byte of flags, its length in four, and JSON.

use std::{convert::Infallible, io, pin::pin, time::Duration};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_http::Body;
use lifeboat_protocol::{Code, Error, Result, limits::UPLOAD_BYTES};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::{codec::LengthDelimitedCodec, io::StreamReader, sync::CancellationToken};
use utoipa::ToSchema;

use super::visit::Visit;
use crate::e2b::errors::RpcError;

const MESSAGE_BYTES: usize = 16 << 20;
const END_OF_STREAM: u8 = 2;
/// In seconds, for a client that names none.
const USUAL_PING_INTERVAL: u64 = 30;

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Empty)]
pub struct Empty {}

pub fn messages<T: DeserializeOwned>(body: Body) -> Result<impl Stream<Item = Result<T>> + Send + Unpin> {
    let invalid = |fault: &dyn std::fmt::Display| {
        Code::InvalidRequest
            .because(format!("the body is not Connect frames of JSON, each of up to {MESSAGE_BYTES} bytes: {fault}"))
    };
    let bytes = StreamReader::new(body.limited(UPLOAD_BYTES)?.map_err(io::Error::other));
    let frames = LengthDelimitedCodec::builder().length_field_offset(1).max_frame_length(MESSAGE_BYTES).new_read(bytes);
    Ok(frames.map(move |frame| match frame {
        Ok(json) => serde_json::from_slice(&json).map_err(|fault| invalid(&fault)),
        Err(fault) => Err(fault.downcast::<Error>().unwrap_or_else(|fault| invalid(&fault))),
    }))
}

pub async fn only_message<T: DeserializeOwned>(body: Body) -> Result<T> {
    let mut messages = messages(body)?;
    match (messages.try_next().await?, messages.next().await) {
        (Some(message), None) => Ok(message),
        _ => Err(Code::InvalidRequest.because("the body must be one message")),
    }
}

fn frame(flags: u8, message: &impl Serialize) -> Vec<u8> {
    let json = json!(message).to_string();
    [&[flags][..], &(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
}

/// How a stream is kept open, and what ends it early.
pub struct Upkeep<T> {
    pub ping: Option<T>,
    pub interval: Duration,
    pub stopping: CancellationToken,
}

impl<T> Upkeep<T> {
    pub fn of(visit: &Visit, ping: Option<T>, stopping: &CancellationToken) -> Self {
        let seconds = visit.header("keepalive-ping-interval").and_then(|seconds| seconds.parse().ok());
        let interval = Duration::from_secs(seconds.unwrap_or(USUAL_PING_INTERVAL).clamp(1, 3600));
        Self { ping, interval, stopping: stopping.clone() }
    }

    /// An error is the stream's last word, since some clients read no other.
    pub fn answer(self, messages: impl Stream<Item = Result<T, RpcError>> + Send + 'static) -> Response
    where
        T: Serialize + Send + Sync + 'static,
    {
        let frames = async_stream::stream! {
            let mut messages = pin!(messages);
            let mut has_begun = false;
            let error = loop {
                match self.stopping.run_until_cancelled(timeout(self.interval, messages.next())).await {
                    Some(Ok(Some(Ok(message)))) => {
                        has_begun = true;
                        yield frame(0, &message);
                    }
                    Some(Ok(ending)) => break ending.and_then(Result::err),
                    // The SDK takes the first message for the start.
                    Some(Err(_)) => if let Some(ping) = self.ping.as_ref().filter(|_| has_begun) {
                        yield frame(0, ping);
                    },
                    None => break Some(Code::ShuttingDown.because("the server is stopping; connect again").into()),
                }
            };
            yield frame(END_OF_STREAM, &error.map_or(json!({}), |error| json!({"error": error})));
        };
        let body = axum::body::Body::from_stream(frames.map(Ok::<_, Infallible>));
        ([(header::CONTENT_TYPE, "application/connect+json")], body).into_response()
    }
}
