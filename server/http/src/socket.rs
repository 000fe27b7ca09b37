//! How the native WebSockets begin, stay alive and end.

use std::time::Duration;

use axum::{
    extract::{
        FromRequestParts, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code},
    },
    http::request::Parts,
};
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
use lifeboat_core::shutdown::Shutdown;
use lifeboat_protocol::{Code, Result};
use tokio::time::{Instant, interval_at, timeout};

use crate::problem::{Problem, Reply};

/// From a client. The longest is a paste into a terminal.
const MESSAGE_BYTES: usize = 4 << 20;
/// Clients say little, and the library's default would cost each socket 128 KiB.
const READ_BYTES: usize = 4096;
/// Less than proxies let a connection idle. A ping also finds out that a client has vanished.
const PING: Duration = Duration::from_secs(20);
/// For a client to take the last frames, and again to answer them.
const CLOSE_WAIT: Duration = Duration::from_secs(30);

pub struct Upgrade(pub WebSocketUpgrade);

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let upgrade = WebSocketUpgrade::from_request_parts(parts, state).await.map_err(|rejection| {
            Code::InvalidRequest.because(format!("this route is served only as a WebSocket: {}", rejection.body_text()))
        })?;
        Ok(Self(upgrade.max_message_size(MESSAGE_BYTES).max_frame_size(MESSAGE_BYTES).read_buffer_size(READ_BYTES)))
    }
}

/// Sends `frames` to their end, taking each only when the client has room for it.
pub async fn relay(
    frames: impl Stream<Item = Result<Message>>,
    client: &mut (impl Sink<Message, Error = axum::Error> + Unpin),
) -> Result<()> {
    let mut frames = std::pin::pin!(frames);
    let mut pings = interval_at(Instant::now() + PING, PING);
    loop {
        let frame = tokio::select! {
            frame = frames.try_next() => frame?,
            _ = pings.tick() => Some(Message::Ping(Default::default())),
        };
        let Some(frame) = frame else { return Ok(()) };
        client.send(frame).await.map_err(|error| Code::Cancelled.because(error))?;
    }
}

/// Runs `work` unless the server stops first.
pub async fn while_serving<T>(shutdown: &Shutdown, work: impl Future<Output = Result<T>>) -> Result<T> {
    let stopping = || Err(Code::ShuttingDown.because("the server is stopping"));
    shutdown.draining.run_until_cancelled(work).await.unwrap_or_else(stopping)
}

/// Sends `last_frame`, then closes with the code of `error` as the reason. `sent` is dropped once they are out.
pub async fn close(mut socket: WebSocket, last_frame: Option<Message>, error: Option<Code>, sent: impl Send) {
    let code = match error {
        None => close_code::NORMAL,
        Some(Code::ShuttingDown) => close_code::AWAY,
        Some(code) if code.meaning().retryable => close_code::AGAIN,
        Some(_) => close_code::POLICY,
    };
    let reason = error.map_or("", |code| code.meaning().name).into();
    let frames = last_frame.into_iter().chain([Message::Close(Some(CloseFrame { code, reason }))]);
    let _ = timeout(CLOSE_WAIT, socket.send_all(&mut futures::stream::iter(frames.map(Ok)))).await;
    drop(sent);
    // Hanging up on unread input resets the connection, and the client may lose the last frames.
    let _ = timeout(CLOSE_WAIT, async { while let Some(Ok(_)) = socket.next().await {} }).await;
}
