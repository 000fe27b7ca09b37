//! How many runtimes one server holds. It is the real one, on PostgreSQL and with the history on. Its cluster and its
//! guests are made up.

use std::{process::Stdio, sync::Arc, time::Duration};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_tests::{
    Context, Postgres, Result, Sandbox, TestServer, binary, eventually, json, list, metric, process::processor_time,
};
use rand::distr::{Alphanumeric, SampleString};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    measure::{memory_of, percentile, timed},
    row::{Figure, Row, Target},
};

const SIZES: [usize; 7] = [1000, 2000, 3000, 4000, 5000, 7500, MOST];
const MOST: usize = 10_000;
const PERIOD: Duration = Duration::from_secs(10);
/// After one that warms up.
const ROUNDS: u32 = 3;
const COMMAND_BYTES: usize = 1000;
const AT_ONCE: usize = 32;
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
async fn steps(sandboxes: &[Arc<Sandbox>], period: Duration, rounds: u32) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut callers = JoinSet::new();
    for (place, sandbox) in sandboxes.iter().cloned().enumerate() {
        let first = start + period.mul_f64(place as f64 / sandboxes.len() as f64);
        callers.spawn(async move {
            let mut times = Vec::new();
            for due in (0..rounds).map(|round| first + period * round) {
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

async fn grow(server: &TestServer, sandboxes: &mut Vec<Arc<Sandbox>>, size: usize) -> Result<()> {
    let added = stream::iter(sandboxes.len()..size).map(async |_| server.conversation(json!({})).await.map(Arc::new));
    sandboxes.extend(added.buffer_unordered(AT_ONCE).try_collect::<Vec<_>>().await?);
    Ok(())
}

/// The rows, and whether the load was held.
async fn load(
    server: &TestServer,
    sandboxes: &[Arc<Sandbox>],
    period: Duration,
    rounds: u32,
) -> Result<(Vec<Row>, bool)> {
    steps(sandboxes, period, 1).await?;
    let used = processor_time(server.pid())?;
    let times = steps(sandboxes, period, rounds).await?;
    let saving =
        timed(eventually("every step is saved", async || Ok(gauge(server, "history_unsaved_actions").await? == 0.0)));
    let saving = saving.await?;
    let used = processor_time(server.pid())?.saturating_sub(used) / times.len() as u32;
    let slow = percentile(times.clone(), 99)?;
    let name = |what| format!("{} runtimes, a step every {} s: {what}", sandboxes.len(), period.as_secs());
    let rows = vec![
        Row::new(name("p50"), Target::None, percentile(times, 50)?),
        Row::new(name("p99"), Target::Under(Figure::from(HELD).value), slow),
        Row::new(name("from the last answer until all is saved"), Target::None, saving),
        Row::new(name("the server's CPU for a step"), Target::None, used),
        Row::new(name("the server's memory"), Target::None, memory_of(server.pid(), "VmRSS")?),
    ];
    Ok((rows, slow < HELD))
}

async fn gauge(server: &TestServer, name: &str) -> Result<f64> {
    metric(&server.get("/metrics").await?.text(), name)
}

pub async fn ceiling() -> Result<Vec<Row>> {
    let (_cluster, kubeconfig) = cluster().await?;
    let postgres = Postgres::start().await?;
    let settings = TestServer::builder()
        .engine("kubernetes")
        .file("kubeconfig", kubeconfig)
        .env("KUBECONFIG", "kubeconfig")
        .env("LIFEBOAT_KUBERNETES_STORAGE_CLASS", "any")
        .env("LIFEBOAT_KUBERNETES_GUEST_IMAGE", "any")
        .env("LIFEBOAT_RUNTIMES_MAX", MOST);
    let mut server = settings.flags(&["--database-url", &postgres.url()]).start().await?;
    let mut sandboxes = Vec::new();
    let mut rows = Vec::new();
    let mut last_held = SIZES[0];
    for size in SIZES {
        grow(&server, &mut sandboxes, size).await?;
        let (measured, is_held) = load(&server, &sandboxes, PERIOD, ROUNDS).await?;
        rows.extend(measured);
        if !is_held {
            break;
        }
        last_held = size;
    }
    // As many steps a second from all of them shows what grows with their number alone.
    if last_held < MOST {
        grow(&server, &mut sandboxes, MOST).await?;
        rows.extend(load(&server, &sandboxes, PERIOD * MOST.div_ceil(last_held) as u32, 1).await?.0);
    }
    let takeover = timed(async {
        server.restart().await?;
        let answers = stream::iter(&sandboxes).map(|sandbox| sandbox.sh("true"));
        answers.buffer_unordered(AT_ONCE).try_for_each(async |_| Ok(())).await
    });
    rows.push(Row::new(
        format!("From `kill -9` until each of {MOST} runtimes has answered"),
        Target::None,
        takeover.await?,
    ));
    Ok(rows)
}
