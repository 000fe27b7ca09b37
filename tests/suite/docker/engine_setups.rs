//! Engines as people set them up: found through a context, without cgroups, or with a helper for logins.

use std::{fs, os::unix::fs::PermissionsExt};

use lifeboat_tests::{
    EngineProxy, Result, TestServer, assert_contains,
    docker::{BUSYBOX, docker},
    json,
};

#[tokio::test]
async fn the_current_context_chooses_the_engine() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let folder = tempfile::tempdir()?;
    let config = folder.path().display().to_string();
    let endpoint = format!("host={}", proxy.host());
    docker(&["--config", &config, "context", "create", "rootless", "--docker", &endpoint]).await?;
    docker(&["--config", &config, "context", "use", "rootless"]).await?;
    let settings = TestServer::docker().env("DOCKER_HOST", "").env("DOCKER_CONFIG", config);
    let server = settings.clone().env("DOCKER_CONTEXT", "").start().await?;
    server.runtime(json!({"image": BUSYBOX})).await?;
    assert_eq!(proxy.instance().as_ref(), Some(&server.instance));
    assert_contains!(settings.env("DOCKER_CONTEXT", "absent").refusal().await?, "context `absent`");
    Ok(())
}

#[tokio::test]
async fn a_host_may_leave_out_its_scheme_and_one_that_cannot_work_is_refused() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let engine = axum::Router::new().fallback(async || (axum::http::StatusCode::BAD_GATEWAY, "still starting"));
    tokio::spawn(axum::serve(listener, engine).into_future());
    let at = |host: String| TestServer::docker().env("DOCKER_HOST", host);
    let server = at(format!(" {address} ")).start().await?;
    let detail = server.post("/api/runtimes", json!({})).await?.problem(503, "engine_unavailable")?;
    assert_contains!(detail, &format!("tcp://{address}: still starting"));
    for host in [format!("ssh://{address}"), format!("tcp://{address}/prefix")] {
        assert_contains!(at(host.clone()).refusal().await?, &host);
    }
    Ok(())
}

#[tokio::test]
async fn a_limit_that_the_engine_would_drop_is_refused_by_name() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let machine = json!({"NCPU": 2, "MemoryLimit": false, "CpuCfsQuota": false, "PidsLimit": false});
    proxy.answer("/info", 200, machine, 100);
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let sandbox = server.runtime(json!({"image": BUSYBOX})).await?;
    let container = sandbox.container().await?;
    let migrate = format!("{}/migrate", sandbox.path);
    for (route, field) in [("/api/runtimes", "memory_mb"), (&*migrate, "cpus"), (&*migrate, "pids")] {
        assert_contains!(server.post(route, json!({field: 64})).await?.problem(422, "engine_refused")?, field);
    }
    assert_eq!((sandbox.container().await?, server.items("/api/runtimes").await?.len()), (container, 1));
    Ok(())
}

#[tokio::test]
async fn a_credential_helper_is_asked_even_if_the_file_holds_an_older_login() -> Result<()> {
    let proxy = EngineProxy::start().await?;
    let folder = tempfile::tempdir()?;
    proxy.refuse("fromImage=", 404, 100);
    let helper = folder.path().join("docker-credential-mine");
    let asked = folder.path().join("asked");
    let login = json!({"Username": "new", "Secret": "new"});
    fs::write(&helper, format!("#!/bin/sh\ncat >'{}'\necho '{login}'\n", asked.display()))?;
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755))?;
    let config = json!({"credsStore": "mine", "auths": {"registry.invalid": {"auth": "b2xkOm9sZA=="}}});
    fs::write(folder.path().join("config.json"), config.to_string())?;
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH")?);
    let settings = TestServer::docker().env("DOCKER_HOST", proxy.host()).env("DOCKER_CONFIG", folder.path().display());
    let server = settings.env("PATH", path).start().await?;
    server.post("/api/runtimes", json!({"image": "registry.invalid/app"})).await?.problem(422, "image_unavailable")?;
    assert_eq!(fs::read_to_string(asked)?, "registry.invalid");
    Ok(())
}
