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

/// In all its present threads.
pub fn processor_time(pid: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let counters = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(counters.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}

/// All its threads are.
pub fn is_stopped(pid: u32) -> Result<bool> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    Ok(threads.all(|thread| {
        fs::read_to_string(thread.path().join("status")).is_ok_and(|status| status.contains("State:\tT"))
    }))
}
