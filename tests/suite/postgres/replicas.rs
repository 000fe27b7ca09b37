//! Two replicas. Callers talk to the standby, and send no idempotency key of their own.

use std::time::Duration;

use lifeboat_tests::{
    Replicas, Replied, Reply, Result, Sandbox, TestServer, assert_contains, assert_has, eventually, in_time, json,
    model::{Model, terminal},
    output,
    replicas::holds,
    text,
};
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    task::JoinHandle,
};

use crate::gate::{AWAIT_GO, gated, runs};

/// A caller who waits for a command that is held half-way.
async fn waiting_caller(conversation: &Sandbox) -> Result<JoinHandle<Result<Reply>>> {
    let caller = tokio::spawn(conversation.action(&gated()).reply());
    conversation.file_appears("runs").await?;
    Ok(caller)
}

/// A WebSocket that has carried the key one way, and the conversation's state the other.
async fn socket(conversation: &Sandbox) -> Result<reqwest::Upgraded> {
    let request = conversation.api.with_key("").request(Method::GET, &format!("/sockets/events/{}", conversation.id));
    let request = request.header("connection", "upgrade").header("upgrade", "websocket");
    let request = request.header("sec-websocket-version", 13).header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==");
    let mut socket = request.send().await?.upgrade().await?;
    // One short text frame, under a mask of zeros.
    let key = json!({"session_api_key": conversation.api.key}).to_string();
    socket.write_all(&[&[0x81, 0x80 | u8::try_from(key.len())?, 0, 0, 0, 0], key.as_bytes()].concat()).await?;
    assert_eq!(in_time("a text frame", socket.read_u8()).await??, 0x81);
    Ok(socket)
}

async fn ends_well(conversation: &Sandbox, caller: JoinHandle<Result<Reply>>) -> Result<()> {
    conversation.upload("go", "").await?;
    assert_has!(caller.await??.ok()?, {"status": "completed", "output": "before\nafter\n", "recoveries": []});
    assert_eq!(runs(conversation).await?, 1);
    conversation.sh("rm go runs").await.map(drop)
}

#[tokio::test]
async fn a_standby_serves_everything_and_a_call_and_a_stream_outlive_the_holder() -> Result<()> {
    let mut replicas = Replicas::start(TestServer::builder()).await?;
    let conversation = replicas.standby.conversation(json!({})).await?;
    let standby = replicas.standby.api.clone();
    assert!(text(&conversation.runtime().await?, "url").starts_with(&standby.url));
    let large: Vec<u8> = (0..3_000_000_u32).map(|number| number.to_le_bytes()[1]).collect();
    conversation.upload("large", large.clone()).await?;
    assert!(conversation.download("large").await?.bytes == large);
    assert_contains!(standby.get("/metrics").await?.text(), "lifeboat_standby 1");
    standby.with_key("wrong").get("/metrics").await?.problem(401, "unauthorized")?;

    let mut socket = socket(&conversation).await?;
    let mut follower = conversation.follow(Some(0)).await?;
    conversation.sh("true").await?;
    follower.through("observation").await?;
    let caller = waiting_caller(&conversation).await?;
    follower.through("action").await?;
    replicas.holder.kill().await?;
    in_time("the socket to close", socket.read_to_end(&mut Vec::new())).await??;
    standby.get("/ready").await?.ok()?;
    assert_has!(conversation.state().await?, {"last_seq": 3});
    ends_well(&conversation, caller).await?;
    let stored: Vec<_> =
        follower.through("observation").await?.iter().filter_map(|event| event["seq"].as_u64()).collect();
    assert_eq!(stored, [4]);
    Ok(())
}

#[tokio::test]
async fn a_frozen_holder_strands_no_caller_and_wakes_as_a_harmless_standby() -> Result<()> {
    let mut replicas = Replicas::start(TestServer::builder()).await?;
    let conversation = replicas.standby.conversation(json!({})).await?;
    let caller = waiting_caller(&conversation).await?;
    replicas.freeze_holder().await?;
    // These reach the frozen process. The first has no key to make a repeat safe.
    let secrets = replicas.standby.post(&format!("{}/secrets", conversation.path), json!({"secrets": {}})).await?;
    secrets.problem(503, "replica_lost")?;
    let late = json!({"kind": "exec", "argv": ["sh", "-c", "echo once >> late"]});
    let late = tokio::spawn(
        replicas.holder.request(Method::POST, &format!("{}/actions", conversation.path)).json(&late).reply(),
    );
    replicas.takeover().await?;
    ends_well(&conversation, caller).await?;
    // More than an engine holds for a reader that does not read.
    let flood = json!({"kind": "exec", "argv": ["seq", "900000"], "max_output_bytes": 8 << 20});
    assert_has!(conversation.act(flood).await?, {"exit_code": 0, "truncated": false, "recoveries": []});
    let unknown_to_the_frozen = replicas.holder.runtime(json!({})).await?;

    replicas.thaw().await?;
    assert_has!(late.await??.ok()?, {"status": "completed"});
    assert_has!(conversation.run("cat late").await?, {"output": "once\n", "recoveries": []});
    assert_has!(unknown_to_the_frozen.run("true").await?, {"exit_code": 0, "recoveries": []});
    assert_eq!(replicas.standby.items("/api/runtimes").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_rolling_upgrade_and_a_restart_of_the_database_lose_nothing() -> Result<()> {
    // Nothing here could wait for this lease to expire.
    let settings = TestServer::builder().env("LIFEBOAT_LEASE_SECONDS", 600).env("LIFEBOAT_DRAIN_SECONDS", 1);
    let mut replicas = Replicas::start(settings).await?;
    let mut conversation = replicas.standby.conversation(json!({})).await?;
    conversation.sh("kept=yes").await?;
    for _ in 0..2 {
        conversation.api = replicas.standby.api.clone();
        let caller = waiting_caller(&conversation).await?;
        assert!(replicas.holder.terminate().await?.success());
        replicas.takeover().await?;
        replicas.standby.restart().await?;
        ends_well(&conversation, caller).await?;
    }
    replicas.postgres.stop().await?;
    let (answer, resumed) = tokio::join!(conversation.sh("echo $kept"), replicas.postgres.resume());
    assert_eq!(resumed.and(answer)?, "yes");
    Ok(())
}

#[tokio::test]
async fn an_agents_run_and_a_wait_for_its_provider_go_on_at_the_next_holder() -> Result<()> {
    let settings = TestServer::builder().env("LIFEBOAT_LEASE_SECONDS", 4);
    let script = [terminal(&format!("echo run >> runs; {AWAIT_GO}")), terminal("touch next")];
    let (mut replicas, model, limited) = tokio::try_join!(
        Replicas::start(settings),
        Model::start(script),
        Model::start([terminal("echo run >> late")])
    )?;
    let message = json!({"role": "user", "content": [{"type": "text", "text": "Go on."}], "run": true});
    let conversation = model.conversation(&replicas.standby, json!({"initial_message": message})).await?;
    conversation.file_appears("runs").await?;
    let waiting = limited.conversation(&replicas.standby, json!({})).await?;
    limited.refuse(429, "Rate limit reached for requests", Some(5));
    waiting.tell("Go.").await?;
    let scheduled = waiting.until_logged("runtime_recovery_scheduled").await?;
    replicas.holder.kill().await?;

    // No request asks for this conversation until the next holder has taken it up by itself.
    limited.until_called(3).await?;
    assert_has!(waiting.ends("finished").await?, {"provider_wait": null});
    assert_has!(json!(waiting.logged("runtime_recovery_injected").await?), [{"retry_at": scheduled["retry_at"]}]);
    assert!(limited.arrivals()[1] - limited.arrivals()[0] >= Duration::from_secs(5));
    assert_eq!(waiting.download("late").await?.text(), "run\n");

    conversation.upload("go", "").await?;
    conversation.ends("finished").await?;
    assert_eq!((runs(&conversation).await?, conversation.download("next").await?.status), (1, 200));
    assert_eq!(model.requests().len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_database_that_is_away_for_longer_than_the_lease_causes_no_takeover() -> Result<()> {
    // A holder that gives up on a commit under way has to start afresh, so this one waits for longer than the outage.
    let settings = TestServer::builder();
    let [holder, standby] = [600, 9].map(|seconds| settings.clone().env("LIFEBOAT_STORE_WAIT_SECONDS", seconds));
    let mut replicas = Replicas::start_each(holder, standby).await?;
    let conversation = replicas.standby.conversation(json!({})).await?;
    replicas.postgres.crash().await?;
    eventually("the standby gives the database up", async || Ok(replicas.standby.get("/ready").await?.status == 503))
        .await?;
    replicas.postgres.resume().await?;
    eventually("the standby serves again", async || conversation.state().await.map(|_| true)).await?;
    assert_has!(conversation.run("true").await?, {"exit_code": 0, "recoveries": []});
    assert!(holds(&replicas.holder).await? && !replicas.standby.output().contains("holds the lease"));
    Ok(())
}

#[tokio::test]
async fn random_faults_of_replicas_docker_and_the_database_lose_nothing_and_double_nothing() -> Result<()> {
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_chaos"));
    let report = output(chaos.args(["--replicas", "--seed", "1", "--faults", "10", "--runtimes", "2"])).await?;
    for seen in ["KillServer", "FreezeServer", "CrashDatabase", "Passed"] {
        assert_contains!(report, seen);
    }
    Ok(())
}

#[tokio::test]
async fn a_replica_on_a_copy_of_the_holders_data_directory_stands_by() -> Result<()> {
    let mut replicas = Replicas::start(TestServer::builder().env("LIFEBOAT_LEASE_SECONDS", 600)).await?;
    replicas.standby.kill().await?;
    std::fs::copy(replicas.holder.data_dir().join("replica-id"), replicas.standby.data_dir().join("replica-id"))?;
    replicas.standby.restart().await?;
    replicas.standby.get("/api/runtimes").await?.ok()?;
    assert!(holds(&replicas.holder).await? && !holds(&replicas.standby).await?);
    Ok(())
}
