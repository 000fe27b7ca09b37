//! The bash routes, and their socket.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::request::Parts,
    response::Response,
};
use lifeboat_core::command_history::{Command, CommandEvent, CommandHistory, CommandRequest, Stage};
use lifeboat_http::{App, Caller, Json, Path, Query, Reply, Success};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{
    bash_events::{BashEvent, id_of},
    target::{Item, Workspace},
};
use crate::{
    openhands_v1::{
        answers::success,
        handshake,
        paging::{EventIds, PAGE, SortOrder},
    },
    parameters::{flag, page_size, time},
};

/// A page ends once it holds this much output, however many events were asked for.
const PAGE_BYTES: usize = 8 << 20;
/// OpenHands' client sleeps for 0.1 s after each empty answer, so a search for one command's output waits for it. The
/// client's own patience is the command's timeout, of which the wait takes a quarter at most.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize, IntoParams)]
pub struct Search {
    #[serde(rename = "kind__eq")]
    #[param(inline)]
    kind: Option<EventKind>,
    #[serde(rename = "command_id__eq")]
    command: Option<Uuid>,
    #[serde(rename = "timestamp__gte")]
    since: Option<String>,
    #[serde(rename = "timestamp__lt")]
    before: Option<String>,
    #[serde(rename = "order__gt")]
    after_order: Option<i64>,
    #[serde(default)]
    #[param(inline)]
    sort_order: SortOrder,
    page_id: Option<Uuid>,
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
enum EventKind {
    BashCommand,
    BashOutput,
}

impl EventKind {
    fn stage(self) -> Stage {
        match self {
            Self::BashCommand => Stage::Started,
            Self::BashOutput => Stage::Ended,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::BashEventPage)]
pub struct Page {
    items: Vec<BashEvent>,
    next_page_id: Option<Uuid>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Cleared)]
pub struct Cleared {
    cleared_count: usize,
}

#[derive(Deserialize, IntoParams)]
pub struct CatchUp {
    /// `all` sends the history first.
    resend_mode: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    resend_all: bool,
}

fn missing(id: Uuid) -> Error {
    Code::NotFound.because(format!("there is no command or output {id} here"))
}

async fn begin(
    workspace: &Workspace,
    mut request: CommandRequest,
    request_key: Option<RequestKey>,
) -> Result<Arc<Command>> {
    request.cwd = request.cwd.filter(|cwd| !cwd.is_empty()).or_else(|| workspace.working_dir.clone());
    workspace.history.start(request, request_key).await
}

pub async fn start(
    caller: Caller,
    workspace: Workspace,
    Json(request): Json<CommandRequest>,
) -> Reply<Json<BashEvent>> {
    let request_key = caller.request_key(("start_bash_command", workspace.history.owner()), &request)?;
    let command = begin(&workspace, request, request_key).await?;
    Ok(Json(BashEvent::of(&workspace.history, &command.start_event()).await?))
}

pub async fn execute(
    caller: Caller,
    workspace: Workspace,
    Json(request): Json<CommandRequest>,
) -> Reply<Json<BashEvent>> {
    let request_key = caller.request_key(("execute_bash_command", workspace.history.owner()), &request)?;
    let command = begin(&workspace, request, request_key).await?;
    let end = workspace.history.end(&command).await?;
    Ok(Json(BashEvent::of(&workspace.history, &end).await?))
}

pub async fn stop(workspace: Workspace, Path(Item { item }): Path<Item<Uuid>>) -> Reply<Json<Success>> {
    let command = workspace.history.get(item).await?.ok_or_else(|| missing(item))?;
    workspace.history.stop(&command).await?;
    Ok(success())
}

pub async fn get(workspace: Workspace, Path(Item { item }): Path<Item<Uuid>>) -> Reply<Json<BashEvent>> {
    Ok(Json(BashEvent::find(&workspace.history, item).await?.ok_or_else(|| missing(item))?))
}

pub async fn get_many(workspace: Workspace, EventIds(ids): EventIds) -> Reply<Json<Vec<Option<BashEvent>>>> {
    let mut events = Vec::new();
    let mut bytes = 0;
    for id in ids {
        if bytes > PAGE_BYTES {
            return Err(Code::TooLarge.because("these outputs are too large for one answer; ask for fewer").into());
        }
        let event = match id.parse() {
            Ok(id) => BashEvent::find(&workspace.history, id).await?,
            Err(_) => None,
        };
        bytes += event.as_ref().map_or(0, BashEvent::size);
        events.push(event);
    }
    Ok(Json(events))
}

pub async fn clear(workspace: Workspace) -> Reply<Json<Cleared>> {
    Ok(Json(Cleared { cleared_count: workspace.history.forget_ended(0).await? }))
}

pub async fn search(workspace: Workspace, Query(search): Query<Search>) -> Reply<Json<Page>> {
    let limit = page_size(search.limit, PAGE, PAGE)?;
    let since = time("timestamp__gte", search.since.as_deref())?;
    let before = time("timestamp__lt", search.before.as_deref())?;
    let mut events = candidates(&workspace.history, &search).await?;
    events.retain(|event| {
        search.kind.is_none_or(|kind| kind.stage() == event.stage)
            && since.is_none_or(|since| event.timestamp >= since)
            && before.is_none_or(|before| event.timestamp < before)
            // All of a command's output is in one event, whose order is 0.
            && (event.stage == Stage::Started || search.after_order.is_none_or(|order| order < 0))
    });
    if search.sort_order == SortOrder::NewestFirst {
        events.reverse();
    }
    let first = events.iter().position(|event| Some(id_of(event)) == search.page_id).unwrap_or_default();
    let mut rest = events.iter().skip(first);
    let mut items = Vec::new();
    let mut bytes = 0;
    while items.len() < limit
        && bytes < PAGE_BYTES
        && let Some(event) = rest.next()
    {
        let item = BashEvent::of(&workspace.history, event).await?;
        bytes += item.size();
        items.push(item);
    }
    Ok(Json(Page { items, next_page_id: rest.next().map(id_of) }))
}

/// Oldest first. A search by command finds only its output.
async fn candidates(history: &CommandHistory, search: &Search) -> Result<Vec<CommandEvent>> {
    let Some(id) = search.command else { return history.events().await };
    let Some(command) = history.get(id).await? else { return Ok(Vec::new()) };
    // A request for the newest event asks how things stand, and is answered at once.
    let waits = search.sort_order == SortOrder::OldestFirst && search.kind != Some(EventKind::BashCommand);
    let patience = if waits { LONGEST_WAIT.min(command.timeout() / 4) } else { Duration::ZERO };
    Ok(history.end_within(&command, patience).await?.into_iter().collect())
}

pub async fn socket(
    State(app): State<Arc<App>>,
    Query(catch_up): Query<CatchUp>,
    parts: Parts,
    upgrade: WebSocketUpgrade,
) -> Response {
    let resend = catch_up.resend_all || catch_up.resend_mode.as_deref() == Some("all");
    handshake::limited(upgrade).on_upgrade(async move |mut socket| {
        let ended = follow(&app, &parts, &mut socket, resend).await;
        handshake::close(socket, ended).await;
    })
}

async fn follow(app: &Arc<App>, parts: &Parts, socket: &mut WebSocket, resend: bool) -> Result<()> {
    let workspace = Workspace::of(&handshake::admit(app, parts, socket).await?, None, parts).await?;
    let history = &workspace.history;
    let mut follower = history.follow().await?;
    let mut resent = Vec::new();
    if resend {
        for event in history.events().await? {
            handshake::send(socket, &BashEvent::of(history, &event).await?).await?;
            resent.push(id_of(&event));
        }
    }
    loop {
        tokio::select! {
            () = app.core.shutdown.draining.cancelled() => return app.core.shutdown.check_accepting(),
            event = follower.next() => {
                let event = event?;
                if !resent.contains(&id_of(&event)) {
                    handshake::send(socket, &BashEvent::of(history, &event).await?).await?;
                }
            }
            frame = socket.recv() => match frame {
                Some(Ok(Message::Text(text))) => {
                    if let Err(error) = receive(&workspace, &text).await {
                        handshake::send(socket, &BashEvent::refusal(error)).await?;
                    }
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Ok(()),
            }
        }
    }
}

async fn receive(workspace: &Workspace, frame: &str) -> Result<()> {
    let frame: Value = serde_json::from_str(frame).map_err(|error| Code::MalformedJson.because(error))?;
    if frame["type"] != "auth" {
        let request = serde_json::from_value(frame).map_err(|error| Code::InvalidRequest.because(error))?;
        begin(workspace, request, None).await?;
    }
    Ok(())
}
