//! `lifeboat doctor`.

use std::path::Path;

use lifeboat_tests::{
    Context, EngineProxy, Postgres, Result, TestServer, Value, assert_contains, assert_has,
    docker::{self, Sweeper},
    in_time,
    server::lifeboat,
    text,
};
use tokio::process::Command;

/// The checks that failed. It is on the local engine and a free port, unless `settings` say otherwise.
async fn faults(directory: &Path, settings: &[(&str, &str)]) -> Result<Vec<Value>> {
    let mut doctor = Command::from(lifeboat(directory));
    doctor
        .args(["doctor", "--json", "--data-dir", "data"])
        .envs([("LIFEBOAT_ENGINE", "local"), ("LIFEBOAT_PORT", "0")]);
    let output = in_time("the doctor", doctor.envs(settings.iter().copied()).output()).await??;
    let mut checks =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<Vec<Value>, _>>()?;
    assert!(!checks.is_empty(), "{output:?}");
    checks.retain(|check| check["ok"] != true);
    assert!(checks.iter().all(|fault| fault["remedy"].is_string()));
    assert_eq!(output.status.code(), Some((!checks.is_empty()).into()));
    Ok(checks)
}

async fn assert_fault(directory: &Path, settings: &[(&str, &str)], check: &str, cause: &str) -> Result<()> {
    let faults = Value::from(faults(directory, settings).await?);
    assert_has!(faults, [{"check": check}]);
    assert_contains!(text(&faults[0], "detail"), cause);
    Ok(())
}

#[tokio::test]
async fn a_new_machine_and_a_running_server_are_sound_and_left_as_they_were() -> Result<()> {
    let empty = tempfile::tempdir()?;
    let server = TestServer::builder().engine("local").start().await?;
    assert_eq!(faults(empty.path(), &[]).await?, [""; 0]);
    assert_eq!(std::fs::read_dir(empty.path())?.count(), 0);
    assert_eq!(faults(server.directory(), &[("LIFEBOAT_PORT", server.port())]).await?, [""; 0]);
    assert_eq!(server.runtime(serde_json::json!({})).await?.sh("echo afloat").await?, "afloat");
    Ok(())
}

#[tokio::test]
async fn each_fault_is_named() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let here = directory.path();
    let stopped = format!("unix://{}/stopped.sock", directory.path().display());
    assert_fault(here, &[("LIFEBOAT_RECOVERY_REPLAY", "twice")], "settings", "LIFEBOAT_RECOVERY_REPLAY").await?;
    assert_fault(here, &[("LIFEBOAT_API_KEY", "船")], "key", "printable ASCII").await?;
    assert_fault(here, &[("LIFEBOAT_PORT", &taken.local_addr()?.port().to_string())], "port", "cannot listen").await?;
    assert_fault(here, &[("LIFEBOAT_ENGINE", "docker"), ("DOCKER_HOST", &stopped)], "engine", "stopped.sock").await?;
    std::fs::create_dir(here.join("data"))?;
    std::fs::write(here.join("data/lifeboat.db"), "torn ".repeat(1000))?;
    assert_fault(here, &[], "store", "lifeboat.db").await?;
    std::fs::write(here.join(".env"), "LIFEBOAT_IMAGE two words\n")?;
    assert_fault(here, &[], "settings", ".env").await
}

#[tokio::test]
async fn the_image_is_tried_on_docker_and_nothing_is_left() -> Result<()> {
    docker::ensure_images()?;
    let directory = tempfile::tempdir()?;
    let proxy = EngineProxy::start().await?;
    let host = proxy.host();
    let with = |image| [("LIFEBOAT_ENGINE", "docker"), ("DOCKER_HOST", &host), ("LIFEBOAT_IMAGE", image)];
    assert_eq!(faults(directory.path(), &with(docker::BUSYBOX)).await?, [""; 0]);
    for sweeper in Sweeper::of_instance(&proxy.instance().context("nothing was made in the engine")?) {
        assert_eq!(docker::labelled(&sweeper.label)?, [""; 0]);
    }
    proxy.refuse("fromImage=", 404, usize::MAX);
    assert_fault(directory.path(), &with("lifeboat-test/missing"), "image", "lifeboat-test/missing").await
}

#[tokio::test]
async fn a_postgres_is_asked_whether_it_could_hold_the_store() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let postgres = Postgres::start().await?;
    let url = postgres.url();
    let absent = postgres.url() + "_absent";
    let with = |url| [("LIFEBOAT_API_KEY", "a-key"), ("LIFEBOAT_DATABASE_URL", url)];
    assert_eq!(faults(directory.path(), &with(&url)).await?, [""; 0]);
    let _server = TestServer::builder().engine("local").flags(&["--database-url", &url]).start().await?;
    assert_eq!(faults(directory.path(), &with(&url)).await?, [""; 0]);
    assert_fault(directory.path(), &with(&absent), "store", "_absent").await
}

#[tokio::test]
async fn podman_in_the_place_of_docker_is_refused_at_the_start_and_by_the_doctor() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let about =
        lifeboat_tests::json!({"ApiVersion": "1.41", "Components": [{"Name": "Podman Engine", "Version": "5.8.2"}]});
    proxy.answer("/version", 200, about, usize::MAX);
    let directory = tempfile::tempdir()?;
    let settings = [("LIFEBOAT_ENGINE", "docker"), ("DOCKER_HOST", &proxy.host())];
    assert_fault(directory.path(), &settings, "engine", "Podman").await?;
    assert_contains!(TestServer::docker().env("DOCKER_HOST", proxy.host()).refusal().await?, "Podman");
    Ok(())
}
