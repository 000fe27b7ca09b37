//! The two ways to a guest: its own socket, and the engine's attach stream.

use lifeboat_tests::{Replicas, Result, TestServer, assert_has, docker::docker, json};

use crate::gate::{gated, hold};

#[tokio::test]
async fn work_outlives_the_same_faults_by_either_way() -> Result<()> {
    for is_direct in [true, false] {
        let mut server = TestServer::docker().env("LIFEBOAT_DOCKER_DIRECT", is_direct).start().await?;
        let sandbox = server.conversation(json!({})).await?;
        let container = sandbox.container().await?;
        let location = hold(&sandbox, gated()).await?;
        server.restart().await?;
        docker(&["exec", &container, "touch", "/workspace/go"]).await?;
        assert_has!(sandbox.outcome(&location).await?, {"output": "before\nafter\n", "attempts": 1, "recoveries": []});
        // The guest has long been listening, and only root can reach its volume.
        let sockets = sandbox.sh("ls -l /proc/1/fd | grep -c socket:").await?;
        assert_eq!(sockets != "1", is_direct && rustix::process::geteuid().is_root());
        docker(&["pause", &container]).await?;
        assert_has!(sandbox.run("true").await?, {"exit_code": 0, "recoveries": [{"method": "reconnect"}]});
        sandbox.kill_container().await?;
        assert_has!(sandbox.run("true").await?, {"recoveries": [{"cause": "killed", "method": "restart"}]});
        assert_has!(json!(sandbox.logged("recovery").await?.pop()), {"attempt": 1});
    }
    Ok(())
}

#[tokio::test]
async fn a_link_in_the_place_of_a_guests_socket_is_not_followed() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let bait = server.directory().join("bait.sock");
    let listener = std::os::unix::net::UnixListener::bind(&bait)?;
    listener.set_nonblocking(true)?;
    let socket = lifeboat_protocol::message::LINK_SOCKET;
    sandbox.sh(&format!("ln -sf {} /.lifeboat/state/{socket}; kept=1", bait.display())).await?;
    server.restart().await?;
    assert_has!(sandbox.run("echo $kept").await?, {"output": "1\n", "recoveries": []});
    assert!(listener.accept().is_err());
    Ok(())
}

#[tokio::test]
async fn replicas_on_postgres_hand_a_guest_over_by_the_engine_alone() -> Result<()> {
    let settings = TestServer::docker().env("LIFEBOAT_DOCKER_DIRECT", false).env("LIFEBOAT_LEASE_SECONDS", 3);
    let mut replicas = Replicas::start(settings).await?;
    let sandbox = replicas.standby.conversation(json!({})).await?;
    let location = hold(&sandbox, gated()).await?;
    let container = sandbox.container().await?;
    replicas.holder.kill().await?;
    replicas.takeover().await?;
    docker(&["exec", &container, "touch", "/workspace/go"]).await?;
    assert_has!(sandbox.outcome(&location).await?, {"output": "before\nafter\n", "attempts": 1});
    Ok(())
}
