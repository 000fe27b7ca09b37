//! Keeps the head and the tail of a text: a little of each in memory, and on request more on disk.

use std::{fs::File, io, mem, os::unix::fs::FileExt};

use lifeboat_protocol::{
    limits::DEFAULT_OUTPUT_BYTES,
    text::{self, Shortened},
};

use super::spool::{LongText, Spool};

/// In memory, of each end: half of the default, with room to cut between characters.
const SIDE_BYTES: usize = DEFAULT_OUTPUT_BYTES / 2 + 4;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taken {
    pub text: String,
    /// Of `long`, if there is one.
    pub truncated: bool,
    /// What was asked for, if that is too much for memory. `text` is then a shorter form of it.
    pub long: Option<LongText>,
}

impl From<Shortened> for Taken {
    fn from(Shortened { text, truncated }: Shortened) -> Self {
        Self { text, truncated, long: None }
    }
}

pub struct Window {
    pub cap: usize,
    /// Without one, a long text is cut to the default size whatever `cap` is.
    pub spool: Option<Spool>,
    /// Empty until the middle is first dropped.
    head: String,
    dropped: u64,
    tail: String,
}

impl Window {
    pub fn new(cap: usize) -> Self {
        Self { cap, spool: None, head: String::new(), dropped: 0, tail: String::new() }
    }

    pub fn push(&mut self, text: &str) {
        self.tail.push_str(text);
        self.spool.iter_mut().for_each(|spool| spool.push(text));
        if self.tail.len() <= 3 * SIDE_BYTES {
            return;
        }
        if self.head.is_empty() {
            if let Some(spool) = self.spool.as_mut().filter(|_| self.cap > DEFAULT_OUTPUT_BYTES) {
                spool.begin(self.cap);
                spool.push(&self.tail);
            }
            self.head = self.tail.drain(..self.tail.ceil_char_boundary(SIDE_BYTES)).as_str().to_owned();
        }
        let surplus = self.tail.floor_char_boundary(self.tail.len() - SIDE_BYTES);
        self.tail.drain(..surplus);
        self.dropped += surplus as u64;
    }

    pub fn tail(&self) -> &str {
        &self.tail
    }

    pub fn drop_last(&mut self, bytes: usize) {
        let kept = text::head(&self.tail, self.tail.len().saturating_sub(bytes)).len();
        self.spool.iter_mut().for_each(|spool| spool.drop_last(self.tail.len() - kept));
        self.tail.truncate(kept);
    }

    pub fn take(&mut self) -> Taken {
        let head = mem::take(&mut self.head);
        let tail = mem::take(&mut self.tail);
        if head.is_empty() {
            return text::head_and_tail(tail, self.cap).into();
        }
        let total = (head.len() + tail.len()) as u64 + mem::take(&mut self.dropped);
        let text = text::join(head.as_bytes(), tail.as_bytes(), total, self.cap.min(DEFAULT_OUTPUT_BYTES));
        let long = match &mut self.spool {
            Some(spool) if self.cap > DEFAULT_OUTPUT_BYTES => spool.take(self.cap),
            Some(spool) => {
                spool.discard();
                None
            }
            None => None,
        };
        Taken { text, truncated: long.as_ref().is_none_or(LongText::is_truncated), long }
    }
}

/// The head and the tail of a [`Log`](super::Log) that starts at `offset`, reading no more than it returns.
pub fn head_and_tail_of_file(file: &File, offset: u64, max_bytes: usize) -> io::Result<Taken> {
    let total = file.metadata()?.len().saturating_sub(offset);
    let read = |at: u64, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset + at).map(|()| bytes)
    };
    if total <= max_bytes as u64 {
        return Ok(Taken { text: String::from_utf8_lossy(&read(0, total as usize)?).into_owned(), ..Taken::default() });
    }
    let half = max_bytes / 2 + 1;
    let text = text::join(&read(0, half)?, &read(total - half as u64, half)?, total, max_bytes);
    Ok(Taken { text, truncated: true, long: None })
}
