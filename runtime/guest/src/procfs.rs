//! What the kernel tells of processes. Any of them may end between two reads.

use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::Path, str::FromStr};

use rustix::{
    process::{Pid, Signal, getpid, kill_process},
    time::{ClockId, clock_gettime},
};

use crate::{
    cgroup::{Cgroups, Gauge},
    sys,
};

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
}

impl Process {
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before the fields may hold any byte.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<&str> = fields.split_whitespace().collect();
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

/// The guest and all that descends from it. It adopts orphans, so that is the whole sandbox.
pub fn family() -> Vec<Process> {
    let guest = getpid();
    Table::read().trees(|process| process.pid == guest)
}

/// Now, on the clock of [`Process::started`].
pub fn ticks_since_boot() -> u64 {
    let (now, rate) = (clock_gettime(ClockId::Boottime), rustix::param::clock_ticks_per_second());
    now.tv_sec as u64 * rate + now.tv_nsec as u64 * rate / 1_000_000_000
}

/// The word after `name`, on the first line that starts with it.
pub fn field<T: FromStr>(text: &str, name: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Counts the processes of the guest's cgroup that the kernel has killed for want of memory.
pub struct OomKills(Option<Gauge>);

impl OomKills {
    pub fn open() -> Self {
        let groups = Cgroups::own();
        Self(groups.v1("memory", "memory.oom_control").or_else(|| groups.v2("memory.events")))
    }

    pub fn count(&self) -> u64 {
        self.0.as_ref().and_then(|gauge| gauge.read("oom_kill ")).unwrap_or(0)
    }
}
