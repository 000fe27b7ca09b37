//! The engine's containers and images are only a cache of the history.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_contains, assert_has,
    docker::{BUSYBOX, DEBIAN, NONROOT, Sweeper, docker},
    json, text,
};
use reqwest::Method;

use crate::docker::builds::context;

#[tokio::test]
async fn a_migration_to_another_image_takes_the_work_along() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"image": BUSYBOX})).await?;
    sandbox.sh("echo inside > note; echo outside > /etc/note").await?;
    let moved = server.post(&format!("{}/migrate", sandbox.runtime_path()), json!({"image": DEBIAN})).await?.ok()?;
    assert_has!(moved, {"image": DEBIAN});
    let look = "python3 -c 'print(6 * 7)'; cat note /etc/note";
    let seen = sandbox.run(look).await?;
    assert_has!(seen, {"output": "42\ninside\noutside\n"});
    assert_contains!(text(&seen["recoveries"][0], "message"), DEBIAN);
    sandbox.saved().await?;
    sandbox.remove_container().await?;
    assert_has!(sandbox.run(look).await?, {"output": "42\ninside\noutside\n", "recoveries": [{"lost": []}]});
    Ok(())
}

#[tokio::test]
async fn a_migration_names_variables_that_the_new_shell_cannot_read_and_refuses_a_new_volume() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"image": DEBIAN})).await?;
    let migrate = async |image| server.post(&format!("{}/migrate", sandbox.path), json!({"image": image})).await;
    sandbox.sh("export CREW=7").await?;
    assert_contains!(migrate(NONROOT).await?.problem(409, "conflict")?, "`VOLUME /data`");
    assert_has!(sandbox.run("echo $CREW").await?, {"output": "7\n", "recoveries": []});
    migrate(BUSYBOX).await?.ok()?;
    assert_has!(sandbox.run("echo $CREW").await?, {"output": "\n", "recoveries": [{"lost": ["shell_state"]}]});
    Ok(())
}

#[tokio::test]
async fn a_migration_that_is_refused_leaves_the_entrypoint_and_the_jobs_to_start_again() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let spec = json!({"image": NONROOT, "as_docker": true, "container": {"command": ["sh", "-c", "sleep 600; :"]}});
    let sandbox = server.runtime(spec).await?;
    sandbox.act(json!({"kind": "job_start", "command": "sleep 601", "restart": true})).await?;
    server.post(&format!("{}/migrate", sandbox.path), json!({"image": BUSYBOX})).await?.problem(400, "unknown_user")?;
    sandbox.sh("until pgrep -fx 'sleep 600' && pgrep -fx 'sleep 601'; do sleep 0.1; done").await.map(drop)
}

#[tokio::test]
async fn an_image_that_lifeboat_built_is_built_again_after_a_prune() -> Result<()> {
    let sweeper = Sweeper::unique();
    let mut server = TestServer::docker().start().await?;
    let build = server.request(Method::POST, "/api/images").body(context(
        &sweeper,
        "Dockerfile",
        "COPY cargo /cargo\nCOPY cargo /app/old\nWORKDIR /app",
    )?);
    let last: lifeboat_tests::Value =
        serde_json::from_str(build.reply().await?.text().lines().last().unwrap_or_default())?;
    let sandbox = server.runtime(json!({"image": last["name"]})).await?;
    sandbox.step("echo outside > /etc/note; mv old new; rm /bin/tac; chmod 700 /etc").await?;
    let container = sandbox.container().await?;
    server.kill().await?;
    docker(&["rm", "--force", &container]).await?;
    docker(&["rmi", "--force", text(&last, "name")]).await?;
    server.wipe_engine().await?;
    assert_eq!(sandbox.sh("cat /cargo /etc/note").await?, "barrels\noutside");
    assert_eq!(sandbox.sh("test ! -e /bin/tac && ls && stat -c %a /etc").await?, "new\n700");
    Ok(())
}

#[tokio::test]
async fn a_read_only_fork_has_its_parents_root_even_after_a_wipe() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let parent = server.runtime(json!({"image": BUSYBOX})).await?;
    parent.sh("echo outside > /etc/note; echo inside > note").await?;
    let fork = server.runtime(json!({"from": {"runtime_id": parent.id}, "read_only": true})).await?;
    let look = "cat note /etc/note && ! touch /etc/other 2>/dev/null";
    fork.step(look).await?;
    server.wipe_engine().await?;
    assert_eq!(fork.sh(look).await?, "inside\noutside");
    Ok(())
}

#[tokio::test]
async fn a_stop_saves_first_even_with_the_history_off() -> Result<()> {
    let mut server = TestServer::docker().env("LIFEBOAT_HISTORY_ENABLED", false).start().await?;
    let sandbox = server.runtime(json!({"image": BUSYBOX})).await?;
    sandbox.sh("echo outside > /etc/note").await?;
    server.post("/pause", json!({"runtime_id": sandbox.id})).await?.ok()?;
    server.wipe_engine().await?;
    assert_has!(sandbox.run("cat /etc/note").await?, {"output": "outside\n", "recoveries": [{"lost": []}]});
    Ok(())
}
