//! A person at the terminal of a watched command. The command belongs to its shell, and not to the socket, so it can
//! be attended again after the server or the connection was lost.

use lifeboat_protocol::api::TerminalControl;
use lifeboat_protocol::api::TerminalEnd;
use std::time::Duration;

use axum::{extract::ws::Message, response::Response};
use futures::{Stream, StreamExt};
use lifeboat_http::{
    Caller, Path, Query, Reply, Routes, media,
    socket::{self, Upgrade},
};
use lifeboat_protocol::{ActionId, Code, Result, RuntimeId, message::Attendance};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::terminal::new_size;

/// The guest is asked this soon after any activity, and then half as often each time.
const QUICKEST: Duration = Duration::from_millis(5);
const SLOWEST: Duration = Duration::from_millis(100);

pub fn routes() -> Routes {
    Routes::tagged("actions")
        .get("/api/runtimes/{id}/watched/{action_id}", "Attend a watched command", attend_watched_command)
        .about(
            "A WebSocket to the terminal of a `run` with `watch`, the runtime's own or a conversation's. Binary \
             frames are the terminal's bytes, both ways, and the client may send the text \
             `{\"type\": \"resize\", \"cols\", \"rows\"}`. The server's last frame is the text \
             `{\"type\": \"ended\"}`; `poll` then gives the outcome.",
        )
        .answers::<media::Messages<TerminalControl>>()
        .answers::<media::Messages<TerminalEnd>>()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// Begin with all that the command has drawn, and not with its screen as it stands.
    #[serde(default)]
    replay: bool,
}

async fn attend_watched_command(
    caller: Caller,
    Path((id, run)): Path<(RuntimeId, ActionId)>,
    Query(start): Query<Start>,
    upgrade: Reply<Upgrade>,
) -> Reply<Response> {
    let runtime = caller.runtime(id)?;
    caller.core().shutdown.check_accepting()?;
    Ok(upgrade?.0.on_upgrade(async move |mut client| {
        let (mut screen, keyboard) = (&mut client).split();
        let unfinished = caller.core().shutdown.work.token();
        let drawings = drawings(runtime, run, start.replay.then_some(0), keyboard);
        let error = socket::while_serving(&caller.core().shutdown, socket::relay(drawings, &mut screen)).await.err();
        drop(screen);
        let last_frame = error.is_none().then(|| Message::text(json!(TerminalEnd::Ended).to_string()));
        socket::close(client, last_frame, error.map(|error| error.code), unfinished).await;
    }))
}

/// Types what `keyboard` sends, and gives what the command draws until it ends.
fn drawings(
    runtime: Runtime,
    run: ActionId,
    mut from: Option<u64>,
    mut keyboard: impl Stream<Item = Result<Message, axum::Error>> + Unpin,
) -> impl Stream<Item = Result<Message>> {
    let mut pause = QUICKEST;
    let mut size = None;
    async_stream::try_stream! {
        loop {
            let mut keys = Vec::new();
            match tokio::time::timeout(pause, keyboard.next()).await {
                Ok(Some(Ok(Message::Binary(typed)))) => {
                    keys = typed.into();
                    pause = QUICKEST;
                }
                Ok(Some(Ok(Message::Text(text)))) => size = Some(new_size(&text)?),
                Ok(Some(Ok(_))) => {}
                Ok(_) => Err(Code::Cancelled.because("the client has left"))?,
                Err(_) => pause = (pause * 2).min(SLOWEST),
            }
            let drawn = match runtime.attend(run, Attendance { from, keys, size }).await {
                Ok(Some(drawn)) => drawn,
                Err(error) if error.code != Code::NotFound => continue,
                Ok(None) | Err(_) => break,
            };
            from = Some(drawn.next);
            if !drawn.bytes.is_empty() {
                pause = QUICKEST;
                yield Message::Binary(drawn.bytes.into());
            }
            if drawn.ended {
                break;
            }
        }
    }
}
