//! A release's store, and the answers that the release gave from it. A later version must give them too.
//!
//! The containers are not part of it, so it is opened with no engine.

use std::{collections::BTreeSet, path::Path};

use lifeboat_tests::{
    Api, Context, Replied, Reply, Result, Sandbox, TestServer, Value, assert_contains, assert_has, has, json, list,
    model::{KEY, Model, calls, terminal},
    output,
    server::{Builder, lifeboat},
    text,
};
use reqwest::Method;
use tokio::process::Command;

use super::{being_released, releases};
use crate::fixtures::{set_mcp_servers, set_secrets};

const SECRET: &str = "a-stored-secret";

fn with_keys(settings: Builder) -> Builder {
    settings.env("LIFEBOAT_API_KEY", "the-fixtures-api-key").env("LIFEBOAT_SECRET_KEY", "the-fixtures-secret-key")
}

/// A GET, or with a `body` a POST whose `Idempotency-Key` makes it a repeat.
async fn send(api: &Api, request: &Value) -> Result<Reply> {
    let path = text(request, "path");
    let api = api.with_key(request["key"].as_str().unwrap_or(&api.key));
    let builder = match request.get("body") {
        Some(body) => api.request(Method::POST, path).header("idempotency-key", "first").json(body),
        None => api.request(Method::GET, path),
    };
    builder.header("x-expose-secrets", "plaintext").reply().await
}

/// Without the fields that tell of this server's address and of a runtime's health.
fn lasting(mut answer: Value) -> Value {
    if let Some(runtime) = answer.as_object_mut().filter(|object| object.contains_key("container_id")) {
        runtime.retain(|name, _| !matches!(&**name, "url" | "status" | "unsaved_actions" | "history_bytes"));
    }
    answer
}

/// An agent's conversation whose log has every kind of event.
async fn eventful(server: &TestServer, model: &Model, runtime: &Sandbox) -> Result<Sandbox> {
    let more = json!({
        "runtime_id": runtime.id,
        "tags": {"ship": "船"},
        "secrets": {"TOKEN": SECRET},
        "agent": {"llm": model.llm(KEY), "tools": [{"name": "terminal"}, {"name": "file_editor"}, {"name": "task_tool_set"}]},
        "agent_definitions": [{"name": "hand", "tools": ["terminal"], "system_prompt": "Haul."}],
        "hook_config": {"session_start": [{"hooks": [{"command": "true"}]}]},
    });
    let conversation = model.conversation(server, more).await?;
    conversation.command("confirmation_policy", json!({"policy": {"kind": "NeverConfirm"}})).await?;
    conversation.tell("The first task.").await?;
    conversation.ends("finished").await?;
    conversation.command("condense", json!({})).await?;
    conversation.kill_container().await?;
    conversation.sh("echo $TOKEN; curl --silent http://refused.test/").await?;
    let seq = &conversation.state().await?["last_seq"];
    conversation.command("rewind", json!({"seq": seq, "files": false})).await?;

    (0..2).for_each(|_| model.refuse(503, "Overloaded", Some(1)));
    conversation.tell("The second task.").await?;
    conversation.ends("error").await?;
    for stop in ["pause", "interrupt"] {
        model.refuse(429, "Rate limit reached", Some(3600));
        let mut follower = conversation.follow(conversation.state().await?["last_seq"].as_u64()).await?;
        conversation.command("run", json!({})).await?;
        follower.through("runtime_recovery_scheduled").await?;
        conversation.command(stop, json!({})).await?;
    }
    Ok(conversation)
}

/// Fills a store, and writes it to `folder` with the requests that show what it holds.
async fn write(folder: &Path) -> Result<()> {
    let settings = with_keys(TestServer::docker()).env("LIFEBOAT_PROVIDER_RECOVERY_MAX_ATTEMPTS_PER_RUN", 1);
    let server = settings.start().await?;
    let edit = calls(&[("file_editor", json!({"command": "create", "path": "note", "file_text": "ahoy"}))]);
    let task = calls(&[("task", json!({"prompt": "Port", "subagent_type": "hand"}))]);
    let model = Model::start([terminal("echo one"), edit, terminal("false"), task]).await?;
    model.when_asked("Port", [terminal("true")]);
    let spec = json!({"memory_mb": 256, "network": {"allow": []}, "labels": {"a": "b"}, "env": {"A": "b"}, "persist": ["/kept"]});
    let mut requests = vec![json!({"path": "/api/runtimes", "body": spec})];
    let made = send(&server, &requests[0]).await?.ok()?;
    let id = text(&made, "id").to_owned();
    let key = text(&made, "key");
    let path = format!("/api/runtimes/{id}");
    let own = format!("/r/{id}");
    let runtime = Sandbox { api: server.api.clone(), id: id.clone(), runtime_id: id, path: path.clone() };

    let agent = eventful(&server, &model, &runtime).await?;
    let plain = server.conversation_from(json!({"runtime_id": runtime.id})).await?;
    set_secrets(&runtime, json!({"SHARED": "a-runtimes-secret"})).await?;
    set_mcp_servers(&plain, json!({"mcp_servers": {"tools": {"command": "false", "args": ["--stdio"]}}})).await?;
    server.post("/api/profiles/main", json!({"llm": model.llm(KEY)})).await?.ok()?;
    server.post("/api/profiles/main/activate", json!({})).await?.ok()?;
    let secret = json!({"name": "SAVED", "value": "a-saved-secret"});
    server.request(Method::PUT, "/api/settings/secrets").json(&secret).reply().await?.ok()?;
    server.post(&format!("{own}/create_session"), json!({"session": "kept"})).await?.ok()?;
    server.post(&format!("{own}/api/bash/execute_bash_command"), json!({"command": "echo v1"})).await?.ok()?;
    for (path, body) in [
        (format!("{path}/checkpoints"), json!({})),
        (format!("{path}/actions"), json!({"kind": "exec", "argv": ["printf", r"a\0b\377"]})),
        (format!("{}/actions", plain.path), json!({"kind": "run", "command": "echo $RANDOM"})),
        (format!("{}/actions", agent.path), json!({"kind": "read", "path": "missing"})),
        ("/api/conversations".into(), json!({"runtime_id": runtime.id, "tags": {"made": "once"}})),
    ] {
        requests.push(json!({"path": path, "body": body}));
        send(&server, &requests[requests.len() - 1]).await?.ok()?;
    }
    let unfinished = plain.begin(json!({"kind": "exec", "argv": ["sleep", "600"]})).await?;

    let document = server.get("/openapi.json").await?.ok()?;
    let kinds = list(&document["components"]["schemas"]["EventBody"], "oneOf").len();
    let logged: BTreeSet<_> = agent.log().await?.iter().map(|event| text(event, "kind").to_owned()).collect();
    assert_eq!(logged.len(), kinds, "a kind of event is missing from {logged:?}");

    let mut paths = ["/api/checkpoints", "/api/settings", "/api/profiles/main"].map(String::from).to_vec();
    paths.extend(["/api/settings/secrets".into(), format!("{own}/api/bash/bash_events/search"), unfinished]);
    paths.extend([format!("{path}/secrets"), format!("{}/mcp-servers", plain.path)]);
    for conversation in [&agent, &plain] {
        paths.extend(["", "/log?limit=1000", "/secrets"].map(|route| format!("{}{route}", conversation.path)));
    }
    requests.extend(paths.iter().map(|path| json!({"path": path})).chain([json!({"path": path, "key": key})]));
    for request in &mut requests {
        request["answer"] = lasting(send(&server, request).await?.ok().with_context(|| request.to_string())?);
    }
    let lines: Vec<_> = requests.iter().map(Value::to_string).collect();
    let agent = json!(agent.id);
    let instance = json!(server.instance);
    let known = format!("{{\"instance\":{instance},\"agent\":{agent},\"requests\":[\n{}\n]}}\n", lines.join(",\n"));
    std::fs::write(folder.join("answers.json"), known)?;
    let mut backup = Command::from(lifeboat(server.directory()));
    output(backup.args(["store", "backup", "--data-dir", "data", "backup.db"])).await?;
    Ok(std::fs::write(folder.join("lifeboat.db"), std::fs::read(server.directory().join("backup.db"))?)?)
}

async fn opens_whole(folder: &Path) -> Result<()> {
    let data = tempfile::tempdir()?;
    std::fs::copy(folder.join("lifeboat.db"), data.path().join("lifeboat.db"))?;
    let stopped = format!("unix://{}/stopped.sock", data.path().display());
    let settings = with_keys(TestServer::docker()).env("DOCKER_HOST", stopped);
    let server = settings.env("LIFEBOAT_DATA_DIR", data.path().display()).start().await?;

    let known: Value = serde_json::from_slice(&std::fs::read(folder.join("answers.json"))?)?;
    assert_eq!(known["instance"], server.instance);
    for request in list(&known, "requests") {
        let answer = send(&server, request).await?.json();
        assert!(has(&answer, &request["answer"]), "{}: expected {request}\n got {answer}", folder.display());
    }

    let id = text(&known, "agent").to_owned();
    let model = Model::start([]).await?;
    let path = format!("/api/conversations/{id}");
    let agent = Sandbox { api: server.api.clone(), id, runtime_id: String::new(), path };
    agent.command("switch_llm", json!({"llm": model.llm(KEY)})).await?;
    agent.tell("A later task.").await?;
    agent.ends("finished").await?;
    let heard = model.heard("user").join("\n");
    for words in ["The first task.", "summary", "The second task.", "A later task."] {
        assert_contains!(heard, words);
    }
    // No route shows a secret, but only a server that can read it can hide it.
    agent.begin(json!({"kind": "run", "command": format!("echo {SECRET}")})).await?;
    assert_has!(json!(agent.logged("action").await?.pop()), {"action": {"command": "echo <secret-hidden>"}});
    Ok(())
}

#[tokio::test]
async fn every_released_store_opens_whole() -> Result<()> {
    for release in releases()? {
        opens_whole(&release).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_store_that_this_version_writes_on_docker_opens_whole() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = being_released()?.unwrap_or_else(|| scratch.path().into());
    write(&folder).await?;
    opens_whole(&folder).await
}
