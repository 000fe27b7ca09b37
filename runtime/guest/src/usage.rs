//! How much CPU and memory the sandbox uses. It is read at every heartbeat, so an idle sandbox must cost next to nothing.

use std::{
    path::{Path, PathBuf},
    thread,
    time::Instant,
};

use lifeboat_protocol::message::{Capacity, Usage};
use rustix::param::{clock_ticks_per_second, page_size};

use crate::{
    cgroup::{Cgroups, Gauge},
    procfs::{self, Process},
};

pub struct Meter {
    opened: Instant,
    /// `None` where the guest's group is not the sandbox's alone, or cannot be read.
    accounts: Option<Accounts>,
    /// Stands in for the accounts. Empty when it has to be looked for again.
    family: Vec<Process>,
    /// On the disk that is measured.
    state_dir: PathBuf,
    cores: u32,
}

impl Meter {
    pub fn open(state_dir: &Path) -> Self {
        let in_a_container = std::process::id() == 1;
        let accounts = in_a_container.then(|| Accounts::open(&Cgroups::own())).flatten();
        let cores = thread::available_parallelism().map_or(0, |cores| cores.get() as u32);
        Self { opened: Instant::now(), accounts, family: Vec::new(), state_dir: state_dir.to_owned(), cores }
    }

    pub fn expect_new_processes(&mut self) {
        self.family.clear();
    }

    pub fn read(&mut self) -> Usage {
        let (cpu_micros, memory_bytes) =
            self.accounts.as_ref().and_then(Accounts::read).unwrap_or_else(|| self.read_family());
        Usage {
            clock_micros: self.opened.elapsed().as_micros() as u64,
            cpu_micros,
            memory_bytes,
            capacity: self.capacity(),
        }
    }

    fn capacity(&self) -> Capacity {
        let system = rustix::system::sysinfo();
        let disk = rustix::fs::statvfs(&self.state_dir).ok();
        Capacity {
            cores: self.cores,
            memory_bytes: system.totalram.saturating_mul(system.mem_unit.into()),
            disk_bytes: disk.as_ref().map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize)),
            disk_used_bytes: disk
                .map_or(0, |disk| disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize)),
        }
    }

    /// The machine's whole process list is read only if one of the known processes has run or ended.
    fn read_family(&mut self) -> (u64, u64) {
        let is_still = |known: &Process| Process::read(known.pid).is_some_and(|now| now.cpu == known.cpu);
        if self.family.is_empty() || !self.family.iter().all(is_still) {
            self.family = procfs::family();
        }
        let total = |figure: fn(&Process) -> u64| self.family.iter().map(figure).sum::<u64>();
        let cpu_micros = total(|process| process.cpu) * 1_000_000 / clock_ticks_per_second();
        (cpu_micros, total(|process| process.resident_pages) * page_size() as u64)
    }
}

struct Accounts {
    cpu: Gauge,
    memory: Gauge,
    memory_details: Gauge,
    is_v2: bool,
}

impl Accounts {
    fn open(groups: &Cgroups) -> Option<Self> {
        let v1 = || {
            Some(Self {
                cpu: groups.v1("cpuacct", "cpuacct.usage")?,
                memory: groups.v1("memory", "memory.usage_in_bytes")?,
                memory_details: groups.v1("memory", "memory.stat")?,
                is_v2: false,
            })
        };
        v1().or_else(|| {
            Some(Self {
                cpu: groups.v2("cpu.stat")?,
                memory: groups.v2("memory.current")?,
                memory_details: groups.v2("memory.stat")?,
                is_v2: true,
            })
        })
    }

    /// As `docker stats` does, this leaves out cached files that are not in use.
    fn read(&self) -> Option<(u64, u64)> {
        let (cpu_micros, cache) = match self.is_v2 {
            true => (self.cpu.read("usage_usec ")?, "inactive_file "),
            false => (self.cpu.read("")? / 1000, "total_inactive_file "),
        };
        Some((cpu_micros, self.memory.read("")?.saturating_sub(self.memory_details.read(cache).unwrap_or(0))))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn read(memberships: &str, files: [(&str, &str); 3]) -> Option<(u64, u64)> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        Accounts::open(&Cgroups { mount: mount.path().into(), memberships: memberships.into() })?.read()
    }

    #[test]
    fn both_versions_of_cgroups_give_the_same_figures() {
        let v1 = [
            ("cpuacct/cpuacct.usage", "7000000\n"),
            ("memory/memory.usage_in_bytes", "900\n"),
            ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 400\n"),
        ];
        assert_eq!(read("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n", v1), Some((7000, 500)));
        let v2 = [
            ("pods/a/cpu.stat", "usage_usec 7000\nuser_usec 6000\n"),
            ("pods/a/memory.current", "900\n"),
            ("pods/a/memory.stat", "anon 500\ninactive_file 400\n"),
        ];
        assert_eq!(read("0::/pods/a\n", v2), Some((7000, 500)));
        assert_eq!(read("0::/\n", v2.map(|(name, text)| (&name["pods/a/".len()..], text))), Some((7000, 500)));
    }
}
