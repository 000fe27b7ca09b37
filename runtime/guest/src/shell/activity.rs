//! Tells from /proc whether a command is working, idle, or blocked on its terminal.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::{cgroup::field, procfs::Process};

/// A reader of the terminal is among a process's first threads, and a wait on it among the first descriptors.
const LOOKED_AT: usize = 64;

#[cfg(target_arch = "x86_64")]
const LEGACY_CALLS: [(i64, i64); 3] = [
    (libc::SYS_select, libc::SYS_pselect6),
    (libc::SYS_poll, libc::SYS_ppoll),
    (libc::SYS_epoll_wait, libc::SYS_epoll_pwait),
];
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: [(i64, i64); 0] = [];

/// Counters that move when processes do anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    cpu_ticks: u64,
    io_bytes: u64,
}

impl Work {
    pub fn of(processes: &[Process]) -> Self {
        let cpu_ticks = processes.iter().map(|process| process.cpu).sum();
        Self { cpu_ticks, io_bytes: processes.iter().map(Process::io_bytes).sum() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listening {
    /// The kernel will not say, as for a setuid program or under gVisor.
    Unknown,
    /// In a wait on several descriptors, which may as well be for the network.
    AmongOthers,
    Reading,
}

/// The process that waits for `terminal`, among a command's `processes`.
pub fn listener(processes: &[Process], foreground: i32, terminal: &Path) -> Option<(Listening, Process)> {
    let is_ours = |path: &Path| path == terminal || path == Path::new("/dev/tty");
    let candidates = processes.iter().filter(|process| process.group == foreground).filter_map(|process| {
        let listening = listens(process, is_ours)?;
        let mut children = processes.iter().filter(|child| child.parent == process.pid.as_raw_pid());
        // apt and sudo relay the terminal to a child on another, and listen whether or not the child does.
        let relayed = |other: &Process| listens(other, |path| path.starts_with("/dev/pts")) == Some(Listening::Reading);
        (listening != Listening::AmongOthers || children.next().is_none() || processes.iter().any(relayed))
            .then_some((listening, *process))
    });
    candidates.max_by_key(|(listening, _)| *listening)
}

/// The terminal may be the command's own, or one that `sudo` relays to it.
pub fn waits_for_a_terminal(process: &Process) -> bool {
    listens(process, |path| path.starts_with("/dev/pts") || path == Path::new("/dev/tty")).is_some()
}

fn listens(process: &Process, is_terminal: impl Fn(&Path) -> bool) -> Option<Listening> {
    process.inspect(|folder| {
        let names_terminal = |fd: &u64| fs::read_link(folder.join(format!("fd/{fd}"))).is_ok_and(|to| is_terminal(&to));
        let threads = fs::read_dir(folder.join("task")).ok()?.flatten().take(LOOKED_AT);
        let listen = |thread: PathBuf| {
            let Ok(call) = fs::read_to_string(thread.join("syscall")) else { return Some(Listening::Unknown) };
            let (listening, fds) = awaited(&call, folder)?;
            fds.iter().any(names_terminal).then_some(listening)
        };
        threads.filter_map(|thread| listen(thread.path())).max()
    })
}

/// The descriptors that a blocked system call waits to read. `call` is its number, then its arguments in hexadecimal.
fn awaited(call: &str, folder: &Path) -> Option<(Listening, Vec<u64>)> {
    let mut words = call.split(' ');
    let number: i64 = words.next()?.parse().ok()?;
    let number = LEGACY_CALLS.iter().find(|(old, _)| *old == number).map_or(number, |(_, new)| *new);
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    let first = argument()?;
    let second = argument()?;
    let memory = |address: u64, length: usize| {
        let mut bytes = vec![0; length];
        File::open(folder.join("mem")).ok()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    };
    let fds: Vec<u64> = match number {
        libc::SYS_read | libc::SYS_readv | libc::SYS_splice => return Some((Listening::Reading, vec![first])),
        // Busybox's `cat`.
        libc::SYS_sendfile => return Some((Listening::Reading, vec![second])),
        libc::SYS_pselect6 => {
            let set = u64::from_ne_bytes(memory(second, 8)?.try_into().ok()?);
            (0..first.min(64)).filter(|fd| set >> fd & 1 == 1).collect()
        }
        libc::SYS_ppoll => {
            let entries = memory(first, 8 * (second as usize).min(LOOKED_AT))?;
            let readable = |&[a, b, c, d, e, f, _, _]: &[u8; 8]| {
                (i16::from_ne_bytes([e, f]) & libc::POLLIN != 0).then_some(u32::from_ne_bytes([a, b, c, d]).into())
            };
            entries.as_chunks().0.iter().filter_map(readable).collect()
        }
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => {
            let info = fs::read_to_string(folder.join(format!("fdinfo/{first}"))).ok()?;
            let readable = |line: &str| {
                let events = line.split_once("events:")?.1.split_whitespace().next()?;
                (i32::from_str_radix(events, 16).ok()? & libc::EPOLLIN != 0).then(|| field(line, "tfd:"))?
            };
            info.lines().filter_map(readable).take(LOOKED_AT).collect()
        }
        _ => return None,
    };
    Some((if fds.len() == 1 { Listening::Reading } else { Listening::AmongOthers }, fds))
}

/// Whether the process is one of `programs`, even behind an interpreter: `python3 -m pip`, `node /usr/bin/npx`.
pub fn is_one_of(process: &Process, programs: &[String]) -> bool {
    let line = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let words = line.split(['\0', ' ']).filter(|word| !word.starts_with('-'));
    let mut names = words.take(2).filter_map(|word| word.rsplit('/').next());
    // npx renames itself, and pip may carry a version.
    let is = |name: &str, program: &str| {
        name == program
            || name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.') == program
            || (program == "npx" && line.starts_with("npm exec"))
    };
    names.any(|name| programs.iter().any(|program| is(name, program)))
}

pub fn last_line(output: &str) -> &str {
    output.trim_end().rsplit('\n').next().unwrap_or_default()
}

/// All there is to go by where the kernel will not say who reads the terminal.
pub fn looks_like_prompt(output: &str) -> bool {
    !output.ends_with('\n') && last_line(output).ends_with([':', '?', '>', ']', ')', '$', '#'])
}
