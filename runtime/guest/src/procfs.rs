//! What the kernel tells of processes. Any of them may end between two reads.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, Signal, getpid, kill_process},
    time::{ClockId, clock_gettime},
};

use crate::{cgroup::field, sys};

/// Passes over the process list before giving up on processes that fork faster than they are killed.
const KILL_ROUNDS: usize = 20;

#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Its own and its reaped children's, in clock ticks.
    pub cpu: u64,
    /// In clock ticks since boot.
    pub started: u64,
    pub resident_pages: u64,
    pub threads: u64,
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let status = status(pid)?;
        let fields: Vec<&str> = status.split_whitespace().collect();
        if fields.first() == Some(&"Z") {
            return None;
        }
        let id = |at: usize| fields.get(at)?.parse::<i32>().ok();
        let ticks = |at: usize| fields.get(at)?.parse::<u64>().ok();
        let cpu = (11..=14).filter_map(ticks).sum();
        Some(Self {
            pid,
            parent: id(1)?,
            group: id(2)?,
            session: id(3)?,
            cpu,
            started: ticks(19)?,
            resident_pages: ticks(21)?,
            threads: ticks(17)?,
        })
    }

    /// Runs `look` on the process's folder in /proc, with its owner's rights.
    pub fn inspect<T>(&self, look: impl FnOnce(&Path) -> Option<T>) -> Option<T> {
        let folder = format!("/proc/{}", self.pid);
        let owner = fs::metadata(&folder).ok()?;
        sys::with_file_rights(owner.uid(), owner.gid(), || look(folder.as_ref()))
    }

    /// Bytes read and written, by any means.
    pub fn io_bytes(&self) -> u64 {
        let io = self.inspect(|folder| fs::read_to_string(folder.join("io")).ok()).unwrap_or_default();
        ["rchar:", "wchar:"].into_iter().filter_map(|name| field::<u64>(&io, name)).sum()
    }

    pub fn kill(&self) {
        _ = kill_process(self.pid, Signal::KILL);
    }
}

/// The fields of `/proc/PID/stat`, from the state on.
fn status(pid: Pid) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before the fields may hold any byte.
    str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok().map(|fields| fields.trim_start().to_owned())
}

/// It is running, is ready to run, or waits for the disk.
pub fn is_at_work(pid: Pid) -> bool {
    status(pid).is_some_and(|status| status.starts_with(['R', 'D']))
}

/// It is gone, or on its way out. The kernel then shows no command line for it.
pub fn is_ending(pid: Pid) -> bool {
    const PF_EXITING: u32 = 4;
    let flags = status(pid).and_then(|status| status.split_whitespace().nth(6)?.parse::<u32>().ok());
    flags.is_none_or(|flags| flags & PF_EXITING != 0)
}

pub fn is_stopped(pid: Pid) -> bool {
    status(pid).is_some_and(|status| status.starts_with(['T', 't']))
}

/// The live processes, at about one moment.
pub struct Table(Vec<Process>);

impl Table {
    pub fn read() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        Self(pids.filter_map(Process::read).collect())
    }

    pub fn get(&self, pid: Pid) -> Option<Process> {
        self.0.iter().find(|process| process.pid == pid).copied()
    }

    /// The processes that are `chosen`, and their descendants.
    pub fn trees(&self, chosen: impl Fn(&Process) -> bool) -> Vec<Process> {
        let (mut found, others): (Vec<Process>, Vec<Process>) = self.0.iter().partition(|process| chosen(process));
        let mut children: BTreeMap<i32, Vec<Process>> = BTreeMap::new();
        for process in others {
            children.entry(process.parent).or_default().push(process);
        }
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(children.remove(&parent.pid.as_raw_pid()).unwrap_or_default());
            next += 1;
        }
        found
    }
}

/// Kills the processes that are `chosen`, and their descendants, even those born meanwhile.
pub fn kill_trees(chosen: impl Fn(&Process) -> bool) {
    let mut killed = std::collections::BTreeSet::new();
    for _ in 0..KILL_ROUNDS {
        let mut victims = Table::read().trees(&chosen);
        victims.retain(|victim| killed.insert(victim.pid.as_raw_pid()));
        if victims.is_empty() {
            return;
        }
        victims.iter().for_each(Process::kill);
    }
}

pub fn kill_descendants() {
    let guest = getpid().as_raw_pid();
    kill_trees(|process| process.parent == guest);
}

/// Also waits, for a second at most, until none of them can write any more.
pub fn end_descendants() {
    kill_descendants();
    let began = Instant::now();
    while family().len() > 1 && began.elapsed() < Duration::from_secs(1) {
        thread::sleep(Duration::from_micros(200));
    }
}

/// The guest and all that descends from it. It adopts orphans, so that is the whole sandbox.
pub fn family() -> Vec<Process> {
    let guest = getpid();
    Table::read().trees(|process| process.pid == guest)
}

/// Now, on the clock of [`Process::started`].
pub fn ticks_since_boot() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    let rate = rustix::param::clock_ticks_per_second();
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}
