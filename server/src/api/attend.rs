//! A person at the terminal of a watched command. The command belongs to its shell, and not to the socket, so it can
//! be attended again after the server or the connection was lost.

use std::time::Duration;

use axum::{
    extract::ws::{Message, WebSocket, WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    response::Response,
};
use lifeboat_protocol::{ActionId, Code, RuntimeId, message::Attendance};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::http::{Caller, Path, Query, Reply};

/// The guest is asked this soon after any activity, and then half as often each time.
const QUICKEST: Duration = Duration::from_millis(5);
const SLOWEST: Duration = Duration::from_millis(100);
/// A long paste.
const FRAME_BYTES: usize = 1 << 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// Begin with all that the command has drawn, and not with its screen as it stands.
    #[serde(default)]
    replay: bool,
}

#[derive(Deserialize)]
struct Resize {
    cols: u16,
    rows: u16,
}

/// Attend a watched command
///
/// A WebSocket to the terminal of a `run` with `watch`, the runtime's own or a conversation's. Binary frames are the
/// terminal's bytes, both ways, and the client may send the text `{"type": "resize", "cols", "rows"}`. The server's
/// last frame is the text `{"type": "ended"}`; `poll` then gives the outcome.
#[utoipa::path(get, path = "/api/runtimes/{id}/watched/{action_id}", tag = "actions",
    params(("id" = RuntimeId, Path), ("action_id" = ActionId, Path), Start), responses((status = SWITCHING_PROTOCOLS)))]
pub async fn attend_watched_command(
    caller: Caller,
    Path((id, run)): Path<(RuntimeId, ActionId)>,
    Query(start): Query<Start>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Reply<Response> {
    let runtime = caller.runtime(id)?;
    caller.app.check_accepting()?;
    let upgrade = upgrade.map_err(|rejection| Code::InvalidRequest.because(rejection.body_text()))?;
    Ok(upgrade.max_message_size(FRAME_BYTES).on_upgrade(async move |socket| {
        caller.app.draining.run_until_cancelled(relay(socket, runtime, run, start.replay.then_some(0))).await;
    }))
}

async fn relay(mut socket: WebSocket, runtime: Runtime, run: ActionId, mut from: Option<u64>) -> Option<()> {
    let (mut pause, mut size) = (QUICKEST, None);
    loop {
        let mut keys = Vec::new();
        match tokio::time::timeout(pause, socket.recv()).await {
            Ok(message) => match message?.ok()? {
                Message::Binary(typed) => keys = typed.into(),
                Message::Text(text) => {
                    size = serde_json::from_str(&text).ok().map(|Resize { cols, rows }| (cols, rows))
                }
                Message::Ping(_) | Message::Pong(_) | Message::Close(_) => {}
            },
            Err(_) => pause = (pause * 2).min(SLOWEST),
        }
        if !keys.is_empty() {
            pause = QUICKEST;
        }
        let drawn = match runtime.attend(run, Attendance { from, keys, size }).await {
            Ok(Some(drawn)) => drawn,
            Err(error) if error.code != Code::NotFound => continue,
            Ok(None) | Err(_) => break,
        };
        from = Some(drawn.next);
        if !drawn.bytes.is_empty() {
            pause = QUICKEST;
            socket.send(Message::Binary(drawn.bytes.into())).await.ok()?;
        }
        if drawn.ended {
            break;
        }
    }
    socket.send(Message::text(r#"{"type":"ended"}"#)).await.ok()
}
