//! Credentials in fields that are not called secrets: they are used, and are in no store, answer or log.

use lifeboat_tests::{
    Replied, Result, Sandbox, TestServer, Value, assert_has, binary, json,
    model::{KEY, Model},
    text,
};
use reqwest::Method;

use super::upgrade::released;
use crate::fixtures::set_secrets;

/// Every credential here starts so.
const MARK: &str = "cred-4417";

struct Filled {
    conversation: Sandbox,
    checkpoint: Value,
    unfinished: String,
}

fn credential(name: &str) -> String {
    format!("{MARK}-{name}")
}

fn llm(model: &Model) -> Value {
    let mut llm = model.llm(KEY);
    llm["base_url"] = format!("{}?token={}", text(&llm, "base_url"), credential("query")).into();
    llm["litellm_extra_body"] = json!({"user_key": credential("body")});
    llm["a_later_field"] = credential("unknown").into();
    llm
}

fn mcp_servers() -> Value {
    json!({
        "local": {"command": "true", "args": ["--token", credential("argument")], "env": {"KEY": credential("variable")}},
        "web": {"url": format!("http://127.0.0.1:1/{}/mcp", credential("path")), "headers": {"X": credential("header")}},
    })
}

/// Puts a credential wherever one can go.
async fn fill(server: &TestServer, model: &Model) -> Result<Filled> {
    let mut disabled = mcp_servers();
    disabled.as_object_mut().into_iter().flatten().for_each(|(_, server)| server["enabled"] = false.into());
    let request = json!({
        "runtime": {"env": {"OF_RUNTIME": credential("runtime")}},
        "workspace": {"api_key": credential("workspace")},
        "agent": {"llm": llm(model), "mcp_config": disabled},
        "autotitle": false,
    });
    let conversation = server.conversation_from(request).await?;
    conversation.command("switch_llm", json!({"llm": llm(model)})).await?;
    let checkpoint = server.post(&format!("{}/checkpoints", conversation.runtime_path()), json!({})).await?.ok()?;

    set_secrets(&conversation, json!({"TOKEN": credential("secret")})).await?;
    let typed = json!({"command": format!("true {}", credential("secret"))});
    server.post(&format!("/r/{}/api/bash/execute_bash_command", conversation.runtime_id), typed).await?.ok()?;

    let settings = json!({"agent_settings_diff": {"llm": llm(model), "mcp_config": mcp_servers()}});
    server.request(Method::PATCH, "/api/settings").json(&settings).reply().await?.ok()?;
    server.post("/api/profiles/main", json!({"llm": llm(model)})).await?.ok()?;

    let script = "touch begun; until [ -e go ]; do sleep 0.05; done; echo ${#OF_ACTION}";
    let exec = json!({"kind": "exec", "argv": ["sh", "-c", script], "env": {"OF_ACTION": credential("action")}});
    let unfinished = conversation.begin(exec).await?;
    conversation.file_appears("begun").await?;
    Ok(Filled { conversation, checkpoint, unfinished })
}

fn assert_not_stored(server: &TestServer) -> Result<()> {
    for file in ["lifeboat.db", "lifeboat.db-wal"] {
        let stored = String::from_utf8_lossy(&std::fs::read(server.data_dir().join(file))?).into_owned();
        let found = stored.find(MARK).map(|at| stored[at..].chars().take(30).collect::<String>());
        assert_eq!(found, None, "in {file}");
    }
    Ok(())
}

async fn assert_hidden_and_used(server: &TestServer, model: &Model, filled: Filled) -> Result<()> {
    let Filled { conversation, checkpoint, unfinished } = filled;
    assert_not_stored(server)?;
    conversation.upload("go", "").await?;
    assert_has!(conversation.outcome(&unfinished).await?, {"stdout": "16\n"});
    conversation.remove_container().await?;
    assert_eq!(conversation.sh("echo ${#OF_RUNTIME}").await?, "17");
    let fork = server.runtime(json!({"checkpoint": checkpoint["id"], "mcp_servers": mcp_servers()})).await?;
    assert_eq!(fork.sh("echo ${#OF_RUNTIME}").await?, "17");

    model.refuse(400, &format!("Unknown: {} and {}", credential("query"), credential("body")), None);
    conversation.tell("Hello.").await?;
    conversation.ends("error").await?;
    assert_has!(json!(model.requests()), [{"user_key": credential("body")}]);

    let of_conversation = ["", "/log", "/events/search"].map(|route| format!("{}{route}", conversation.path));
    let history = format!("/r/{}/api/bash/bash_events/search", conversation.runtime_id);
    let lists = ["/api/runtimes", "/api/checkpoints", "/api/settings", "/api/profiles", "/api/profiles/main"];
    let others = [history, format!("{}/mcp-servers", fork.path)];
    for path in of_conversation.into_iter().chain(others).chain(lists.map(String::from)) {
        let answer = server.get(&path).await?.ok()?.to_string();
        assert!(!answer.contains(MARK), "{path}: {answer}");
    }
    assert!(!server.output().contains(MARK));
    assert_not_stored(server)
}

#[tokio::test]
async fn a_credential_in_any_field_is_used_and_never_stored_or_shown() -> Result<()> {
    let mut server = TestServer::docker().env("LIFEBOAT_LOG", "debug").start().await?;
    let model = Model::start([]).await?;
    let filled = fill(&server, &model).await?;
    assert_not_stored(&server)?;
    server.restart().await?;
    assert_hidden_and_used(&server, &model, filled).await
}

#[tokio::test]
async fn what_0_1_0_stored_in_the_clear_is_sealed_when_it_is_opened() -> Result<()> {
    let mut server = released().await?.start().await?;
    let model = Model::start([]).await?;
    let filled = fill(&server, &model).await?;
    server.restart_with(|settings| settings.program(binary())).await?;
    assert_hidden_and_used(&server, &model, filled).await
}
