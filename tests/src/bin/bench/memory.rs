//! Resident memory, at rest and under a flood of output.

use std::time::Duration;

use anyhow::ensure;
use lifeboat_tests::{Result, Sandbox, TestServer, json};
use tokio::time::{Instant, sleep};

use crate::{
    measure::{echo, memory_in, memory_of, percentile, timed},
    peer::Peer,
    row::{Row, Target},
};

const FLOOD: Duration = Duration::from_secs(10);
const QUIET: Duration = Duration::from_secs(3);
const PROBE_PAUSE: Duration = Duration::from_millis(10);
/// What "unaffected" means here. The flood takes two cores, so some wait for the scheduler is unavoidable.
const UNAFFECTED_MS: f64 = 50.0;

/// Each server has one shell open.
pub async fn idle() -> Result<Vec<Row>> {
    let (server, peer) = (TestServer::docker().start().await?, Peer::swerex().await?);
    let sandbox = server.conversation(json!({})).await?;
    let guest = memory_in(&sandbox.sh("cat /proc/1/status").await?, "VmRSS")?;
    sleep(QUIET).await;
    let row = Row::new("Memory of an idle server", Target::Within(0.5), memory_of(server.pid(), "VmRSS")?);
    Ok(vec![
        row.beside("SWE-ReX", memory_of(peer.pid()?, "VmRSS")?),
        Row::new("Memory of a guest", Target::Under(3.0), guest),
    ])
}

async fn slowest_echoes(sandbox: &Sandbox, period: Duration) -> Result<Duration> {
    let (end, mut samples) = (Instant::now() + period, Vec::new());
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
        let (flooded, bystander) = (server.conversation(json!({})).await?, server.conversation(json!({})).await?);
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
