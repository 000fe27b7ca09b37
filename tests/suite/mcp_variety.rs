//! MCP servers and their settings, as they come.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use lifeboat_tests::{Replied, Result, TestServer, Value, assert_contains, assert_has, json, text};
use reqwest::Method;

use crate::fixtures::{provide, set_mcp_servers, set_secrets, tool};

async fn listen(routes: Router) -> Result<String> {
    let listener = tokio::net::TcpListener::bind((lifeboat_tests::host(), 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// Counts the calls of each session. One that it has forgotten gets `refusal`.
#[derive(Default)]
struct Counter {
    counts: Vec<Option<u32>>,
    refusal: StatusCode,
}

impl Counter {
    fn answer(&mut self, headers: &HeaderMap, request: &Value) -> Response {
        let mut session = headers.get("mcp-session-id").and_then(|id| id.to_str().ok()?.parse().ok()).unwrap_or(0);
        if request["method"] == "initialize" {
            session = self.counts.len();
            self.counts.push(Some(0));
        }
        let Some(Some(count)) = self.counts.get_mut(session) else {
            let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "No such session"}});
            return (self.refusal, Json(error)).into_response();
        };
        let described = |name| json!([{"name": name, "inputSchema": {"type": "object"}}]);
        let result = match (text(request, "method"), &request["params"]) {
            _ if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
            ("initialize", _) => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}})
            }
            ("tools/list", params) if params["cursor"].is_null() => {
                json!({"tools": described("count"), "nextCursor": "2"})
            }
            ("tools/list", _) => json!({"tools": described("odd"), "nextCursor": ""}),
            (_, params) if params["name"] == "odd" => {
                json!({"content": [{"type": "text", "text": "Found."}, {"type": "hologram"}], "structuredContent": {"rows": 2}})
            }
            _ => {
                *count += 1;
                json!({"content": [{"type": "text", "text": count.to_string()}], "structuredContent": {"result": count}})
            }
        };
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        ([("mcp-session-id", session.to_string())], Json(answer)).into_response()
    }
}

#[tokio::test]
async fn a_server_may_redirect_page_oddly_forget_a_session_and_send_new_content() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let counter = Arc::new(Mutex::new(Counter::default()));
    let shared = counter.clone();
    let answer = async move |headers, Json(request)| shared.lock().unwrap().answer(&headers, &request);
    let routes = Router::new().route("/mcp/", post(answer)).route("/mcp", post(async || Redirect::temporary("/mcp/")));
    let url = listen(routes).await? + "/mcp";
    let target = url.clone();
    let elsewhere = listen(Router::new().fallback(async move || Redirect::temporary(&target))).await?;
    let servers =
        json!({"web": {"url": url}, "few": {"httpUrl": url, "excludeTools": ["odd"]}, "away": {"url": elsewhere}});
    set_mcp_servers(&sandbox, servers).await?;

    assert_contains!(text(&sandbox.act(tool("away", "count")).await?["error"], "message"), "307");
    assert!(counter.lock().unwrap().counts.is_empty());
    assert_has!(sandbox.act(json!({"kind": "mcp_tools", "server": "web"})).await?, {"output": "count: \nodd: \n"});
    assert_has!(sandbox.act(json!({"kind": "mcp_tools", "server": "few"})).await?, {"output": "count: \n"});
    assert_contains!(text(&sandbox.act(tool("few", "odd")).await?["error"], "message"), "withhold");
    assert_has!(sandbox.act(tool("web", "odd")).await?, {"output": "Found.\n[hologram]\n{\"rows\":2}"});
    assert_has!(sandbox.act(tool("web", "count")).await?, {"output": "1"});
    for refusal in [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST] {
        assert_has!(sandbox.act(tool("web", "count")).await?, {"output": "2"});
        counter.lock().unwrap().refusal = refusal;
        counter.lock().unwrap().counts.fill(None);
        if refusal == StatusCode::BAD_REQUEST {
            let refused = sandbox.act(tool("web", "count")).await?;
            assert_has!(refused, {"status": "failed"});
            assert_contains!(text(&refused["error"], "message"), "No such session");
        }
        assert_has!(sandbox.act(tool("web", "count")).await?, {"output": "1", "remarks": [{"kind": "mcp_session_renewed"}]});
    }
    Ok(())
}

#[tokio::test]
async fn a_server_of_only_the_current_revision_is_called() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let own = format!("{}/r/{}/mcp", server.url, sandbox.runtime_id);
    let current_only = async move |mut headers: HeaderMap, Json(request): Json<Value>| {
        if request["method"] == "initialize" {
            let error = json!({"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"]}});
            let refusal = json!({"jsonrpc": "2.0", "id": request["id"], "error": error});
            return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
        }
        headers.remove("host");
        headers.remove("content-length");
        let answer = reqwest::Client::new().post(&own).headers(headers).json(&request).send().await.unwrap();
        Response::<reqwest::Body>::from(answer).into_response()
    };
    let url = listen(Router::new().route("/", post(current_only))).await?;
    let headers = json!({"Authorization": format!("Bearer {}", server.key)});
    set_mcp_servers(&sandbox, json!({"new": {"url": url, "headers": headers}})).await?;
    let call = json!({"kind": "mcp", "server": "new", "tool": "run", "arguments": {"command": "echo ahoy"}});
    assert_contains!(text(&sandbox.act(call).await?, "output"), "ahoy");
    Ok(())
}

#[tokio::test]
async fn an_editors_file_is_sent_as_it_was_saved_and_its_server_starts_in_the_activated_environment_on_docker()
-> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    provide(&sandbox, "unruly_server.py").await?;
    let kit = r#"mkdir /opt/kit; printf '#!/bin/sh\necho "$SEEN" > seen; exec python3 "$@"' > /opt/kit/kit-python
                 chmod +x /opt/kit/*; echo 'echo noise; export PATH=/opt/kit:$PATH SHIP=ark' >> /etc/bash.bashrc"#;
    sandbox.sh(kit).await?;
    set_secrets(&sandbox, json!({"CREW_NAME": "the-cook"})).await?;
    let file = r#"{
        // Saved by an editor.
        "inputs": [{"id": "crew-name", "password": true}],
        "servers": {
            "own": {"command": "kit-python", "args": ["${workspaceFolder}/unruly_server.py"], "timeout": 60000,
                    "env": {"PATH": "/first:${PATH}", "SEEN": "${env:SHIP} ${input:crew-name}", "PORT": 80},},
            "unset": {"command": "python3", "env": {"KEY": "${NO_SUCH_KEY}"}},
        },
    }"#;
    let put = server.request(Method::PUT, &format!("{}/mcp-servers", sandbox.path));
    put.body(format!("\u{feff}{}", file.replace('\n', "\r\n"))).reply().await?.ok()?;
    assert_has!(sandbox.act(tool("own", "pid")).await?, {"status": "completed"});
    assert_eq!(sandbox.sh("tr a-z A-Z < seen").await?, "ARK THE-COOK");
    assert_contains!(text(&sandbox.act(tool("unset", "any")).await?["error"], "message"), "`${NO_SUCH_KEY}`");
    assert_has!(sandbox.act(json!({"kind": "run", "command": "echo $SHIP", "shell": "new"})).await?, {"output": "ark\n"});
    Ok(())
}
