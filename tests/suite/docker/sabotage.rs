//! What a careless command can do to its own container. Every test here is bounded by that container's limits.

use lifeboat_tests::{
    Result, TestServer, assert_has,
    docker::{self, docker},
    eventually, json, list, text,
};

#[tokio::test]
async fn a_fork_bomb_stays_inside_and_can_be_cleared() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"pids": 40, "cpus": 0.3, "memory_mb": 256})).await?;
    sandbox.sh("echo kept > note").await?;
    let bomb = "bomb() { bomb | bomb & sleep 900; }; bomb";
    assert_has!(sandbox.act(json!({"kind": "run", "command": bomb, "timeout": 3})).await?, {"recoveries": []});
    eventually("the bomb is cleared", async || {
        sandbox.act(json!({"kind": "run", "command": "kill -9 -1", "timeout": 5})).await?;
        Ok(sandbox.act(json!({"kind": "exec", "argv": ["cat", "note"]})).await?["stdout"] == "kept\n")
    })
    .await?;
    assert_eq!(sandbox.logged("action").await?.len(), sandbox.logged("observation").await?.len());
    assert!(sandbox.logged("error").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn killing_every_process_ends_only_the_shells() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("export CREW=four; sleep 900 &").await?;
    for action in [
        json!({"kind": "run", "command": "kill -9 -1"}),
        json!({"kind": "exec", "argv": ["sh", "-c", "kill -9 -1"]}),
        json!({"kind": "run", "command": "for signal in KILL STOP INT HUP; do kill -$signal 1; done"}),
    ] {
        assert_has!(sandbox.act(action).await?, {"status": "completed"});
        assert_has!(sandbox.run("echo $CREW").await?, {"status": "completed", "recoveries": []});
    }
    assert_eq!(sandbox.sh("echo $CREW").await?, "four");
    Ok(())
}

#[tokio::test]
async fn garbage_on_the_first_processs_output_does_not_reach_the_protocol() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    let garbage = "head -c 1000000 /dev/urandom | tee /proc/1/fd/2 > /proc/1/fd/1; echo written";
    assert_has!(sandbox.run(garbage).await?, {"status": "completed", "recoveries": []});
    assert_has!(sandbox.run("echo well").await?, {"output": "well\n", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_full_disk_does_not_lock_the_agent_out() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    // The runtime's volumes are made again as small ones in memory, so that the machine's disk is never filled.
    let container = docker::inspect(&sandbox.container().await?).await?;
    server.kill().await?;
    docker(&["rm", "--force", text(&container, "Id")]).await?;
    let runtime = format!("lifeboat.runtime={}", sandbox.runtime_id);
    let instance = format!("lifeboat.instance={}", server.instance);
    let writable: Vec<_> = list(&container, "Mounts").iter().filter(|mount| mount["RW"] == true).collect();
    for name in writable.iter().map(|mount| text(mount, "Name")) {
        docker(&["volume", "rm", name]).await?;
        let small = ["--opt=type=tmpfs", "--opt=device=tmpfs", "--opt=o=size=8m"];
        docker(&[&["volume", "create", "--label", &runtime, "--label", &instance, name], &small[..]].concat()).await?;
    }
    server.restart().await?;

    let fillers: Vec<_> = writable.iter().map(|mount| format!("{}/filler", text(mount, "Destination"))).collect();
    let fillers = fillers.join(" ");
    sandbox.sh("echo whole > note").await?;
    assert_has!(sandbox.run(&format!("head -c 9M /dev/zero | tee {fillers} > /dev/null")).await?, {"exit_code": 1});
    let write = json!({"kind": "write", "path": "note", "content": "x".repeat(100_000)});
    assert_has!(sandbox.act(write.clone()).await?, {"status": "failed", "error": {"code": "disk_full"}});
    assert_has!(sandbox.run("seq 300000").await?, {"status": "completed", "exit_code": 0});
    let free = json!({"kind": "run", "shell": "new", "command": format!("cat note; rm {fillers}")});
    assert_has!(sandbox.act(free).await?, {"output": "whole\n", "exit_code": 0});
    assert_has!(sandbox.act(write).await?, {"status": "completed", "recoveries": []});
    Ok(())
}
