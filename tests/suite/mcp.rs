//! MCP servers: real ones over HTTP, and an unruly one in the sandbox.

use std::process::Stdio;

use axum::{Json, body::Body, http::StatusCode, response::IntoResponse};
use futures::stream;
use lifeboat_tests::{
    Context, Replied, Result, TestServer, Value, assert_contains, assert_has, in_time, json,
    pytest::{python_command, venv},
    repository, text,
};
use reqwest::Method;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fixtures::{set_mcp_servers, set_secrets, tool, with_unruly_server};

#[tokio::test]
async fn a_real_server_is_called_over_both_http_transports() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let venv = venv("tests/fixtures/mcp.txt").await?;
    let sandbox = server.conversation(json!({})).await?;
    set_secrets(&sandbox, json!({"KEY": "key-12345"})).await?;
    for (transport, path) in [("http", "mcp"), ("sse", "sse")] {
        let mut command = python_command(&venv, "python", server.directory())?;
        let mut peer =
            command.arg(repository("tests/fixtures/sdk_server.py")).arg(transport).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(peer.stdout.take().context("no output")?).lines();
        let port = in_time("its port", lines.next_line()).await??.context("it ended")?;
        let web = json!({"url": format!("http://127.0.0.1:{port}/{path}?key=in-the-url"), "headers": {"Authorization": "Bearer ${KEY}"}});
        let shown = set_mcp_servers(&sandbox, json!({"mcpServers": {"web": web}})).await?;
        assert_has!(shown, {"mcp_servers": {"web": {"transport": transport, "headers": {"Authorization": "<secret-hidden>"}}}});

        let listed = sandbox.act(json!({"kind": "mcp_tools", "server": "web"})).await?;
        assert_contains!(text(&listed, "output"), "add: Adds two numbers.\n");
        assert_has!(listed["result"]["tools"][0], {"name": "add", "inputSchema": {"required": ["a", "b"]}});
        assert_has!(sandbox.act(tool("web", "authorization")).await?, {"status": "completed", "output": "54321-yek reraeB"});
        assert_has!(sandbox.act(tool("web", "picture")).await?, {"images": [{"media_type": "image/png", "data": "cG5n"}]});
        assert_has!(sandbox.act(tool("web", "add")).await?, {"status": "failed", "error": {"code": "mcp_failed"}});

        peer.kill().await?;
        for _ in 0..2 {
            let unreachable = sandbox.act(tool("web", "picture")).await?;
            assert_has!(unreachable, {"status": "failed", "error": {"code": "mcp_failed"}});
            assert!(!unreachable.to_string().contains("in-the-url"), "{unreachable}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_crashes_hangs_or_prints_garbage_leaves_the_call_in_doubt_and_is_started_again() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = with_unruly_server(&server).await?;
    set_secrets(&sandbox, json!({"TOKEN": "token-value"})).await?;
    for (name, timeout, said) in [
        ("crash", 100, "ended with status 1\nit broke, with <secret-hidden>"),
        ("hang", 1, "did not answer within 1 s"),
        ("flood", 100, "not an MCP message: garbage"),
        ("huge", 100, "a message of more than"),
    ] {
        let before = sandbox.act(tool("unruly", "pid")).await?;
        let failure = sandbox.act(json!({"kind": "mcp", "server": "unruly", "tool": name, "timeout": timeout})).await?;
        assert_has!(failure, {"status": "interrupted", "attempts": 1, "error": {"code": "cut_off"}});
        assert_contains!(text(&failure["error"], "message"), "may or may not have run");
        assert_contains!(text(&failure["error"], "message"), said);
        let after = sandbox.act(tool("unruly", "pid")).await?;
        assert_has!(after, {"status": "completed"});
        assert_ne!(before["output"], after["output"], "after {name}");
    }
    assert_eq!(sandbox.sh("echo $(grep -v -e start -e pid calls)").await?, "crash hang flood huge");
    let large = sandbox.act(tool("unruly", "large")).await?;
    assert_has!(large, {"status": "completed", "truncated": true, "result": null});
    let output = text(&large, "output");
    assert!(output.starts_with("start ") && output.ends_with(" end") && output.len() < 300_000);
    Ok(())
}

#[tokio::test]
async fn a_call_over_http_has_failed_only_if_its_server_turned_it_away() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let (called, mut calls) = tokio::sync::mpsc::unbounded_channel();
    // Each tool is named after the status of its answer. With 200, the body breaks off.
    let answer = async move |Json(request): Json<Value>| {
        let about =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}});
        let Some(status) = request["params"]["name"].as_str().and_then(|name| name.parse::<StatusCode>().ok()) else {
            let result = if request["method"] == "initialize" { about } else { json!({}) };
            let status = if request["id"].is_null() { StatusCode::ACCEPTED } else { StatusCode::OK };
            return (status, Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))).into_response();
        };
        let _ = called.send(status.as_u16());
        let broken = Body::from_stream(stream::iter([Err::<String, _>(std::io::Error::other("hung up"))]));
        (status, if status == StatusCode::OK { broken } else { Body::empty() }).into_response()
    };
    let listener = tokio::net::TcpListener::bind((lifeboat_tests::host(), 0)).await?;
    set_mcp_servers(&sandbox, json!({"web": {"url": format!("http://{}/", listener.local_addr()?)}})).await?;
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(answer))).into_future());
    for (status, outcome) in [(200, "interrupted"), (502, "interrupted"), (400, "failed"), (429, "failed")] {
        assert_has!(sandbox.act(tool("web", &status.to_string())).await?, {"status": outcome});
        assert_eq!((calls.try_recv()?, calls.is_empty()), (status, true));
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_unknown_or_cannot_start_is_named() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    set_mcp_servers(
        &sandbox,
        json!({"absent": {"command": "no-such-program"}, "chatty": {"command": "echo", "args": ["hello"]}}),
    )
    .await?;
    for (name, code, said) in [
        ("other", "mcp_unknown_server", "absent, chatty"),
        ("absent", "mcp_failed", "no-such-program"),
        ("chatty", "mcp_failed", "not an MCP message: hello"),
    ] {
        let failure = sandbox.act(tool(name, "any")).await?;
        assert_has!(failure, {"status": "failed", "error": {"code": code}});
        assert_contains!(text(&failure["error"], "message"), said);
    }
    let refusal = server.post("/api/runtimes", json!({"mcp_servers": {"bad": {"command": "x", "args": "y"}}})).await?;
    assert_contains!(refusal.problem(422, "invalid_request")?, "mcp_servers.bad.args");
    let confined = server.with_key(text(&sandbox.runtime().await?, "key"));
    let request = confined.request(Method::PUT, &format!("{}/mcp-servers", sandbox.path));
    request.json(&json!({"web": {"url": server.url}})).reply().await?.problem(403, "forbidden")?;
    Ok(())
}

#[tokio::test]
async fn a_tool_is_called_once_through_a_repeat_a_cancel_and_a_server_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = with_unruly_server(&server).await?;
    let keyed = async || sandbox.action(&tool("unruly", "once")).header("idempotency-key", "k").reply().await?.ok();
    assert_eq!(keyed().await?, keyed().await?);

    let cancelled = sandbox.begin(tool("unruly", "hang")).await?;
    sandbox.file_appears("hanging").await?;
    server.delete(&cancelled).await?.ok()?;
    assert_has!(sandbox.outcome(&cancelled).await?, {"status": "interrupted", "error": {"code": "cancelled"}});

    sandbox.sh("rm hanging").await?;
    let cut_off = sandbox.begin(tool("unruly", "hang")).await?;
    sandbox.file_appears("hanging").await?;
    server.restart().await?;
    assert_has!(sandbox.outcome(&cut_off).await?, {"status": "interrupted", "error": {"code": "cut_off"}});
    assert_has!(sandbox.act(tool("unruly", "again")).await?, {"status": "completed"});
    assert_eq!(sandbox.sh("echo $(cat calls)").await?, "start once hang start hang start again");
    Ok(())
}
