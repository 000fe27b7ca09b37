//! A real Docker daemon of a current version, really killed.

use lifeboat_tests::{
    Replied, Result, Sandbox, SecondDocker, TestServer, Value, assert_contains, assert_has, docker::BUSYBOX, json, text,
};

use super::isolation::{can_reach, listen};
use crate::gate::{gated, hold, runs};

async fn server_on(daemon: &SecondDocker) -> Result<TestServer> {
    TestServer::docker().env("DOCKER_HOST", &daemon.host).env("LIFEBOAT_IMAGE", BUSYBOX).start().await
}

async fn inspect(daemon: &SecondDocker, sandbox: &Sandbox) -> Result<Value> {
    let container = sandbox.container().await?;
    Ok(serde_json::from_str(&daemon.docker(&["inspect", "--format", "{{json .}}", &container]).await?)?)
}

#[tokio::test]
async fn a_killed_or_restarted_daemon_cuts_an_action_off_once_and_costs_no_file() -> Result<()> {
    let mut daemon = SecondDocker::start(json!({})).await?;
    let server = server_on(&daemon).await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo installed > /outside; export NOTE=remembered").await?;
    for by_force in [true, false] {
        let running = hold(&sandbox, gated()).await?;
        if by_force { daemon.kill().await } else { daemon.stop().await }?;
        sandbox.runtime_becomes(json!({"status": "recovering"})).await?;
        let queued = sandbox.begin(json!({"kind": "run", "command": "echo $NOTE $(cat /outside)"})).await?;
        daemon.resume().await?;
        assert_has!(sandbox.outcome(&running).await?, {
            "status": "interrupted", "attempts": 1,
            "recoveries": [{"cause": "engine_restart", "method": "restart", "lost": ["processes"]}],
        });
        assert_has!(sandbox.outcome(&queued).await?, {"output": "remembered installed\n", "attempts": 1});
        assert_eq!(runs(&sandbox).await?, 1);
        sandbox.sh("rm runs").await?;
    }
    server.delete(&sandbox.path).await?.ok()?;
    let ours = format!("label=lifeboat.instance={}", server.instance);
    assert_eq!(daemon.docker(&["ps", "--all", "--quiet"]).await?, "");
    assert_eq!(daemon.docker(&["volume", "ls", "--quiet", "--filter", &ours]).await?, "");
    Ok(())
}

#[tokio::test]
async fn a_restart_of_the_daemon_that_no_server_saw_is_still_named_as_the_cause() -> Result<()> {
    let mut daemon = SecondDocker::start(json!({})).await?;
    let mut server = server_on(&daemon).await?;
    let sandbox = server.conversation(json!({})).await?;
    server.kill().await?;
    daemon.stop().await?;
    daemon.resume().await?;
    server.restart().await?;
    assert_has!(sandbox.run("true").await?, {"recoveries": [{"cause": "engine_restart", "method": "restart"}]});

    // This daemon has room to remember every event, and so shows that it had no part in this stop.
    daemon.docker(&["stop", &sandbox.container().await?]).await?;
    assert_has!(sandbox.run("true").await?, {"recoveries": [{"cause": "killed"}]});
    Ok(())
}

#[tokio::test]
async fn with_live_restore_an_action_outlives_a_killed_daemon() -> Result<()> {
    let mut daemon = SecondDocker::start(json!({"live-restore": true})).await?;
    let server = server_on(&daemon).await?;
    let sandbox = server.conversation(json!({})).await?;
    let running = hold(&sandbox, gated()).await?;
    daemon.kill().await?;
    sandbox.runtime_becomes(json!({"status": "recovering"})).await?;
    daemon.resume().await?;
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&running).await?, {"status": "completed", "output": "before\nafter\n", "attempts": 1});
    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

#[tokio::test]
async fn under_another_daemon_a_runtime_and_its_running_action_are_left_untouched() -> Result<()> {
    let daemon = SecondDocker::start(json!({})).await?;
    let mut server = TestServer::docker().env("LIFEBOAT_IMAGE", BUSYBOX).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let running = hold(&sandbox, gated()).await?;

    server.restart_with(|settings| settings.env("DOCKER_HOST", &daemon.host)).await?;
    let refusal = sandbox.action(&json!({"kind": "run", "command": "touch ran"})).reply().await?;
    assert_contains!(refusal.problem(409, "wrong_engine")?, &daemon.docker(&["info", "--format", "{{.ID}}"]).await?);
    sandbox.download("runs").await?.problem(409, "wrong_engine")?;
    assert_has!(server.get(&running).await?.ok()?, {"status": "pending"});
    assert_eq!(daemon.docker(&["ps", "--all", "--quiet"]).await?, "");
    assert_eq!(server.runtime(json!({})).await?.sh("echo new").await?, "new");

    server.restart_with(|settings| settings.unset("DOCKER_HOST")).await?;
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&running).await?, {"status": "completed", "attempts": 1, "recoveries": []});
    assert_eq!(sandbox.sh("echo *").await?, "done go runs");
    Ok(())
}

#[tokio::test]
async fn a_conversation_goes_on_whole_on_another_daemon_after_its_own_is_destroyed() -> Result<()> {
    let first = SecondDocker::start(json!({})).await?;
    let mut server = server_on(&first).await?;
    let sandbox = server.conversation(json!({})).await?;
    let early = sandbox
        .step("echo inside > note; echo outside > /etc/note; rm /bin/tac; cd /etc; export NOTE=remembered")
        .await?;
    sandbox.step("echo later >> note").await?;
    drop(first);

    server.restart_with(|settings| settings.unset("DOCKER_HOST")).await?;
    sandbox.action(&json!({"kind": "run", "command": "true"})).reply().await?.problem(409, "wrong_engine")?;
    assert_has!(server.post(&format!("{}/migrate", sandbox.runtime_path()), json!({})).await?.ok()?, {"status": "ready"});
    let look = "test ! -e /bin/tac && echo $NOTE $(cat /workspace/note note)";
    assert_has!(sandbox.run(look).await?, {
        "output": "remembered inside outside later\n", "recoveries": [{"cause": "requested", "method": "migrate", "lost": []}],
    });
    sandbox.rewind(json!({"action_id": early})).await?.ok()?;
    assert_eq!(sandbox.sh(look).await?, "remembered inside outside");
    Ok(())
}

#[tokio::test]
async fn sandboxes_are_apart_and_wake_after_their_network_was_pruned() -> Result<()> {
    let daemon = SecondDocker::start(json!({})).await?;
    let server = server_on(&daemon).await?;
    let listener = server.runtime(json!({})).await?;
    let caller = server.runtime(json!({})).await?;
    for sandbox in [&listener, &caller] {
        server.post("/pause", json!({"runtime_id": sandbox.id})).await?.ok()?;
    }
    assert_contains!(daemon.docker(&["network", "prune", "--force"]).await?, "lifeboat-sandboxes");
    for sandbox in [&listener, &caller] {
        let woken = sandbox.run("true").await?;
        assert_has!(woken, {"exit_code": 0, "recoveries": [{"cause": "requested", "method": "restart"}]});
    }
    listen(&listener).await?;
    let container = inspect(&daemon, &listener).await?;
    assert_ne!(text(super::isolation::network(&container)?, "Gateway"), "");
    assert!(!can_reach(&caller, &listener, &container).await?);
    Ok(())
}
