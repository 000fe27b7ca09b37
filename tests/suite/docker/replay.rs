//! What becomes of an action that a failure cuts off, and of a conversation whose recovery gives up.

use lifeboat_tests::{
    Replied, Result, Sandbox, TestServer, Value, assert_contains, assert_has,
    docker::{BUSYBOX, docker},
    eventually, json, text,
};

use crate::gate::{gated, hold, runs};

fn gated_with(replay: &str) -> Value {
    json!({"kind": "run", "command": gated()["command"], "replay": replay})
}

async fn until_runs(sandbox: &Sandbox, count: usize) -> Result<()> {
    eventually(&format!("run {count} has begun"), async || Ok(runs(sandbox).await? == count)).await
}

#[tokio::test]
async fn a_cut_off_action_is_interrupted_with_its_output_and_the_one_behind_it_runs() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    let cut_off = hold(&sandbox, gated()).await?;
    let queued = sandbox.begin(json!({"kind": "run", "command": "cat runs"})).await?;
    sandbox.remove_container().await?;
    let observation = sandbox.outcome(&cut_off).await?;
    assert_has!(observation, {"status": "interrupted", "output": "before\n", "attempts": 1, "error": {"code": "cut_off"}});
    assert_has!(sandbox.until_logged("recovery").await?, {"action_id": observation["action_id"]});
    assert_has!(sandbox.outcome(&queued).await?, {"status": "completed", "output": "run\n", "attempts": 1});
    assert_has!(sandbox.state().await?, {"execution_status": "idle"});
    Ok(())
}

#[tokio::test]
async fn replay_is_asked_for_by_the_action_the_runtime_or_the_settings() -> Result<()> {
    let plain = TestServer::docker().start().await?;
    let retrying =
        TestServer::docker().config("[sandbox]\nretry_on_unrecoverable_runtime_error = true").start().await?;
    for (server, runtime, action, status, attempts) in [
        (&plain, json!({}), gated_with("always"), "completed", 2),
        (&plain, json!({"replay": "always"}), gated(), "completed", 2),
        (&retrying, json!({}), gated(), "completed", 2),
        (&retrying, json!({}), gated_with("safe"), "interrupted", 1),
    ] {
        let sandbox = server.conversation(runtime).await?;
        let location = hold(&sandbox, action).await?;
        sandbox.kill_container().await?;
        sandbox.upload("go", "").await?;
        assert_has!(sandbox.outcome(&location).await?, {"status": status, "attempts": attempts, "recoveries": [{}]});
        assert_eq!(runs(&sandbox).await?, attempts);
    }
    Ok(())
}

#[tokio::test]
async fn an_action_that_dies_every_time_is_retried_three_times_at_most() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = sandbox.begin(gated_with("always")).await?;
    for run in 1..=4 {
        until_runs(&sandbox, run).await?;
        sandbox.kill_container().await?;
    }
    assert_has!(sandbox.outcome(&location).await?, {"status": "interrupted", "attempts": 4});
    assert_eq!(sandbox.sh("wc -l < runs").await?, "4");
    Ok(())
}

#[tokio::test]
async fn a_result_is_collected_though_both_the_server_and_the_container_died() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = hold(&sandbox, gated_with("always")).await?;
    let container = sandbox.container().await?;
    server.kill().await?;
    docker(&["exec", &container, "touch", "/workspace/go"]).await?;
    let look = ["exec", &container, "grep", "-rq", "completed", "/.lifeboat/state"];
    eventually("the outcome is in the journal", async || docker(&look).await.map(|_| true)).await?;
    docker(&["rm", "--force", &container]).await?;
    server.restart().await?;
    assert_has!(sandbox.outcome(&location).await?, {"status": "completed", "output": "before\nafter\n", "attempts": 1});

    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

#[tokio::test]
async fn with_recovery_off_every_caller_and_stream_is_told_and_the_next_action_starts_afresh() -> Result<()> {
    let plain = TestServer::docker().start().await?;
    let switched_off = TestServer::docker().config("[recovery]\nenabled = false").start().await?;
    for (server, runtime) in [(&plain, json!({"recovery": "off"})), (&switched_off, json!({}))] {
        let sandbox = server.conversation(runtime).await?;
        let mut follower = sandbox.follow(None).await?;
        let callers = [(); 2].map(|()| tokio::spawn(sandbox.action(&gated()).reply()));
        sandbox.file_appears("runs").await?;
        eventually("both are accepted", async || Ok(sandbox.logged("action").await?.len() == 2)).await?;
        follower.through("output").await?;
        sandbox.kill_container().await?;
        for caller in callers {
            assert_contains!(caller.await??.problem(503, "runtime_disconnected")?, "recovery is off");
        }
        assert_has!(follower.through("error").await?.pop().unwrap(), {"code": "runtime_disconnected", "retryable": true});
        let outcomes = sandbox.logged("observation").await?;
        let interrupted = json!({"observation": {"status": "interrupted"}});
        assert_has!(json!(outcomes), [interrupted, interrupted]);
        assert_eq!(
            outcomes.iter().map(|event| text(&event["observation"], "output")).collect::<String>().trim(),
            "before"
        );
        assert_has!(sandbox.state().await?, {"execution_status": "error"});
        assert_has!(sandbox.runtime().await?, {"status": "failed"});
        assert!(sandbox.logged("recovery").await?.is_empty());

        assert_eq!(sandbox.sh("cat runs").await?, "run");
        assert_has!(sandbox.state().await?, {"execution_status": "idle"});
        assert_eq!(sandbox.logged("error").await?.len(), 1);

        sandbox.kill_container().await?;
        eventually("the death is logged", async || Ok(sandbox.logged("error").await?.len() == 2)).await?;
        sandbox.action(&gated()).reply().await?.problem(503, "runtime_disconnected")?;
        assert_has!(sandbox.state().await?, {"execution_status": "error"});
    }
    Ok(())
}

#[tokio::test]
async fn a_container_that_dies_at_every_start_exhausts_recovery_and_can_be_resumed() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"image": BUSYBOX})).await?;
    let volume =
        docker(&["volume", "ls", "--quiet", "--filter", &format!("label=lifeboat.guest={}", server.instance)]).await?;
    let mount = format!("{volume}:/guest");
    let in_guest_volume = async |script| {
        docker(&["run", "--rm", "--network=none", "-v", &mount, "-w", "/guest", BUSYBOX, "sh", "-c", script]).await
    };
    let caller = tokio::spawn(sandbox.action(&gated()).reply());
    sandbox.file_appears("runs").await?;
    in_guest_volume("mv guest good && printf '#!/bin/sh\nexit 1' > guest && chmod +x guest").await?;
    sandbox.kill_container().await?;

    assert_contains!(caller.await??.problem(503, "runtime_disconnected")?, "3 attempts");
    assert_has!(json!(sandbox.logged("recovery").await?), [
        {"method": "restart", "attempt": 1}, {"method": "migrate", "attempt": 2}, {"method": "reset", "attempt": 3},
    ]);
    assert_has!(json!(sandbox.logged("error").await?), [{"code": "runtime_disconnected"}]);
    assert_has!(json!(sandbox.logged("observation").await?), [{"observation": {"status": "interrupted"}}]);

    in_guest_volume("mv good guest").await?;
    assert_eq!(text(&sandbox.run("cat runs").await?, "output"), "run\n");
    Ok(())
}
