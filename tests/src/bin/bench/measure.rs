//! Times and sizes.

use std::time::{Duration, Instant};

use anyhow::ensure;
use lifeboat_tests::{Context, Result, Sandbox, process};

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

/// The times of `work`, done back to back.
pub async fn samples<T>(rounds: usize, mut work: impl AsyncFnMut() -> Result<T>) -> Result<Vec<Duration>> {
    let mut samples = Vec::new();
    for _ in 0..WARM_UP + rounds {
        samples.push(timed(work()).await?);
    }
    Ok(samples.split_off(WARM_UP))
}

pub async fn median<T>(rounds: usize, work: impl AsyncFnMut() -> Result<T>) -> Result<Duration> {
    percentile(samples(rounds, work).await?, 50)
}

/// The command that most benchmarks time, and what it must print.
pub const ECHO: &str = "echo 42";

pub fn check(output: &str) -> Result<()> {
    ensure!(output.trim() == "42", "a wrong answer: {output:?}");
    Ok(())
}

pub async fn echo(sandbox: &Sandbox) -> Result<()> {
    check(&sandbox.sh(ECHO).await?)
}

/// The field of a process's status that leaves out its program and other mapped files.
pub const PRIVATE: &str = "RssAnon";

pub fn memory_of(pid: u32, field: &str) -> Result<Figure> {
    process::megabytes(pid, field).map(Figure::megabytes)
}
