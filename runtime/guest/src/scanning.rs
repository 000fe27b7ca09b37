//! Runs the scanner of the file history, and tells it what only the guest knows: which processes matter.

use std::{
    fs,
    io::{self, Read, Write},
    path::Path,
    thread,
    time::{Duration, Instant},
};

use lifeboat_protocol::text;
use lifeboat_scanner::{
    Surroundings,
    wire::{self, Activity},
};
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use crate::{
    output::Masker,
    procfs::{self, Process, Table},
    task::Resting,
};

/// Enough for a model to start its servers again.
const PROCESSES_NAMED: usize = 12;
const COMMAND_BYTES: usize = 300;
/// Actions go first.
const NICENESS: i32 = 5;
/// For a process to finish the system call that it is in.
const FREEZE_WAIT: Duration = Duration::from_millis(250);
/// Passes over the process list before giving up on processes that fork faster than they are stopped.
const FREEZE_ROUNDS: usize = 20;

/// In a child of the guest.
pub fn run(
    input: impl Read,
    output: impl Write,
    resting: &[Resting],
    masker: &Masker,
    is_broken: bool,
) -> io::Result<()> {
    _ = rustix::process::setpriority_process(None, NICENESS);
    let guest = getppid().map_or(1, Pid::as_raw_pid);
    // A daemon that forks away during one pass over the list is found in the next.
    let mut working = working_processes(guest, resting);
    if working.is_empty() {
        working = working_processes(guest, resting);
    }
    let describe = |process: &Process| {
        let command = match command_line(process)? {
            _ if resting.contains(&Resting::Interpreter(process.pid)) => {
                "the threads that a Python cell started".into()
            }
            line if line.is_empty() && procfs::is_ending(process.pid) => return None,
            // It is in the middle of an `exec`.
            line if line.is_empty() => "a program that was just starting".into(),
            // What it is running says more.
            line if line.contains(" --noediting ")
                && working.iter().any(|it| it.parent == process.pid.as_raw_pid()) =>
            {
                return None;
            }
            line => masker.mask(&line).into_owned(),
        };
        Some(wire::Process { command: text::head(&command, COMMAND_BYTES).to_owned(), folder: folder_of(process) })
    };
    let interpreters = resting.iter().filter_map(|resting| match resting {
        Resting::Interpreter(pid) => Process::read(*pid),
        Resting::Shell(_) | Resting::Service(_) => None,
    });
    let interpreters: Vec<_> = interpreters.collect();
    let activity = Activity {
        processes: working.iter().filter_map(describe).take(PROCESSES_NAMED).collect(),
        has_interpreter: !interpreters.is_empty(),
        is_broken,
    };
    let mapped = working.iter().chain(&interpreters).flat_map(writable_mappings).collect();
    lifeboat_scanner::serve(input, output, Surroundings { activity, mapped })
}

/// As a program of its own, beside a guest of release 0.1.0. It knows no secrets to mask, so it names only programs.
pub fn run_beside_guest(state_dir: &Path) -> io::Result<()> {
    _ = rustix::process::setpriority_process(None, NICENESS);
    let table = Table::read();
    let serving = format!(" serve --state {}", state_dir.display());
    let is_primary = |process: &Process| {
        command_line(process).is_some_and(|line| line.contains(&serving) && !line.ends_with("--fallback"))
    };
    let guest =
        table.trees(is_primary).iter().min_by_key(|process| process.started).map_or(1, |guest| guest.pid.as_raw_pid());
    let family = table.trees(|process| process.parent == guest);
    let describe = |process: &Process| {
        let program = command_line(process)?.split(' ').next()?.to_owned();
        let is_shell = process.parent == guest && matches!(program.rsplit('/').next(), Some("bash" | "sh"));
        (!is_shell).then(|| wire::Process { command: program, folder: folder_of(process) })
    };
    let processes = family.iter().filter_map(describe).take(PROCESSES_NAMED).collect();
    let activity = Activity { processes, ..Activity::default() };
    let mapped = family.iter().flat_map(writable_mappings).collect();
    lifeboat_scanner::serve(
        io::stdin(),
        fs::File::from(rustix::io::dup(io::stdout())?),
        Surroundings { activity, mapped },
    )
}

/// Those that would be missed: not the guest's own helpers, nor what it starts again by itself.
fn working_processes(guest: i32, resting: &[Resting]) -> Vec<Process> {
    let table = Table::read();
    let own_command = Process::read(getpid()).and_then(|own| command_line(&own));
    let is_service = |process: &Process| resting.contains(&Resting::Service(process.pid));
    let mut family = table.trees(|process| process.parent == guest && !is_service(process));
    family.retain(|process| {
        let is_resting = resting.contains(&Resting::Shell(process.pid))
            || (resting.contains(&Resting::Interpreter(process.pid)) && process.threads == 1);
        !is_resting
            && (process.parent != guest || command_line(process) != own_command)
            && !procfs::is_ending(process.pid)
    });
    family
}

fn command_line(process: &Process) -> Option<String> {
    let words = fs::read(format!("/proc/{}/cmdline", process.pid)).ok()?;
    Some(String::from_utf8_lossy(&words).replace(char::is_control, " ").trim().to_owned())
}

fn folder_of(process: &Process) -> String {
    let folder = process.inspect(|proc| fs::read_link(proc.join("cwd")).ok());
    folder.map(|folder| text::head(&folder.to_string_lossy(), COMMAND_BYTES).to_owned()).unwrap_or_default()
}

/// The inodes of the files that it can write through memory.
fn writable_mappings(process: &Process) -> Vec<u64> {
    let maps = process.inspect(|proc| fs::read(proc.join("maps")).ok()).unwrap_or_default();
    let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "rw-s" | "rwxs" | "-w-s", _, _, inode, ..] => inode.parse().ok(),
        _ => None,
    };
    String::from_utf8_lossy(&maps).lines().filter_map(inode).collect()
}

/// The guest's descendants, stopped until this is dropped.
#[derive(Default)]
pub struct Frozen(Vec<Pid>);

impl Frozen {
    /// Parents stop first and go on last, so that no shell sees a job of its own stopped.
    pub fn all() -> Self {
        let guest = getpid().as_raw_pid();
        let mut frozen = Vec::new();
        for _ in 0..FREEZE_ROUNDS {
            let family = Table::read().trees(|process| process.parent == guest);
            let running = family.iter().map(|process| process.pid).filter(|pid| !frozen.contains(pid));
            let running: Vec<Pid> = running.filter(|pid| !procfs::is_stopped(*pid)).collect();
            if running.is_empty() {
                break;
            }
            running.iter().for_each(|pid| _ = kill_process(*pid, Signal::STOP));
            frozen.extend(running);
        }
        let began = Instant::now();
        while began.elapsed() < FREEZE_WAIT && frozen.iter().any(|pid| procfs::is_at_work(*pid)) {
            thread::sleep(Duration::from_micros(200));
        }
        Self(frozen)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|pid| _ = kill_process(*pid, Signal::CONT));
    }
}
