//! Sandboxes cannot reach each other.

use lifeboat_tests::{Context, Result, Sandbox, TestServer, Value, docker, eventually, json, text};

const PORT: &str = "8123";

/// Has the sandbox listen on all its addresses.
pub async fn listen(sandbox: &Sandbox) -> Result<()> {
    sandbox.act(json!({"kind": "job_start", "command": format!("busybox httpd -f -p {PORT} -h /tmp")})).await?;
    eventually("the sandbox listens", async || reaches(sandbox, "127.0.0.1", PORT).await).await
}

async fn reaches(sandbox: &Sandbox, address: &str, port: &str) -> Result<bool> {
    let connect = json!({"kind": "exec", "argv": ["busybox", "nc", "-w", "2", address, port]});
    Ok(sandbox.act(connect).await?["exit_code"] == 0)
}

/// The one network of what `docker inspect` shows.
pub fn network(container: &Value) -> Result<&Value> {
    let networks = container["NetworkSettings"]["Networks"].as_object().context("no networks")?;
    assert_eq!(networks.len(), 1, "{networks:?}");
    networks.values().next().context("no network")
}

/// `container` is that of `listener`.
pub async fn can_reach(caller: &Sandbox, listener: &Sandbox, container: &Value) -> Result<bool> {
    let address = text(network(container)?, "IPAddress");
    assert!(reaches(listener, address, PORT).await?, "the listener does not answer at its own address {address}");
    reaches(caller, address, PORT).await
}

#[tokio::test]
async fn a_sandbox_reaches_out_but_not_into_another_of_any_server() -> Result<()> {
    let settings = TestServer::docker().env("LIFEBOAT_IMAGE", docker::BUSYBOX);
    let server = settings.clone().start().await?;
    let other_server = settings.start().await?;
    let listener = server.runtime(json!({})).await?;
    listen(&listener).await?;
    let container = docker::inspect(&listener.container().await?).await?;
    for caller in [server.runtime(json!({})).await?, other_server.runtime(json!({})).await?] {
        assert!(!can_reach(&caller, &listener, &container).await?);
    }

    let gateway = text(network(&container)?, "Gateway");
    let outside = tokio::net::TcpListener::bind((gateway, 0)).await?;
    let port = outside.local_addr()?.port().to_string();
    let hang_up = tokio::spawn(async move { outside.accept().await.map(drop) });
    assert!(reaches(&listener, gateway, &port).await?);
    hang_up.await??;

    let default_bridge = docker::inspect("bridge").await?;
    let mtu = default_bridge["Options"]["com.docker.network.driver.mtu"].as_str().unwrap_or("1500");
    assert_eq!(listener.sh("cat /sys/class/net/eth0/mtu").await?, mtu);
    Ok(())
}
