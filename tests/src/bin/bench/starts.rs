//! Starting: the server itself, and a runtime from the warm pool or from a checkpoint.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::{Duration, Instant},
};

use lifeboat_tests::{Api, Context, Replied, Result, TestServer, docker::DEBIAN, eventually, json, server::lifeboat};
use reqwest::Method;

use crate::{
    containers::{ROUNDS, create_and_run, docker_run},
    measure::{ECHO, medians},
    peer::Peer,
    row::{Row, Target},
};

/// On a new data directory, until `/ready` has answered, which takes an answer of the engine's too.
async fn our_startup() -> Result<Duration> {
    let directory = tempfile::tempdir()?;
    let started = Instant::now();
    let mut command = lifeboat(directory.path());
    let mut server =
        command.args(["serve", "--port", "0", "--data-dir", ".", "--image", DEBIAN]).stdout(Stdio::piped()).spawn()?;
    let output = server.stdout.take();
    let ready = async {
        let greeting = BufReader::new(output.context("no output")?).lines().next().context("no greeting")??;
        Api::new(greeting.rsplit(' ').next().unwrap_or_default(), "")?.get("/ready").await?.ok()?;
        Ok(started.elapsed())
    };
    let ready = ready.await;
    server.kill().and_then(|()| server.wait())?;
    ready
}

pub async fn ready() -> Result<Vec<Row>> {
    let [ours, theirs] = medians(3, async || Ok([our_startup().await?, Peer::agent_server().await?.startup])).await?;
    Ok(vec![Row::new("Start to ready", Target::TimesFaster(50.0), ours).beside("OpenHands", theirs)])
}

pub async fn pool() -> Result<Vec<Row>> {
    let server = TestServer::docker().env("LIFEBOAT_POOL_SIZE", 1).start().await?;
    let [engine, ours] = medians(ROUNDS, async || {
        // Neither clock runs during a refill.
        eventually("the pool is full", async || Ok(server.get("/api/pool").await?.ok()?["ready"] == 1)).await?;
        Ok([docker_run().await?, create_and_run(&server, json!({}), ECHO).await?])
    })
    .await?;
    Ok(vec![
        Row::new("Create from the pool and run a command", Target::TimesFaster(10.0), ours)
            .beside("`docker run`", engine),
    ])
}

pub async fn fork() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let parent = server.runtime(json!({})).await?;
    parent.sh("for n in $(seq 100); do head -c 100000 /dev/urandom > file$n; done; echo 42 > answer").await?;
    let checkpoint = server.post(&format!("{}/checkpoints", parent.path), json!({})).await?.expect(201)?;
    let spec = json!({"checkpoint": checkpoint["id"]});
    let fork = async || create_and_run(&server, spec.clone(), "cat answer").await;
    let [ours, engine] = medians(ROUNDS, async || Ok([fork().await?, docker_run().await?])).await?;
    server.request(Method::PUT, "/api/pools/forks").json(&json!({"size": 1, "runtime": spec})).reply().await?.ok()?;
    let [engine_again, pooled] = medians(ROUNDS, async || {
        eventually("the pool is full", async || Ok(server.get("/api/pools/forks").await?.ok()?["ready"] == 1)).await?;
        Ok([docker_run().await?, fork().await?])
    })
    .await?;
    Ok(vec![
        Row::new("Fork a 10 MB workspace and run a command", Target::Within(1.5), ours).beside("`docker run`", engine),
        Row::new("A fork from a pool, and its first command", Target::TimesFaster(20.0), pooled)
            .beside("`docker run`", engine_again)
            .headline(),
    ])
}
