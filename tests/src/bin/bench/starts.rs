//! The quick ways to a runtime: from the warm pool, and from a checkpoint.

use lifeboat_tests::{Result, TestServer, eventually, json};

use crate::{
    containers::{ROUNDS, create_and_run, docker_run},
    measure::{ECHO, medians},
    row::{Row, Target},
};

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
    let [ours, engine] = medians(ROUNDS, async || {
        Ok([create_and_run(&server, json!({"checkpoint": checkpoint["id"]}), "cat answer").await?, docker_run().await?])
    })
    .await?;
    Ok(vec![
        Row::new("Fork a 10 MB workspace and run a command", Target::Within(1.5), ours).beside("`docker run`", engine),
    ])
}
