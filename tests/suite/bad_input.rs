//! Bad input gets an error that names the cause, and harms nothing.

use lifeboat_protocol::limits::JSON_BODY_BYTES;
use lifeboat_tests::{Replied, Result, TestServer, assert_contains, assert_has, json, text};
use reqwest::Method;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

#[tokio::test]
async fn a_bad_action_is_refused_by_name_and_leaves_no_trace() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    for (action, named) in [
        (json!({"kind": "dance"}), "dance"),
        (json!({"command": "true"}), "kind"),
        (json!(["run"]), "object"),
        (json!({"kind": "run"}), "command"),
        (json!({"kind": "run", "command": 7}), "command"),
        (json!({"kind": "run", "command": "true", "timout": 1}), "timout"),
        (json!({"kind": "run", "command": "true", "timeout": -1}), "timeout"),
        (json!({"kind": "run", "command": "true", "timeout": 1e300}), "timeout"),
        (json!({"kind": "run", "command": "a\0b"}), "NUL"),
        (json!({"kind": "poll", "expect": vec!["x"; 65]}), "expect"),
        (json!({"kind": "exec", "argv": []}), "argv"),
        (json!({"kind": "exec", "argv": ["cat"], "stdin_base64": "?"}), "stdin_base64"),
        (json!({"kind": "read", "path": ""}), "path"),
    ] {
        assert_contains!(sandbox.action(&action).reply().await?.problem(422, "invalid_request")?, named);
    }
    for body in [&b"{\"kind\": "[..], b"kind=run", b"{\"kind\": \"run\", \"command\": \"\xff\"}"] {
        sandbox.action(&json!({})).body(body).reply().await?.problem(400, "malformed_json")?;
    }
    assert_has!(sandbox.state().await?, {"last_seq": 0});
    assert_eq!(sandbox.sh("echo well").await?, "well");
    Ok(())
}

#[tokio::test]
async fn a_bad_runtime_is_refused_by_name() -> Result<()> {
    let server = TestServer::start().await?;
    for (spec, named) in [
        (json!({"memory": 64}), "memory"),
        (json!({"memory_mb": 0}), "memory_mb"),
        (json!({"cpus": -1}), "cpus"),
        (json!({"network": "moon"}), "network"),
        (json!({"persist": ["relative"]}), "persist"),
        (json!({"env": {"A=B": ""}}), "env"),
        (json!({"ttl_seconds": 0}), "ttl_seconds"),
    ] {
        for (path, body) in [("/api/runtimes", spec.clone()), ("/api/conversations", json!({"runtime": spec}))] {
            assert_contains!(server.post(path, body).await?.problem(422, "invalid_request")?, named);
        }
    }
    assert!(server.items("/api/runtimes").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn unknown_routes_methods_and_ids_are_problems_too() -> Result<()> {
    let server = TestServer::start().await?;
    let id = uuid::Uuid::new_v4();
    for path in ["/api/nothing".into(), format!("/api/runtimes/{id}")] {
        server.get(&path).await?.problem(404, "not_found")?;
    }
    assert_contains!(server.get("/api/runtimes/not-an-id").await?.problem(422, "invalid_request")?, "not-an-id");
    server.post("/api/conversations", json!({"runtime_id": id})).await?.problem(404, "not_found")?;
    server.request(Method::PUT, "/api/runtimes").reply().await?.problem(405, "method_not_allowed")?;
    Ok(())
}

/// On a bare socket, because a client library that is still sending may lose an early answer.
#[tokio::test]
async fn an_oversized_body_is_refused() -> Result<()> {
    let server = TestServer::start().await?;
    let (reader, mut writer) = TcpStream::connect(server.url.trim_start_matches("http://")).await?.into_split();
    let key = server.key.clone();
    let length = JSON_BODY_BYTES + 1;
    let sending = tokio::spawn(async move {
        let head = format!("POST /api/runtimes HTTP/1.1\r\nHost: test\r\nX-API-Key: {key}\r\nContent-Length: {length}");
        writer.write_all(format!("{head}\r\n\r\n").as_bytes()).await?;
        writer.write_all(&vec![b' '; length]).await.map(|()| writer)
    });
    let mut answer = Vec::new();
    BufReader::new(reader).read_until(b'}', &mut answer).await?;
    sending.abort();
    assert_contains!(String::from_utf8_lossy(&answer), "HTTP/1.1 413");
    assert_contains!(String::from_utf8_lossy(&answer), "too_large");
    server.get("/health").await?.ok().map(drop)
}

/// Python's clients send the head and the body apart, so a refusal can come between them.
#[tokio::test]
async fn a_refusal_keeps_the_connection_or_says_that_it_ends() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let mut socket = BufReader::new(TcpStream::connect(server.url.trim_start_matches("http://")).await?);
    for (length, ends) in [(2, false), (60_000, false), (1_000_000, true)] {
        let head = format!("POST /api/runtimes HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n");
        socket.write_all(head.as_bytes()).await?;
        let mut answer = Vec::new();
        socket.read_until(b'}', &mut answer).await?;
        let answer = String::from_utf8_lossy(&answer).to_lowercase();
        assert_contains!(answer, "http/1.1 401");
        assert_eq!(answer.contains("connection: close"), ends);
        if !ends {
            socket.write_all(&vec![b' '; length]).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_number_comes_back_from_the_store_to_its_last_digit() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.act(json!({"kind": "exec", "argv": ["true"], "timeout": 1.8737184070000001})).await?;
    assert_contains!(server.get(&format!("{}/log", sandbox.path)).await?.text(), "1.8737184070000001");
    Ok(())
}

#[tokio::test]
async fn invalid_utf8_and_nul_bytes_survive_the_store() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let observation = sandbox.act(json!({"kind": "exec", "argv": ["printf", r"a\0b\377c"]})).await?;
    assert_has!(observation, {"stdout": "a\0b\u{fffd}c"});
    server.restart().await?;
    assert_has!(sandbox.until_logged("observation").await?, {"observation": observation});
    Ok(())
}

#[tokio::test]
async fn endless_output_holds_up_nobody_even_with_a_follower_that_never_reads() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let _never_read = sandbox.follow(None).await?;
    let mut follower = sandbox.follow(None).await?;
    let flood = sandbox.begin(json!({"kind": "exec", "argv": ["yes"]})).await?;
    follower.through("output").await?;
    for number in 0..5 {
        assert_eq!(sandbox.sh(&format!("echo {number}")).await?, number.to_string());
    }
    server.delete(&flood).await?.ok()?;
    let stopped = sandbox.outcome(&flood).await?;
    assert!(text(&stopped, "stdout").starts_with("y\ny\n") && text(&stopped, "stdout").len() < 300_000);
    Ok(())
}

#[tokio::test]
async fn a_port_or_a_data_directory_in_use_is_named() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let said = TestServer::builder().flags(&["--port", server.port()]).refusal().await?;
    assert_contains!(said, server.port());
    assert_contains!(said, "in use");
    let directory = server.data_dir().display().to_string();
    let said = TestServer::builder().flags(&["--data-dir", &directory]).refusal().await?;
    assert_contains!(said, directory);
    assert_contains!(said, "in use");
    server.runtime(json!({})).await.map(drop)
}

#[tokio::test]
async fn creating_a_runtime_on_a_stopped_engine_fails_and_never_runs_on_the_host() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let host = format!("unix://{}/stopped.sock", directory.path().display());
    let server = TestServer::builder().unset("LIFEBOAT_ENGINE").env("DOCKER_HOST", host).start().await?;
    let reply = server.post("/api/runtimes", json!({})).await?;
    assert_contains!(reply.problem(503, "engine_unavailable")?, "stopped.sock");
    assert_has!(reply.json(), {"retryable": true});
    assert!(server.items("/api/runtimes").await?.is_empty());
    Ok(())
}
