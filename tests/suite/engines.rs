//! A runtime stays in its engine, and on the image that was named.

use lifeboat_tests::{
    EngineProxy, Replied, Result, TestServer, assert_contains, assert_has,
    docker::{self, BUSYBOX, DEBIAN},
    eventually, json, output, text,
};
use tokio::process::Command;

const DEFAULT_IMAGE: &str = "python:3.13-bookworm";

#[tokio::test]
async fn a_runtime_of_docker_neither_runs_nor_expires_under_the_local_engine() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let folder = server.directory().join("project");
    let sandbox = server.conversation(json!({"working_dir": folder})).await?;
    sandbox.sh("echo kept > note").await?;
    let deleted = server.runtime(json!({})).await?;
    let asleep = server.runtime(json!({"ttl_seconds": 5})).await?;
    server.post("/pause", json!({"runtime_id": asleep.id})).await?.ok()?;

    server.restart_with(|settings| settings.engine("local")).await?;
    for target in [&sandbox, &asleep] {
        let refusal = target.action(&json!({"kind": "run", "command": "touch ran"})).reply().await?;
        assert_contains!(refusal.problem(409, "wrong_engine")?, "lives in the docker engine");
    }
    assert_eq!(sandbox.logged("action").await?.len(), 1);
    assert!(!folder.exists());
    server.delete(&deleted.path).await?.ok()?;
    let later = server.runtime(json!({"ttl_seconds": 6})).await?;
    eventually("a later time to live has ended", async || Ok(server.get(&later.path).await?.status == 404)).await?;
    asleep.runtime().await?;

    server.restart_with(|settings| settings.engine("docker")).await?;
    assert_has!(sandbox.run("echo *").await?, {"output": "note\n", "recoveries": []});
    let label = format!("lifeboat.runtime={}", deleted.id);
    eventually("the deleted runtime's files are gone", async || Ok(docker::labelled(&label)?.is_empty())).await
}

#[tokio::test]
async fn a_docker_daemon_with_a_new_id_keeps_the_runtimes_whose_files_it_has() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let mut server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.sh("echo kept > note").await?;
    server.kill().await?;
    proxy.answer("/info", 200, json!({"ID": "after-an-upgrade"}), usize::MAX);
    server.restart().await?;
    sandbox.remove_container().await?;
    assert_eq!(sandbox.sh("cat note").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn a_copy_of_a_data_directory_leaves_the_originals_local_runtimes_alone() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let sandbox = server.runtime(json!({})).await?;
    // A save that is under way has a temporary file, which could go while `cp` reads the folder.
    sandbox.step("sleep 900 &").await?;
    let copy = server.directory().join("copy");
    output(Command::new("cp").arg("-a").arg(server.data_dir()).arg(&copy)).await?;
    let settings = TestServer::builder().engine("local").env("LIFEBOAT_API_KEY", &server.key);
    let trial = settings.env("LIFEBOAT_DATA_DIR", copy.display()).start().await?;
    let action = json!({"kind": "run", "command": "true"});
    trial.post(&format!("{}/actions", sandbox.path), action).await?.problem(409, "wrong_engine")?;
    trial.delete(&sandbox.path).await?.ok()?;
    assert_has!(sandbox.run("kill -0 $!").await?, {"exit_code": 0, "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn on_docker_a_stand_in_replaces_no_named_image_and_shows_its_own_name() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    proxy.refuse("/images/python", 404, usize::MAX);
    proxy.refuse("fromImage=python", 404, usize::MAX);
    let settings = TestServer::docker().unset("LIFEBOAT_IMAGE").env("DOCKER_HOST", proxy.host());
    let mut server = settings.start().await?;
    let action = json!({"kind": "run", "command": "true"});
    server.post("/api/actions", action.clone()).await?.ok()?;
    assert_contains!(text(&server.items("/api/runtimes").await?[0], "image"), "host-tools");
    server.post("/api/runtimes", json!({"image": DEFAULT_IMAGE})).await?.problem(422, "image_unavailable")?;
    server.post("/api/images/pull", json!({"name": DEFAULT_IMAGE})).await?.problem(422, "image_unavailable")?;

    server.restart_with(|settings| settings.env("LIFEBOAT_IMAGE", DEFAULT_IMAGE)).await?;
    server.post("/api/runtimes", json!({})).await?.problem(422, "image_unavailable")?;
    server.post("/api/actions", action).await?.problem(422, "image_unavailable").map(drop)
}

#[tokio::test]
async fn the_local_engine_stands_only_for_the_servers_image_and_says_so() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    assert_contains!(
        server.post("/api/runtimes", json!({"image": BUSYBOX})).await?.problem(501, "unsupported")?,
        BUSYBOX
    );
    for spec in [json!({}), json!({"image": DEBIAN})] {
        assert_has!(server.runtime(spec).await?.runtime().await?, {"image": "host"});
    }
    Ok(())
}
