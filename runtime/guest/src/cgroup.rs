//! The files of the guest's own control group, in either version.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    str::FromStr,
};

/// The figures that are read come within this much of the longest file, `memory.stat`.
const FILE_BYTES: usize = 4096;

pub struct Cgroups {
    pub mount: PathBuf,
    /// The text of `/proc/self/cgroup`.
    pub memberships: String,
}

/// Kept open, so that a reading costs one system call.
pub struct Gauge(File);

impl Cgroups {
    pub fn own() -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self { mount: "/sys/fs/cgroup".into(), memberships }
    }

    pub fn v1(&self, controller: &str, name: &str) -> Option<Gauge> {
        self.open(controller, name)
    }

    pub fn v2(&self, name: &str) -> Option<Gauge> {
        self.open("", name)
    }

    /// `None` if there is none, or it cannot be read.
    pub fn memory_limit(&self) -> Option<u64> {
        self.v1("memory", "memory.limit_in_bytes").or_else(|| self.v2("memory.max"))?.read("")
    }

    fn open(&self, controller: &str, name: &str) -> Option<Gauge> {
        let group = self.memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|listed| listed == controller).then(|| group.trim_start_matches('/'))
        });
        // A container's mount starts at its own group, whatever path the kernel lists for it.
        let places = [Path::new(group.unwrap_or_default()).join(name), name.into()];
        places.iter().find_map(|place| File::open(self.mount.join(controller).join(place)).ok()).map(Gauge)
    }
}

impl Gauge {
    /// The number after `label`, which is empty for a file of one number.
    pub fn read(&self, label: &str) -> Option<u64> {
        let mut text = [0; FILE_BYTES];
        let length = self.0.read_at(&mut text, 0).ok()?;
        field(&String::from_utf8_lossy(&text[..length]), label)
    }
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
