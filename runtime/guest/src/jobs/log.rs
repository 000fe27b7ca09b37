//! A job's latest output. An offset counts all that the job ever printed, so it stays valid when old output goes.
//!
//! The text is in at most two files, each named after its first offset; `output.log` links to the newer.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    ops::Range,
    os::unix::fs::{FileExt, symlink},
    path::{Path, PathBuf},
};

use lifeboat_protocol::text::starts_character;

use crate::logs::Logs;

/// A server may print for days, so between one and two of these are kept.
const SEGMENT_BYTES: u64 = 4 * 1024 * 1024;

pub struct JobLog {
    dir: PathBuf,
    /// The first offset of each file, oldest first.
    starts: VecDeque<u64>,
    end: u64,
    newest: Option<File>,
}

impl JobLog {
    pub fn open(dir: &Path) -> Self {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let mut starts: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        starts.sort_unstable();
        let mut log = Self { dir: dir.to_owned(), starts: starts.into(), end: 0, newest: None };
        if let Some(&start) = log.starts.back() {
            log.end = start + fs::metadata(log.segment(start)).map_or(0, |file| file.len());
        }
        log
    }

    pub fn path(&self) -> PathBuf {
        self.dir.join("output.log")
    }

    /// The offset of the oldest output that is kept.
    pub fn start(&self) -> u64 {
        self.starts.front().copied().unwrap_or_default()
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// On a full disk the text is lost, and the job goes on.
    pub fn append(&mut self, text: &str) {
        if self.write(text).is_ok() {
            self.end += text.len() as u64;
        }
    }

    pub fn close(&mut self) {
        self.newest = None;
    }

    /// Whole characters from `offset` on, or from the oldest that is kept: at most `max_bytes`, unless the first alone is
    /// longer.
    pub fn stretch(&self, offset: u64, max_bytes: usize) -> io::Result<Range<u64>> {
        let first = self.next_boundary(offset.max(self.start()))?;
        let mut end = self.end.min(first + max_bytes as u64);
        while end > first && self.next_boundary(end)? != end {
            end -= 1;
        }
        if end == first && max_bytes > 0 && first < self.end {
            end = self.next_boundary(first + 1)?;
        }
        Ok(first..end)
    }

    pub fn read(&self, stretch: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; stretch.end.saturating_sub(stretch.start) as usize];
        for (&start, &end) in self.starts.iter().zip(self.starts.iter().skip(1).chain([&self.end])) {
            let first = stretch.start.max(start);
            let last = stretch.end.min(end);
            if first < last {
                let part = &mut bytes[(first - stretch.start) as usize..(last - stretch.start) as usize];
                File::open(self.segment(start))?.read_exact_at(part, first - start)?;
            }
        }
        Ok(bytes)
    }

    /// The first offset from `offset` on that is not inside a character.
    fn next_boundary(&self, offset: u64) -> io::Result<u64> {
        let bytes = self.read(offset..self.end.min(offset + char::MAX_LEN_UTF8 as u64))?;
        Ok(offset + (0..).take_while(|&at| !starts_character(&bytes, at)).count() as u64)
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        let start = match self.starts.back() {
            Some(&start) if self.end - start < SEGMENT_BYTES => start,
            _ => self.begin_segment()?,
        };
        let file = self.newest.take().map_or_else(|| File::options().write(true).open(self.segment(start)), Ok)?;
        self.newest.insert(file).write_all_at(text.as_bytes(), self.end - start)
    }

    fn begin_segment(&mut self) -> io::Result<u64> {
        while self.starts.len() > 1
            && let Some(oldest) = self.starts.pop_front()
        {
            _ = fs::remove_file(self.segment(oldest));
        }
        self.newest = Some(File::create(self.segment(self.end))?);
        self.starts.push_back(self.end);
        Logs::publish(&self.segment(self.end));
        _ = fs::remove_file(self.path());
        _ = symlink(self.end.to_string(), self.path());
        Ok(self.end)
    }

    fn segment(&self, start: u64) -> PathBuf {
        self.dir.join(start.to_string())
    }
}
