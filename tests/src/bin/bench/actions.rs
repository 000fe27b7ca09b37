//! The cost of one action in a conversation: over HTTP, in a container, journalled, and stored twice.

use lifeboat_tests::{Result, TestServer, docker::docker, json, text};

use crate::{
    measure::{ECHO, check, echo, median, medians, timed},
    peer::{Peer, swerex_call},
    row::{Row, Target},
};

const ROUNDS: usize = 1000;
/// For what takes about a tenth of a second.
const SLOW_ROUNDS: usize = 40;

pub async fn shell() -> Result<Vec<Row>> {
    let (server, peer) = (TestServer::docker().start().await?, Peer::swerex().await?);
    let sandbox = server.conversation(json!({})).await?;
    let ours = median(ROUNDS, async || echo(&sandbox).await).await?;
    let action = json!({"action_type": "bash", "command": ECHO, "check": "silent"});
    let call = async || check(text(&swerex_call(&peer.api, "/run_in_session", action.clone()).await?, "output"));
    let row = Row::new("`echo` in a persistent shell, p50", Target::TimesFaster(50.0), ours);
    Ok(vec![row.beside("SWE-ReX", median(SLOW_ROUNDS, call).await?)])
}

pub async fn exec() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let (action, container) = (json!({"kind": "exec", "argv": ["echo", "42"]}), sandbox.container().await?);
    let ours = median(ROUNDS, async || check(text(&sandbox.act(action.clone()).await?, "stdout"))).await?;
    let engine = median(SLOW_ROUNDS, async || check(&docker(&["exec", &container, "echo", "42"]).await?)).await?;
    Ok(vec![Row::new("One `exec`, p50", Target::TimesFaster(25.0), ours).beside("`docker exec`", engine)])
}

pub async fn python() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let cell = async || check(text(&sandbox.act(json!({"kind": "python", "code": "6 * 7"})).await?, "output"));
    let [cell, echo] = medians(ROUNDS, async || Ok([timed(cell()).await?, timed(echo(&sandbox)).await?])).await?;
    Ok(vec![Row::new("A Python cell, p50", Target::Within(2.0), cell).beside("our `echo`", echo)])
}
