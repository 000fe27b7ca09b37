//! The cost of one action in a conversation: over HTTP, in a container, journalled, and stored twice.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use lifeboat_tests::{Api, Result, TestServer, docker::docker, json, metric, text};

use crate::{
    measure::{ECHO, check, echo, median, medians, percentile, samples, timed},
    peer::{Peer, in_session, swerex_call},
    row::{Row, Target},
};

const ROUNDS: usize = 1000;
/// For what takes about a tenth of a second.
const SLOW_ROUNDS: usize = 40;

pub async fn shell() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let peer = Peer::swerex().await?;
    let sandbox = server.conversation(json!({})).await?;
    let echoes = samples(ROUNDS, async || echo(&sandbox).await).await?;
    let p50 = percentile(echoes.clone(), 50)?;
    let p99 = percentile(echoes, 99)?;
    let saving = median(ROUNDS, async || check(&sandbox.sh("echo $((answer = 42))").await?)).await?;
    let theirs = median(SLOW_ROUNDS, async || session_echo(&peer.api).await).await?;
    let remote = TestServer::docker().env("LIFEBOAT_DOCKER_DIRECT", false).start().await?;
    let sandbox = remote.conversation(json!({})).await?;
    let attached = median(ROUNDS, async || echo(&sandbox).await).await?;
    Ok(vec![
        Row::new("`echo` in a persistent shell, p50", Target::TimesFaster(100.0), p50)
            .beside("SWE-ReX", theirs)
            .headline(),
        Row::new("The same, p99", Target::Within(5.0), p99).beside("our p50", p50),
        Row::new("`echo` through the engine's attach stream, p50", Target::TimesFaster(100.0), attached)
            .beside("SWE-ReX", theirs)
            .headline(),
        Row::new("A command after which the shell's state is saved, p50", Target::None, saving)
            .beside("our `echo`", p50),
    ])
}

async fn session_echo(api: &Api) -> Result<()> {
    check(text(&swerex_call(api, "/run_in_session", in_session(ECHO)).await?, "output"))
}

pub async fn swerex_dialect() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let peer = Peer::swerex().await?;
    swerex_call(&server, "/create_session", json!({"session_type": "bash"})).await?;
    let ours = median(ROUNDS, async || session_echo(&server).await).await?;
    let row = Row::new("`echo` through the SWE-ReX dialect, p50", Target::TimesFaster(100.0), ours);
    Ok(vec![row.beside("SWE-ReX", median(SLOW_ROUNDS, async || session_echo(&peer.api).await).await?)])
}

/// What no action can do without, each measured as it is in an `echo`: between the others.
pub async fn floors() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let file = File::create(server.data_dir().join("floor"))?;
    let sync = async || Ok(file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_data())?);
    let [syncs, request, whole] = medians(ROUNDS, async || {
        let syncs = timed(sync()).await? + timed(sync()).await?;
        Ok([syncs, timed(server.get("/alive")).await?, timed(echo(&sandbox)).await?])
    })
    .await?;
    let metrics = server.get("/metrics").await?.text();
    let commit = metric(&metrics, "store_commit_seconds_total")? / metric(&metrics, "store_commits_total")?;
    let rows = [
        ("Floor: two bare `fdatasync`s", syncs),
        ("Our two commits, mean", Duration::from_secs_f64(2.0 * commit)),
        ("Floor: an HTTP request that does nothing", request),
    ];
    Ok(rows.map(|(name, part)| Row::new(name, Target::None, part).beside("our `echo`", whole)).into())
}

pub async fn exec() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let action = json!({"kind": "exec", "argv": ["echo", "42"]});
    let container = sandbox.container().await?;
    let ours = median(ROUNDS, async || check(text(&sandbox.act(action.clone()).await?, "stdout"))).await?;
    let engine = median(SLOW_ROUNDS, async || check(&docker(&["exec", &container, "echo", "42"]).await?)).await?;
    let in_a_loop = timed(sandbox.sh(&format!("for _ in {{1..{ROUNDS}}}; do /bin/echo 42; done >/dev/null"))).await?;
    Ok(vec![
        Row::new("One `exec`, p50", Target::TimesFaster(25.0), ours).beside("`docker exec`", engine).headline(),
        Row::new("Floor: the same program in a shell's loop, mean", Target::None, in_a_loop / ROUNDS as u32)
            .beside("our `exec`", ours),
    ])
}

pub async fn python() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let cell = async || check(text(&sandbox.act(json!({"kind": "python", "code": "6 * 7"})).await?, "output"));
    let [cell, echo] = medians(ROUNDS, async || Ok([timed(cell()).await?, timed(echo(&sandbox)).await?])).await?;
    Ok(vec![Row::new("A Python cell, p50", Target::Within(2.0), cell).beside("our `echo`", echo)])
}
