//! Which actions have started, and how they ended. It outlives the guest, on the state volume.
//!
//! Each attempt at an action is a file, `<id>.<attempt>`, of JSON records. Making the file is the claim, and is atomic
//! between the primary guest and a fallback. While the epoch is unchanged, an action with no file has never started,
//! or was acknowledged and is in the [`ClaimLog`].
//! Nothing is synced: only a reboot loses written pages, and the boot id is part of the epoch.

mod claim_log;
mod disk;
mod record;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind, Read},
};

use lifeboat_protocol::{ActionId, Code, Observation, Scope, Status};

use self::record::Line;
pub use self::{
    claim_log::ClaimLog,
    disk::{Disk, RealDisk},
    record::Record,
};

const EPOCH_FILE: &str = "epoch";
/// Removed when the disk fills, which makes room for the claims and answers of the commands that clear it.
const RESERVE_FILE: &str = "ballast";
const RESERVE_BYTES: u64 = 1024 * 1024;
/// More than an epoch takes, or a file that holds only `Acknowledged`.
const SHORT_FILE_BYTES: u64 = 256;

/// Which of the two guests that may share a journal this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// A second guest beside a hung one.
    Fallback,
}

#[derive(Debug, PartialEq)]
pub enum Claim {
    Recorded,
    /// The disk would not take it. The action may run once the server is told this new epoch.
    Unrecorded(String),
    /// This attempt, or a later one, is already claimed.
    Taken,
    /// It must not run here, and this is the answer: it has run and was acknowledged, or the other guest may run it.
    Refused(Box<Observation>),
}

/// Where an action's output is: in the log of `command`, from `offset` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogPosition {
    pub command: ActionId,
    pub offset: u64,
}

struct Entry {
    attempt: u32,
    stage: Stage,
}

enum Stage {
    Running,
    /// Claimed by the other guest or an earlier one, with no outcome seen yet.
    Foreign,
    Stored,
    Unstored(Box<Observation>),
}

pub struct Journal<D> {
    disk: D,
    role: Role,
    epoch: String,
    /// False after a claim went unrecorded, so that the next guest starts another epoch.
    epoch_stored: bool,
    has_reserve: bool,
    /// What a fallback left for the previous primary. That one may live, and wake, until this one is given work.
    leftovers: Vec<String>,
    entries: BTreeMap<ActionId, Entry>,
    running: BTreeSet<ActionId>,
    claim_log: ClaimLog,
}

impl<D: Disk> Journal<D> {
    pub fn open(mut disk: D, role: Role) -> Self {
        let stored = disk.read(EPOCH_FILE).and_then(|file| io::read_to_string(file.take(SHORT_FILE_BYTES)));
        let stored = stored.ok().filter(|epoch| !epoch.is_empty());
        let mut journal = Self {
            role,
            epoch_stored: stored.is_some(),
            epoch: stored.unwrap_or_else(|| disk.new_id()),
            has_reserve: false,
            leftovers: Vec::new(),
            entries: BTreeMap::new(),
            running: BTreeSet::new(),
            claim_log: ClaimLog::read(&disk),
            disk,
        };
        journal.repair();
        if role == Role::Primary {
            let names = journal.claims_on_disk().into_iter().map(|(id, attempt)| file_name(id, attempt));
            journal.leftovers = names.filter(|name| journal.is_acknowledged(name)).collect();
        }
        journal
    }

    pub fn epoch(&self) -> String {
        format!("{}.{}", self.epoch, self.disk.boot_id())
    }

    /// The actions that this guest is running.
    pub fn running(&self) -> &BTreeSet<ActionId> {
        &self.running
    }

    pub fn claim_log(&self) -> &ClaimLog {
        &self.claim_log
    }

    pub fn claim(&mut self, id: ActionId, attempt: u32, scope: Scope) -> Claim {
        if self.running.contains(&id) || self.entries.get(&id).is_some_and(|entry| entry.attempt >= attempt) {
            return Claim::Taken;
        }
        let attempts = self.claim_log.attempts(id);
        if attempts >= attempt {
            return Claim::Refused(Box::new(Observation { attempts, ..ran_before(id) }));
        }
        self.leftovers.drain(..).for_each(|name| _ = self.disk.remove(&name));
        let name = file_name(id, attempt);
        let created = self.with_room(|journal| journal.disk.create(&name));
        if created.as_ref().is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            self.entries.insert(id, Entry { attempt, stage: Stage::Foreign });
            return Claim::Taken;
        }
        if self.role == Role::Fallback && created.is_err() {
            return Claim::Refused(Box::new(Observation { attempts: attempt, ..left_to_primary(id) }));
        }
        self.claim_log.add(&mut self.disk, id, attempt, scope);
        let logged = self.with_room(|journal| journal.claim_log.write(&mut journal.disk));
        let mut claim = Claim::Recorded;
        if self.role == Role::Primary && (created.is_err() || logged.is_err()) {
            _ = self.disk.remove(EPOCH_FILE);
            self.epoch = self.disk.new_id();
            self.epoch_stored = false;
            claim = Claim::Unrecorded(self.epoch());
        }
        if self.role == Role::Fallback {
            // The lock tells the primary that the claim's owner lives. Earlier attempts may still be in its input.
            self.disk.lock(&name);
            (1..attempt).for_each(|earlier| drop(self.disk.create(&file_name(id, earlier))));
        }
        self.entries.insert(id, Entry { attempt, stage: Stage::Running });
        self.running.insert(id);
        claim
    }

    /// Takes back the claim of an action of which nothing ran.
    pub fn unclaim(&mut self, id: ActionId, scope: Scope) {
        self.running.remove(&id);
        if let Some(entry) = self.entries.remove(&id) {
            self.claim_log.add(&mut self.disk, id, entry.attempt.saturating_sub(1), scope);
            _ = self.claim_log.write(&mut self.disk);
            let name = file_name(id, entry.attempt);
            _ = self.disk.remove(&name);
            self.disk.unlock(&name);
        }
    }

    /// Adds a detail that matters only if the action is cut off.
    pub fn note(&mut self, id: ActionId, record: &Record) {
        if let Some(Entry { attempt, stage: Stage::Running }) = self.entries.get(&id) {
            _ = self.disk.append(&file_name(id, *attempt), &record.line());
        }
    }

    /// Records an outcome, adding the earlier attempts to its count.
    pub fn finish(&mut self, observation: &mut Observation) {
        let id = observation.action_id;
        self.running.remove(&id);
        let Some(Entry { attempt, .. }) = self.entries.remove(&id) else { return };
        observation.attempts += attempt.saturating_sub(1);
        let name = file_name(id, attempt);
        let line = Record::Finished(&observation).line();
        let stage = match self.with_room(|journal| journal.disk.append(&name, &line)) {
            Ok(()) => Stage::Stored,
            Err(_) => Stage::Unstored(Box::new(observation.clone())),
        };
        self.disk.unlock(&name);
        self.entries.insert(id, Entry { attempt, stage });
    }

    pub fn acknowledge(&mut self, id: ActionId) {
        let Some(entry) = (!self.running.contains(&id)).then(|| self.entries.remove(&id)).flatten() else { return };
        for name in (1..=entry.attempt).map(|attempt| file_name(id, attempt)) {
            _ = match self.role {
                Role::Primary => self.disk.remove(&name),
                Role::Fallback => self.disk.write(&name, &Record::<()>::Acknowledged.line()),
            };
        }
        self.repair();
    }

    /// For a new link: every claimed action. Ask for the [`Self::outcome`] of each.
    pub fn review(&mut self) -> Vec<ActionId> {
        for (id, attempt) in self.claims_on_disk() {
            if !self.running.contains(&id) && self.entries.get(&id).is_none_or(|entry| entry.attempt < attempt) {
                self.entries.insert(id, Entry { attempt, stage: Stage::Foreign });
            }
        }
        // The other guest has added to the log too.
        if !self.foreign_claims().is_empty() && self.claim_log.write(&mut self.disk).is_ok() {
            self.claim_log = ClaimLog::read(&self.disk);
        }
        // No outcome would follow for what a fallback has acknowledged.
        let mut entries = std::mem::take(&mut self.entries);
        entries.retain(|id, entry| !self.is_acknowledged(&file_name(*id, entry.attempt)));
        self.entries = entries;
        self.entries.keys().copied().collect()
    }

    /// The claims of another guest, of which no outcome has been seen. They may have one by now.
    pub fn foreign_claims(&self) -> Vec<ActionId> {
        self.entries.iter().filter(|(_, entry)| matches!(entry.stage, Stage::Foreign)).map(|(id, _)| *id).collect()
    }

    /// `None` while a guest runs the action. If its guest has ended, it is recorded as cut off. `fill_from_log` supplies
    /// the output of such an outcome, and of one that is too long to be read whole.
    pub fn outcome(
        &mut self,
        id: ActionId,
        fill_from_log: impl FnOnce(LogPosition, &mut Observation),
    ) -> Option<Observation> {
        let attempt = match self.entries.get(&id)? {
            Entry { stage: Stage::Running, .. } => return None,
            Entry { stage: Stage::Unstored(observation), .. } => return Some(*observation.clone()),
            Entry { attempt, stage: Stage::Foreign | Stage::Stored } => *attempt,
        };
        let name = file_name(id, attempt);
        // Asked before the records are read, or an outcome written in between would be missed.
        let owner_lives = self.role == Role::Fallback || self.disk.is_locked(&name);
        let mut observation = cut_off(id);
        let mut output = LogPosition { command: id, offset: 0 };
        let lines = self.disk.read(&name).map(record::read).unwrap_or_default();
        for Line { record, shortened } in lines {
            match record {
                Record::Follows(command, offset) => output = LogPosition { command, offset },
                Record::Rerun => observation.attempts += 1,
                Record::Finished(mut finished) => {
                    if shortened {
                        finished.truncated = true;
                        fill_from_log(output, &mut finished);
                    }
                    self.entries.insert(id, Entry { attempt, stage: Stage::Stored });
                    return Some(*finished);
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
        fill_from_log(output, &mut observation);
        self.finish(&mut observation);
        Some(observation)
    }

    fn claims_on_disk(&self) -> Vec<(ActionId, u32)> {
        let parse = |name: String| {
            let (id, attempt) = name.split_once('.')?;
            // No action is tried more often. Acknowledging a stray file's 4 billion attempts would hang the guest.
            Some((id.parse().ok()?, attempt.parse::<u16>().ok()?.into()))
        };
        self.disk.names().into_iter().filter_map(parse).collect()
    }

    fn is_acknowledged(&self, name: &str) -> bool {
        let lines = self.disk.read(name).map(|file| record::read(file.take(SHORT_FILE_BYTES))).unwrap_or_default();
        lines.iter().any(|line| matches!(line.record, Record::Acknowledged))
    }

    fn with_room(&mut self, write: impl Fn(&mut Self) -> io::Result<()>) -> io::Result<()> {
        match write(self) {
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                _ = self.disk.remove(RESERVE_FILE);
                self.has_reserve = false;
                write(self)
            }
            outcome => outcome,
        }
    }

    /// Puts back the folder, the epoch and the reserve, as far as the disk allows.
    fn repair(&mut self) {
        if self.role == Role::Fallback {
            return;
        }
        if !self.epoch_stored && self.entries.is_empty() {
            _ = self.disk.make_folder();
            self.epoch_stored = self.claim_log.write(&mut self.disk).is_ok()
                && self.disk.write(EPOCH_FILE, self.epoch.as_bytes()).is_ok();
            if !self.epoch_stored {
                // A part of it could pass for an earlier epoch.
                _ = self.disk.remove(EPOCH_FILE);
            }
        }
        if !self.has_reserve {
            self.has_reserve = self.disk.reserve(RESERVE_FILE, RESERVE_BYTES).is_ok();
        }
    }
}

pub fn cut_off(id: ActionId) -> Observation {
    let error = Code::CutOff.because("the sandbox stopped while this was running; check what it had done");
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}

fn ran_before(id: ActionId) -> Observation {
    let error = Code::CutOff.because(
        "this action has run before, but the server's store no longer has its outcome; check what it had done",
    );
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}

/// With no claim on the disk, nothing would keep the hung guest from running the action too, should it wake.
fn left_to_primary(id: ActionId) -> Observation {
    let error = Code::CutOff.because(
        "the sandbox has stopped responding and its disk is full, so this may or may not run; check its effects",
    );
    Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
}

fn file_name(id: ActionId, attempt: u32) -> String {
    format!("{id}.{attempt}")
}
