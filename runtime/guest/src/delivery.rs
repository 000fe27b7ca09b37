//! Sends the outcomes that have to wait: long ones, and those that the link has no room for.
//!
//! They wait on disk, and are read only as the link takes them. So neither their size nor their number costs memory,
//! and other messages pass between their pieces.

use std::collections::VecDeque;

use lifeboat_protocol::{ActionId, Observation, message::FromGuest, observation::Stream};

use crate::{
    link::Link,
    output::{LongText, LongTextReader},
    spools::LongOutput,
};

#[derive(Default)]
pub struct Delivery {
    waiting: VecDeque<ActionId>,
    current: Option<InPieces>,
}

struct InPieces {
    /// With its texts shortened.
    observation: Observation,
    truncated: bool,
    unopened: Vec<(Stream, LongText)>,
    reader: Option<LongTextReader>,
    /// The bytes sent of each stream. The last is the reader's.
    sent: Vec<(Stream, usize)>,
}

impl Delivery {
    pub fn queue(&mut self, id: ActionId) {
        if !self.waiting.contains(&id) {
            self.waiting.push_back(id);
        }
    }

    pub fn has_work(&self, link: &Link) -> bool {
        (self.current.is_some() || !self.waiting.is_empty()) && link.is_connected() && !link.is_congested()
    }

    /// Sends as much as the link has room for. `load` gives an action's outcome, if it has one.
    pub fn send(
        &mut self,
        link: &mut Link,
        mut load: impl FnMut(ActionId) -> Option<(Observation, Option<LongOutput>)>,
    ) {
        while self.has_work(link) {
            self.current = match self.current.take() {
                Some(current) => current.send_piece(link),
                None => match self.waiting.pop_front().and_then(&mut load) {
                    Some((observation, Some(LongOutput { texts, truncated }))) => {
                        Some(InPieces { observation, truncated, unopened: texts, reader: None, sent: Vec::new() })
                    }
                    Some((observation, None)) => {
                        link.send(&FromGuest::Finished(Box::new(observation)));
                        None
                    }
                    None => None,
                },
            };
        }
    }
}

impl InPieces {
    /// `None` once the outcome has been sent.
    fn send_piece(mut self, link: &mut Link) -> Option<Self> {
        let (Some(reader), Some((stream, offset))) = (&mut self.reader, self.sent.last_mut()) else {
            return self.open_next(link);
        };
        match reader.next_piece() {
            Ok(Some(text)) => {
                let length = text.len();
                link.send(&FromGuest::Piece { stream: *stream, offset: *offset, text });
                *offset += length;
            }
            Ok(None) => self.reader = None,
            Err(_) => {
                link.send(&FromGuest::Finished(Box::new(self.observation)));
                return None;
            }
        }
        Some(self)
    }

    fn open_next(mut self, link: &mut Link) -> Option<Self> {
        let Some((stream, text)) = self.unopened.pop() else {
            let observation = Observation { truncated: self.truncated, ..self.observation };
            link.send(&FromGuest::FinishedInPieces(Box::new(observation), self.sent));
            return None;
        };
        self.reader = Some(text.into_reader());
        self.sent.push((stream, 0));
        Some(self)
    }
}
