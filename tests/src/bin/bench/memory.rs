//! Memory, at rest and under a flood of output.

use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_tests::{
    Result, Sandbox, TestServer, json,
    process::{megabytes_in, processor_time},
};
use tokio::time::{Instant, sleep};

use crate::{
    measure::{PRIVATE, echo, memory_of, percentile, timed},
    peer::Peer,
    row::{Figure, Row, Target},
};

const FLEET: usize = 200;
/// Until heartbeats have slowed to their idle rate, and spare threads have ended.
const SETTLE: Duration = Duration::from_secs(12);
const WATCH: Duration = Duration::from_secs(15);
const FLOOD: Duration = Duration::from_secs(10);
const QUIET: Duration = Duration::from_secs(3);
const PROBE_PAUSE: Duration = Duration::from_millis(10);
/// What "unaffected" means here. The flood takes two cores, so some wait for the scheduler is unavoidable.
const UNAFFECTED_MS: f64 = 50.0;

/// Each server has one shell open.
pub async fn idle() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let peer = Peer::swerex().await?;
    let sandbox = server.conversation(json!({})).await?;
    let guest = Figure::megabytes(megabytes_in(&sandbox.sh("cat /proc/1/status").await?, PRIVATE)?);
    sleep(QUIET).await;
    let both = |name, target, field| {
        anyhow::Ok(
            Row::new(name, target, memory_of(server.pid(), field)?).beside("SWE-ReX", memory_of(peer.pid()?, field)?),
        )
    };
    Ok(vec![
        both("Private memory of an idle server", Target::Within(0.33), PRIVATE)?.headline(),
        both("With its program, which the kernel can drop and share", Target::None, "VmRSS")?,
        Row::new("Private memory of a guest", Target::Under(3.0), guest),
    ])
}

/// Each runtime has a conversation, and a shell in which a command has run.
pub async fn fleet() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let add = async |_| echo(&server.conversation(json!({"network": "none"})).await?).await;
    add(0).await?;
    let before = memory_of(server.pid(), PRIVATE)?;
    stream::iter(1..FLEET).map(add).buffer_unordered(4).try_collect::<()>().await?;
    sleep(SETTLE).await;
    let used = processor_time(server.pid())?;
    sleep(WATCH).await;
    let share = processor_time(server.pid())?.saturating_sub(used).div_duration_f64(WATCH);
    let each = Figure::megabytes((memory_of(server.pid(), PRIVATE)?.value - before.value) / (FLEET - 1) as f64);
    Ok(vec![
        Row::new(format!("{FLEET} live runtimes: the server's memory for each"), Target::Under(0.5), each),
        Row::new("The idle server's share of a core", Target::Under(1.0), Figure { value: share * 100.0, unit: "%" }),
    ])
}

async fn slowest_echoes(sandbox: &Sandbox, period: Duration) -> Result<Duration> {
    let end = Instant::now() + period;
    let mut samples = Vec::new();
    while Instant::now() < end {
        samples.push(timed(echo(sandbox)).await?);
        sleep(PROBE_PAUSE).await;
    }
    percentile(samples, 99)
}

pub async fn flood() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (how, action) in [
        ("in a shell", json!({"kind": "run", "command": "yes", "timeout": FLOOD.as_secs()})),
        ("as an `exec`", json!({"kind": "exec", "argv": ["yes"], "timeout": FLOOD.as_secs()})),
    ] {
        let server = TestServer::docker().start().await?;
        let flooded = server.conversation(json!({})).await?;
        let bystander = server.conversation(json!({})).await?;
        echo(&bystander).await?;
        let quiet = slowest_echoes(&bystander, QUIET).await?;
        let (observation, meanwhile) = tokio::try_join!(flooded.act(action), slowest_echoes(&bystander, FLOOD))?;
        ensure!(observation["status"] == "timed_out" && observation["truncated"] == true, "`yes` did not flood");
        let peak = memory_of(server.pid(), "VmHWM")?;
        rows.push(Row::new(format!("`yes` for 10 s {how}: the server's peak memory"), Target::Under(100.0), peak));
        rows.push(
            Row::new("Another conversation's `echo` meanwhile, p99", Target::Under(UNAFFECTED_MS), meanwhile)
                .beside("with no flood", quiet),
        );
    }
    Ok(rows)
}
