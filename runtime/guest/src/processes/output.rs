//! The latest output of each process, which any number of followers read at their own pace.
//!
//! A process waits rather than have anything dropped that a follower has yet to read. With none, its oldest output goes.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::{Rc, Weak},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Code, Error, Result,
    observation::{ProcessEnd, Stream},
    stream::ProcessEvent,
};

use crate::stream::READ_BYTES;

const KEPT_BYTES: u64 = 256 * 1024;
/// Of a process that writes to its two streams by turns.
const KEPT_PIECES: usize = 4096;

#[derive(Default)]
pub struct Outputs {
    pub(super) by_pid: BTreeMap<u32, Rc<RefCell<Output>>>,
    /// The processes that ended with an earlier container.
    pub(super) lost: BTreeSet<u32>,
}

#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Piece>,
    length: u64,
    /// Where each follower is.
    followers: Vec<Weak<Cell<u64>>>,
    /// Nothing is dropped until then, or until somebody follows from the start.
    pub held_until: Option<Instant>,
    pub end: Option<ProcessEnd>,
}

struct Piece {
    offset: u64,
    stream: Stream,
    bytes: Vec<u8>,
}

pub struct Reader {
    output: Rc<RefCell<Output>>,
    offset: Rc<Cell<u64>>,
}

impl Outputs {
    /// With no `offset`, from now.
    pub fn follow(&self, pid: u32, offset: Option<u64>) -> Result<Reader> {
        let shared = self.by_pid.get(&pid).ok_or_else(|| self.not_found(pid))?;
        let mut output = shared.borrow_mut();
        let length = output.length;
        if offset > Some(length) {
            return Err(Code::InvalidArgument.because(format!("offset: the process has printed only {length} bytes")));
        }
        output.held_until.take_if(|_| offset == Some(0));
        let offset = Rc::new(Cell::new(offset.unwrap_or(length)));
        output.followers.retain(|follower| follower.strong_count() > 0);
        output.followers.push(Rc::downgrade(&offset));
        Ok(Reader { output: shared.clone(), offset })
    }

    pub(super) fn not_found(&self, pid: u32) -> Error {
        Code::ProcessNotFound.because(match self.lost.contains(&pid) {
            true => format!("process {pid} ended with its container"),
            false => format!("no process {pid} is running"),
        })
    }
}

impl Piece {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Output {
    fn needed_from(&self) -> u64 {
        let offsets = self.followers.iter().filter_map(|follower| Some(follower.upgrade()?.get()));
        offsets.chain(self.held_until.map(|_| 0)).min().unwrap_or(self.length)
    }

    pub fn kept_bytes(&self) -> u64 {
        self.pieces.front().map_or(0, |oldest| self.length - oldest.offset)
    }

    pub fn has_room(&self) -> bool {
        let needed = self.needed_from();
        let needed_pieces = self.pieces.len() - self.pieces.partition_point(|piece| piece.end() <= needed);
        self.length - needed < KEPT_BYTES && needed_pieces < KEPT_PIECES
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        for part in bytes.chunks(READ_BYTES) {
            match self.pieces.back_mut() {
                Some(last) if last.stream == stream && last.bytes.len() + part.len() <= READ_BYTES => {
                    last.bytes.extend(part)
                }
                _ => self.pieces.push_back(Piece { offset: self.length, stream, bytes: part.to_vec() }),
            }
            self.length += part.len() as u64;
        }
        let needed = self.needed_from();
        while let Some(end) = self.pieces.front().map(Piece::end).filter(|end| *end <= needed)
            && (self.length - end >= KEPT_BYTES || self.pieces.len() > KEPT_PIECES)
        {
            self.pieces.pop_front();
        }
    }
}

impl Reader {
    pub fn has_news(&self) -> bool {
        let output = self.output.borrow();
        self.offset.get() < output.length || output.end.is_some()
    }

    pub fn next_event(&self) -> Option<ProcessEvent> {
        let output = self.output.borrow();
        let offset = self.offset.get();
        let Some(piece) = output.pieces.get(output.pieces.partition_point(|piece| piece.end() <= offset)) else {
            return output.end.map(ProcessEvent::End);
        };
        if offset < piece.offset {
            self.offset.set(piece.offset);
            return Some(ProcessEvent::Dropped { offset: piece.offset });
        }
        self.offset.set(piece.end());
        let base64 = BASE64_STANDARD.encode(&piece.bytes[(offset - piece.offset) as usize..]);
        Some(ProcessEvent::Output { stream: piece.stream, offset, base64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_waits_for_a_follower_and_without_one_says_what_was_dropped() {
        let output = Rc::<RefCell<Output>>::default();
        let outputs = Outputs { by_pid: [(7, output.clone())].into(), ..Outputs::default() };
        let reader = outputs.follow(7, Some(0)).unwrap();
        output.borrow_mut().push(Stream::Stdout, &vec![0; 2 * KEPT_BYTES as usize]);
        assert!(!output.borrow().has_room());
        assert!(matches!(reader.next_event(), Some(ProcessEvent::Output { offset: 0, .. })));

        drop(reader);
        assert!(output.borrow().has_room());
        output.borrow_mut().push(Stream::Stderr, b"late");
        assert_eq!(
            outputs.follow(7, Some(0)).unwrap().next_event(),
            Some(ProcessEvent::Dropped { offset: KEPT_BYTES })
        );
        assert_eq!(outputs.follow(7, None).unwrap().next_event(), None);
    }
}
