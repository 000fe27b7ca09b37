//! How the dialect's WebSockets begin and end. A socket is accepted first, since the key may come as its first frame.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{
        Query, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code},
    },
    http::request::Parts,
};
use lifeboat_http::{App, Caller};
use lifeboat_protocol::{Code, Result, limits::COMMAND_BYTES};
use serde::{Deserialize, Serialize};

/// A socket with no key yet costs the server something, and its owner nothing.
const KEY_WAIT: Duration = Duration::from_secs(10);
/// The client gives up after these two, and reconnects after any other.
const WRONG_KEY: u16 = 4001;
const UNKNOWN: u16 = 4004;

#[derive(Deserialize)]
struct Key {
    session_api_key: Option<String>,
}

pub fn limited(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    upgrade.max_message_size(COMMAND_BYTES).max_frame_size(COMMAND_BYTES)
}

/// The key is in a header, in the query, or else in the first frame.
pub async fn admit(app: &Arc<App>, parts: &Parts, socket: &mut WebSocket) -> Result<Caller> {
    let mut key = Query::<Key>::try_from_uri(&parts.uri).ok().and_then(|query| query.0.session_api_key);
    let in_headers =
        ["x-session-api-key", "authorization", "x-api-key"].iter().any(|name| parts.headers.contains_key(*name));
    if key.is_none()
        && !in_headers
        && let Ok(Some(Ok(Message::Text(frame)))) = tokio::time::timeout(KEY_WAIT, socket.recv()).await
    {
        key = serde_json::from_str::<Key>(&frame).ok().and_then(|frame| frame.session_api_key);
    }
    Caller::authenticate(app, parts, key.as_deref())
}

pub async fn send(socket: &mut WebSocket, frame: &(impl Serialize + Sync)) -> Result<()> {
    let text = serde_json::to_string(frame).map_err(|error| Code::Internal.because(error))?;
    socket.send(Message::text(text)).await.map_err(|error| Code::Cancelled.because(error))
}

/// Tells the client why the socket ended, if it is still there.
pub async fn close(mut socket: WebSocket, ended: Result<()>) {
    let Err(error) = ended else { return };
    let code = match error.code {
        Code::Unauthorized | Code::Forbidden => WRONG_KEY,
        Code::NotFound => UNKNOWN,
        _ => close_code::AGAIN,
    };
    let _ = socket.send(Message::Close(Some(CloseFrame { code, reason: error.code.meaning().message.into() }))).await;
}
