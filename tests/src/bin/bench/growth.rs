//! What grows with an input. Each is measured at its usual size and at ten times that, each time on a new server.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use lifeboat_tests::{Result, Sandbox, TestServer, json, list};
use reqwest::{Body, Method};

use crate::{
    measure::{echo, median, medians, memory_of, timed},
    row::{Figure, Row, Target},
};

const ROUNDS: usize = 300;
const BULK_ROUNDS: usize = 3;
const PAGE: usize = 100;
/// Ten times the work, and the noise between two runs.
const LINEAR: Target = Target::Within(12.0);
const FLAT: Target = Target::Within(1.5);

/// Many at once, so that they share commits.
async fn repeat<T>(times: usize, work: impl AsyncFn() -> Result<T>) -> Result<()> {
    stream::iter(0..times).map(async |_| work().await.map(drop)).buffer_unordered(32).try_collect().await
}

async fn add_events(sandbox: &Sandbox, events: usize) -> Result<()> {
    repeat(events / 2, async || echo(sandbox).await).await
}

/// The time that `job` reports, and the server's peak memory, at `usual` and at ten times that.
async fn tenfold(
    (what, unit, usual): (&str, &str, usize),
    [time, memory]: [Target; 2],
    mut job: impl AsyncFnMut(&mut TestServer, usize) -> Result<Duration>,
) -> Result<[Row; 2]> {
    let mut measure = async |size| -> Result<(Duration, Figure)> {
        let mut server = TestServer::docker().start().await?;
        Ok((job(&mut server, size).await?, memory_of(server.pid(), "VmHWM")?))
    };
    let small = measure(usual).await?;
    let large = measure(10 * usual).await?;
    Ok([
        Row::new(format!("{} {unit}: {what}", 10 * usual), time, large.0).beside("a tenth as much", small.0),
        Row::new("The server's peak memory", memory, large.1).beside("a tenth as much", small.1),
    ])
}

/// An action, a snapshot and the last page.
async fn everyday(sandbox: &Sandbox) -> Result<[Duration; 3]> {
    let action = timed(echo(sandbox)).await?;
    let snapshot = timed(sandbox.api.get(&sandbox.path)).await?;
    let after = sandbox.state().await?["last_seq"].as_u64().unwrap_or(0).saturating_sub(PAGE as u64);
    Ok([action, snapshot, timed(sandbox.api.get(&format!("{}/log?after={after}", sandbox.path))).await?])
}

pub async fn events() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let whole_log = tenfold(("reading them all", "events", 10_000), [LINEAR, FLAT], async |server, events| {
        let sandbox = server.conversation(json!({})).await?;
        add_events(&sandbox, events).await?;
        let read = timed(async {
            ensure!(sandbox.log().await?.len() == events, "events are missing");
            Ok(())
        })
        .await?;
        let elsewhere = TestServer::docker().start().await?;
        let new = elsewhere.conversation(json!({})).await?;
        add_events(&new, PAGE).await?;
        let both = async || Ok([everyday(&sandbox).await?, everyday(&new).await?].as_flattened().try_into()?);
        let times = medians::<6>(ROUNDS, both).await?;
        let row = |(index, what)| {
            Row::new(format!("{events} events: {what}"), FLAT, times[index]).beside("a new log", times[index + 3])
        };
        rows = ["an action", "a snapshot", "the last page"].into_iter().enumerate().map(row).collect();
        Ok(read)
    });
    let whole_log = whole_log.await?;
    Ok(rows.into_iter().chain(whole_log).collect())
}

async fn output(server: &mut TestServer, megabytes: usize) -> Result<Duration> {
    let sandbox = server.conversation(json!({})).await?;
    median(BULK_ROUNDS, async || sandbox.sh(&format!("yes 1234567 | head -c {megabytes}000000")).await).await
}

async fn file(server: &mut TestServer, megabytes: usize) -> Result<Duration> {
    let sandbox = server.runtime(json!({})).await?;
    let megabyte = Bytes::from(vec![7; 1_000_000]);
    median(BULK_ROUNDS, async || {
        let pieces = stream::repeat(megabyte.clone()).take(megabytes).map(anyhow::Ok);
        sandbox.upload("file", Body::wrap_stream(pieces)).await?;
        let pieces = sandbox.transfer(Method::GET, "files", "file").send().await?.bytes_stream();
        let length = pieces.try_fold(0, async |length, piece| Ok(length + piece.len())).await?;
        ensure!(length == megabytes * megabyte.len(), "{length} bytes came back");
        Ok(())
    })
    .await
}

async fn subscribers(server: &mut TestServer, count: usize) -> Result<Duration> {
    let sandbox = server.conversation(json!({})).await?;
    let mut followers = Vec::new();
    for _ in 0..count {
        followers.push(sandbox.follow(None).await?);
    }
    median(PAGE / 4, async || {
        tokio::try_join!(echo(&sandbox), try_join_all(followers.iter_mut().map(|one| one.through("observation"))))
    })
    .await
}

async fn stored(server: &mut TestServer, conversations: usize) -> Result<Duration> {
    repeat(conversations, async || server.conversation_from(json!({})).await).await?;
    // So that the peak is that of a server that has only opened the store.
    server.restart().await?;
    median(PAGE / 4, async || {
        let page = server.get(&format!("/api/conversations/search?limit={PAGE}")).await?.ok()?;
        let count = server.get("/api/conversations/count").await?.ok()?;
        ensure!(list(&page, "items").len() == PAGE && count == conversations, "conversations are missing");
        Ok(())
    })
    .await
}

pub async fn other_inputs() -> Result<Vec<Row>> {
    let rows = [
        tenfold(("one command", "MB of output", 20), [LINEAR, FLAT], output).await?,
        tenfold(("up and down", "MB in a file", 32), [LINEAR, FLAT], file).await?,
        tenfold(("an `echo` reaches all", "subscribers", 100), [LINEAR, LINEAR], subscribers).await?,
        tenfold(("a page and the count", "stored conversations", 1000), [FLAT, FLAT], stored).await?,
    ];
    Ok(rows.into_iter().flatten().collect())
}
