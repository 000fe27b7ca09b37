//! A conversation's log, by the page or live.

use axum::{
    extract::ws::Message,
    http::header,
    response::{
        IntoResponse, Response, Sse,
        sse::{self, KeepAlive},
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_core::conversation::Feed;
use lifeboat_http::{
    Caller, Json, KeyOrTicket, Path, Query, Repeat, Reply, RequestMemory, Routes, media,
    page::{MAX_LIMIT, check_limit},
    socket::{self, Upgrade},
};
use lifeboat_protocol::api::LogPage;
use lifeboat_protocol::{Code, ConversationId, Result, observation::Live};
use serde::Deserialize;
use utoipa::IntoParams;

pub fn routes() -> Routes {
    let sockets = Routes::tagged("browser")
        .get("/api/conversations/{id}/log/socket", "Follow the log (WebSocket)", follow_log)
        .about(
            "Each text frame is an event, which has a `seq`, or a `Live` item, which has none. When the server \
             closes the socket, the reason is an error code: `not_found` once the conversation is \
             deleted.",
        );
    Routes::tagged("conversations")
        .get("/api/conversations/{id}/log", "Read or follow the log", read_log)
        .about(
            "With `Accept: text/event-stream` the answer never ends: each event has its `seq` as `id`, and \
             between events come `Live` items, which have no `id`. `Last-Event-ID` resumes.",
        )
        .answers::<Json<LogPage>>()
        .answers::<media::EventStream>()
        .answers::<media::Messages<Live>>()
        .repeats(Repeat::FromLastEvent)
        .merge(sockets)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Start after this event; 0 if absent.
    after: Option<u64>,
    /// From 1 to 1000, which is the default. A page also ends at 8 MiB.
    limit: Option<u32>,
}

async fn read_log(
    caller: Caller,
    memory: RequestMemory,
    Path(id): Path<ConversationId>,
    Query(query): Query<LogQuery>,
) -> Reply<Response> {
    let conversation = caller.conversation(id).await?;
    let after = query.after.unwrap_or(0);
    if caller.header("accept").is_some_and(|accept| accept.contains("text/event-stream")) {
        let resumed = caller.header("last-event-id").map(str::parse).transpose();
        let resumed = resumed.map_err(|_| Code::InvalidRequest.because("Last-Event-ID: must be an event's `seq`"))?;
        let frames = conversation.follow(resumed.unwrap_or(after)).and_then(async |feed| frame(feed));
        // Some proxies hold the headers back until the body starts.
        let opening = stream::once(async { Ok(sse::Event::default().comment("following")) });
        let frames = opening.chain(frames).take_until(caller.core().shutdown.draining.clone().cancelled_owned());
        return Ok(Sse::new(frames).keep_alive(KeepAlive::default()).into_response());
    }
    let limit = check_limit(query.limit.unwrap_or(MAX_LIMIT))?;
    memory.hold(caller.core().memory.reads.reserve(conversation.events_bytes(after, limit).await?).await);
    let events = conversation.events(after, limit).await?;
    let last = after.saturating_add(events.len() as u64);
    let next = if last < conversation.snapshot().last_seq { last.to_string() } else { "null".to_owned() };
    // A `LogPage`, put together from the stored JSON.
    let mut page = br#"{"items":["#.to_vec();
    for (index, event) in events.into_iter().enumerate() {
        page.extend(if index > 0 { &b","[..] } else { b"" });
        page.extend(event);
    }
    page.extend(format!(r#"],"next_after":{next}}}"#).bytes());
    Ok(([(header::CONTENT_TYPE, "application/json")], page).into_response())
}

fn frame(feed: Feed) -> Result<sse::Event> {
    match feed {
        Feed::Event { seq, json } => Ok(sse::Event::default().id(seq.to_string()).data(String::from_utf8_lossy(&json))),
        Feed::Live(live) => sse::Event::default().json_data(live).map_err(|error| Code::Internal.because(error)),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FollowQuery {
    /// Start after this event; 0 if absent.
    after: Option<u64>,
}

async fn follow_log(
    access: KeyOrTicket,
    Path(id): Path<ConversationId>,
    Query(FollowQuery { after }): Query<FollowQuery>,
    upgrade: Reply<Upgrade>,
) -> Reply<Response> {
    let frames = access.log(id).await?.follow(after.unwrap_or(0)).map(|feed| text_frame(feed?));
    Ok(upgrade?.0.on_upgrade(move |mut client| async move {
        let unfinished = access.app.core.shutdown.work.token();
        let (mut outgoing, mut incoming) = (&mut client).split();
        let ended = tokio::select! {
            ended = socket::while_serving(&access.app.core.shutdown, socket::relay(frames, &mut outgoing)) => ended,
            () = async { while let Some(Ok(_)) = incoming.next().await {} } => return,
        };
        drop((outgoing, incoming));
        socket::close(client, None, Some(ended.err().map_or(Code::NotFound, |error| error.code)), unfinished).await;
    }))
}

fn text_frame(feed: Feed) -> Result<Message> {
    match feed {
        Feed::Event { json, .. } => json.try_into().map(Message::Text).map_err(|error| Code::Internal.because(error)),
        Feed::Live(live) => {
            serde_json::to_string(&live).map(Message::text).map_err(|error| Code::Internal.because(error))
        }
    }
}
