//! How little a new or a recovered container costs over the engine's own work.

use std::time::{Duration, Instant};

use lifeboat_tests::{
    Result, TestServer, Value,
    docker::{DEBIAN, Sweeper, docker},
    json,
};

use crate::{
    measure::{ECHO, check, echo, medians, timed},
    row::{Row, Target},
};

pub const ROUNDS: usize = 15;

/// The container is removed off the clock.
pub async fn docker_run() -> Result<Duration> {
    let sweeper = Sweeper::unique();
    timed(async { check(&docker(&["run", "--label", &sweeper.label, DEBIAN, "bash", "-c", ECHO]).await?) }).await
}

/// The runtime is deleted off the clock.
pub async fn create_and_run(server: &TestServer, spec: Value, command: &str) -> Result<Duration> {
    let started = Instant::now();
    let sandbox = server.runtime(spec).await?;
    check(&sandbox.sh(command).await?)?;
    let elapsed = started.elapsed();
    server.delete(&sandbox.path).await?.ok()?;
    Ok(elapsed)
}

pub async fn create() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let [ours, engine] =
        medians(ROUNDS, async || Ok([create_and_run(&server, json!({}), ECHO).await?, docker_run().await?])).await?;
    Ok(vec![Row::new("Create a runtime and run a command", Target::Within(1.3), ours).beside("`docker run`", engine)])
}

pub async fn restart() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let mut dead_server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    // The same kind of container, which no server will start again.
    let container = sandbox.container().await?;
    let twin = dead_server.runtime(json!({})).await?.container().await?;
    dead_server.kill().await?;
    let [ours, ours_whole, start, start_whole] = medians(ROUNDS, async || {
        let our_kill = timed(docker(&["kill", &container])).await?;
        let ours = timed(echo(&sandbox)).await?;
        let kill = timed(docker(&["kill", &twin])).await?;
        let start = timed(docker(&["start", &twin])).await?;
        Ok([ours, our_kill + ours, start, kill + start])
    })
    .await?;
    // Recovery can begin before `docker kill` returns, so the second row has no head start in it.
    Ok(vec![
        Row::new("From a kill to the next answer", Target::Within(1.3), ours)
            .beside("`docker start`", start)
            .headline(),
        Row::new("The same, with `docker kill` on both clocks", Target::Within(1.3), ours_whole)
            .beside("kill and start", start_whole),
    ])
}

pub async fn migrate() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let removed = server.conversation(json!({})).await?;
    let moved = server.conversation(json!({})).await?;
    let [after_removal, on_request, engine] = medians(ROUNDS, async || {
        removed.remove_container().await?;
        let after_removal = timed(echo(&removed)).await?;
        let on_request = timed(async {
            server.post(&format!("{}/migrate", moved.runtime_path()), json!({})).await?.ok()?;
            echo(&moved).await
        });
        Ok([after_removal, on_request.await?, docker_run().await?])
    })
    .await?;
    let rows = [("From a removal to the next answer", 1.5, after_removal), ("A requested migration", 2.0, on_request)];
    Ok(rows.map(|(name, most, ours)| Row::new(name, Target::Within(most), ours).beside("`docker run`", engine)).into())
}
