//! Keeps the head and the tail of a text: a build prints its plan first and its failure last.

use std::{fs::File, io, mem, os::unix::fs::FileExt};

use lifeboat_protocol::limits::DEFAULT_OUTPUT_BYTES;

/// Room for the marker, with any count and its line ends.
const MARKER_BYTES: usize = 48;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taken {
    pub text: String,
    pub truncated: bool,
}

pub struct Window {
    pub cap: usize,
    /// Empty until the middle is first dropped.
    head: String,
    dropped: u64,
    tail: String,
}

impl Window {
    pub fn new(cap: usize) -> Self {
        Self { cap, head: String::new(), dropped: 0, tail: String::new() }
    }

    pub fn push(&mut self, text: &str) {
        self.tail.push_str(text);
        // Never less than the default, which the next take may ask for.
        let half = self.cap.max(DEFAULT_OUTPUT_BYTES) / 2 + 4;
        if self.tail.len() > 3 * half {
            if self.head.is_empty() {
                self.head = self.tail.drain(..self.tail.ceil_char_boundary(half)).as_str().to_owned();
            }
            let surplus = self.tail.floor_char_boundary(self.tail.len() - half);
            self.tail.drain(..surplus);
            self.dropped += surplus as u64;
        }
    }

    pub fn tail(&self) -> &str {
        &self.tail
    }

    pub fn drop_last(&mut self, bytes: usize) {
        self.tail.truncate(self.tail.floor_char_boundary(self.tail.len().saturating_sub(bytes)));
    }

    pub fn take(&mut self) -> Taken {
        let Self { cap, head, dropped, tail } = mem::replace(self, Self::new(self.cap));
        if head.is_empty() {
            return head_and_tail(tail, cap);
        }
        join(head.as_bytes(), tail.as_bytes(), (head.len() + tail.len()) as u64 + dropped, cap)
    }
}

pub fn head_and_tail(text: String, max_bytes: usize) -> Taken {
    if text.len() <= max_bytes {
        return Taken { text, truncated: false };
    }
    join(text.as_bytes(), text.as_bytes(), text.len() as u64, max_bytes)
}

/// The same for a [`Log`](super::Log) that starts at `offset`, reading no more than it returns.
pub fn head_and_tail_of_file(file: &File, offset: u64, max_bytes: usize) -> io::Result<Taken> {
    let total = file.metadata()?.len().saturating_sub(offset);
    let read = |at: u64, length: usize| {
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, offset + at).map(|()| bytes)
    };
    if total <= max_bytes as u64 {
        return Ok(Taken { text: String::from_utf8_lossy(&read(0, total as usize)?).into_owned(), truncated: false });
    }
    let half = max_bytes / 2 + 1;
    Ok(join(&read(0, half)?, &read(total - half as u64, half)?, total, max_bytes))
}

/// Joins the start of `head` to the end of `tail`. The marker counts towards `max_bytes`, unless it would fill them.
fn join(head: &[u8], tail: &[u8], total: u64, max_bytes: usize) -> Taken {
    let half = if max_bytes >= 2 * MARKER_BYTES { max_bytes - MARKER_BYTES } else { max_bytes } / 2;
    let starts_character = |text: &[u8], at: usize| text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);

    // A cut moves to a line end if that costs at most half of its side.
    let end = half.min(head.len());
    let line_end = memchr::memrchr(b'\n', &head[end / 2..end]).map(|at| end / 2 + at + 1);
    let head = &head[..line_end.or_else(|| (0..=end).rfind(|&at| starts_character(head, at))).unwrap_or(0)];

    let start = tail.len().saturating_sub(half);
    let search = start.saturating_sub(1)..start + (tail.len() - start) / 2;
    let line_start = memchr::memchr(b'\n', &tail[search.clone()]).map(|at| search.start + at + 1);
    let tail = &tail[line_start.or_else(|| (start..).find(|&at| starts_character(tail, at))).unwrap_or(start)..];

    let left_out = total - (head.len() + tail.len()) as u64;
    let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
    let gap = if head.is_empty() || head.ends_with('\n') { "" } else { "\n" };
    Taken { text: format!("{head}{gap}[... {left_out} bytes truncated ...]\n{tail}"), truncated: true }
}
