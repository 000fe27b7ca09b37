//! Following a log live. A follower gets every event, in order, however slow it is, and holds nobody up: when it
//! falls behind it reads from the store, and misses only live output.

use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::Stream;
use lifeboat_protocol::{Result, event::Event, observation::Live};
use lifeboat_store::decode;

use super::Conversation;

/// With `INLINE_BYTES`, this bounds the memory that a stalled follower pins.
pub const BACKLOG: usize = 128;
const INLINE_BYTES: usize = 64 * 1024;
const CATCH_UP_PAGE: u32 = 256;
/// Small, since such a page is held whole however large its events are.
const BACKWARD_PAGE: u64 = 32;

#[derive(Debug, Clone)]
pub enum Feed {
    Event { seq: u64, json: Bytes },
    Live(Arc<Live>),
}

#[derive(Clone)]
pub enum News {
    Feed(Feed),
    /// Something happened that is not in the message: a large event, or the conversation's deletion.
    Look,
}

impl News {
    pub fn of_event(seq: u64, payload: &[u8]) -> Self {
        match payload.len() <= INLINE_BYTES {
            true => Self::Feed(Feed::Event { seq, json: Bytes::copy_from_slice(payload) }),
            false => Self::Look,
        }
    }
}

/// An event, from the JSON that [`Feed`] and [`Conversation::events`] give.
pub fn decode_event(json: &[u8]) -> Result<Event> {
    decode(json)
}

impl Conversation {
    /// The stored events from `after + 1` on, as JSON: `limit` of them, or fewer if they are large or the log ends.
    /// None is newer than a snapshot taken afterwards.
    pub async fn events(&self, after: u64, limit: u32) -> Result<Vec<Vec<u8>>> {
        match self.snapshot().last_seq.saturating_sub(after).min(limit.into()) {
            0 => Ok(Vec::new()),
            visible => self.store.events(self.id, after, visible as u32).await,
        }
    }

    /// At least as many bytes as `events` would give now.
    pub async fn events_bytes(&self, after: u64, limit: u32) -> Result<usize> {
        self.store.events_bytes(self.id, after, limit).await
    }

    /// The events after `after`, to the end of the log.
    pub fn read(self: Arc<Self>, mut after: u64) -> impl Stream<Item = Result<Event>> + Send {
        try_stream! {
            loop {
                let page = self.events(after, CATCH_UP_PAGE).await?;
                if page.is_empty() {
                    break;
                }
                after += page.len() as u64;
                for json in page {
                    yield decode(&json)?;
                }
            }
        }
    }

    /// The events from `through` back to the first.
    pub fn read_back(self: Arc<Self>, through: u64) -> impl Stream<Item = Result<Event>> + Send {
        try_stream! {
            let mut through = through.min(self.snapshot().last_seq);
            while through > 0 {
                let after = through.saturating_sub(BACKWARD_PAGE);
                let mut page = Vec::new();
                loop {
                    let next = after + page.len() as u64;
                    let more = self.events(next, (through - next) as u32).await?;
                    if more.is_empty() {
                        break;
                    }
                    page.extend(more);
                }
                through = after;
                for json in page.into_iter().rev() {
                    yield decode(&json)?;
                }
            }
        }
    }

    /// Every event after `after`, with live news between them. Ends when the conversation is deleted.
    pub fn follow(self: Arc<Self>, mut after: u64) -> impl Stream<Item = Result<Feed>> + Send {
        let mut news = self.news.subscribe();
        try_stream! {
            while !self.deleted.is_cancelled() {
                let page = self.events(after, CATCH_UP_PAGE).await?;
                if !page.is_empty() {
                    for json in page {
                        after += 1;
                        yield Feed::Event { seq: after, json: json.into() };
                    }
                    continue;
                }
                while let Ok(News::Feed(feed)) = news.recv().await {
                    match feed {
                        Feed::Event { seq, .. } if seq <= after => continue,
                        Feed::Event { seq, .. } if seq - after > 1 => break,
                        Feed::Event { seq, .. } => after = seq,
                        Feed::Live(_) => {}
                    }
                    yield feed;
                }
            }
        }
    }
}
