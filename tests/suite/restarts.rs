//! The death of the server, and the failure of its store.

use std::process::Stdio;

use lifeboat_tests::{Context, Replied, Result, TestServer, assert_has, eventually, json};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use crate::gate::{gated, hold, runs};

#[tokio::test]
async fn a_killed_server_adopts_its_containers_with_their_shells() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("mkdir sub; cd sub; plain=kept; sleep 900 &").await?;
    let runtime = sandbox.runtime().await?;
    let log = sandbox.log().await?;
    server.restart().await?;
    assert_eq!(sandbox.log().await?, log);
    assert_has!(sandbox.run("kill -0 $! && echo ${PWD##*/} $plain").await?, {"output": "sub kept\n", "recoveries": []});
    let adopted = sandbox.runtime().await?;
    for field in ["status", "generation", "container_id", "key", "recoveries", "last_recovery"] {
        assert_eq!(adopted[field], runtime[field]);
    }
    Ok(())
}

#[tokio::test]
async fn an_action_that_ended_while_the_server_was_dead_is_collected_unasked() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let running =
        sandbox.begin(json!({"kind": "run", "command": "echo run >> runs; sleep 1; echo ended; (exit 4)"})).await?;
    let queued = sandbox.begin(json!({"kind": "run", "command": "cat runs"})).await?;
    sandbox.file_appears("runs").await?;
    server.kill().await?;
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    server.restart().await?;
    assert_has!(sandbox.outcome(&running).await?, {"status": "completed", "exit_code": 4, "output": "ended\n", "attempts": 1});
    assert_has!(sandbox.outcome(&queued).await?, {"status": "completed", "output": "run\n"});
    assert_eq!(sandbox.log().await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn on_sigterm_nobody_hangs_and_the_work_goes_on() -> Result<()> {
    let mut server = TestServer::builder().env("LIFEBOAT_DRAIN_SECONDS", 0.5).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let mut follower = sandbox.follow(None).await?;
    let request = || sandbox.action(&gated()).header("idempotency-key", "same").reply();
    let caller = tokio::spawn(request());
    sandbox.file_appears("runs").await?;
    assert!(server.terminate().await?.success());
    caller.await??.problem(503, "shutting_down")?;
    assert!(follower.through("observation").await.is_err());

    server.restart().await?;
    sandbox.upload("go", "").await?;
    assert_has!(request().await?.ok()?, {"status": "completed", "output": "before\nafter\n", "recoveries": []});
    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

/// Every write to the store fails for as long as this process lives.
pub async fn jam_store(server: &TestServer) -> Result<Child> {
    let script =
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], 100); db.execute('BEGIN IMMEDIATE'); print(); input()";
    let mut python = Command::new("python3");
    python.args(["-uc", script]).arg(server.data_dir().join("lifeboat.db"));
    let mut jam = python.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    jam.stdout.as_mut().context("no stdout")?.read_u8().await?;
    Ok(jam)
}

#[tokio::test]
async fn an_action_whose_intent_cannot_be_stored_does_not_run() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let mut jam = jam_store(&server).await?;
    sandbox.action(&json!({"kind": "run", "command": "touch ran"})).reply().await?.problem(503, "store_failed")?;
    assert_has!(sandbox.state().await?, {"last_seq": 0});
    jam.kill().await?;
    assert_eq!(sandbox.sh("ls").await?, "");
    assert_has!(json!(sandbox.log().await?), [{"seq": 1}, {"seq": 2}]);
    Ok(())
}

#[tokio::test]
async fn an_outcome_that_cannot_be_stored_is_told_to_nobody_and_not_lost() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = hold(&sandbox, gated()).await?;
    let mut jam = jam_store(&server).await?;
    let upload = sandbox.transfer(reqwest::Method::PUT, "files", "go").body("").reply().await?;
    assert!(upload.problem(503, "store_failed")?.contains("was written"));
    eventually("a write has failed", async || Ok(server.output().contains("could not store an outcome"))).await?;
    assert_has!(server.get(&location).await?.ok()?, {"status": "pending"});
    jam.kill().await?;
    assert_has!(sandbox.outcome(&location).await?, {"status": "completed", "output": "before\nafter\n"});
    assert_eq!((runs(&sandbox).await?, sandbox.logged("observation").await?.len()), (1, 1));
    Ok(())
}
