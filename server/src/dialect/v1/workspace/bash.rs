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
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use lifeboat_protocol::{Code, Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Item, Workspace,
    commands::{Command, Event, Kind, Request},
    page_size,
};
use crate::{
    app::App,
    dialect::v1::{handshake, success},
    http::{Caller, Json, Path, Query, Reply},
};

const PAGE_EVENTS: usize = 100;
/// A page ends once it holds this much output, however many events were asked for.
const PAGE_BYTES: usize = 8 << 20;
/// OpenHands' client sleeps for 0.1 s after each empty answer, so a search for one command's output waits for it. The
/// client's own patience is the command's timeout, of which the wait takes a quarter at most.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Search {
    #[serde(rename = "kind__eq")]
    kind: Option<Kind>,
    #[serde(rename = "command_id__eq")]
    command: Option<Uuid>,
    #[serde(rename = "timestamp__gte")]
    since: Option<String>,
    #[serde(rename = "timestamp__lt")]
    before: Option<String>,
    #[serde(rename = "order__gt")]
    after_order: Option<i64>,
    #[serde(default)]
    sort_order: Order,
    page_id: Option<Uuid>,
    limit: Option<usize>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Order {
    #[default]
    Timestamp,
    TimestampDesc,
}

#[derive(Deserialize)]
pub struct Resend {
    resend_mode: Option<String>,
    #[serde(default)]
    resend_all: bool,
}

fn missing(id: Uuid) -> Error {
    Code::NotFound.because(format!("there is no command or output {id} here"))
}

/// A time with no offset is in UTC.
fn instant(name: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
    let parse = |text: &str| text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
    text.map(parse).transpose().map_err(|error| Code::InvalidRequest.because(format!("{name}: {error}")))
}

pub async fn start(caller: Caller, workspace: Workspace, Json(request): Json<Request>) -> Reply<Json<Value>> {
    let origin = caller.origin(("start_bash_command", workspace.owner), &request)?;
    let command = workspace.start(request, origin).await?;
    Ok(Json(workspace.render(&command.start_event()).await?))
}

pub async fn execute(caller: Caller, workspace: Workspace, Json(request): Json<Request>) -> Reply<Json<Value>> {
    let origin = caller.origin(("execute_bash_command", workspace.owner), &request)?;
    let command = workspace.start(request, origin).await?;
    Ok(Json(workspace.render(&workspace.finished(&command).await?).await?))
}

pub async fn stop(workspace: Workspace, Path(Item { item }): Path<Item<Uuid>>) -> Reply<Json<Value>> {
    workspace.stop(&workspace.stored(item).await?.ok_or_else(|| missing(item))?).await?;
    Ok(success())
}

pub async fn get(workspace: Workspace, Path(Item { item }): Path<Item<Uuid>>) -> Reply<Json<Value>> {
    Ok(Json(workspace.render(&workspace.event(item).await?.ok_or_else(|| missing(item))?).await?))
}

/// Upstream takes the ids as the body of a `GET`. A browser cannot send one, so `event_ids` in the query works too.
pub async fn get_many(
    workspace: Workspace,
    Query(query): Query<Vec<(String, String)>>,
    Json(body): Json<Value>,
) -> Reply<Json<Vec<Option<Value>>>> {
    let in_query = query.iter().filter(|(name, _)| name == "event_ids").map(|(_, id)| id.as_str());
    let in_body = body.as_array().into_iter().flatten().map(|id| id.as_str().unwrap_or_default());
    let ids: Vec<_> = in_query.chain(in_body).map(|id| id.parse::<Uuid>().ok()).collect();
    if ids.len() > PAGE_EVENTS {
        return Err(Code::InvalidRequest.because(format!("event_ids: {PAGE_EVENTS} at most")).into());
    }
    let (mut events, mut bytes) = (Vec::new(), 0);
    for id in ids {
        if bytes > PAGE_BYTES {
            return Err(Code::TooLarge.because("these outputs are too large for one answer; ask for fewer").into());
        }
        let mut rendered = None;
        if let Some(id) = id
            && let Some(event) = workspace.event(id).await?
        {
            bytes += weight(rendered.insert(workspace.render(&event).await?));
        }
        events.push(rendered);
    }
    Ok(Json(events))
}

pub async fn clear(workspace: Workspace) -> Reply<Json<Value>> {
    Ok(Json(json!({"cleared_count": workspace.forget_ended(0).await?})))
}

pub async fn search(workspace: Workspace, Query(search): Query<Search>) -> Reply<Json<Value>> {
    let limit = page_size(search.limit, PAGE_EVENTS, PAGE_EVENTS)?;
    let since = instant("timestamp__gte", search.since.as_deref())?;
    let before = instant("timestamp__lt", search.before.as_deref())?;
    let mut events = candidates(&workspace, &search).await?;
    events.retain(|event| {
        search.kind.is_none_or(|kind| kind == event.kind)
            && since.is_none_or(|since| event.timestamp >= since)
            && before.is_none_or(|before| event.timestamp < before)
            // All of a command's output is in one event, whose order is 0.
            && (event.kind == Kind::BashCommand || search.after_order.is_none_or(|order| order < 0))
    });
    if search.sort_order == Order::TimestampDesc {
        events.reverse();
    }
    let first = events.iter().position(|event| Some(event.id()) == search.page_id).unwrap_or_default();
    let (mut rest, mut items, mut bytes) = (events.iter().skip(first), Vec::new(), 0);
    while items.len() < limit
        && bytes < PAGE_BYTES
        && let Some(event) = rest.next()
    {
        let item = workspace.render(event).await?;
        bytes += weight(&item);
        items.push(item);
    }
    let mut page = json!({"items": [], "next_page_id": rest.next().map(Event::id)});
    page["items"] = items.into();
    Ok(Json(page))
}

fn weight(event: &Value) -> usize {
    ["stdout", "stderr", "command"].iter().filter_map(|field| event[field].as_str()).map(str::len).sum()
}

/// Oldest first. A search by command finds only its output.
async fn candidates(workspace: &Workspace, search: &Search) -> Result<Vec<Event>> {
    let Some(id) = search.command else { return all_events(workspace).await };
    let Some(command) = workspace.stored(id).await? else { return Ok(Vec::new()) };
    // A request for the newest event is a glance, and is answered at once.
    let waits = search.sort_order == Order::Timestamp && search.kind != Some(Kind::BashCommand);
    let patience = if waits { LONGEST_WAIT.min(command.timeout() / 4) } else { Duration::ZERO };
    Ok(workspace.end_within(&command, patience).await?.into_iter().collect())
}

async fn all_events(workspace: &Workspace) -> Result<Vec<Event>> {
    let mut events: Vec<_> = workspace.history().await?.iter().flat_map(Command::events).collect();
    events.sort_by_key(Event::position);
    Ok(events)
}

pub async fn socket(
    State(app): State<Arc<App>>,
    Query(resend): Query<Resend>,
    parts: Parts,
    upgrade: WebSocketUpgrade,
) -> Response {
    let resend = resend.resend_all || resend.resend_mode.as_deref() == Some("all");
    handshake::limited(upgrade).on_upgrade(async move |mut socket| {
        let ended = follow(&app, &parts, &mut socket, resend).await;
        handshake::close(socket, ended).await;
    })
}

async fn follow(app: &Arc<App>, parts: &Parts, socket: &mut WebSocket, resend: bool) -> Result<()> {
    let workspace = Workspace::addressed(&handshake::admit(app, parts, socket).await?).await?;
    let mut news = workspace.app.command_news.0.subscribe();
    let mut resent = Vec::new();
    // Commands that an earlier server started have nobody watching them.
    let unended = workspace.history().await?.into_iter().filter(|command| command.end_event().is_none());
    unended.for_each(|command| workspace.watch(command));
    if resend {
        for event in all_events(&workspace).await? {
            handshake::send(socket, &workspace.render(&event).await?).await?;
            resent.push(event.id());
        }
    }
    loop {
        tokio::select! {
            () = app.draining.cancelled() => return app.check_accepting(),
            news = news.recv() => {
                let (owner, event) = news.map_err(|_| Code::AtCapacity.because("this socket fell too far behind"))?;
                if owner == workspace.owner && !resent.contains(&event.id()) {
                    handshake::send(socket, &workspace.render(&event).await?).await?;
                }
            }
            frame = socket.recv() => match frame {
                Some(Ok(Message::Text(text))) => {
                    if let Err(error) = obey(&workspace, &text).await {
                        let (id, timestamp) = (Uuid::new_v4(), Timestamp::now());
                        let refusal = json!({
                            "kind": "BashError", "id": id, "timestamp": timestamp, "code": error.code, "detail": error.detail,
                        });
                        handshake::send(socket, &refusal).await?;
                    }
                }
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return Ok(()),
            }
        }
    }
}

async fn obey(workspace: &Workspace, frame: &str) -> Result<()> {
    let frame: Value = serde_json::from_str(frame).map_err(|error| Code::MalformedJson.because(error))?;
    if frame["type"] != "auth" {
        let request = serde_json::from_value(frame).map_err(|error| Code::InvalidRequest.because(error))?;
        workspace.start(request, None).await?;
    }
    Ok(())
}
