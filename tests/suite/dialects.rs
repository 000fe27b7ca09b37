//! The SWE-ReX and OpenHands V0 dialects and the Remote Runtime API: their real clients, and what those cannot arrange.

use lifeboat_tests::{
    Api, Replied, Result, TestServer, Value, assert_has, docker, json, kubernetes, pytest::Pytest, text,
};
use reqwest::{Method, RequestBuilder};

/// Counts its runs, and ends once the file `go` exists.
const GATED: &str = "echo x >>runs; until [ -e go ]; do sleep 0.02; done; wc -l <runs";

#[tokio::test]
async fn swe_rexs_own_client_works_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    Pytest::new("swerex", &server).await?.run().await
}

#[tokio::test]
async fn openhands_v0s_own_client_works_on_docker() -> Result<()> {
    let built = docker::Sweeper::unique();
    let server = TestServer::with_containers().await?;
    // The cluster has neither these builds' base in its registry nor Chromium, and a standby hides a client's connection.
    let left_out = "not (test_a_build or test_a_page or left_unread or connection_has_expired)";
    let without = if kubernetes::selected() { &["-k", left_out][..] } else { &[] };
    Pytest::new("openhands_v0", &server).await?.env("LIFEBOAT_TEST_LABEL", &built.label).args(without).run().await
}

#[tokio::test]
async fn the_sdks_api_remote_workspace_works_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    Pytest::new("openhands_remote", &server).await?.run().await
}

/// Kills the server while `request` runs [`GATED`], and returns the answers to sending it twice more.
async fn resent_after_a_crash(
    opening: Option<&str>,
    request: impl Fn(&Api, &str) -> RequestBuilder,
) -> Result<[Value; 2]> {
    let mut server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let prefix = format!("/r/{}", runtime.id);
    if let Some(route) = opening {
        server.post(&format!("{prefix}{route}"), json!({})).await?.ok()?;
    }
    let lost = tokio::spawn(request(&server, &prefix).reply());
    runtime.file_appears("runs").await?;
    server.kill().await?;
    assert!(lost.await?.is_err());
    server.restart().await?;
    runtime.upload("go", "").await?;
    Ok([request(&server, &prefix).reply().await?.ok()?, request(&server, &prefix).reply().await?.ok()?])
}

#[tokio::test]
async fn a_swe_rex_session_and_its_request_ids_outlive_the_server() -> Result<()> {
    let answers = resent_after_a_crash(Some("/create_session"), |api, prefix| {
        let request = api.request(Method::POST, &format!("{prefix}/run_in_session"));
        request.header("x-request-id", "the same").json(&json!({"command": GATED}))
    });
    assert_has!(json!(answers.await?), [{"output": "1\n", "exit_code": 0}, {"output": "1\n", "exit_code": 0}]);
    Ok(())
}

#[tokio::test]
async fn a_keyless_v0_request_is_a_resend_until_its_answer_is_delivered() -> Result<()> {
    let answers = resent_after_a_crash(None, |api, prefix| {
        let action = json!({"action": {"action": "run", "args": {"command": GATED, "blocking": true}}});
        api.request(Method::POST, &format!("{prefix}/execute_action")).json(&action)
    });
    assert_has!(json!(answers.await?), [{"content": "1"}, {"content": "2"}]);
    Ok(())
}

#[tokio::test]
async fn each_dialect_refuses_in_its_own_way() -> Result<()> {
    let server = TestServer::start().await?;
    let stranger = server.with_key("wrong");
    let gone = format!("/r/{}", uuid::Uuid::nil());
    for (api, path, body, status) in [
        (&stranger, "/execute".into(), json!({"command": "true"}), 401),
        (&stranger, "/list_files".into(), json!({}), 403),
        (&stranger, "/start".into(), json!({}), 401),
        (&server.api, format!("{gone}/list_files"), json!({}), 404),
        (&server.api, "/execute_action".into(), json!({}), 422),
        (&server.api, "/execute_action".into(), json!({"action": {"action": "dance"}}), 500),
        (&server.api, "/start".into(), json!({"resource_factor": 0}), 422),
    ] {
        let reply = api.post(&path, body).await?;
        assert_eq!((reply.status, reply.header("content-type")), (status, "application/json"), "{path}");
        assert!(reply.json()["detail"].is_string(), "{path}");
    }
    assert_eq!(server.get("/download_files?path=/absent").await?.status, 400, "404 would mean a lost sandbox");
    Ok(())
}

#[tokio::test]
async fn a_v1_session_gets_one_docker_container_told_apart_by_its_key() -> Result<()> {
    let server = TestServer::docker().env("LIFEBOAT_OPENHANDS_MEMORY_MB", 128).start().await?;
    let mut request = json!({
        "image": docker::DEBIAN, "command": "agent-server --port 60000", "working_dir": "/", "session_id": "task",
        "environment": {"TASK": "seven"}, "resource_factor": 2, "runtime_class": "runc",
    });
    let (first, second) =
        tokio::try_join!(server.post("/start", request.clone()), server.post("/start", request.clone()))?;
    let started = first.ok()?;
    assert_eq!(second.ok()?, started);
    assert_has!(started, {"url": server.url, "status": "running", "pod_status": "ready", "restart_count": 0});
    assert_eq!(server.get("/sessions/task").await?.ok()?, started);

    let own = server.with_key(text(&started, "session_api_key"));
    let ran = own.post("/execute", json!({"command": "echo $TASK $PWD", "shell": true})).await?.ok()?;
    assert_eq!(ran["stdout"], "seven /workspace\n");
    own.get("/list").await?.expect(403)?;
    let runtime = server.get(&format!("/api/runtimes/{}", text(&started, "runtime_id"))).await?.ok()?;
    let container = docker::inspect(text(&runtime, "container_id")).await?;
    assert_has!(container["HostConfig"], {"Memory": 256 << 20, "Runtime": "runc"});

    request["runtime_class"] = "runsc".into();
    assert!(text(&server.post("/start", request.clone()).await?.expect(409)?, "detail").contains("runtime class"));
    request["image"] = docker::BUSYBOX.into();
    server.post("/start", request.clone()).await?.expect(409)?;
    for _ in 0..2 {
        server.post("/stop", json!({"runtime_id": started["runtime_id"]})).await?.ok()?;
    }
    request["runtime_class"] = "no-such-class".into();
    assert!(text(&server.post("/start", request).await?.expect(422)?, "detail").contains("no-such-class"));
    server.get("/sessions/task").await?.expect(404)?;
    Ok(())
}

#[tokio::test]
async fn a_session_on_docker_honours_or_names_its_pods_settings() -> Result<()> {
    let proxy = lifeboat_tests::EngineProxy::start().await?;
    proxy.refuse("fromImage=", 404, 1);
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let absent = server.post("/start", json!({"image": "lifeboat-test/absent", "image_pull_policy": "Never"})).await?;
    assert!(text(&absent.expect(422)?, "detail").contains("image_pull_policy"));
    let request = json!({
        "image": docker::BUSYBOX, "run_as_user": 10001, "fs_group": 10001, "image_pull_policy": "Always",
        "network": "none", "runtime_class": "sysbox-runc",
    });
    let started = server.post("/start", request).await?.ok()?;
    assert_eq!(
        started["unsupported"],
        json!(["run_as_user", "fs_group", "image_pull_policy", "network", "runtime_class"])
    );
    assert_eq!(proxy.refusals_left(), 1, "nothing was pulled");
    Ok(())
}

#[tokio::test]
async fn a_session_on_the_local_engine_claims_no_image_and_no_confinement() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let request = json!({"image": "python:3.12", "resource_factor": 2, "runtime_class": "sysbox-runc"});
    let started = server.post("/start", request).await?.ok()?;
    assert_eq!(started["unsupported"], json!(["image", "resource_factor", "runtime_class"]));
    assert_ne!(started["image"], "python:3.12");
    let refusal = server.post("/start", json!({"runtime_class": "runsc"})).await?.expect(501)?;
    assert!(text(&refusal, "detail").contains("runtime_class"));
    Ok(())
}

#[tokio::test]
async fn the_editor_leaves_no_copy_of_a_file_in_the_store() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let runtime = server.runtime(json!({})).await?;
    runtime.upload("list", format!("{}a line far from the edit\n", "filler\n".repeat(20))).await?;
    let args =
        json!({"command": "insert", "path": runtime.sh("realpath list").await?, "insert_line": 0, "new_str": "top"});
    let edit = json!({"action": {"action": "edit", "args": args}});
    let edited = server.post(&format!("/r/{}/execute_action", runtime.id), edit).await?.ok()?;
    assert!(text(&edited, "content").contains("     1\ttop\n     2\tfiller"), "{edited}");
    for file in std::fs::read_dir(server.data_dir())? {
        let path = file?.path();
        assert!(path.is_dir() || !String::from_utf8_lossy(&std::fs::read(&path)?).contains("far from the"), "{path:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_restriction_among_a_conversations_labels_is_refused() -> Result<()> {
    let server = TestServer::start().await?;
    let conversation = server.conversation(json!({})).await?;
    let change = server.request(Method::PATCH, &conversation.path).json(&json!({"title": "new", "network": "none"}));
    assert!(text(&change.reply().await?.expect(422)?, "detail").contains("network"));
    assert_has!(conversation.state().await?, {"title": null});
    Ok(())
}
