//! An engine that goes away or answers wrongly, and what is left in it. A proxy keeps each fault to one server.

use lifeboat_tests::{
    EngineProxy, Replied, Result, TestServer, assert_has,
    docker::{self, BUSYBOX, Sweeper, docker},
    eventually, json,
};

use crate::gate::{gated, hold, runs};

async fn behind_a_proxy() -> Result<(EngineProxy, TestServer)> {
    let proxy = EngineProxy::start().await?;
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    Ok((proxy, server))
}

async fn until_outage_is_seen(server: &TestServer) -> Result<()> {
    eventually("the outage is seen", async || Ok(server.output().contains("waiting for the container engine"))).await
}

#[tokio::test]
async fn an_action_outlives_an_outage_of_the_engine() -> Result<()> {
    let (mut proxy, server) = behind_a_proxy().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = hold(&sandbox, gated()).await?;
    let container = sandbox.container().await?;
    proxy.cut().await;
    until_outage_is_seen(&server).await?;
    assert_has!(sandbox.runtime().await?, {"status": "recovering"});
    server.post("/api/runtimes", json!({})).await?.problem(503, "engine_unavailable")?;
    assert_eq!((server.get("/alive").await?.status, server.get("/ready").await?.status), (200, 503));
    docker(&["exec", &container, "touch", "/workspace/go"]).await?;
    proxy.restore()?;
    assert_has!(sandbox.outcome(&location).await?, {
        "status": "completed", "output": "before\nafter\n", "attempts": 1,
        "recoveries": [{"cause": "engine_restart", "method": "reconnect", "lost": []}],
    });
    Ok(())
}

#[tokio::test]
async fn an_engine_that_comes_back_without_its_containers_running_costs_one_attempt() -> Result<()> {
    let (mut proxy, server) = behind_a_proxy().await?;
    let sandbox = server.conversation(json!({})).await?;
    proxy.cut().await;
    until_outage_is_seen(&server).await?;
    sandbox.kill_container().await?;
    proxy.restore()?;
    assert_has!(sandbox.run("true").await?, {"recoveries": [{"cause": "engine_restart", "method": "restart"}]});
    assert_has!(json!(sandbox.logged("recovery").await?), [{"attempt": 1}]);
    Ok(())
}

#[tokio::test]
async fn a_caller_stops_waiting_for_the_engine_but_its_action_stays_pending() -> Result<()> {
    let mut proxy = EngineProxy::start().await?;
    let settings =
        TestServer::docker().env("DOCKER_HOST", proxy.host()).env("LIFEBOAT_RECOVERY_ENGINE_WAIT_SECONDS", 1);
    let server = settings.start().await?;
    let sandbox = server.conversation(json!({})).await?;
    proxy.cut().await;
    let request = || {
        sandbox.action(&json!({"kind": "run", "command": "echo run >> runs"})).header("idempotency-key", "same").reply()
    };
    request().await?.problem(503, "engine_unavailable")?;
    assert!(sandbox.logged("observation").await?.is_empty());
    proxy.restore()?;
    sandbox.until_logged("observation").await?;
    assert_has!(request().await?.ok()?, {"status": "completed", "attempts": 1});
    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_passing_404_503_or_409_from_the_engine_is_ridden_out() -> Result<()> {
    let (proxy, server) = behind_a_proxy().await?;
    for (request, status) in [("/attach", 404), ("/attach", 503), ("/start", 404), ("/create?name=lifeboat-", 409)] {
        proxy.refuse(request, status, 2);
        let sandbox = server.runtime(json!({"image": BUSYBOX})).await?;
        assert_has!(sandbox.run("echo up").await?, {"output": "up\n", "recoveries": []});
        assert_eq!(proxy.refusals_left(), 0, "{request} {status}");
    }
    Ok(())
}

#[tokio::test]
async fn a_leftover_container_with_our_name_is_replaced() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo kept > note").await?;
    let container = sandbox.container().await?;
    let name = docker(&["inspect", "--format", "{{.Name}}", &container]).await?;
    server.kill().await?;
    docker(&["rm", "--force", &container]).await?;
    let runtime = format!("lifeboat.runtime={}", sandbox.runtime_id);
    let instance = format!("lifeboat.instance={}", server.instance);
    let leftover =
        docker(&["create", "--name", &name[1..], "--label", &runtime, "--label", &instance, BUSYBOX]).await?;
    server.restart().await?;
    assert_eq!(sandbox.sh("cat note").await?, "kept");
    assert!(docker::inspect(&leftover).await.is_err());
    Ok(())
}

#[tokio::test]
async fn what_a_deletion_could_not_remove_goes_later_and_nothing_else() -> Result<()> {
    let (mut proxy, mut server) = behind_a_proxy().await?;
    let live = server.runtime(json!({})).await?;
    let deleted = server.runtime(json!({})).await?;
    let label = format!("lifeboat.runtime={}", deleted.id);
    let others = Sweeper::unique();
    let flags = ["--label", &label, "--label", "lifeboat.instance=another", "--label", &others.label];
    docker(&[&["create"], &flags[..], &[BUSYBOX]].concat()).await?;
    docker(&[&["volume", "create"], &flags[..]].concat()).await?;

    proxy.cut().await;
    server.delete(&deleted.path).await?.ok()?;
    server.kill().await?;
    assert_eq!(docker::labelled(&label)?.len(), 5);
    proxy.restore()?;
    server.restart().await?;
    eventually("the deleted runtime is gone", async || Ok(docker::labelled(&label)?.len() <= 2)).await?;
    assert_eq!(docker::labelled(&others.label)?.len(), 2);
    assert_has!(live.run("true").await?, {"exit_code": 0, "recoveries": []});
    Ok(())
}
