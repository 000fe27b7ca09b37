//! Which attempts have been claimed, remembered long after their acknowledgement.
//!
//! A server whose store has gone back in time asks again for actions that it once acknowledged. This log is how they
//! are refused. It is a few files, `claims.<n>`, with one line for each claim.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, ErrorKind, Read},
};

use lifeboat_protocol::{ActionId, Scope, message};

use super::Disk;

const CLAIMS_IN_A_FILE: usize = 4096;
/// With the one that is being filled. They take about 400 KB of memory.
const FILES_KEPT: usize = 5;
/// How many claims a server is shown, to compare with its store.
const SHOWN: usize = 64;
/// Several times what a full file takes.
const FILE_BYTES: u64 = 2 * 1024 * 1024;

#[derive(Default)]
pub struct ClaimLog {
    /// Each file's actions and attempts, by its number.
    files: BTreeMap<u64, Vec<(ActionId, u32)>>,
    latest: VecDeque<(Scope, ActionId)>,
    /// Lines for the last file which the disk has yet to take.
    unwritten: Vec<u8>,
}

impl ClaimLog {
    pub(super) fn read(disk: &impl Disk) -> Self {
        let mut log = Self::default();
        let number = |name: String| name.strip_prefix("claims.")?.parse::<u32>().ok();
        let mut numbers: Vec<u64> = disk.names().into_iter().filter_map(number).map(u64::from).collect();
        numbers.sort_unstable();
        for &number in &numbers[numbers.len().saturating_sub(FILES_KEPT)..] {
            let mut bytes = Vec::new();
            _ = disk.read(&file_name(number)).and_then(|file| file.take(FILE_BYTES).read_to_end(&mut bytes));
            log.files.insert(number, Vec::new());
            for line in bytes.split(|&byte| byte == b'\n') {
                // A line that a kill or a full disk cut short does not parse.
                if let Ok((id, attempt, scope)) = serde_json::from_slice(line) {
                    log.remember(number, id, attempt, scope);
                }
            }
        }
        log
    }

    /// The action's latest attempt; 0 if none is remembered.
    pub(super) fn attempts(&self, id: ActionId) -> u32 {
        self.files.values().flatten().rfind(|(claimed, _)| *claimed == id).map_or(0, |(_, attempt)| *attempt)
    }

    /// It takes the place of any earlier entry for the action. Call `write` next.
    pub(super) fn add(&mut self, disk: &mut impl Disk, id: ActionId, attempt: u32, scope: Scope) {
        let number = self.count() / CLAIMS_IN_A_FILE as u64;
        if !self.files.contains_key(&number) {
            self.unwritten.clear();
        }
        self.unwritten.push(b'\n');
        _ = serde_json::to_writer(&mut self.unwritten, &(id, attempt, scope));
        self.remember(number, id, attempt, scope);
        if self.files.len() > FILES_KEPT
            && let Some((oldest, _)) = self.files.pop_first()
        {
            _ = disk.remove(&file_name(oldest));
        }
    }

    /// If the disk refuses, the claims are still remembered, and are written with the next.
    pub(super) fn write(&mut self, disk: &mut impl Disk) -> io::Result<()> {
        let Some(&number) = self.files.keys().next_back().filter(|_| !self.unwritten.is_empty()) else { return Ok(()) };
        let name = file_name(number);
        match disk.append(&name, &self.unwritten) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                disk.create(&name)?;
                disk.append(&name, &self.unwritten)?;
            }
            appended => appended?,
        }
        self.unwritten.clear();
        Ok(())
    }

    /// Two guests may overfill a file between them. That only makes this count too low, which is safe.
    pub fn count(&self) -> u64 {
        let Some((number, claims)) = self.files.last_key_value() else { return 0 };
        number * CLAIMS_IN_A_FILE as u64 + claims.len().min(CLAIMS_IN_A_FILE) as u64
    }

    pub fn summary(&self) -> message::ClaimLog {
        let oldest = self.files.keys().next().map_or(0, |number| number * CLAIMS_IN_A_FILE as u64);
        message::ClaimLog { count: self.count(), oldest, latest: self.latest.iter().copied().collect() }
    }

    fn remember(&mut self, number: u64, id: ActionId, attempt: u32, scope: Scope) {
        self.files.entry(number).or_default().push((id, attempt));
        if self.latest.len() == SHOWN {
            self.latest.pop_front();
        }
        self.latest.push_back((scope, id));
    }
}

fn file_name(number: u64) -> String {
    format!("claims.{number}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::RealDisk;

    fn id(number: usize) -> ActionId {
        format!("{number:032x}").parse().unwrap()
    }

    #[test]
    fn it_outlives_its_guest_and_says_how_far_back_it_reaches() {
        let folder = tempfile::tempdir().unwrap();
        let mut disk = RealDisk::new(folder.path().to_owned());
        let mut log = ClaimLog::read(&disk);
        let count = FILES_KEPT * CLAIMS_IN_A_FILE + 1;
        for number in 0..count {
            log.add(&mut disk, id(number), 1, None);
            log.write(&mut disk).unwrap();
        }
        let reread = ClaimLog::read(&disk);
        let summary = reread.summary();
        assert_eq!(summary, log.summary());
        assert_eq!((summary.count, summary.oldest), (count as u64, CLAIMS_IN_A_FILE as u64));
        assert_eq!(summary.since(summary.count - 1), [(None, id(count - 1))]);
        assert_eq!([CLAIMS_IN_A_FILE - 1, CLAIMS_IN_A_FILE].map(|number| reread.attempts(id(number))), [0, 1]);
        assert_eq!(disk.names().len(), FILES_KEPT);
    }
}
