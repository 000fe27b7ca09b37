//! Holds on disk a text that is too long for memory: its head, and then its latest part in a ring.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use lifeboat_protocol::{action::InvalidBytes, limits::MAX_OUTPUT_BYTES, text};
use serde::{Deserialize, Serialize};

use super::decode::Decoder;
use crate::sys;

/// Long texts and logs stop short of a full disk, whose last space is better spent on the agent's work.
const SPARE_DISK_BYTES: u64 = 32 * 1024 * 1024;
/// The disk's free space is looked at after each of these.
const STEP_BYTES: u64 = 1024 * 1024;
/// The ring is this much longer than a tail, since the match of an `expect` is taken back from its end.
const RING_SLACK_BYTES: u64 = 256 * 1024;
/// One read, and how far a cut looks for a line end.
const PIECE_BYTES: u64 = 64 * 1024;
/// What JSON makes of most control characters: `\u0000`.
const ESCAPE_BYTES: u64 = 6;
/// A text that would take more as JSON is cut so far that it cannot.
const JSON_BYTES: u64 = 2 * MAX_OUTPUT_BYTES as u64;

pub fn has_spare_room(file: &File) -> bool {
    rustix::fs::fstatvfs(file).is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) > SPARE_DISK_BYTES)
}

/// Dropping it removes a file that was not taken.
pub struct Spool {
    dir: PathBuf,
    /// Made when it is first needed.
    file: Option<(PathBuf, File)>,
    /// The most that can be taken. 0 while no text is held.
    cap: u64,
    total: u64,
    control_bytes: u64,
}

/// A text, as parts of a file. Whoever has it must remove the file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LongText {
    pub file: PathBuf,
    parts: VecDeque<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Part {
    OfFile(Range<u64>),
    Marker(String),
}

impl Spool {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, file: None, cap: 0, total: 0, control_bytes: 0 }
    }

    /// Makes the file now, for a child that will lack the right to.
    pub fn open(&mut self) -> io::Result<&File> {
        let opened = match self.file.take() {
            Some(opened) => opened,
            None => {
                let path = self.dir.join(sys::random_id());
                File::create_new(&path).map(|file| (path, file))?
            }
        };
        Ok(&self.file.insert(opened).1)
    }

    /// Leaves the file to the `text` that a child has made of it.
    pub fn hand_over(mut self, text: LongText) -> Option<LongText> {
        self.file.take().map(|(file, _)| LongText { file, ..text })
    }

    /// Begins a text of which `cap` bytes will be wanted.
    pub(super) fn begin(&mut self, cap: usize) {
        self.cap = cap as u64;
        self.total = 0;
        self.control_bytes = 0;
    }

    /// Does nothing before `begin`. A full disk ends the text, so that there is none to take.
    pub(super) fn push(&mut self, text: &str) {
        if self.cap > 0 && self.write(text.as_bytes()).is_err() {
            self.discard();
        }
    }

    pub(super) fn drop_last(&mut self, bytes: usize) {
        self.total = self.total.saturating_sub(bytes as u64);
    }

    /// The text, with at most `max_bytes` of its head and tail.
    pub(super) fn take(&mut self, max_bytes: usize) -> Option<LongText> {
        let Some(parts) = (self.cap > 0).then(|| self.parts(max_bytes as u64).ok()).flatten() else {
            self.discard();
            return None;
        };
        self.cap = 0;
        self.file.take().map(|(file, _)| LongText { file, parts })
    }

    pub(super) fn discard(&mut self) {
        self.cap = 0;
        if let Some((path, _)) = self.file.take() {
            _ = fs::remove_file(path);
        }
    }

    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let end = self.total + bytes.len() as u64;
        let looks_at_disk = self.total == 0 || self.total / STEP_BYTES != end / STEP_BYTES;
        let places = self.places(self.total..end);
        self.total = end;
        self.control_bytes +=
            bytes.iter().filter(|&&byte| byte < b' ' && !matches!(byte, b'\n' | b'\r' | b'\t')).count() as u64;
        let file = self.open()?;
        if looks_at_disk && !has_spare_room(file) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        for place in places {
            let (part, rest) = bytes.split_at((place.end - place.start) as usize);
            file.write_all_at(part, place.start)?;
            bytes = rest;
        }
        Ok(())
    }

    /// Where a stretch of the text is in the file.
    fn places(&self, mut stretch: Range<u64>) -> Vec<Range<u64>> {
        let head = self.cap / 2;
        let file_end = self.cap + RING_SLACK_BYTES;
        let mut places = Vec::new();
        while !stretch.is_empty() {
            let start = stretch.start.checked_sub(head).map_or(stretch.start, |past| head + past % (file_end - head));
            let length = (stretch.end - stretch.start).min(file_end - start);
            places.push(start..start + length);
            stretch.start += length;
        }
        places
    }

    fn read(&mut self, stretch: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for place in self.places(stretch) {
            let filled = bytes.len();
            bytes.resize(filled + (place.end - place.start) as usize, 0);
            self.open()?.read_exact_at(&mut bytes[filled..], place.start)?;
        }
        Ok(bytes)
    }

    fn parts(&mut self, max_bytes: u64) -> io::Result<VecDeque<Part>> {
        let mut cap = self.cap.min(max_bytes);
        let kept = self.total.min(cap);
        if kept + (ESCAPE_BYTES - 1) * self.control_bytes.min(kept) > JSON_BYTES {
            cap = MAX_OUTPUT_BYTES as u64 / ESCAPE_BYTES;
        }
        if self.total <= cap {
            return Ok([Part::OfFile(0..self.total)].into());
        }
        let side = text::side_bytes(cap as usize) as u64;
        let head = self.read(side - PIECE_BYTES..side + 1)?;
        let head = &head[..text::head_end(&head, PIECE_BYTES as usize)];
        let head_end = side - PIECE_BYTES + head.len() as u64;
        let before_tail = self.total - side - 1;
        let tail_start = before_tail + text::tail_start(&self.read(before_tail..before_tail + PIECE_BYTES)?, 1) as u64;
        let marker = Part::Marker(text::marker(head, tail_start - head_end));
        let tail = self.places(tail_start..self.total).into_iter().map(Part::OfFile);
        Ok([Part::OfFile(0..head_end), marker].into_iter().chain(tail).collect())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.discard();
    }
}

impl LongText {
    /// Its middle is left out.
    pub fn is_truncated(&self) -> bool {
        self.parts.len() > 1
    }

    pub fn into_reader(self) -> LongTextReader {
        LongTextReader { file: File::open(&self.file), parts: self.parts, decoder: Decoder::new(InvalidBytes::Replace) }
    }
}

pub struct LongTextReader {
    file: io::Result<File>,
    parts: VecDeque<Part>,
    /// A piece may end inside a character.
    decoder: Decoder,
}

impl LongTextReader {
    pub fn next_piece(&mut self) -> io::Result<Option<String>> {
        let place = match self.parts.pop_front() {
            None => return Ok(None),
            Some(Part::Marker(marker)) => return Ok(Some(marker)),
            Some(Part::OfFile(place)) => place,
        };
        let end = place.end.min(place.start.saturating_add(PIECE_BYTES));
        let mut bytes = vec![0; end.saturating_sub(place.start) as usize];
        self.file.as_ref().map_err(io::Error::kind)?.read_exact_at(&mut bytes, place.start)?;
        if end < place.end {
            self.parts.push_front(Part::OfFile(end..place.end));
        }
        Ok(Some(self.decoder.decode(&bytes).into_owned()))
    }
}
