//! A shell for a person, over a WebSocket. It is no action: nothing is logged, and nothing is recovered.

use axum::{
    extract::ws::{Message, WebSocket},
    http::HeaderMap,
    response::Response,
};
use futures::{Stream, StreamExt, TryStreamExt};
use lifeboat_http::{
    KeyOrTicket, Language, Path, Query, Reply, Routes, Wording, media,
    socket::{self, Upgrade},
};
use lifeboat_protocol::api::{Grant, TerminalControl, TerminalEnd};
use lifeboat_protocol::{
    Code, Result, RuntimeId,
    message::{PipeTarget, WindowSize},
};
use lifeboat_runtime::{Pipe, PipeWriter, Runtime};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;
use utoipa::IntoParams;

/// Columns or rows: more than the widest screen holds.
const MOST_CELLS: u16 = 2000;

pub fn routes() -> Routes {
    Routes::tagged("browser")
        .get("/api/runtimes/{id}/terminal", "Open a terminal (WebSocket)", open_terminal)
        .about(
            "Binary frames are the terminal's bytes, both ways. The client may send the text `{\"type\": \
             \"resize\", \"cols\": …, \"rows\": …}`. The server's last frame is the text `{\"type\": \
             \"exit\", \"exit_code\": …}` or `{\"type\": \"error\", \"code\": …, \"title\": …, \
             \"detail\": …, \"remedy\": …}`.",
        )
        .answers::<media::Messages<TerminalControl>>()
        .answers::<media::Messages<TerminalEnd>>()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Size {
    /// From 1 to 2000; 80 if absent.
    cols: Option<u16>,
    /// From 1 to 2000; 24 if absent.
    rows: Option<u16>,
}

fn window(cols: u16, rows: u16) -> Result<WindowSize> {
    match [cols, rows].iter().all(|cells| (1..=MOST_CELLS).contains(cells)) {
        true => Ok(WindowSize { cols, rows }),
        false => Err(Code::InvalidRequest.because(format!("cols, rows: each must be from 1 to {MOST_CELLS}"))),
    }
}

/// What a client's text frame asks for.
pub fn new_size(frame: &str) -> Result<WindowSize> {
    let TerminalControl::Resize { cols, rows } = serde_json::from_str(frame).map_err(|error| {
        Code::InvalidRequest.because(format!("a text frame must be a resize, and input binary: {error}"))
    })?;
    window(cols, rows)
}

async fn open_terminal(
    access: KeyOrTicket,
    Path(id): Path<RuntimeId>,
    Query(Size { cols, rows }): Query<Size>,
    headers: HeaderMap,
    upgrade: Reply<Upgrade>,
) -> Reply<Response> {
    let runtime = access.runtime(id, &Grant::Terminal { runtime_id: id })?;
    let size = window(cols.unwrap_or(80), rows.unwrap_or(24))?;
    let language = Language::of(&headers);
    // The shell starts after the upgrade, since a page cannot read why a handshake failed.
    Ok(upgrade?.0.on_upgrade(move |mut client| async move {
        let unfinished = access.app.core.shutdown.work.token();
        let ended = socket::while_serving(&access.app.core.shutdown, relay_shell(&runtime, size, &mut client)).await;
        let last_frame = match &ended {
            Ok(exit_code) => TerminalEnd::Exit { exit_code: *exit_code },
            Err(error) => {
                let Wording { title, remedy } = language.wording(error.code);
                TerminalEnd::Error {
                    code: error.code,
                    title: title.into(),
                    detail: error.detail.clone(),
                    remedy: remedy.into(),
                }
            }
        };
        let error = ended.err().map(|error| error.code);
        socket::close(client, Some(Message::text(json!(last_frame).to_string())), error, unfinished).await;
    }))
}

/// Returns the shell's exit code.
async fn relay_shell(runtime: &Runtime, size: WindowSize, client: &mut WebSocket) -> Result<Option<i32>> {
    let Pipe { mut reader, writer, .. } = runtime.open_pipe(None, PipeTarget::Terminal(size)).await?;
    let opened = Instant::now();
    let (mut screen, keyboard) = client.split();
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
