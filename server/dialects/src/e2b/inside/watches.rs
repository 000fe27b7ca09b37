//! A folder's changes: as a stream, or collected for a client that asks now and then. A watch ends with its container
//! and with the server, and then says so.

use std::{collections::HashMap, sync::Arc};

use async_stream::try_stream;
use axum::{Extension, response::Response};
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};
use lifeboat_core::lines;
use lifeboat_http::{Body, Json, Reply};
use lifeboat_protocol::{
    Code, Error, Result,
    message::PipeTarget,
    stream::{FileEvent, FileEventKind},
};
use lifeboat_runtime::Runtime;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    filesystem::Entry,
    rpc::{self, Empty, Upkeep},
    visit::Visit,
};

/// For each sandbox.
const MOST_WATCHERS: usize = 32;

#[derive(Default, Deserialize, ToSchema)]
#[schema(as = e2b::WatchRequest)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    path: String,
    recursive: bool,
    include_entry: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::FileEvent)]
struct Event {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Message {
    Start {},
    Filesystem(Box<Event>),
    Keepalive {},
}

type Events = BoxStream<'static, Result<Event>>;

fn broken() -> Error {
    Code::CutOff.because("the watch ended with the link to the sandbox, so changes may have been missed; begin another")
}

async fn begin(visit: &Visit, Request { path, recursive, include_entry }: Request) -> Result<Events> {
    let target = PipeTarget::Watch { path: visit.path(&path), recursive, user: visit.user_for_files() };
    let events = lines::of(visit.sandbox.runtime.open_pipe(None, target).await?);
    let translate = move |FileEvent { change, name, path, facts }| Event {
        name,
        kind: match change {
            FileEventKind::Created => "EVENT_TYPE_CREATE",
            FileEventKind::Written => "EVENT_TYPE_WRITE",
            FileEventKind::Removed => "EVENT_TYPE_REMOVE",
            FileEventKind::MovedAway => "EVENT_TYPE_RENAME",
            FileEventKind::Attributes => "EVENT_TYPE_CHMOD",
        },
        entry: facts.filter(|_| include_entry).map(|facts| Entry::new(path, facts)),
    };
    let explain = |error: Error| if error.code == Code::RuntimeDisconnected { broken() } else { error };
    Ok(events.map_ok(translate).map_err(explain).boxed())
}

pub async fn follow(visit: Visit, body: Body) -> Reply<Response> {
    let request = rpc::only_message(body).await?;
    let upkeep = Upkeep::of(&visit, Some(Message::Keepalive {}), &visit.app.core.shutdown.draining);
    Ok(upkeep.answer(try_stream! {
        let mut events = begin(&visit, request).await?;
        yield Message::Start {};
        while let Some(event) = events.try_next().await? {
            yield Message::Filesystem(Box::new(event));
        }
    }))
}

#[derive(Clone, Default)]
pub struct Watchers(Arc<Mutex<HashMap<String, Watcher>>>);

struct Watcher {
    runtime: Runtime,
    /// Unread ones wait in their pipe, which bounds them.
    events: Events,
    failure: Option<Error>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::Watcher)]
#[serde(rename_all = "camelCase")]
pub struct WatcherId {
    watcher_id: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::FileEvents)]
pub struct Collected {
    events: Vec<Event>,
}

pub async fn create(
    visit: Visit,
    Extension(watchers): Extension<Watchers>,
    Json(request): Json<Request>,
) -> Reply<Json<WatcherId>> {
    let events = begin(&visit, request).await?;
    let runtime = visit.sandbox.runtime;
    let mut watchers = watchers.0.lock();
    watchers.retain(|_, watcher| watcher.runtime.check_exists().is_ok() && watcher.failure.is_none());
    if watchers.values().filter(|watcher| watcher.runtime.id() == runtime.id()).count() >= MOST_WATCHERS {
        return Err(Code::AtCapacity
            .because(format!("the sandbox has {MOST_WATCHERS} watchers; stop one first"))
            .into());
    }
    let watcher_id = Uuid::new_v4().to_string();
    watchers.insert(watcher_id.clone(), Watcher { runtime, events, failure: None });
    Ok(Json(WatcherId { watcher_id }))
}

pub async fn take_events(
    visit: Visit,
    Extension(watchers): Extension<Watchers>,
    Json(id): Json<WatcherId>,
) -> Reply<Json<Collected>> {
    // What the sandbox had sent before this call has arrived by then.
    visit.sandbox.runtime.confirm_alive().await?;
    let mut watchers = watchers.0.lock();
    let watcher = watchers.get_mut(&id.watcher_id).filter(|watcher| watcher.runtime.id() == visit.sandbox.runtime.id());
    let unknown = || Code::ProcessNotFound.because("there is no such watcher; a restart of the server ends one");
    let watcher = watcher.ok_or_else(unknown)?;
    let mut events = Vec::new();
    while watcher.failure.is_none()
        && let Some(next) = watcher.events.next().now_or_never()
    {
        match next.unwrap_or_else(|| Err(broken())) {
            Ok(event) => events.push(event),
            Err(error) => watcher.failure = Some(error),
        }
    }
    match watcher.failure.clone().filter(|_| events.is_empty()) {
        Some(error) => Err(error.into()),
        None => Ok(Json(Collected { events })),
    }
}

pub async fn remove(
    visit: Visit,
    Extension(watchers): Extension<Watchers>,
    Json(id): Json<WatcherId>,
) -> Reply<Json<Empty>> {
    watchers
        .0
        .lock()
        .retain(|own, watcher| *own != id.watcher_id || watcher.runtime.id() != visit.sandbox.runtime.id());
    Ok(Json(Empty {}))
}
