//! The images in `docker/`, built here on bases that need no registry.

use std::path::Path;

use lifeboat_tests::{
    Api, Result, Sandbox, TestServer, assert_has, binary,
    docker::{self, BUSYBOX, DEBIAN, Sweeper, docker},
    eventually, json, output,
    proxy::engine_socket,
    pytest::{python_command, venv},
    repository, text,
};
use tokio::process::Command;

/// An image with only what the Dockerfile asks of its base: the C libraries and CA certificates.
async fn bare_base(sweeper: &Sweeper) -> Result<String> {
    let script = r#"tar -chf - $(ldd "$0" | grep -o '/[^ ]*') /etc/ssl/certs/ca-certificates.crt | docker import -c "LABEL $1" -"#;
    output(Command::new("sh").args(["-c", script]).arg(binary()).arg(&sweeper.label)).await
}

/// Builds a Dockerfile of `docker/`, and returns the image's id.
async fn build(dockerfile: &str, base: &str, context: &Path, sweeper: &Sweeper, flags: &[&str]) -> Result<String> {
    std::fs::copy(repository("docker").join(dockerfile), context.join("Dockerfile"))?;
    let base = format!("BASE_IMAGE={base}");
    let common = ["build", "--quiet", "--force-rm", "--no-cache", "--label", &sweeper.label, "--build-arg", &base];
    docker(&[&common, flags, &[&context.to_string_lossy()]].concat()).await
}

async fn server_image(base: &str, sweeper: &Sweeper) -> Result<String> {
    let context = tempfile::tempdir()?;
    std::fs::copy(repository("LICENSE"), context.path().join("LICENSE"))?;
    output(Command::new("strip").arg(binary()).arg("-o").arg(context.path().join("lifeboat"))).await?;
    build("Dockerfile", base, context.path(), sweeper, &["--target", "prebuilt"]).await
}

async fn until_healthy(container: &str, key: &str) -> Result<Api> {
    let health = async || Ok(docker::inspect(container).await?["State"]["Health"]["Status"] == "healthy");
    eventually("the server's health check passes", health).await?;
    Api::new(format!("http://{}", docker(&["port", container, "8000"]).await?), key)
}

#[tokio::test]
async fn the_server_works_in_its_own_container_with_only_the_socket_and_a_volume() -> Result<()> {
    // Declared first, to be dropped once the server's container is gone.
    let mut instance_sweepers = Vec::new();
    let sweeper = Sweeper::unique();
    let key = uuid::Uuid::new_v4().to_string();
    docker::ensure_images()?;
    let image = server_image(&bare_base(&sweeper).await?, &sweeper).await?;
    let data = format!("{}:/data", docker(&["volume", "create", "--label", &sweeper.label]).await?);
    let socket = format!("{}:/var/run/docker.sock", engine_socket().await?.display());
    let settings = [format!("LIFEBOAT_API_KEY={key}"), format!("LIFEBOAT_IMAGE={DEBIAN}")];
    let run = [
        "run",
        "-d",
        "-p",
        "127.0.0.1::8000",
        "-v",
        &socket,
        "-v",
        &data,
        "-e",
        &settings[0],
        "-e",
        &settings[1],
        &image,
    ];

    let first = docker(&run).await?;
    let api = until_healthy(&first, &key).await?;
    instance_sweepers.extend(Sweeper::of_instance(text(&api.get("/health").await?.ok()?, "instance")));
    let sandbox = api.conversation(json!({})).await?;
    sandbox.upload("note", "kept\n").await?;
    sandbox.kill_container().await?;
    assert_has!(sandbox.run("cat note; plain=1").await?, {"output": "kept\n", "recoveries": [{"method": "restart"}]});

    docker(&["rm", "--force", &first]).await?;
    let sandbox = Sandbox { api: until_healthy(&docker(&run).await?, &key).await?, ..sandbox };
    assert_eq!(sandbox.sh("echo $plain").await?, "1");
    assert_has!(sandbox.runtime().await?, {"generation": 2});
    Ok(())
}

#[tokio::test]
async fn the_sandbox_image_builds_and_runs_actions() -> Result<()> {
    docker::ensure_images()?;
    let sweeper = Sweeper::unique();
    let context = tempfile::tempdir()?;
    let image = build("sandbox.Dockerfile", BUSYBOX, context.path(), &sweeper, &["--build-arg", "PACKAGES="]).await?;
    let server = TestServer::docker().flags(&["--image", &image]).start().await?;
    assert_eq!(server.runtime(json!({})).await?.sh("echo $PWD $LANG").await?, "/workspace C.UTF-8");
    Ok(())
}

#[tokio::test]
async fn a_variant_image_is_a_sandbox_and_serves_by_itself_with_no_socket() -> Result<()> {
    docker::ensure_images()?;
    let sweeper = Sweeper::unique();
    let context = tempfile::tempdir()?;
    let holder = format!("SERVER_IMAGE={}", server_image(BUSYBOX, &sweeper).await?);
    let flags = ["--target", "serving", "--build-arg", &holder];
    let image = build("variant.Dockerfile", DEBIAN, context.path(), &sweeper, &flags).await?;

    let server = TestServer::docker().flags(&["--image", &image]).start().await?;
    assert_eq!(server.runtime(json!({})).await?.sh("echo $PWD").await?, "/workspace");

    let venv = venv("tests/clients/openhands_remote/requirements.txt").await?;
    let mut client = python_command(&venv, "python", context.path())?;
    let printed =
        output(client.arg(repository("tests/fixtures/docker_workspace.py")).args([&image, &sweeper.label])).await?;
    assert!(printed.lines().any(|line| line == "ahoy-42"), "{printed}");
    Ok(())
}
