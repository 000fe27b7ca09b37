//! Finds a sandbox's processes in `/proc`. A pid counts only while that process's arguments or environment name the
//! runtime, so one that has been given to another program is never signalled.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use lifeboat_protocol::{Code, Result, RuntimeId, observation::Cause};
use rustix::process::{Pid, Signal, kill_process};

use crate::engine::ContainerState;

/// In the guest's environment, and so in that of whatever it starts.
pub const MARK: &str = "LOCAL_SANDBOX_ID";
/// A killed process goes at once, unless it is stuck in the kernel.
const KILL_WAIT: Duration = Duration::from_secs(30);
/// For a guest to end its descendants, among them those that have cleared their environment.
const TERM_WAIT: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(2);

/// A list of strings in `/proc`. A zombie's is empty.
fn strings(pid: Pid, list: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{}/{list}", pid.as_raw_pid())).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split('\0').map(Into::into).collect()
}

/// By its arguments, because a guest holds secrets and may keep its environment from being read.
fn guest_state(pid: Pid, runtime: RuntimeId) -> Option<PathBuf> {
    match &strings(pid, "cmdline")[..] {
        [_, serve, _, state, ..] if serve == "serve" && state.ends_with(&format!("/{runtime}/state")) => {
            Some(state.into())
        }
        _ => None,
    }
}

fn is_guest(pid: Pid, runtime: RuntimeId) -> bool {
    guest_state(pid, runtime).is_some()
}

fn all() -> Result<impl Iterator<Item = Pid>> {
    let entries = fs::read_dir("/proc").map_err(|fault| Code::EngineRefused.because(format!("/proc: {fault}")))?;
    Ok(entries.flatten().filter_map(|entry| parse_pid(entry.file_name().to_str()?)))
}

/// Whether the runtime's guest works in another folder than `state`, as when that is in a copy of the data directory.
pub fn runs_elsewhere(runtime: RuntimeId, state: &Path) -> Result<bool> {
    let ours = state.canonicalize().ok();
    let mut folders = all()?.filter_map(|pid| guest_state(pid, runtime)?.canonicalize().ok());
    Ok(folders.any(|folder| Some(folder) != ours))
}

fn belongs(pid: Pid, runtime: RuntimeId) -> bool {
    is_guest(pid, runtime) || strings(pid, "environ").contains(&format!("{MARK}={runtime}"))
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse().ok().filter(|pid| *pid > 0)?)
}

pub fn guest(pid_file: &Path, runtime: RuntimeId) -> Option<Pid> {
    parse_pid(&fs::read_to_string(pid_file).ok()?).filter(|pid| is_guest(*pid, runtime))
}

pub fn state(pid_file: &Path, runtime: RuntimeId) -> ContainerState {
    let Some(pid) = guest(pid_file, runtime) else {
        return if pid_file.exists() { ContainerState::Stopped(Cause::Killed) } else { ContainerState::Gone };
    };
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).unwrap_or_default();
    let stopped = stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('T'));
    if stopped { ContainerState::Paused } else { ContainerState::Running }
}

/// A process that has just ended needs no signal.
pub fn signal(pid: Pid, signal: Signal) {
    let _ = kill_process(pid, signal);
}

/// Ends the guest and all that it started, as the end of a container does. Blocks.
pub fn end_all(guest: Option<Pid>, runtime: RuntimeId) -> Result<()> {
    let began = std::time::Instant::now();
    if let Some(guest) = guest {
        signal(guest, Signal::TERM);
        signal(guest, Signal::CONT);
        while is_guest(guest, runtime) && began.elapsed() < TERM_WAIT {
            std::thread::sleep(POLL);
        }
    }
    loop {
        if all()?.filter(|pid| belongs(*pid, runtime)).map(|pid| signal(pid, Signal::KILL)).count() == 0 {
            return Ok(());
        }
        if began.elapsed() > KILL_WAIT {
            return Err(Code::EngineRefused.because(format!("processes of runtime {runtime} outlast SIGKILL")));
        }
        std::thread::sleep(POLL);
    }
}
