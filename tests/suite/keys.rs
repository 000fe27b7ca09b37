//! Who may call what. The walks cover every route of the OpenAPI document, so a new route is checked unasked.

use std::os::unix::fs::PermissionsExt;

use lifeboat_tests::{Api, Context, Replied, Reply, Result, Sandbox, TestServer, Value, assert_contains, json, text};
use reqwest::Method;

const OPEN: [&str; 7] = ["/health", "/alive", "/ready", "/server_info", "/openapi.json", "/docs", "/console"];

fn is_open(path: &str) -> bool {
    OPEN.iter().any(|open| path.strip_prefix(open).is_some_and(|rest| rest.is_empty() || rest.starts_with('/')))
}

/// Every documented route, with its parameters naming `target` and its runtime.
async fn routes(server: &Api, target: &Sandbox, action_id: &str) -> Result<Vec<(Method, String)>> {
    let document = server.get("/openapi.json").await?.ok()?;
    let mut routes = Vec::new();
    for (template, operations) in document["paths"].as_object().context("the document has no paths")? {
        let mut path = String::new();
        let mut previous = "";
        for part in template.split('/').skip(1) {
            let filled = match previous {
                _ if !part.starts_with('{') => part,
                "runtimes" | "r" => &target.runtime_id,
                "conversations" => &target.id,
                _ => action_id,
            };
            (path, previous) = (format!("{path}/{filled}"), part);
        }
        let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let documented = methods.into_iter().filter(|method| operations.get(method.as_str().to_lowercase()).is_some());
        routes.extend(documented.map(|method| (method, path.clone())));
    }
    assert!(routes.len() > 15, "{routes:?}");
    Ok(routes)
}

async fn call(api: &Api, method: &Method, path: &str) -> Result<Reply> {
    let body = if path.ends_with("/actions") { json!({"kind": "run", "command": "rm note"}) } else { json!({}) };
    api.request(method.clone(), path).query(&[("path", "note")]).json(&body).reply().await
}

async fn private_conversation(server: &Api) -> Result<(Sandbox, Value)> {
    let conversation = server.conversation(json!({})).await?;
    let observation = conversation.run("echo private > note").await?;
    Ok((conversation, observation))
}

#[tokio::test]
async fn every_route_but_the_public_ones_needs_the_key() -> Result<()> {
    let server = TestServer::start().await?;
    let (target, observation) = private_conversation(&server).await?;
    for (method, path) in routes(&server, &target, text(&observation, "action_id")).await? {
        for key in ["", "wrong", &server.key[1..]] {
            let status = call(&server.with_key(key), &method, &path).await?.status;
            if path.starts_with("/sockets/") {
                // The key may be a socket's first frame, so the real clients' suites check these.
                assert_eq!(status, 400, "{path} is served only as a WebSocket");
                continue;
            }
            // SWE-ReX's client expects 401 or 403, and V0's expects 403.
            assert_eq!(matches!(status, 401 | 403), !is_open(&path), "{method} {path} with {key:?} gave {status}");
        }
    }
    server.with_key("wrong").get("/api/runtimes").await?.problem(401, "unauthorized")?;
    for path in ["/health", "/alive", "/ready", "/server_info", "/openapi.json", "/docs"] {
        server.with_key("").get(path).await?.expect(200).context(path)?;
    }
    assert_eq!(target.sh("cat note").await?, "private");
    Ok(())
}

#[tokio::test]
async fn a_runtimes_key_opens_that_runtime_and_nothing_else() -> Result<()> {
    let server = TestServer::start().await?;
    let (other, observation) = private_conversation(&server).await?;
    let own = server.conversation(json!({})).await?;
    let limited = server.with_key(text(&own.runtime().await?, "key"));
    for (method, path) in routes(&server, &other, text(&observation, "action_id")).await? {
        // A socket needs an upgrade, and the MCP stream never ends.
        if path.starts_with("/sockets/") || path == "/mcp/sse" {
            continue;
        }
        if path.contains(&other.id) || path.contains(&other.runtime_id) {
            let status = call(&limited, &method, &path).await?.status;
            assert!(matches!(status, 401 | 403 | 404), "{method} {path} gave {status}");
        } else if method == Method::GET {
            let shown = call(&limited, &method, &path).await?.text();
            assert!(!shown.contains(&other.id) && !shown.contains(&other.runtime_id), "{path} shows {shown}");
        }
    }
    for (path, body) in [
        ("/api/runtimes", json!({})),
        ("/api/conversations", json!({"runtime": {}})),
        ("/api/conversations", json!({"runtime_id": other.runtime_id})),
    ] {
        limited.post(path, body).await?.problem(403, "forbidden")?;
    }
    limited.post("/api/conversations", json!({"conversation_id": other.runtime_id})).await?.problem(409, "conflict")?;
    assert_eq!(other.sh("cat note").await?, "private");

    assert_eq!(Sandbox { api: limited.clone(), ..own.clone() }.sh("echo mine").await?, "mine");
    assert_eq!(limited.conversation_from(json!({})).await?.runtime_id, own.runtime_id);
    server.delete(&own.runtime_path()).await?.ok()?;
    assert!(matches!(limited.post("/api/conversations", json!({})).await?.status, 401 | 403 | 404));
    Ok(())
}

#[tokio::test]
async fn the_key_is_taken_from_each_variable_and_in_each_header_and_never_printed() -> Result<()> {
    for variable in ["LIFEBOAT_API_KEY", "OH_SESSION_API_KEYS_0", "SESSION_API_KEY"] {
        let key = "a-key-of-my-own";
        let server = TestServer::builder().unset("LIFEBOAT_API_KEY").env(variable, key).start().await?;
        for (header, value) in
            [("authorization", &*format!("Bearer {key}")), ("x-session-api-key", key), ("x-api-key", key)]
        {
            server.request(Method::GET, "/api/runtimes").header(header, value).reply().await?.expect(200)?;
        }
        assert!(!server.output().contains(key));
        assert_contains!(server.output(), format!("${variable}"));
    }
    Ok(())
}

#[tokio::test]
async fn without_a_key_the_server_makes_a_private_one_and_keeps_it() -> Result<()> {
    let mut server = TestServer::builder().unset("LIFEBOAT_API_KEY").start().await?;
    let file = server.data_dir().join("api-key");
    assert_eq!(std::fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    let key = std::fs::read_to_string(&file)?.trim().to_owned();
    server.restart().await?;
    server.get("/api/runtimes").await?.problem(401, "unauthorized")?;
    server.with_key(&key).get("/api/runtimes").await?.expect(200)?;
    assert_contains!(server.output(), "data/api-key");
    assert!(!server.output().contains(&key));
    Ok(())
}
