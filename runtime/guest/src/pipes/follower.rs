//! A pipe that follows the output of a process that `process_start` started.

use std::time::Instant;

use lifeboat_protocol::{Result, limits::PIPE_CHUNK_BYTES, message::PipeId, stream::ProcessEvent};

use super::flow::Flow;
use crate::{
    context::Context,
    poll::Wants,
    processes::Reader,
    task::{Event, Task},
};

/// Small, since all that is on its way is still shown after a Ctrl-C.
const WINDOW_BYTES: usize = 4 * PIPE_CHUNK_BYTES;

pub struct Follower {
    flow: Flow,
    reader: Reader,
}

impl Follower {
    pub fn open(id: PipeId, pid: u32, offset: Option<u64>, cx: &mut Context) -> Result<Self> {
        let reader = cx.outputs.follow(pid, offset)?;
        let mut follower = Self { flow: Flow::new(id, WINDOW_BYTES), reader };
        follower.flow.announce(cx);
        follower.send(cx);
        Ok(follower)
    }

    /// No event's line is longer than a chunk.
    fn has_room(&self, cx: &Context) -> bool {
        !self.flow.is_closed() && self.flow.has_room_for(PIPE_CHUNK_BYTES, cx)
    }

    fn send(&mut self, cx: &mut Context) {
        while self.has_room(cx)
            && let Some(event) = self.reader.next_event()
        {
            let mut line = serde_json::to_vec(&event).unwrap_or_default();
            line.push(b'\n');
            self.flow.send_bytes(&line, cx);
            if let ProcessEvent::End(_) = event {
                self.flow.close(None, None, cx);
            }
        }
    }
}

impl Task for Follower {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        wants.wake_at((self.has_room(cx) && self.reader.has_news()).then(Instant::now));
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        self.flow.handle(event, cx);
        self.send(cx);
    }

    fn is_done(&self) -> bool {
        self.flow.is_closed()
    }
}
