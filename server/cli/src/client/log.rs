//! Following a conversation's log: every event once and in order, across any number of lost connections.

use anyhow::Context;
use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use lifeboat_protocol::{
    ConversationId,
    event::{Event, EventBody},
    observation::Live,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tokio::sync::mpsc;

use super::{Answer, Client, Lost};

/// Items that wait for a slow stdout. Live ones past this are dropped here, where that is noticed.
const BACKLOG: usize = 1024;

pub enum Item {
    Event(Box<Entry>),
    Live(Live),
    /// Live items may have been missed here.
    Gap,
}

pub struct Entry {
    pub head: EventHead,
    pub json: Value,
    /// `None` for a kind of a later release.
    pub body: Option<EventBody>,
}

/// What events of every release have.
#[derive(Deserialize)]
pub struct EventHead {
    pub seq: u64,
    pub timestamp: Timestamp,
    pub kind: String,
}

/// A `LogPage` whose events need not be of known kinds.
#[derive(Deserialize)]
struct AnyLogPage {
    items: Vec<Answer<EventHead>>,
    next_after: Option<u64>,
}

impl Entry {
    fn new(Answer { value: head, json }: Answer<EventHead>) -> Self {
        Self { head, body: Event::deserialize(&json).ok().map(|event| event.body), json }
    }

    /// With the `after` of the next page, if there is one.
    pub async fn page(
        client: &Client,
        conversation: ConversationId,
        after: u64,
    ) -> anyhow::Result<(Vec<Self>, Option<u64>)> {
        let page: AnyLogPage = client.get(&format!("/api/conversations/{conversation}/log?after={after}")).await?;
        Ok((page.items.into_iter().map(Self::new).collect(), page.next_after))
    }
}

pub struct Log(mpsc::Receiver<anyhow::Result<Item>>);

type Frames = BoxStream<'static, Result<Sse, sse_stream::Error>>;

impl Log {
    /// Once it returns, nothing that happens is missed.
    pub async fn follow(client: &Client, conversation: ConversationId, after: u64) -> anyhow::Result<Self> {
        let path = format!("/api/conversations/{conversation}/log");
        let frames = client.with_retries(|| open(client, &path, after)).await?;
        let client = client.clone();
        let (items, received) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            if let Err(error) = relay(&client, &path, after, frames, &items).await {
                let _ = items.send(Err(error)).await;
            }
        });
        Ok(Self(received))
    }

    /// It can be cancelled without losing anything.
    pub async fn next(&mut self) -> anyhow::Result<Item> {
        self.0.recv().await.context("the log can no longer be followed")?
    }
}

async fn open(client: &Client, path: &str, after: u64) -> anyhow::Result<Frames> {
    let request = client.request(Method::GET, path).query(&[("after", after)]).header("accept", "text/event-stream");
    Ok(SseStream::from_bytes_stream(client.send(request).await?.bytes_stream()).boxed())
}

async fn relay(
    client: &Client,
    path: &str,
    mut after: u64,
    mut frames: Frames,
    items: &mpsc::Sender<anyhow::Result<Item>>,
) -> anyhow::Result<()> {
    let mut missed = false;
    loop {
        while let Some(Ok(frame)) = frames.next().await {
            let Some(data) = frame.data else { continue };
            if let Ok(event) = serde_json::from_str::<Answer<EventHead>>(&data) {
                after = event.seq;
                items.send(Ok(Item::Event(Entry::new(event).into()))).await.ok().context("nobody reads")?;
            } else if let Ok(live) = serde_json::from_str(&data) {
                missed =
                    (missed && items.try_send(Ok(Item::Gap)).is_err()) || items.try_send(Ok(Item::Live(live))).is_err();
            }
        }
        missed = true;
        let mut retry = client.retry();
        let mut error = Lost("the log's stream ended".to_owned()).into();
        frames = loop {
            retry.after(error).await?;
            match open(client, path, after).await {
                Ok(frames) => break frames,
                Err(again) => error = again,
            }
        };
    }
}
