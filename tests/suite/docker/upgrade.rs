//! A data directory that the real 0.1.0 left, with its containers running, goes on under this build.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_has, binary,
    docker::{self, BUSYBOX},
    eventually, json, output, repository,
    server::Builder,
    text,
};
use tokio::process::Command;

use super::isolation::{can_reach, listen};
use crate::{
    fixtures::set_secrets,
    gate::{gated, hold, runs},
};

pub(super) async fn released() -> Result<Builder> {
    let program = output(Command::new(repository("tests/build-release")).arg("0.1.0")).await?;
    Ok(TestServer::docker().program(program.into()))
}

#[tokio::test]
async fn containers_actions_secrets_and_checkpoints_of_0_1_0_go_on() -> Result<()> {
    let mut server = released().await?.start().await?;
    let working = server.conversation(json!({})).await?;
    let removed = server.conversation(json!({})).await?;
    set_secrets(&working, json!({"TOKEN": "a-secret-of-the-release"})).await?;
    working.sh("echo kept > note; echo installed > /opt/package; plain=remembered").await?;
    removed.sh("echo kept > note").await?;
    let checkpoint = server.post(&format!("{}/checkpoints", working.runtime_path()), json!({})).await?.ok()?;
    working.sh("sleep 900 &").await?;
    let running = hold(&working, gated()).await?;
    let queued = working.begin(json!({"kind": "run", "command": "cat runs"})).await?;
    let log = working.log().await?;
    let container = working.container().await?;
    let removed_container = removed.container().await?;
    server.kill().await?;
    docker::docker(&["rm", "--force", &removed_container]).await?;

    server.restart_with(|settings| settings.program(binary())).await?;
    assert_eq!(working.log().await?, log);
    working.upload("go", "").await?;
    assert_has!(working.outcome(&running).await?, {
        "status": "completed", "output": "before\nafter\n", "attempts": 1, "recoveries": [],
    });
    assert_has!(working.outcome(&queued).await?, {"status": "completed", "output": "run\n"});
    assert_eq!(working.sh("kill -0 $! && echo $plain $TOKEN").await?, "remembered <secret-hidden>");
    assert_eq!((working.container().await?, runs(&working).await?), (container, 1));
    // The release's guest knows none of these.
    for action in [json!({"kind": "mkdir", "path": "a/b"}), json!({"kind": "move", "path": "a", "to": "c"})] {
        assert_has!(working.act(action).await?, {"status": "completed"});
    }
    assert_has!(working.act(json!({"kind": "list", "depth": 2, "only_folders": true})).await?, {"output": "c/\nc/b/\n"});
    assert_has!(working.act(json!({"kind": "remove", "path": "c"})).await?, {"error": {"code": "not_empty"}});
    assert_has!(working.act(json!({"kind": "stat", "path": "note"})).await?, {"stat": {"kind": "file", "size": 5}});
    assert_has!(removed.run("cat note").await?, {"output": "kept\n", "recoveries": [{"cause": "removed"}]});

    // A restart keeps the release's guest, and a new container brings this build's, on the release's journal.
    working.kill_container().await?;
    assert_eq!(working.sh("cat note /opt/package").await?, "kept\ninstalled");
    working.remove_container().await?;
    assert_eq!(working.sh("cat note /opt/package").await?, "kept\ninstalled");
    let fork = server.runtime(json!({"checkpoint": checkpoint["id"]})).await?;
    assert_eq!(fork.sh("cat note /opt/package").await?, "kept\ninstalled");

    for path in [&working.path, &removed.path, &fork.path, &format!("/api/checkpoints/{}", text(&checkpoint, "id"))] {
        server.delete(path).await?.ok()?;
    }
    let ours = format!("lifeboat.instance={}", server.instance);
    eventually("nothing is left", async || Ok(docker::labelled(&ours)?.is_empty())).await
}

#[tokio::test]
async fn a_live_runtime_and_a_fork_of_0_1_0_gain_a_history() -> Result<()> {
    let mut server = released().await?.start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo kept > note; echo installed > /opt/package; rm /usr/bin/tac; plain=remembered").await?;
    let checkpoint = server.post(&format!("{}/checkpoints", sandbox.runtime_path()), json!({})).await?.ok()?;
    let fork = server.conversation(json!({"checkpoint": checkpoint["id"]})).await?;
    server.restart_with(|settings| settings.program(binary())).await?;
    let early = sandbox.step("echo more >> note").await?;
    fork.step("echo more >> note").await?;
    sandbox.step("rm note").await?;
    sandbox.rewind(json!({"action_id": early})).await?.ok()?;

    server.wipe_engine().await?;
    for runtime in [&sandbox, &fork] {
        assert_eq!(runtime.sh("test ! -e /usr/bin/tac && cat note /opt/package").await?, "kept\nmore\ninstalled");
    }
    assert_eq!(sandbox.sh("echo $plain").await?, "remembered");
    Ok(())
}

#[tokio::test]
async fn sandboxes_of_0_1_0_are_adopted_only_where_their_files_are_and_are_then_kept_apart() -> Result<()> {
    let mut server = released().await?.env("LIFEBOAT_IMAGE", BUSYBOX).start().await?;
    let listener = server.runtime(json!({})).await?;
    let caller = server.runtime(json!({})).await?;
    listen(&listener).await?;
    let container = listener.container().await?;
    assert!(can_reach(&caller, &listener, &docker::inspect(&container).await?).await?);

    server.restart_with(|settings| settings.program(binary()).engine("local")).await?;
    caller.action(&json!({"kind": "run", "command": "true"})).reply().await?.problem(409, "wrong_engine")?;

    server.restart_with(|settings| settings.engine("docker")).await?;
    eventually("both have left the default bridge", async || {
        let members = &docker::inspect("lifeboat-sandboxes").await?["Containers"];
        Ok(members[&container].is_object() && members[caller.container().await?].is_object())
    })
    .await?;
    assert!(!can_reach(&caller, &listener, &docker::inspect(&container).await?).await?);

    listener.kill_container().await?;
    assert_has!(listener.run("true").await?, {"recoveries": [{"method": "restart"}]});
    listen(&listener).await?;
    assert!(!can_reach(&caller, &listener, &docker::inspect(&container).await?).await?);
    Ok(())
}
