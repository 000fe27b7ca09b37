//! A job's latest output. An offset counts all that the job ever printed, so it stays valid when old output goes.
//!
//! The text is in at most two files, each named after its first offset; `output.log` links to the newer.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, symlink},
    path::{Path, PathBuf},
};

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

pub struct Excerpt {
    pub text: String,
    /// Later than was asked for, if that part is gone.
    pub start: u64,
    pub end: u64,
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

    /// Whole characters from `offset` on: at most `max_bytes`, unless the first alone is longer.
    pub fn read(&self, offset: u64, max_bytes: usize) -> io::Result<Excerpt> {
        let from = offset.max(self.starts.front().copied().unwrap_or_default());
        let to = self.end.min(from + max_bytes as u64 + 2 * char::MAX_LEN_UTF8 as u64);
        let mut bytes = vec![0; to.saturating_sub(from) as usize];
        for (&start, &end) in self.starts.iter().zip(self.starts.iter().skip(1).chain([&self.end])) {
            let (first, last) = (from.max(start), to.min(end));
            if first < last {
                let part = &mut bytes[(first - from) as usize..(last - from) as usize];
                File::open(self.segment(start))?.read_exact_at(part, first - start)?;
            }
        }
        let boundary = |at: usize| bytes.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let next = |at: usize| (at..bytes.len()).find(|&at| boundary(at)).unwrap_or(bytes.len());
        let first = next(0);
        let within = (first + 1..=bytes.len().min(first + max_bytes)).rfind(|&at| boundary(at));
        let last = within.unwrap_or_else(|| if max_bytes == 0 { first } else { next(first + 1) });
        let text = String::from_utf8_lossy(&bytes[first..last]).into_owned();
        Ok(Excerpt { text, start: from, end: from + last as u64 })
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
