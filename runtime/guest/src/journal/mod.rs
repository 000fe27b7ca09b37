//! Which actions have started, and how they ended. It outlives the guest, on the state volume.
//!
//! Each attempt at an action is a file, `<id>.<attempt>`, of JSON records. Making the file is the claim, and is atomic
//! between the primary guest and a fallback. While the epoch is unchanged, an action with no file has never started.
//! Nothing is synced: only a reboot loses written pages, and the boot id is part of the epoch.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{ActionId, Code, Observation, Status};
use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use serde::{Deserialize, Serialize};

use crate::{cli::Role, logs::Logs};

/// Given back when the disk fills: room for the claims and answers of the commands that clear it.
const BALLAST_BYTES: u64 = 1024 * 1024;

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

pub enum Claim {
    Recorded,
    /// The disk would not take it. The action may run once the server is told this new epoch.
    Unrecorded(String),
    Taken,
}

struct Entry {
    attempt: u32,
    stage: Stage,
}

enum Stage {
    Running(Option<File>),
    /// Claimed by the other guest or an earlier one, with no outcome seen yet.
    Foreign,
    Stored,
    Unstored(Box<Observation>),
}

pub struct Journal {
    dir: PathBuf,
    role: Role,
    epoch: String,
    /// False after a claim went unrecorded, so that the next guest starts another epoch.
    epoch_stored: bool,
    has_ballast: bool,
    entries: BTreeMap<ActionId, Entry>,
    running: BTreeSet<ActionId>,
}

impl Journal {
    pub fn open(state_dir: &Path, role: Role) -> Self {
        let dir = state_dir.join("journal");
        let stored = fs::read_to_string(dir.join("epoch")).ok().filter(|epoch| !epoch.is_empty());
        let mut journal = Self {
            role,
            epoch_stored: stored.is_some(),
            epoch: stored.unwrap_or_else(random_id),
            has_ballast: false,
            entries: BTreeMap::new(),
            running: BTreeSet::new(),
            dir,
        };
        journal.repair();
        if role == Role::Primary {
            for (id, attempt) in journal.files() {
                if matches!(journal.records(id, attempt).last(), Some(Record::Acknowledged)) {
                    _ = fs::remove_file(journal.path(id, attempt));
                }
            }
        }
        journal
    }

    pub fn epoch(&self) -> String {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        format!("{}.{}", self.epoch, boot.trim())
    }

    /// The actions that this guest is running.
    pub fn running(&self) -> &BTreeSet<ActionId> {
        &self.running
    }

    pub fn claim(&mut self, id: ActionId, attempt: u32) -> Claim {
        if self.running.contains(&id) || self.entries.get(&id).is_some_and(|entry| entry.attempt >= attempt) {
            return Claim::Taken;
        }
        let path = self.path(id, attempt);
        let (file, claim) = match self.with_room(|| File::create_new(&path)) {
            Ok(file) => (Some(file), Claim::Recorded),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.entries.insert(id, Entry { attempt, stage: Stage::Foreign });
                return Claim::Taken;
            }
            Err(_) => {
                _ = fs::remove_file(self.dir.join("epoch"));
                (self.epoch, self.epoch_stored) = (random_id(), false);
                (None, Claim::Unrecorded(self.epoch()))
            }
        };
        if let (Role::Fallback, Some(file)) = (self.role, &file) {
            // The lock tells the primary that the claim's owner lives. Earlier attempts may still be in its input.
            _ = flock(file, FlockOperation::NonBlockingLockExclusive);
            (1..attempt).for_each(|earlier| drop(File::create_new(self.path(id, earlier))));
        }
        self.entries.insert(id, Entry { attempt, stage: Stage::Running(file) });
        self.running.insert(id);
        claim
    }

    /// Takes back the claim of an action of which nothing ran.
    pub fn unclaim(&mut self, id: ActionId) {
        self.running.remove(&id);
        if let Some(entry) = self.entries.remove(&id) {
            _ = fs::remove_file(self.path(id, entry.attempt));
        }
    }

    /// Adds a detail that matters only if the action is cut off.
    pub fn note(&mut self, id: ActionId, record: &Record) {
        if let Some(Entry { stage: Stage::Running(Some(file)), .. }) = self.entries.get(&id) {
            _ = append(file, record);
        }
    }

    /// Records an outcome, adding the earlier attempts to its count.
    pub fn finish(&mut self, observation: &mut Observation) {
        let id = observation.action_id;
        self.running.remove(&id);
        let Some(Entry { attempt, stage }) = self.entries.remove(&id) else { return };
        observation.attempts += attempt.saturating_sub(1);
        let file = match stage {
            Stage::Running(file) => file,
            _ => File::options().append(true).open(self.path(id, attempt)).ok(),
        };
        let stored = file.is_some_and(|file| self.with_room(|| append(&file, &Record::Finished(&observation))).is_ok());
        let stage = if stored { Stage::Stored } else { Stage::Unstored(Box::new(observation.clone())) };
        self.entries.insert(id, Entry { attempt, stage });
    }

    pub fn acknowledge(&mut self, id: ActionId) {
        let Some(entry) = (!self.running.contains(&id)).then(|| self.entries.remove(&id)).flatten() else { return };
        for path in (1..=entry.attempt).map(|attempt| self.path(id, attempt)) {
            _ = match self.role {
                Role::Primary => fs::remove_file(path),
                Role::Fallback => File::create(path).and_then(|file| append(&file, &Record::<()>::Acknowledged)),
            };
        }
        self.repair();
    }

    /// For a new link: every claimed action, and the outcomes of those that have one.
    pub fn review(&mut self, logs: &Logs) -> (Vec<ActionId>, Vec<Observation>) {
        for (id, attempt) in self.files() {
            if !self.running.contains(&id) && self.entries.get(&id).is_none_or(|entry| entry.attempt < attempt) {
                self.entries.insert(id, Entry { attempt, stage: Stage::Foreign });
            }
        }
        let outcomes = self.outcomes(logs, |stage| !matches!(stage, Stage::Running(_)));
        (self.entries.keys().copied().collect(), outcomes)
    }

    /// The outcomes that the other guest's claims have come to since they were last looked at.
    pub fn foreign_outcomes(&mut self, logs: &Logs) -> Vec<Observation> {
        self.outcomes(logs, |stage| matches!(stage, Stage::Foreign))
    }

    fn outcomes(&mut self, logs: &Logs, wanted: fn(&Stage) -> bool) -> Vec<Observation> {
        let ids: Vec<ActionId> = self.entries.iter().filter(|entry| wanted(&entry.1.stage)).map(|e| *e.0).collect();
        ids.into_iter().filter_map(|id| self.outcome(id, logs)).collect()
    }

    fn outcome(&mut self, id: ActionId, logs: &Logs) -> Option<Observation> {
        let attempt = match self.entries.get(&id)? {
            Entry { stage: Stage::Unstored(observation), .. } => return Some(*observation.clone()),
            Entry { attempt, .. } => *attempt,
        };
        // Asked before the records are read, or an outcome written in between would be missed.
        let owner_lives = self.role == Role::Fallback || self.is_locked(id, attempt);
        let mut observation = cut_off(id);
        let mut source = (id, 0);
        for record in self.records(id, attempt) {
            match record {
                Record::Follows(command, offset) => source = (command, offset),
                Record::Rerun => observation.attempts += 1,
                Record::Finished(observation) => {
                    self.entries.insert(id, Entry { attempt, stage: Stage::Stored });
                    return Some(*observation);
                }
                Record::Acknowledged => {
                    self.entries.remove(&id);
                    return None;
                }
            }
        }
        if owner_lives {
            return None;
        }
        logs.recover(source.0, source.1, &mut observation);
        self.finish(&mut observation);
        Some(observation)
    }

    fn is_locked(&self, id: ActionId, attempt: u32) -> bool {
        let claim = File::open(self.path(id, attempt));
        claim.is_ok_and(|file| flock(file, FlockOperation::NonBlockingLockShared) == Err(rustix::io::Errno::WOULDBLOCK))
    }

    fn path(&self, id: ActionId, attempt: u32) -> PathBuf {
        self.dir.join(format!("{id}.{attempt}"))
    }

    fn files(&self) -> Vec<(ActionId, u32)> {
        let parse = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (id, attempt) = name.to_str()?.split_once('.')?;
            // No action is tried more often. Acknowledging a stray file's 4 billion attempts would hang the guest.
            Some((id.parse().ok()?, attempt.parse::<u16>().ok()?.into()))
        };
        fs::read_dir(&self.dir).into_iter().flatten().flatten().filter_map(parse).collect()
    }

    /// A record that a kill or a full disk cut short does not parse, and is left out.
    fn records(&self, id: ActionId, attempt: u32) -> Vec<Record> {
        let bytes = fs::read(self.path(id, attempt)).unwrap_or_default();
        bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    fn with_room<T>(&mut self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match write() {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                _ = fs::remove_file(self.dir.join("ballast"));
                self.has_ballast = false;
                write()
            }
            outcome => outcome,
        }
    }

    /// Puts back the folder, the epoch and the ballast, as far as the disk allows.
    fn repair(&mut self) {
        if self.role == Role::Fallback {
            return;
        }
        if !self.epoch_stored && self.entries.is_empty() {
            _ = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
            self.epoch_stored = fs::write(self.dir.join("epoch"), &self.epoch).is_ok();
        }
        if !self.has_ballast {
            let ballast = File::options().write(true).create(true).truncate(false).open(self.dir.join("ballast"));
            let reserve = |file| fallocate(file, FallocateFlags::empty(), 0, BALLAST_BYTES);
            let outcome = ballast.map(reserve);
            self.has_ballast = matches!(outcome, Ok(Ok(()) | Err(rustix::io::Errno::OPNOTSUPP)));
        }
    }
}

pub fn cut_off(id: ActionId) -> Observation {
    let error = Code::CutOff.because("the sandbox stopped while this was running; check what it had done");
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}

/// The line end comes first, to part the record from one that was cut short.
fn append(mut file: &File, record: &Record<impl Serialize>) -> io::Result<()> {
    let mut line = Vec::with_capacity(512);
    line.push(b'\n');
    serde_json::to_writer(&mut line, record)?;
    file.write_all(&line)
}

pub fn random_id() -> String {
    // The standard library seeds each of its hashers from the kernel.
    let random = || std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    format!("{:016x}{:016x}", random(), random())
}
