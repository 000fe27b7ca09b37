//! A conversation's WebSocket. Each has a task and a place in the log of its own, so a slow one holds nobody up.
//!
//! The client learns that a run is over from a whole snapshot, and heeds one only after it has read the answer to
//! its `run`. So the snapshot follows the run's last event, trails that answer, and is repeated if it was missed.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::request::Parts,
    response::Response,
};
use futures::TryStreamExt;
use lifeboat_agent::NewMessage;
use lifeboat_core::conversation::{Conversation, Feed, Snapshot};
use lifeboat_http::{App, Path, Query, Reply};
use lifeboat_protocol::{Code, ConversationId, Result, event::Event, state::ExecutionStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use utoipa::{IntoParams, ToSchema};

use super::{
    events::{SendMessage, time_bound},
    info::{ConversationInfo, Detail},
    project::{self, Projected, project, unlogged, update},
    stats::Stats,
};
use crate::openhands_v1::agent::read;
use crate::openhands_v1::handshake::{self, send};

/// Time enough for a client on a busy machine to read an answer.
const TRAIL: Duration = Duration::from_millis(50);
/// The client drops a socket that sends a larger frame.
const FRAME_BYTES: usize = 1 << 20;

#[derive(Deserialize, IntoParams)]
pub struct CatchUp {
    #[param(inline)]
    resend_mode: Option<Resend>,
    after_timestamp: Option<String>,
    #[serde(default, deserialize_with = "crate::parameters::flag")]
    resend_all: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Resend {
    All,
    Since,
}

pub async fn follow(
    State(app): State<Arc<App>>,
    Path(id): Path<ConversationId>,
    Query(catch_up): Query<CatchUp>,
    parts: Parts,
    upgrade: WebSocketUpgrade,
) -> Reply<Response> {
    // The time from which stored events are sent again; every event's is after the empty one.
    let since = match (catch_up.resend_mode, time_bound("after_timestamp", catch_up.after_timestamp.as_deref())?) {
        (Some(Resend::Since), None) => return Err(Code::InvalidRequest.because("after_timestamp: is missing").into()),
        (Some(Resend::Since), since) => since,
        (Some(Resend::All), _) => Some(String::new()),
        (None, _) => catch_up.resend_all.then(String::new),
    };
    Ok(handshake::limited(upgrade).on_upgrade(async move |mut socket| {
        let serve = async {
            let conversation = handshake::admit(&app, &parts, &mut socket).await?.conversation(id).await?;
            relay(&app, conversation, since, &mut socket).await
        };
        let stopping = || Err(Code::ShuttingDown.because("the server is stopping"));
        let ended = app.core.shutdown.draining.run_until_cancelled(serve).await.unwrap_or_else(stopping);
        handshake::close(socket, ended).await;
    }))
}

async fn relay(
    app: &Arc<App>,
    conversation: Arc<Conversation>,
    since: Option<String>,
    socket: &mut WebSocket,
) -> Result<()> {
    let control = &conversation.control;
    let mut ends = control.ends();
    let opening = conversation.snapshot();
    let mut sent = if since.is_some() { 0 } else { opening.last_seq };
    let mut feed = pin!(conversation.clone().follow(sent));
    let since = since.unwrap_or_default();
    send(socket, &full_state(app, opening)).await?;
    let mut owed = false;
    loop {
        let snapshot = conversation.snapshot();
        owed &= !control.is_active();
        // A failure is told by its status alone. Its snapshot must not linger, or it would fail the next run.
        let failed = matches!(snapshot.state.execution_status, ExecutionStatus::Error | ExecutionStatus::Stuck);
        let due = control.asked_at().filter(|_| !failed).map_or_else(Instant::now, |asked| asked + TRAIL);
        let ready = owed && sent >= snapshot.last_seq;
        if ready && due <= Instant::now() {
            owed = false;
            send(socket, &full_state(app, snapshot)).await?;
            continue;
        }
        tokio::select! {
            news = feed.try_next() => match news?.ok_or_else(|| Code::NotFound.because("the conversation was deleted"))? {
                Feed::Event { seq, json } => {
                    sent = seq;
                    for frame in frames(&conversation, lifeboat_core::conversation::decode_event(&json)?) {
                        if frame.timestamp >= since {
                            send(socket, &frame).await?;
                        }
                    }
                }
                Feed::Live(live) => {
                    if let Some(frame) = project::live(&live) {
                        send(socket, &frame).await?;
                    }
                }
            },
            _ = ends.changed() => owed = true,
            () = sleep_until(due), if ready => {}
            frame = socket.recv() => match frame {
                None | Some(Err(_) | Ok(Message::Close(_))) => return Ok(()),
                Some(Ok(Message::Text(text))) => {
                    if let Err(error) = receive(app, &conversation, &text).await {
                        let refusal = json!({"kind": "ServerErrorEvent", "source": "environment", "code": error.code, "detail": error.detail});
                        send(socket, &unlogged(refusal)).await?;
                    }
                }
                Some(Ok(_)) => {}
            },
        }
    }
}

/// An update replaces the client's `stats`. Where no snapshot will follow it, it must have the lists of calls too.
fn frames(conversation: &Conversation, event: Event) -> Vec<Projected> {
    let Snapshot { state, bills, .. } = conversation.snapshot();
    let is_last = bills.back().is_some_and(|bill| bill.place.seq == event.seq);
    let mut frames = project(event);
    if let (Some(progress), [frame]) = (&state.agent, &mut frames[..])
        && is_last
        && state.execution_status != ExecutionStatus::Running
    {
        frame.fields["value"] = json!(Stats { totals: progress.totals.clone(), bills: Some(bills) });
    }
    frames
}

fn full_state(app: &App, snapshot: Snapshot) -> Projected {
    let frame = |include_skills| {
        unlogged(update("full_state", ConversationInfo::new(app, snapshot.clone(), Detail { include_skills })))
    };
    let has_skills = snapshot.setup.as_ref().is_some_and(|setup| !setup.skills.is_null());
    let whole = has_skills.then(|| frame(true)).filter(|whole| json!(whole).to_string().len() < FRAME_BYTES);
    whole.unwrap_or_else(|| frame(false))
}

/// A frame from the client is a message, which also starts a run.
async fn receive(app: &Arc<App>, conversation: &Arc<Conversation>, text: &str) -> Result<()> {
    let frame: Value = serde_json::from_str(text).map_err(|error| Code::MalformedJson.because(error))?;
    if frame["type"] == "auth" {
        return Ok(());
    }
    let message = read::<SendMessage>("", &frame)?.into_message()?;
    app.agents.of(conversation.clone())?.send(NewMessage { run: true, ..message }).await
}
