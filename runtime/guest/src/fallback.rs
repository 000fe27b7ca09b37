//! Keeps a guest that is at work from being taken for hung.
//!
//! The server counts a silent guest as hung once a fallback guest has answered in its place. So a fallback does not
//! answer while the primary is computing, is waiting for its share of the CPU, or is waiting for the disk.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Pid;

use crate::procfs;

const PID_FILE: &str = "primary";
/// Longer than the server waits for a fallback. It then starts another.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(50);

pub fn announce_primary(state_dir: &Path) {
    _ = fs::create_dir_all(state_dir);
    _ = fs::write(state_dir.join(PID_FILE), std::process::id().to_string());
}

pub fn wait_while_primary_works(state_dir: &Path) {
    let primary = fs::read_to_string(state_dir.join(PID_FILE)).ok().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT && primary.is_some_and(procfs::is_at_work) {
        thread::sleep(PAUSE);
    }
}
