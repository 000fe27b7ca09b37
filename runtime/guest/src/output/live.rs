//! Output for the live stream. A flood costs a reader its middle, never the guest its memory.

use std::mem;

use lifeboat_protocol::text::tail;

/// One chunk: a few screens, which is as much as anybody follows between two chunks.
const CHUNK_BYTES: usize = 32 * 1024;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LiveChunk {
    pub text: String,
    /// Left out before `text`.
    pub skipped_bytes: u64,
}

#[derive(Default)]
pub struct LiveBuffer {
    pending: LiveChunk,
    /// The unfinished line as the reader last saw it.
    shown: String,
}

impl LiveChunk {
    fn keep_last(&mut self, bytes: usize) {
        let surplus = self.text.len() - tail(&self.text, bytes).len();
        self.text.drain(..surplus);
        self.skipped_bytes += surplus as u64;
    }
}

impl LiveBuffer {
    pub fn push(&mut self, settled: &str) {
        let seen = if self.pending.text.is_empty() && settled.starts_with(&self.shown) { self.shown.len() } else { 0 };
        if seen > 0 {
            self.shown.clear();
        }
        self.pending.text.push_str(&settled[seen..]);
        if self.pending.text.len() > 2 * CHUNK_BYTES {
            self.pending.keep_last(CHUNK_BYTES);
        }
    }

    pub fn next(&mut self, unsettled: &str) -> Option<LiveChunk> {
        let mut chunk = mem::take(&mut self.pending);
        chunk.text.push_str(unsettled);
        let shown = mem::replace(&mut self.shown, unsettled.to_owned());
        if chunk.skipped_bytes == 0 && chunk.text.starts_with(&shown) {
            chunk.text.drain(..shown.len());
        } else if chunk.skipped_bytes == 0 {
            chunk.text.insert(0, '\r');
        }
        chunk.keep_last(CHUNK_BYTES);
        (!chunk.text.is_empty()).then_some(chunk)
    }
}
