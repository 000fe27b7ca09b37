//! What a process of this machine uses.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// `VmRSS` or `VmHWM`, from the text of `/proc/PID/status`.
pub fn megabytes_in(status: &str, field: &str) -> Result<f64> {
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    Ok(kibibytes.with_context(|| format!("no {field} in {status}"))? * 1024.0 / 1e6)
}

pub fn megabytes(pid: u32, field: &str) -> Result<f64> {
    megabytes_in(&fs::read_to_string(format!("/proc/{pid}/status"))?, field)
}

/// In all its threads, those that have ended too.
pub fn processor_time(pid: u32) -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let counters = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let after_name = counters.rsplit(") ").next().unwrap_or_default();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

/// All its threads are.
pub fn is_stopped(pid: u32) -> Result<bool> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(threads.all(|thread| {
        fs::read_to_string(thread.path().join("status")).is_ok_and(|status| status.contains("State:\tT"))
    }))
}
