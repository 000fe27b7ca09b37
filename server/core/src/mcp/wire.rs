//! The two transports that we carry ourselves: lines over a pipe into the sandbox, and the older HTTP with SSE.
//!
//! Each is a task between rmcp and the server, which bounds what it reads and remembers why it ended.

use std::sync::{Arc, OnceLock, atomic::AtomicBool};

use futures::{SinkExt, StreamExt, TryStreamExt, channel::mpsc};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_runtime::Pipe;
use parking_lot::Mutex;
use reqwest::{Response, header::ACCEPT};
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ServerJsonRpcMessage};
use tokio::time::Instant;
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead},
    io::StreamReader,
    task::AbortOnDropHandle,
};

use super::streamable;
use crate::outbound::{Endpoint, describe};

/// One message from a server: room for a few screenshots.
pub const MESSAGE_BYTES: usize = 16 << 20;
/// Many servers print a banner or a stray log line. This much with no message in between is a flood.
const STRAY_BYTES: usize = 256 * 1024;

pub type Transport = (mpsc::UnboundedSender<ClientJsonRpcMessage>, mpsc::Receiver<ServerJsonRpcMessage>);

pub fn failed(why: impl std::fmt::Display) -> Error {
    Code::McpFailed.because(why)
}

/// What is known of a server's misbehaviour.
#[derive(Default)]
pub struct Health {
    /// Set before rmcp sees the end.
    pub ended: OnceLock<Error>,
    /// The latest line that was not a message, unless a message has come since.
    pub stray: Mutex<Option<String>>,
    /// Its session was replaced, and no caller has been told yet.
    pub was_renewed: AtomicBool,
    /// When its list of tools may last have changed.
    pub tools_changed: Mutex<Option<Instant>>,
}

/// Messages from the server, on their way to rmcp.
struct Inbox {
    messages: mpsc::Sender<ServerJsonRpcMessage>,
    health: Arc<Health>,
    stray_bytes: usize,
}

impl Inbox {
    async fn take(&mut self, text: &[u8]) -> Result<()> {
        if let Ok(message) = serde_json::from_slice(text) {
            // Nobody can tell which request it is about. One that knows no method is about a notification.
            if let ServerJsonRpcMessage::Error(refusal) = &message
                && refusal.id.is_none()
                && refusal.error.code != ErrorCode::METHOD_NOT_FOUND
            {
                return Err(failed(format!(
                    "it answered with an error that names no request: {}",
                    refusal.error.message
                )));
            }
            *self.health.stray.lock() = None;
            self.stray_bytes = 0;
            return self.messages.send(message).await.map_err(failed);
        }
        if !text.trim_ascii().is_empty() {
            *self.health.stray.lock() = Some(String::from_utf8_lossy(text.trim_ascii()).into_owned());
        }
        self.stray_bytes += text.len() + 1;
        if self.stray_bytes > STRAY_BYTES { Err(failed("it sent a flood of garbage")) } else { Ok(()) }
    }
}

fn carry(
    health: Arc<Health>,
    pump: impl for<'a> FnOnce(
        mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
        &'a mut Inbox,
    ) -> futures::future::BoxFuture<'a, Result<()>>
    + Send
    + 'static,
) -> (Transport, AbortOnDropHandle<()>) {
    let (to_server, outbox) = mpsc::unbounded();
    let (messages, from_server) = mpsc::channel(0);
    let task = tokio::spawn(async move {
        let mut inbox = Inbox { messages, health, stray_bytes: 0 };
        let why = pump(outbox, &mut inbox).await.err().unwrap_or_else(|| failed("it ended"));
        let _ = inbox.health.ended.set(why);
    });
    ((to_server, from_server), AbortOnDropHandle::new(task))
}

/// Dropping the task ends the process.
pub fn stdio(Pipe { reader, writer, .. }: Pipe, health: Arc<Health>) -> (Transport, AbortOnDropHandle<()>) {
    carry(health, move |mut outbox, inbox| {
        Box::pin(async move {
            let write = async {
                while let Some(message) = outbox.next().await {
                    let mut line = lifeboat_store::encode(&message)?;
                    line.push(b'\n');
                    // If the pipe has ended, the reader learns why.
                    writer.send(&line).await;
                }
                Ok(())
            };
            let read = async {
                let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MESSAGE_BYTES);
                let mut lines = FramedRead::new(StreamReader::new(reader.map_err(std::io::Error::other)), codec);
                while let Some(line) = lines.try_next().await.map_err(unreadable)? {
                    inbox.take(&line).await?;
                }
                Ok(())
            };
            tokio::select! { ended = write => ended, ended = read => ended }
        })
    })
}

fn unreadable(error: AnyDelimiterCodecError) -> Error {
    match error {
        AnyDelimiterCodecError::MaxChunkLengthExceeded => too_long(),
        AnyDelimiterCodecError::Io(error) => match error.downcast::<Error>() {
            Ok(error) if error.code == Code::RuntimeDisconnected => Code::CutOff.because(error),
            Ok(error) => failed(error),
            Err(error) => failed(error),
        },
    }
}

fn too_long() -> Error {
    failed(format!("it sent a message of more than {MESSAGE_BYTES} bytes"))
}

/// The server's stream first names the URL to post to, and then carries its messages.
pub fn sse(server: Endpoint, health: Arc<Health>) -> (Transport, AbortOnDropHandle<()>) {
    carry(health, move |mut outbox, inbox| {
        Box::pin(async move {
            let client = streamable::client()?;
            let opening = client.get(&server.url).headers(server.header_map()).header(ACCEPT, "text/event-stream");
            let response = accepted(opening.send().await)?;
            let base = response.url().clone();
            let unparsed = &Mutex::new(0);
            let bounded = response.bytes_stream().map(move |chunk| {
                let chunk = chunk.map_err(|error| failed(describe(error)))?;
                let mut unparsed = unparsed.lock();
                *unparsed += chunk.len();
                if *unparsed > MESSAGE_BYTES { Err(too_long()) } else { Ok(chunk) }
            });
            let events = sse_stream::SseStream::from_bytes_stream(bounded).map_err(failed);
            let mut events = std::pin::pin!(events.inspect(move |_| *unparsed.lock() = 0));
            let first = events.try_next().await?.filter(|event| event.event.as_deref() == Some("endpoint"));
            let endpoint = first.and_then(|event| base.join(&event.data?).ok());
            let endpoint = endpoint.filter(|endpoint| endpoint.origin() == base.origin());
            let endpoint = endpoint.ok_or_else(|| failed("its stream names no endpoint on the same host"))?;
            let write = async {
                while let Some(message) = outbox.next().await {
                    accepted(client.post(endpoint.clone()).headers(server.header_map()).json(&message).send().await)?;
                }
                Ok(())
            };
            let read = async {
                while let Some(event) = events.try_next().await? {
                    inbox.take(event.data.unwrap_or_default().as_bytes()).await?;
                }
                Ok(())
            };
            tokio::select! { ended = write => ended, ended = read => ended }
        })
    })
}

fn accepted(response: reqwest::Result<Response>) -> Result<Response> {
    let response = response.map_err(|error| failed(describe(error)))?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(failed(format!("it answered {status}"))),
    }
}
