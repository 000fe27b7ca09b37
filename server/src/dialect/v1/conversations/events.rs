//! Sending a message, and reading events. A page starts at its id's place, so it costs the same anywhere in a log.

use std::sync::Arc;

use axum::extract::RawQuery;
use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use lifeboat_protocol::{Code, ConversationId, Result, agent::Place, event::Event, limits::NAME_BYTES};
use lifeboat_provider::Content;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    PAGE, agent_of, page_size,
    project::{event_id, place_of, project, time_text},
    repeated,
};
use crate::{
    agent::Letter,
    conversation::Conversation,
    dialect::v1::success,
    http::{Caller, Json, Path, Query, Reply},
};

#[derive(Serialize, Deserialize)]
pub struct SendMessage {
    role: Option<String>,
    #[serde(default)]
    content: Parts,
    #[serde(default)]
    run: bool,
    sender: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, or a list of objects with `text` or `image_urls`")]
enum Parts {
    Text(String),
    List(Vec<Part>),
}

impl Default for Parts {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Part {
    Text { text: String },
    Images { image_urls: Vec<String> },
}

impl SendMessage {
    pub fn into_letter(self) -> Result<Letter> {
        if let Some(role) = self.role.filter(|role| role != "user") {
            return Err(Code::InvalidRequest.because(format!("role: only `user` can send a message, not `{role}`")));
        }
        if self.sender.as_ref().is_some_and(|sender| sender.len() > NAME_BYTES) {
            return Err(Code::InvalidRequest.because(format!("sender: is longer than {NAME_BYTES} bytes")));
        }
        let parts = match self.content {
            Parts::Text(text) => vec![Part::Text { text }],
            Parts::List(parts) => parts,
        };
        let content = parts.into_iter().flat_map(|part| match part {
            Part::Text { text } => vec![Content::Text(text)],
            Part::Images { image_urls } => image_urls.into_iter().map(Content::Image).collect(),
        });
        let letter = Letter {
            content: content.collect(),
            sender: self.sender,
            run: self.run,
            only_as_first: false,
            origin: None,
        };
        letter.validate().map(|()| letter)
    }
}

pub async fn send(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(message): Json<SendMessage>,
) -> Reply<Json<Value>> {
    let origin = caller.origin(("messages", id), &message)?;
    agent_of(&caller, id).await?.send(Letter { origin, ..message.into_letter()? }).await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Search {
    page_id: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    sort_order: Order,
    kind: Option<String>,
    source: Option<String>,
    body: Option<String>,
    #[serde(rename = "timestamp__gte")]
    from: Option<String>,
    #[serde(rename = "timestamp__lt")]
    before: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum Order {
    #[default]
    #[serde(rename = "TIMESTAMP")]
    Forward,
    #[serde(rename = "TIMESTAMP_DESC")]
    Backward,
}

/// In the form of events' times, to be compared with them. One without a zone is in UTC, as they are.
pub fn time_bound(field: &str, given: Option<&str>) -> Result<Option<String>> {
    let Some(given) = given else { return Ok(None) };
    // In a query, a `+` that was not escaped arrives as a space.
    let zoned = given.parse().or_else(|_| given.replace(' ', "+").parse::<Timestamp>());
    let time = zoned.or_else(|_| TimeZone::UTC.to_timestamp(given.parse::<DateTime>()?));
    time.map(|time| Some(time_text(time))).map_err(|error| Code::InvalidRequest.because(format!("{field}: {error}")))
}

impl Search {
    fn matching(self, conversation: Arc<Conversation>) -> Result<impl Stream<Item = Result<Value>> + Send> {
        let unknown = || Code::InvalidRequest.because("page_id: is not the id of an event");
        let start = self.page_id.as_deref().map(|id| place_of(id).ok_or_else(unknown)).transpose()?;
        let (from, before) =
            (time_bound("timestamp__gte", self.from.as_deref())?, time_bound("timestamp__lt", self.before.as_deref())?);
        let (order, words) = (self.sort_order, self.body.as_deref().map(str::to_lowercase));
        let events = match order {
            Order::Forward => conversation.read(start.map_or(0, |start| start.seq.saturating_sub(1))).boxed(),
            Order::Backward => conversation.read_back(start.map_or(u64::MAX, |start| start.seq)).boxed(),
        };
        let parts = move |event: Event| {
            let first = start.filter(|start| start.seq == event.seq).map(|start| usize::from(start.part));
            let mut parts = project(event);
            match order {
                Order::Forward => drop(parts.drain(..first.unwrap_or(0).min(parts.len()))),
                Order::Backward => {
                    parts.truncate(first.map_or(usize::MAX, |first| first + 1));
                    parts.reverse();
                }
            }
            stream::iter(parts.into_iter().map(Ok))
        };
        let wanted = move |event: &Value| {
            let time = event["timestamp"].as_str().unwrap_or_default();
            let said = || event["llm_message"]["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
            // A kind may be given with the path of its Python module.
            self.kind.as_ref().is_none_or(|kind| kind.rsplit('.').next() == event["kind"].as_str())
                && self.source.as_ref().is_none_or(|source| event["source"] == *source)
                && from.as_deref().is_none_or(|from| time >= from)
                && before.as_deref().is_none_or(|before| time < before)
                && words.as_ref().is_none_or(|words| {
                    said().filter_map(Value::as_str).any(|text| text.to_lowercase().contains(words))
                })
        };
        Ok(events.map_ok(parts).try_flatten().try_filter(move |event| ready(wanted(event))))
    }
}

pub async fn search(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(search): Query<Search>,
) -> Reply<Json<Value>> {
    let (conversation, limit) = (caller.conversation(id).await?, page_size(search.limit)?);
    conversation.control.note_heeded();
    let mut items: Vec<Value> = search.matching(conversation)?.take(limit + 1).try_collect().await?;
    let next = items.split_off(limit.min(items.len())).pop().map(|mut next| next["id"].take());
    Ok(Json(Value::from_iter([("items", items.into()), ("next_page_id", json!(next))])))
}

pub async fn count(caller: Caller, Path(id): Path<ConversationId>, Query(search): Query<Search>) -> Reply<Json<u64>> {
    let matching = search.matching(caller.conversation(id).await?)?;
    Ok(Json(matching.try_fold(0, async |count, _| Ok(count + 1)).await?))
}

/// The event with this id, and its place.
pub async fn find(conversation: &Conversation, id: &str) -> Result<Option<(Place, Value)>> {
    let Some(place) = place_of(id).filter(|place| place.seq > 0) else { return Ok(None) };
    let Some(json) = conversation.events(place.seq - 1, 1).await?.pop() else { return Ok(None) };
    let (events, id) = (project(lifeboat_store::decode(&json)?), event_id(place));
    Ok(events.into_iter().find(|event| event["id"] == id).map(|event| (place, event)))
}

pub async fn get(caller: Caller, Path((id, event)): Path<(ConversationId, String)>) -> Reply<Json<Value>> {
    let found = find(&*caller.conversation(id).await?, &event).await?;
    Ok(Json(found.ok_or_else(|| Code::NotFound.because(format!("there is no event {event}")))?.1))
}

/// The ids are the body's list, as the agent server has it, or in the query, since a browser's GET has no body.
pub async fn batch(
    caller: Caller,
    Path(id): Path<ConversationId>,
    RawQuery(query): RawQuery,
    Json(body): Json<Value>,
) -> Reply<Json<Vec<Option<Value>>>> {
    let (conversation, mut ids) = (caller.conversation(id).await?, repeated(query.as_deref(), "event_ids"));
    if body.is_array() {
        ids.extend(crate::agent::read::<Vec<String>>("event_ids", &body)?);
    }
    if ids.len() > PAGE {
        return Err(Code::InvalidRequest.because(format!("event_ids: there may be {PAGE} at most")).into());
    }
    let mut events = Vec::new();
    for id in ids {
        events.push(find(&conversation, &id).await?.map(|(_, event)| event));
    }
    Ok(Json(events))
}
