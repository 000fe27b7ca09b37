//! The lines of a claim's file. Reading them takes bounded memory, however long an earlier release has made them.

use std::io::{BufRead, BufReader, Read};

use lifeboat_protocol::{ActionId, Observation, text::starts_character};
use serde::{Deserialize, Serialize};

/// Kept of each of an outcome's texts. It is more than this release ever puts in a record.
const TEXT_BYTES: usize = 512 * 1024;
/// A line that is longer even with its texts cut is no record.
const LINE_BYTES: usize = 24 * 1024 * 1024;
/// The brackets around an outcome's own fields: `{"finished":{`.
const OUTCOME_DEPTH: usize = 2;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record<O = Box<Observation>> {
    /// The action's output is in the log of another, from this offset.
    Follows(ActionId, u64),
    /// The guest itself started the command once more.
    Rerun,
    Finished(O),
    /// All that a fallback leaves of an action, so that the primary does not run it on waking.
    Acknowledged,
}

impl<O: Serialize> Record<O> {
    /// The line end comes first, to part the record from one that was cut short.
    pub(super) fn line(&self) -> Vec<u8> {
        let mut line = Vec::with_capacity(512);
        line.push(b'\n');
        serde_json::to_writer(&mut line, self).expect("records are plain data, and a Vec takes every write");
        line
    }
}

pub(super) struct Line {
    pub record: Record,
    /// One of its texts has lost its end.
    pub shortened: bool,
}

/// A record that a kill or a full disk cut short does not parse, and is left out.
pub(super) fn read(file: impl Read) -> Vec<Line> {
    let mut file = BufReader::new(file);
    let mut lines = Vec::new();
    let mut line = Shortener::default();
    loop {
        let bytes = file.fill_buf().unwrap_or_default();
        let line_end = memchr::memchr(b'\n', bytes);
        let length = line_end.map_or(bytes.len(), |end| end + 1);
        bytes[..length].iter().for_each(|&byte| line.push(byte));
        file.consume(length);
        if line_end.is_some() || length == 0 {
            let Shortener { json, shortened, .. } = std::mem::take(&mut line);
            lines.extend(serde_json::from_slice(&json).ok().map(|record| Line { record, shortened }));
        }
        if length == 0 {
            return lines;
        }
    }
}

/// Copies JSON, without the ends of an outcome's long texts. A parser would hold each text whole.
#[derive(Default)]
struct Shortener {
    json: Vec<u8>,
    depth: usize,
    in_string: bool,
    /// Of the current string, as text.
    string_bytes: usize,
    after_backslash: bool,
    /// Of a `\u` escape.
    digits_left: u8,
    skipping: bool,
    shortened: bool,
}

impl Shortener {
    fn push(&mut self, byte: u8) {
        if !self.in_string {
            match byte {
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                b'"' => self.in_string = true,
                _ => {}
            }
        } else if self.after_backslash {
            self.after_backslash = false;
            self.digits_left = if byte == b'u' { 4 } else { 0 };
        } else if self.digits_left > 0 {
            self.digits_left -= 1;
        } else if byte == b'"' {
            self.in_string = false;
            self.string_bytes = 0;
            self.skipping = false;
        } else {
            self.after_backslash = byte == b'\\';
            self.string_bytes += 1;
            if !self.skipping && self.string_bytes > TEXT_BYTES && self.depth == OUTCOME_DEPTH {
                self.skipping = starts_character(&[byte], 0);
                self.shortened |= self.skipping;
            }
        }
        if !self.skipping && self.json.len() < LINE_BYTES {
            self.json.push(byte);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_journal_records() {
        let id = ActionId(Default::default());
        let finished =
            Observation { output: "船\n\"".into(), ..Observation::new(id, lifeboat_protocol::Status::Completed) };
        let file =
            [Record::Follows(id, 7), Record::Rerun, Record::Finished(finished)].map(|record| record.line()).concat();
        lifeboat_fuzz::bytes(&[file], |file| assert!(read(file).len() <= file.split(|&byte| byte == b'\n').count()));
    }
}
