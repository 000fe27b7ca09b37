//! Times and sizes.

use std::time::{Duration, Instant};

use anyhow::ensure;
use lifeboat_tests::{Context, Result, Sandbox};

use crate::row::Figure;

/// Samples that are taken first and thrown away.
const WARM_UP: usize = 2;

pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed())
}

pub fn percentile(mut samples: Vec<Duration>, percent: usize) -> Result<Duration> {
    samples.sort();
    samples.get((samples.len() * percent).div_ceil(100).saturating_sub(1)).copied().context("no samples")
}

/// The median of each time that `round` takes. Taking them in turns lets a change in the machine's load meet all alike.
pub async fn medians<const N: usize>(
    rounds: usize,
    mut round: impl AsyncFnMut() -> Result<[Duration; N]>,
) -> Result<[Duration; N]> {
    let mut samples = Vec::new();
    for _ in 0..WARM_UP + rounds {
        samples.push(round().await?);
    }
    let mut medians = [Duration::ZERO; N];
    for (column, median) in medians.iter_mut().enumerate() {
        *median = percentile(samples.iter().skip(WARM_UP).map(|round| round[column]).collect(), 50)?;
    }
    Ok(medians)
}

/// The median time of `work`, done back to back.
pub async fn median<T>(rounds: usize, mut work: impl AsyncFnMut() -> Result<T>) -> Result<Duration> {
    Ok(medians(rounds, async || Ok([timed(work()).await?])).await?[0])
}

/// The command that most benchmarks time, and what it must print.
pub const ECHO: &str = "echo $((6 * 7))";

pub fn check(output: &str) -> Result<()> {
    ensure!(output.trim() == "42", "a wrong answer: {output:?}");
    Ok(())
}

pub async fn echo(sandbox: &Sandbox) -> Result<()> {
    check(&sandbox.sh(ECHO).await?)
}

/// `VmRSS` or `VmHWM`, from the text of `/proc/PID/status`.
pub fn memory_in(status: &str, field: &str) -> Result<Figure> {
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    Ok(Figure::megabytes(kibibytes.with_context(|| format!("no {field} in {status}"))? * 1024.0 / 1e6))
}

pub fn memory_of(pid: u32, field: &str) -> Result<Figure> {
    memory_in(&std::fs::read_to_string(format!("/proc/{pid}/status"))?, field)
}
