//! Sending a message, and reading events. A page starts at its id's place, so it costs the same anywhere in a log.

use std::sync::Arc;

use futures::{Stream, StreamExt, TryStreamExt, future::ready, stream};
use lifeboat_agent::NewMessage;
use lifeboat_core::conversation::Conversation;
use lifeboat_http::{Caller, Json, Path, Query, Reply, Success};
use lifeboat_protocol::{Code, ConversationId, Result, agent::Place, event::Event, limits::NAME_BYTES};
use lifeboat_provider::Content;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::project::{Projected, event_id, place_of, project, time_text};
use crate::{
    openhands_v1::{
        agent::refuse_restrictions,
        answers::success,
        paging::{EventIds, PAGE, SortOrder},
    },
    parameters::{self, page_size},
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = v1::Message)]
pub struct SendMessage {
    role: Option<String>,
    #[serde(default)]
    content: Parts,
    #[serde(default)]
    run: bool,
    sender: Option<String>,
    #[serde(flatten, skip_serializing)]
    #[schema(ignore)]
    other: serde_json::Map<String, Value>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a string, or a list of objects with `text` or `image_urls`")]
#[schema(as = v1::MessageContent)]
enum Parts {
    Text(String),
    List(Vec<Part>),
}

impl Default for Parts {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[schema(as = v1::MessagePart)]
enum Part {
    Text { text: String },
    Images { image_urls: Vec<String> },
}

impl SendMessage {
    pub fn into_message(self) -> Result<NewMessage> {
        refuse_restrictions("", &self.other)?;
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
        let message = NewMessage {
            content: content.collect(),
            sender: self.sender,
            run: self.run,
            only_as_first: false,
            request_key: None,
        };
        message.validate().map(|()| message)
    }
}

pub async fn send(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(message): Json<SendMessage>,
) -> Reply<Json<Success>> {
    let request_key = caller.request_key(("messages", id), &message)?;
    caller.agent(id).await?.send(NewMessage { request_key, ..message.into_message()? }).await?;
    Ok(success())
}

#[derive(Deserialize, IntoParams)]
pub struct Search {
    page_id: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    #[param(inline)]
    sort_order: SortOrder,
    kind: Option<String>,
    source: Option<String>,
    body: Option<String>,
    #[serde(rename = "timestamp__gte")]
    from: Option<String>,
    #[serde(rename = "timestamp__lt")]
    before: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::EventPage)]
pub struct Page {
    items: Vec<Projected>,
    next_page_id: Option<String>,
}

/// In the form of events' times, to be compared with them. One without a zone is in UTC, as they are.
pub fn time_bound(field: &str, given: Option<&str>) -> Result<Option<String>> {
    Ok(parameters::time(field, given)?.map(time_text))
}

impl Search {
    fn matching(self, conversation: Arc<Conversation>) -> Result<impl Stream<Item = Result<Projected>> + Send> {
        let unknown = || Code::InvalidRequest.because("page_id: is not the id of an event");
        let start = self.page_id.as_deref().map(|id| place_of(id).ok_or_else(unknown)).transpose()?;
        let from = time_bound("timestamp__gte", self.from.as_deref())?;
        let before = time_bound("timestamp__lt", self.before.as_deref())?;
        let order = self.sort_order;
        let words = self.body.as_deref().map(str::to_lowercase);
        let events = match order {
            SortOrder::OldestFirst => conversation.read(start.map_or(0, |start| start.seq.saturating_sub(1))).boxed(),
            SortOrder::NewestFirst => conversation.read_back(start.map_or(u64::MAX, |start| start.seq)).boxed(),
        };
        let parts = move |event: Event| {
            let first = start.filter(|start| start.seq == event.seq).map(|start| usize::from(start.part));
            let mut parts = project(event);
            match order {
                SortOrder::OldestFirst => drop(parts.drain(..first.unwrap_or(0).min(parts.len()))),
                SortOrder::NewestFirst => {
                    parts.truncate(first.map_or(usize::MAX, |first| first + 1));
                    parts.reverse();
                }
            }
            stream::iter(parts.into_iter().map(Ok))
        };
        let wanted = move |Projected { timestamp, fields: event, .. }: &Projected| {
            let time = timestamp.as_str();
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

pub async fn search(caller: Caller, Path(id): Path<ConversationId>, Query(search): Query<Search>) -> Reply<Json<Page>> {
    let conversation = caller.conversation(id).await?;
    let limit = page_size(search.limit, PAGE, PAGE)?;
    conversation.control.note_heeded();
    let mut items: Vec<_> = search.matching(conversation)?.take(limit + 1).try_collect().await?;
    let next_page_id = items.split_off(limit.min(items.len())).pop().map(|next| next.id);
    Ok(Json(Page { items, next_page_id }))
}

pub async fn count(caller: Caller, Path(id): Path<ConversationId>, Query(search): Query<Search>) -> Reply<Json<u64>> {
    let matching = search.matching(caller.conversation(id).await?)?;
    Ok(Json(matching.try_fold(0, async |count, _| Ok(count + 1)).await?))
}

/// The event with this id, and its place.
pub async fn find(conversation: &Conversation, id: &str) -> Result<Option<(Place, Projected)>> {
    let Some(place) = place_of(id).filter(|place| place.seq > 0) else { return Ok(None) };
    let Some(json) = conversation.events(place.seq - 1, 1).await?.pop() else { return Ok(None) };
    let events = project(lifeboat_core::conversation::decode_event(&json)?);
    let id = event_id(place);
    Ok(events.into_iter().find(|event| event.id == id).map(|event| (place, event)))
}

/// For an id in a request's `field`.
pub async fn place_named(conversation: &Conversation, field: &str, id: &str) -> Result<Place> {
    let missing = || Code::NotFound.because(format!("{field}: there is no event {id}"));
    Ok(find(conversation, id).await?.ok_or_else(missing)?.0)
}

pub async fn get(caller: Caller, Path((id, event)): Path<(ConversationId, String)>) -> Reply<Json<Projected>> {
    let found = find(&*caller.conversation(id).await?, &event).await?;
    Ok(Json(found.ok_or_else(|| Code::NotFound.because(format!("there is no event {event}")))?.1))
}

pub async fn batch(
    caller: Caller,
    Path(id): Path<ConversationId>,
    EventIds(ids): EventIds,
) -> Reply<Json<Vec<Option<Projected>>>> {
    let conversation = caller.conversation(id).await?;
    let mut events = Vec::new();
    for id in ids {
        events.push(find(&conversation, &id).await?.map(|(_, event)| event));
    }
    Ok(Json(events))
}
