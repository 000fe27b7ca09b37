//! Input one step past each limit that the manual states is refused by name, before it has any effect.

use lifeboat_tests::{
    Api, Replied, Result, TestServer, Value, assert_contains, assert_has, in_time, json, model::Model,
};
use reqwest::Method;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const GIB: usize = 1024 * MIB;

fn past(bytes: usize) -> String {
    "x".repeat(bytes + 1)
}

fn entries(count: usize, value: impl Into<Value> + Clone) -> Value {
    (0..count).map(|number| (format!("N{number}"), value.clone())).collect()
}

/// The refusal must name the field or the limit.
async fn refused(request: reqwest::RequestBuilder, status: u16, named: &str) -> Result<()> {
    let reply = request.reply().await?;
    let said: String = reply.text().chars().take(1000).collect();
    assert!(reply.status == status && said.contains(named), "expected {status} and {named}: {} {said}", reply.status);
    Ok(())
}

fn post(api: &Api, path: &str, body: &Value) -> reqwest::RequestBuilder {
    api.request(Method::POST, path).json(body)
}

#[tokio::test]
async fn an_action_past_a_limit_is_refused() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    for (action, named) in [
        (json!({"kind": "run", "command": past(4 * MIB)}), "command"),
        (json!({"kind": "python", "code": past(4 * MIB)}), "code"),
        (json!({"kind": "exec", "argv": [past(4 * MIB)]}), "argv"),
        (json!({"kind": "exec", "argv": ["true"], "env": {"A": past(4 * MIB)}}), "env.A"),
        (json!({"kind": "exec", "argv": ["true"], "env": {past(128): ""}}), "env"),
        (json!({"kind": "exec", "argv": ["true"], "env": entries(257, "")}), "env"),
        (json!({"kind": "exec", "argv": ["true"], "user": past(128)}), "user"),
        (json!({"kind": "input", "text": past(4 * MIB)}), "text"),
        (json!({"kind": "job_start", "command": past(128 * KIB)}), "command"),
        (json!({"kind": "job_start", "command": "true", "job": past(128)}), "job"),
        (json!({"kind": "read", "path": past(4096)}), "path"),
        (json!({"kind": "grep", "pattern": past(4096)}), "pattern"),
        (json!({"kind": "poll", "shell": past(128)}), "shell"),
        (json!({"kind": "poll", "expect": [past(4096)]}), "expect"),
        (json!({"kind": "poll", "expect": vec!["x"; 65]}), "expect"),
        (json!({"kind": "poll", "timeout": 7 * 86_400 + 1}), "timeout"),
        (json!({"kind": "poll", "max_output_bytes": 64 * MIB + 1}), "max_output_bytes"),
    ] {
        refused(sandbox.action(&action), 422, named).await?;
    }
    let list = json!({"kind": "list"});
    refused(sandbox.action(&list).header("idempotency-key", past(255)), 422, "Idempotency-Key").await?;
    refused(sandbox.action(&list).body("[".repeat(129) + &"]".repeat(129)), 400, "recursion").await?;
    refused(sandbox.action(&json!({"kind": "exec", "argv": vec![""; 500_001]})), 413, "500000 values").await?;
    assert_has!(sandbox.state().await?, {"last_seq": 0});

    sandbox.sh(&format!("yes | head -c {} >large", 32 * MIB + 1)).await?;
    let edit = json!({"kind": "edit", "path": "large", "old": "y", "new": "n"});
    assert_has!(sandbox.act(edit).await?, {"status": "failed", "error": {"code": "file_too_large"}});
    let bash = format!("{}/bash/execute_bash_command", sandbox.path);
    refused(post(&server, &bash, &json!({"command": past(128 * KIB)})), 200, "Argument list too long").await
}

#[tokio::test]
async fn a_runtime_its_secrets_and_its_servers_past_a_limit_are_refused() -> Result<()> {
    let server = TestServer::start().await?;
    for (spec, named) in [
        (json!({"env": entries(257, "")}), "env"),
        (json!({"labels": entries(257, "")}), "labels"),
        (json!({"labels": {past(128): ""}}), "labels"),
        (json!({"labels": {"a": past(4096)}}), "labels"),
        (json!({"persist": vec!["/kept"; 257]}), "persist"),
        (json!({"memory_mb": 15}), "memory_mb"),
        (json!({"cpus": 0.009}), "cpus"),
        (json!({"pids": 7}), "pids"),
        (json!({"mcp_servers": entries(257, json!({"command": "true"}))}), "256 servers"),
        (json!({"mcp_servers": {"a": {"command": past(256 * KIB)}}}), "262144 bytes"),
    ] {
        refused(post(&server, "/api/runtimes", &spec), 422, named).await?;
    }
    refused(post(&server, "/start", &json!({"resource_factor": 65})), 422, "resource_factor").await?;
    refused(server.request(Method::GET, "/api/runtimes?limit=1001"), 422, "limit").await?;
    assert!(server.items("/api/runtimes").await?.is_empty());

    let path = format!("{}/secrets", server.runtime(json!({})).await?.path);
    for (secrets, named) in [
        (entries(257, "value"), "256 at most"),
        (entries(9, "x".repeat(64 * KIB)), "524288 bytes"),
        (json!({past(128): "value"}), "128 bytes"),
        (json!({"A": past(64 * KIB)}), "65536 bytes"),
        (json!({"A": {"url": server.url, "headers": {"a": past(32 * KIB)}}}), "32768 bytes"),
    ] {
        refused(post(&server, &path, &json!({"secrets": secrets})), 422, named).await?;
    }
    assert_eq!(server.get(&path).await?.ok()?, json!({"names": []}));
    Ok(())
}

#[tokio::test]
async fn an_agent_and_saved_settings_past_a_limit_are_refused() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let llm = model.llm("any");
    for (request, status, named) in [
        (json!({"agent": {"llm": llm, "system_prompt": past(8 * MIB)}}), 413, "agent"),
        (json!({"tags": {"a": past(64 * KIB)}}), 422, "tags"),
        (json!({"workspace": {"a": past(64 * KIB)}}), 422, "workspace"),
    ] {
        refused(post(&server, "/api/conversations", &request), status, named).await?;
    }
    assert!(server.items("/api/conversations").await?.is_empty());
    let conversation = model.conversation(&server, json!({})).await?;
    let message = server.request(Method::POST, &format!("{}/events", conversation.path));
    refused(message.body(format!(r#"{{"content": "{}"}}"#, past(32 * MIB))), 413, "content").await?;

    let settings = json!({"misc_settings_diff": {"a": past(4 * MIB)}});
    refused(server.request(Method::PATCH, "/api/settings").json(&settings), 413, "4194304 bytes").await?;
    for number in 0..50 {
        server.post(&format!("/api/profiles/p{number}"), json!({"llm": llm})).await?.expect(201)?;
    }
    refused(post(&server, "/api/profiles/more", &json!({"llm": llm})), 409, "50 profiles").await
}

#[tokio::test]
async fn a_runtime_takes_only_so_many_unfinished_actions() -> Result<()> {
    let server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let queued = json!({"kind": "python", "code": "__import__('time').sleep(600)"});
    for _ in 0..16 {
        futures::future::try_join_all((0..64).map(|_| runtime.begin(queued.clone()))).await?;
    }
    let reply = runtime.action(&queued).reply().await?;
    assert_contains!(reply.problem(429, "at_capacity")?, "1024");
    assert!(!reply.header("retry-after").is_empty());
    Ok(())
}

/// The body is never sent, so the answer cannot have waited for it.
#[tokio::test]
async fn a_body_past_its_limit_is_refused_on_its_declared_length() -> Result<()> {
    let server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let native = &runtime.path;
    let own = format!("/r/{}", runtime.id);
    for (route, limit) in [
        (format!("POST {native}/actions"), 72 * MIB),
        (format!("POST {own}/write_file"), 72 * MIB),
        (format!("PUT {native}/files?path=large"), 16 * GIB),
        (format!("PUT {native}/archive?path=large"), 16 * GIB),
        (format!("POST {own}/upload"), 16 * GIB),
        (format!("POST {own}/upload_file?destination=/tmp"), 16 * GIB),
        (format!("POST {own}/api/file/upload?path=/tmp/large"), 16 * GIB),
        ("POST /api/images".into(), 4 * GIB),
    ] {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await?;
        let body = format!("Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {}", limit + 1);
        let head = format!("{route} HTTP/1.1\r\nHost: test\r\nX-API-Key: {}\r\n{body}\r\n\r\n", server.key);
        socket.write_all(head.as_bytes()).await?;
        let mut socket = BufReader::new(socket);
        let mut answer = Vec::new();
        in_time(&route, socket.read_until(b'}', &mut answer)).await??;
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains(&limit.to_string()), "{route}: {answer}");
    }
    Ok(())
}
