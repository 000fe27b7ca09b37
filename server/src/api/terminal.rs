//! A shell for a person, over a WebSocket. It is no action: nothing is logged, and nothing is recovered.

use axum::{
    extract::ws::{Message, WebSocket},
    http::HeaderMap,
    response::Response,
};
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_protocol::{
    Code, Result, RuntimeId,
    message::{PipeTarget, WindowSize},
};
use lifeboat_runtime::{Pipe, PipeWriter, Runtime};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use utoipa::IntoParams;

use crate::{
    http::{
        Language, Pass, Path, Query, Reply, TicketQuery, Wording,
        socket::{self, Upgrade},
    },
    tickets::Grant,
};

/// Columns or rows: more than the widest screen holds.
const MOST_CELLS: u16 = 2000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Size {
    /// From 1 to 2000; 80 if absent.
    cols: Option<u16>,
    /// From 1 to 2000; 24 if absent.
    rows: Option<u16>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Control {
    Resize { cols: u16, rows: u16 },
}

fn window(cols: u16, rows: u16) -> Result<WindowSize> {
    match [cols, rows].iter().all(|cells| (1..=MOST_CELLS).contains(cells)) {
        true => Ok(WindowSize { cols, rows }),
        false => Err(Code::InvalidRequest.because(format!("cols, rows: each must be from 1 to {MOST_CELLS}"))),
    }
}

/// What a client's text frame asks for.
pub fn new_size(frame: &str) -> Result<WindowSize> {
    let Control::Resize { cols, rows } = serde_json::from_str(frame).map_err(|error| {
        Code::InvalidRequest.because(format!("a text frame must be a resize, and input binary: {error}"))
    })?;
    window(cols, rows)
}

/// Open a terminal (WebSocket)
///
/// Binary frames are the terminal's bytes, both ways. The client may send the text
/// `{"type": "resize", "cols": …, "rows": …}`. The server's last frame is the text `{"type": "exit", "exit_code": …}`
/// or `{"type": "error", "code": …, "title": …, "detail": …, "remedy": …}`.
#[utoipa::path(get, path = "/api/runtimes/{id}/terminal", tag = "browser",
    params(("id" = RuntimeId, Path), Size, TicketQuery),
    responses((status = SWITCHING_PROTOCOLS, description = "The WebSocket")))]
pub async fn open_terminal(
    pass: Pass,
    Path(id): Path<RuntimeId>,
    Query(Size { cols, rows }): Query<Size>,
    headers: HeaderMap,
    upgrade: Reply<Upgrade>,
) -> Reply<Response> {
    let runtime = pass.runtime(id, &Grant::Terminal { runtime_id: id })?;
    let (size, language) = (window(cols.unwrap_or(80), rows.unwrap_or(24))?, Language::of(&headers));
    // The shell starts after the upgrade, since a page cannot read why a handshake failed.
    Ok(upgrade?.0.on_upgrade(move |mut client| async move {
        let unfinished = pass.app.work.token();
        let ended = socket::while_serving(&pass.app, converse(&runtime, size, &mut client)).await;
        let last_words = match &ended {
            Ok(exit_code) => json!({"type": "exit", "exit_code": exit_code}),
            Err(error) => {
                let Wording { title, remedy } = language.wording(error.code);
                json!({"type": "error", "code": error.code, "title": title, "detail": error.detail, "remedy": remedy})
            }
        };
        let error = ended.err().map(|error| error.code);
        socket::close(client, Some(Message::text(last_words.to_string())), error, unfinished).await;
    }))
}

/// Returns the shell's exit code.
async fn converse(runtime: &Runtime, size: WindowSize, client: &mut WebSocket) -> Result<Option<i32>> {
    let Pipe { mut reader, writer, .. } = runtime.open_pipe(None, PipeTarget::Terminal(size)).await?;
    let (opened, (mut screen, keyboard)) = (Instant::now(), client.split());
    let ended = tokio::select! {
        shown = socket::relay((&mut reader).map_ok(Message::Binary), &mut screen) => shown,
        typed = take_input(keyboard, &writer) => typed,
    };
    match ended {
        Err(error) if error.code == Code::RuntimeDisconnected => {
            Err(Code::TerminalLost.because(runtime.explain_break(opened).await))
        }
        ended => ended.map(|()| reader.exit_code),
    }
}

/// Ends only with an error: the client's, or its leaving.
async fn take_input(
    mut keyboard: impl Stream<Item = Result<Message, axum::Error>> + Unpin,
    shell: &PipeWriter,
) -> Result<()> {
    let unreadable = |error| Code::InvalidRequest.because(format!("a frame could not be read: {error}"));
    while let Some(frame) = keyboard.try_next().await.map_err(unreadable)? {
        match frame {
            // If the pipe has ended, its reader says why.
            Message::Binary(typed) => _ = shell.send(&typed).await,
            Message::Text(text) => shell.resize(new_size(&text)?),
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => {}
        }
    }
    Err(Code::Cancelled.because("the client has left"))
}
