//! How many runtimes one server holds. It is the real one, on PostgreSQL and with the history on. Its cluster and its
//! guests are made up.

use std::{process::Stdio, sync::Arc, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_tests::{Context, Postgres, Result, Sandbox, TestServer, binary, json, list, process::processor_time};
use rand::distr::{Alphanumeric, SampleString};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    measure::{memory_of, percentile},
    row::{Figure, Row, Target},
};

const SIZES: [usize; 5] = [1000, 2500, 5000, 7500, 10_000];
const PERIOD: Duration = Duration::from_secs(10);
/// After one that warms up.
const ROUNDS: u32 = 3;
const COMMAND_BYTES: usize = 1000;
const CREATED_AT_ONCE: usize = 32;
/// A size is held while the 99th percentile of a step stays below this.
const HELD: Duration = Duration::from_secs(1);

/// With a kubeconfig for it.
async fn cluster() -> Result<(Child, String)> {
    let mut command = Command::new(binary().with_file_name("simulate"));
    let mut cluster = command.arg("--cluster").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let url = BufReader::new(cluster.stdout.take().context("no output")?).lines().next_line().await?;
    let kubeconfig = json!({
        "current-context": "only",
        "clusters": [{"name": "only", "cluster": {"server": url}}],
        "contexts": [{"name": "only", "context": {"cluster": "only"}}],
    });
    Ok((cluster, kubeconfig.to_string()))
}

/// Each time counts from when the step was due, so that a queue cannot hide.
async fn steps(sandboxes: &[Arc<Sandbox>], rounds: u32) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for (place, sandbox) in sandboxes.iter().cloned().enumerate() {
        let first = start + PERIOD.mul_f64(place as f64 / sandboxes.len() as f64);
        callers.spawn(async move {
            let mut times = Vec::new();
            for due in (0..rounds).map(|round| first + PERIOD * round) {
                sleep_until(due).await;
                let command = Alphanumeric.sample_string(&mut rand::rng(), COMMAND_BYTES);
                let seen = sandbox.run(&command).await?;
                ensure!(seen["output"] == command && list(&seen, "recoveries").is_empty(), "a wrong answer: {seen}");
                times.push(due.elapsed());
            }
            Ok(times)
        });
    }
    Ok(callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat())
}

pub async fn ceiling() -> Result<Vec<Row>> {
    let (_cluster, kubeconfig) = cluster().await?;
    let postgres = Postgres::start().await?;
    let settings =
        TestServer::builder().engine("kubernetes").file("kubeconfig", kubeconfig).env("KUBECONFIG", "kubeconfig");
    let settings =
        settings.env("LIFEBOAT_KUBERNETES_STORAGE_CLASS", "any").env("LIFEBOAT_KUBERNETES_GUEST_IMAGE", "any");
    let server =
        settings.env("LIFEBOAT_RUNTIMES_MAX", 100_000).flags(&["--database-url", &postgres.url()]).start().await?;
    let mut sandboxes = Vec::new();
    let mut rows = Vec::new();
    for size in SIZES {
        let added =
            stream::iter(sandboxes.len()..size).map(async |_| server.conversation(json!({})).await.map(Arc::new));
        sandboxes.extend(added.buffer_unordered(CREATED_AT_ONCE).try_collect::<Vec<_>>().await?);
        steps(&sandboxes, 1).await?;
        let used = processor_time(server.pid())?;
        let times = steps(&sandboxes, ROUNDS).await?;
        let answered = Instant::now();
        // The last to take their steps are the last to be saved.
        for sandbox in sandboxes.iter().rev().take(100) {
            sandbox.saved().await?;
        }
        let saving = answered.elapsed();
        let used = processor_time(server.pid())?.saturating_sub(used) / times.len() as u32;
        let slow = percentile(times.clone(), 99)?;
        let name = |what| format!("{size} runtimes: {what}");
        let memory = Figure::megabytes(memory_of(server.pid(), "VmRSS")?.value);
        rows.extend([
            Row::new(name("a step, p50"), Target::None, percentile(times, 50)?),
            Row::new(name("a step, p99"), Target::Under(Figure::from(HELD).value), slow),
            Row::new(name("from the last answer until it is saved"), Target::None, saving),
            Row::new(name("the server's CPU for a step"), Target::None, used),
            Row::new(name("the server's memory"), Target::None, memory),
        ]);
        if slow > HELD {
            break;
        }
    }
    Ok(rows)
}
