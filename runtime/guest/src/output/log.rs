//! The whole text of a command, in a file that is up to date after every chunk: it is all that a kill leaves.

use std::{fs::File, io, os::unix::fs::FileExt};

use lifeboat_protocol::text::head;

const FULL: &str = "\n[... the log is full; later output is not in it ...]\n";

/// A full disk ends the log, never the command.
pub struct Log {
    file: Option<File>,
    settled_end: u64,
    file_end: u64,
    limit: u64,
}

impl Log {
    /// Writes up to `max_bytes` from `offset` on. An unfinished line is redrawn in place, so `file` must not be in
    /// append mode, and nothing else may be kept past `offset`.
    pub fn new(file: File, offset: u64, max_bytes: u64) -> Self {
        Self { file: Some(file), settled_end: offset, file_end: offset, limit: offset.saturating_add(max_bytes) }
    }

    pub(super) fn write(&mut self, settled: &str, unsettled: &str) {
        if let Some(file) = self.file.take()
            && self.write_to(&file, settled, unsettled).is_ok()
        {
            self.file = Some(file);
        }
    }

    fn write_to(&mut self, file: &File, settled: &str, unsettled: &str) -> io::Result<()> {
        let room = usize::try_from(self.limit - self.settled_end).unwrap_or(usize::MAX);
        let (settled, unsettled, outcome) = if settled.len() > room {
            (head(settled, room), FULL, Err(io::ErrorKind::FileTooLarge.into()))
        } else {
            (settled, unsettled, Ok(()))
        };
        file.write_all_at(settled.as_bytes(), self.settled_end)?;
        self.settled_end += settled.len() as u64;
        file.write_all_at(unsettled.as_bytes(), self.settled_end)?;
        let end = self.settled_end + unsettled.len() as u64;
        if end < self.file_end {
            file.set_len(end)?;
        }
        self.file_end = end;
        outcome
    }
}
