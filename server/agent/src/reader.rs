//! Reads a conversation's log into a history, leaving out what rewinds have taken back.

use std::{ops::RangeInclusive, pin::pin, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use lifeboat_core::conversation::{Conversation, Feed, decode_event};
use lifeboat_protocol::{Code, Result, event::EventBody};

use super::history::History;

/// A history, and the means to bring it up to date without reading the store.
pub struct HistoryReader {
    pub history: History,
    conversation: Arc<Conversation>,
    feed: BoxStream<'static, Result<Feed>>,
    /// The latest event that the feed has given. The history is behind it only after a rewind.
    read: u64,
    /// Each one's own event, and the one that it went back to.
    rewinds: Vec<(u64, u64)>,
}

impl HistoryReader {
    pub fn new(conversation: &Arc<Conversation>) -> Self {
        let feed = conversation.clone().follow(0).boxed();
        Self { history: History::default(), conversation: conversation.clone(), feed, read: 0, rewinds: Vec::new() }
    }

    pub async fn catch_up(&mut self, seq: u64) -> Result<()> {
        while self.read < seq {
            let event = match self.feed.try_next().await? {
                Some(Feed::Event { json, .. }) => decode_event(&json)?,
                Some(Feed::Live(_)) => continue,
                None => return Err(Code::NotFound.because("the conversation was deleted")),
            };
            self.read = event.seq;
            match event.body {
                EventBody::Rewind { to_seq, .. } => self.rewinds.push((event.seq, to_seq)),
                _ if self.history.seq + 1 == event.seq => self.history.apply(event),
                _ => {}
            }
        }
        if self.history.seq < self.read {
            self.history = self.read_again().await?;
        }
        Ok(())
    }

    async fn read_again(&mut self) -> Result<History> {
        let mut history = History::default();
        for range in in_effect(&self.rewinds, self.read) {
            let mut events = pin!(self.conversation.clone().read(range.start() - 1));
            while let Some(event) = events.try_next().await?.filter(|event| range.contains(&event.seq)) {
                history.apply(event);
            }
        }
        Ok(history)
    }
}

/// The events that count as of the event `through`, in order.
fn in_effect(rewinds: &[(u64, u64)], mut through: u64) -> Vec<RangeInclusive<u64>> {
    let mut ranges = Vec::new();
    for &(seq, to_seq) in rewinds.iter().rev() {
        if seq <= through {
            ranges.push(seq..=through);
            through = to_seq;
        }
    }
    ranges.push(1..=through);
    ranges.reverse();
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewind_to_before_another_takes_that_one_back() {
        assert_eq!(in_effect(&[(10, 4)], 12), [1..=4, 10..=12]);
        assert_eq!(in_effect(&[(10, 4), (13, 9)], 14), [1..=9, 13..=14]);
        assert_eq!(in_effect(&[(10, 4), (13, 11)], 14), [1..=4, 10..=11, 13..=14]);
    }
}
