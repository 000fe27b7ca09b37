//! What a newcomer does first.

use lifeboat_tests::{
    Context, Result, TestServer, assert_contains, docker, eventually_some, in_time, output, server::lifeboat,
};
use tokio::process::Command;

/// Runs the command that the server suggests, as it is printed.
async fn suggested_command(server: &TestServer) -> Result<String> {
    let is_curl = |line: &&str| line.trim_start().starts_with("curl ");
    let line = eventually_some("a curl line is printed", async || {
        Ok(server.output().lines().find(is_curl).map(str::to_owned))
    })
    .await?;
    let mut shell = Command::new("sh");
    output(
        shell
            .args(["-c", &line])
            .current_dir(server.directory())
            .env("LIFEBOAT_API_KEY", &server.key)
            .env("no_proxy", "*"),
    )
    .await
}

#[tokio::test]
async fn the_printed_curl_line_works() -> Result<()> {
    let server = TestServer::builder().start().await?;
    assert_contains!(suggested_command(&server).await?, r#""exit_code":0"#);
    Ok(())
}

#[tokio::test]
async fn with_no_settings_and_no_registry_the_server_makes_its_own_docker_image() -> Result<()> {
    let proxy = lifeboat_tests::EngineProxy::start().await?;
    proxy.refuse("/images/python", 404, usize::MAX);
    proxy.refuse("fromImage=python", 404, usize::MAX);
    let bare = TestServer::builder().unset("LIFEBOAT_IMAGE").unset("LIFEBOAT_ENGINE").unset("LIFEBOAT_API_KEY");
    let server = bare.env("DOCKER_HOST", proxy.host()).start().await?;
    assert_contains!(suggested_command(&server).await?, r#""exit_code":0"#);
    assert_contains!(server.output(), "this machine's own tools");
    Ok(())
}

#[tokio::test]
async fn the_health_command_tells_a_live_server_from_a_dead_one() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let mut health = Command::from(lifeboat(server.directory()));
    health.arg("health").env("LIFEBOAT_PORT", server.port());
    output(&mut health).await?;
    server.kill().await?;
    assert!(output(&mut health).await.is_err());
    Ok(())
}

/// The demo's output, once it has ended well and left no file behind.
async fn demo(settings: &[(&str, &str)]) -> Result<String> {
    let directory = tempfile::tempdir()?;
    let mut demo = Command::from(lifeboat(directory.path()));
    demo.arg("demo").env("TMPDIR", directory.path()).envs(settings.iter().copied());
    let shown = in_time("the demo", output(&mut demo)).await??;
    assert_eq!(std::fs::read_dir(directory.path())?.count(), 0);
    for scene in ["retry 1 of 3", "Every file came back from the history", "have been rewound"] {
        assert_contains!(shown, scene);
    }
    Ok(shown)
}

#[tokio::test]
async fn the_demo_survives_a_kill_and_a_removal_on_docker_and_leaves_nothing() -> Result<()> {
    docker::ensure_images()?;
    let proxy = lifeboat_tests::EngineProxy::start().await?;
    let shown = demo(&[("LIFEBOAT_IMAGE", docker::DEBIAN), ("DOCKER_HOST", &proxy.host())]).await?;
    assert_contains!(shown, "was killed");
    assert_contains!(shown, "was removed");
    let instance = proxy.instance().context("the demo made nothing in the engine")?;
    for sweeper in docker::Sweeper::of_instance(&instance) {
        assert_eq!(docker::labelled(&sweeper.label)?, [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn with_no_engine_the_demo_says_that_it_uses_the_local_one() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let shown = demo(&[("DOCKER_HOST", &format!("unix://{}/stopped.sock", directory.path().display()))]).await?;
    assert_contains!(shown, "local");
    Ok(())
}
