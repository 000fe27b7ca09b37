//! No container goes before its successor works, and a workspace can be had whatever has become of its image.

use lifeboat_tests::{
    EngineProxy, Replied, Result, Sandbox, TestServer, assert_contains, assert_has,
    docker::{self, BUSYBOX, Sweeper, docker},
    eventually, json, text,
};
use reqwest::Method;

async fn with_two_notes(server: &TestServer, image: &str) -> Result<Sandbox> {
    let sandbox = server.conversation(json!({"image": image})).await?;
    sandbox.step("echo inside > note; echo outside > /etc/note").await?;
    Ok(sandbox)
}

/// Gives the name to a new image, and returns its id.
async fn rebuild(name: &str, sweeper: &Sweeper) -> Result<String> {
    let holder = docker(&["create", "--label", &sweeper.label, BUSYBOX, "true"]).await?;
    let image =
        docker(&["commit", "--change", &format!("LABEL build={}", uuid::Uuid::new_v4()), &holder, name]).await?;
    docker(&["rm", &holder]).await?;
    Ok(image)
}

/// Removes the sandbox's container and this image, while the server is away.
async fn prune(server: &mut TestServer, sandbox: &Sandbox, image: &str) -> Result<()> {
    let container = sandbox.container().await?;
    server.kill().await?;
    docker(&["rm", "--force", &container]).await?;
    docker(&["rmi", image]).await?;
    server.restart().await
}

#[tokio::test]
async fn an_engine_that_starts_nothing_is_waited_for_and_uses_up_no_attempt() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let settings = TestServer::docker().env("DOCKER_HOST", proxy.host());
    let server = settings.env("LIFEBOAT_RECOVERY_ENGINE_WAIT_SECONDS", 2).start().await?;
    let sandbox = with_two_notes(&server, BUSYBOX).await?;
    let container = sandbox.container().await?;
    proxy.refuse("/start", 500, usize::MAX);
    sandbox.kill_container().await?;
    let action = json!({"kind": "run", "command": "cat note /etc/note"});
    let request = || sandbox.action(&action).header("idempotency-key", "same").reply();
    assert_contains!(request().await?.problem(503, "engine_unavailable")?, "can start no container");

    proxy.stop_refusing();
    sandbox.runtime_becomes(json!({"status": "ready", "container_id": container})).await?;
    assert_has!(request().await?.ok()?, {
        "output": "inside\noutside\n", "recoveries": [{"cause": "killed", "method": "restart", "lost": []}],
    });
    assert_has!(json!(sandbox.logged("recovery").await?), [{"attempt": 1}]);
    Ok(())
}

#[tokio::test]
async fn a_container_stays_for_as_long_as_no_successor_works() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let sandbox = with_two_notes(&server, BUSYBOX).await?;
    let container = sandbox.container().await?;
    proxy.refuse(&format!("{container}/start"), 500, usize::MAX / 2);
    proxy.refuse(&format!("name=lifeboat-{}-next", sandbox.runtime_id), 500, usize::MAX / 2);
    sandbox.kill_container().await?;
    sandbox.runtime_becomes(json!({"status": "failed", "container_id": container})).await?;

    proxy.stop_refusing();
    assert_has!(sandbox.run("cat note /etc/note").await?, {
        "output": "inside\noutside\n", "recoveries": [{"method": "restart", "lost": []}],
    });
    Ok(())
}

#[tokio::test]
async fn a_pruned_image_is_looked_up_again_by_its_name() -> Result<()> {
    let sweeper = Sweeper::unique();
    let name = format!("lifeboat-test/{}", uuid::Uuid::new_v4());
    let first = rebuild(&name, &sweeper).await?;
    let mut server = TestServer::docker().start().await?;
    let sandbox = with_two_notes(&server, &name).await?;
    let second = rebuild(&name, &sweeper).await?;
    prune(&mut server, &sandbox, &first).await?;

    let seen = sandbox.run("cat note /etc/note").await?;
    assert_has!(seen, {"output": "inside\noutside\n", "recoveries": [{"lost": ["files_outside_workspace"]}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), &format!("the image that is named {name}"));
    assert_has!(docker::inspect(&sandbox.container().await?).await?, {"Image": second});
    Ok(())
}

#[tokio::test]
async fn a_workspace_can_be_downloaded_when_its_image_is_gone_for_good() -> Result<()> {
    let sweeper = Sweeper::unique();
    // A name that no registry is asked for.
    let name = format!("localhost/lifeboat-test/{}", uuid::Uuid::new_v4());
    rebuild(&name, &sweeper).await?;
    let mut server = TestServer::docker().start().await?;
    let sandbox = with_two_notes(&server, &name).await?;
    prune(&mut server, &sandbox, &name).await?;
    sandbox.runtime_becomes(json!({"status": "failed"})).await?;

    assert_eq!(sandbox.download("note").await?.text(), "inside\n");
    assert_contains!(sandbox.transfer(Method::GET, "archive", "/workspace").reply().await?.text(), "inside\n");
    sandbox.action(&json!({"kind": "run", "command": "true"})).reply().await?.problem(503, "runtime_disconnected")?;

    rebuild(&name, &sweeper).await?;
    assert_eq!(sandbox.sh("cat note").await?, "inside");
    server.delete(&sandbox.path).await?.ok()?;
    let label = format!("lifeboat.runtime={}", sandbox.runtime_id);
    eventually("nothing is left", async || Ok(docker::labelled(&label)?.is_empty())).await
}

#[tokio::test]
async fn a_container_that_is_newer_than_the_store_is_adopted_with_its_files() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"image": BUSYBOX})).await?;
    let copy = server.back_up().await?;
    sandbox.remove_container().await?;
    sandbox.sh("echo outside > /etc/note").await?;
    let newer = sandbox.container().await?;
    server.restore(&copy).await?;

    assert_has!(sandbox.run("cat /etc/note").await?, {
        "output": "outside\n", "recoveries": [{"cause": "store_rollback"}, {"cause": "removed", "method": "migrate"}],
    });
    assert_eq!(sandbox.container().await?, newer);
    Ok(())
}
