//! The V1 routes that need no agent: the real SDK's workspace, and the faults that it cannot arrange.

use lifeboat_tests::{Replied, Result, TestServer, assert_has, json, pytest::Pytest, text};
use reqwest::Method;

use crate::gate::{AWAIT_GO, runs};

#[tokio::test]
async fn the_sdks_own_workspace_works_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    Pytest::new("openhands_workspace", &server).await?.run().await
}

#[tokio::test]
async fn a_command_and_its_result_outlive_the_server() -> Result<()> {
    let mut server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let bash = format!("/r/{}/api/bash", runtime.id);
    let start = async |server: &TestServer| {
        let request = server.request(Method::POST, &format!("{bash}/start_bash_command"));
        let command = json!({"command": format!("echo run >> runs; {AWAIT_GO}; echo after")});
        request.header("idempotency-key", "once").json(&command).reply().await?.ok()
    };
    let command = start(&server).await?;
    runtime.file_appears("runs").await?;
    server.kill().await?;
    server.restart().await?;
    assert_eq!(start(&server).await?, command);
    runtime.upload("go", "").await?;

    let search = format!("{bash}/bash_events/search?command_id__eq={}", text(&command, "id"));
    let output = lifeboat_tests::eventually_some("the output", async || Ok(server.items(&search).await?.pop())).await?;
    assert_has!(output.clone(), {"stdout": "after\n", "exit_code": 0});
    server.kill().await?;
    server.restart().await?;
    assert_eq!(server.items(&search).await?, [output]);
    assert_eq!(runs(&runtime).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_recovery_is_told_in_the_next_commands_stderr_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let runtime = server.runtime(json!({})).await?;
    let api = format!("/r/{}/api", runtime.id);
    runtime.sh("git init -q . && echo kept > note").await?;
    runtime.kill_container().await?;
    let changes = server.get(&format!("{api}/git/changes?path=/workspace")).await?.ok()?;
    assert_eq!(changes, json!([{"status": "ADDED", "path": "note"}]));
    let output =
        server.post(&format!("{api}/bash/execute_bash_command"), json!({"command": "cat note"})).await?.ok()?;
    assert_has!(output.clone(), {"stdout": "kept\n", "exit_code": 0});
    assert!(text(&output, "stderr").contains("retry 1 of 3"), "{output}");
    Ok(())
}

#[tokio::test]
async fn stored_keys_outlive_the_server_and_are_in_none_of_its_files() -> Result<()> {
    const KEY: &str = "sk-never-in-the-clear";
    let mut server = TestServer::builder().start().await?;
    server.post("/api/profiles/main", json!({"llm": {"model": "openai/x", "api_key": KEY}})).await?.expect(201)?;
    server.kill().await?;
    for file in std::fs::read_dir(server.data_dir())? {
        let path = file?.path();
        assert!(path.is_dir() || !String::from_utf8_lossy(&std::fs::read(&path)?).contains(KEY), "{path:?}");
    }
    server.restart().await?;
    let request = server.request(Method::GET, "/api/profiles/main").header("x-expose-secrets", "plaintext");
    assert_has!(request.reply().await?.ok()?, {"config": {"api_key": KEY}});
    Ok(())
}

#[tokio::test]
async fn a_command_lacks_a_conversations_secrets_and_shows_its_files_unchanged() -> Result<()> {
    let server = TestServer::start().await?;
    let conversation = server.conversation_from(json!({"secrets": {"OWN": "own-value"}})).await?;
    let shared = json!({"secrets": {"SHARED": "shared-value"}});
    server.post(&format!("{}/secrets", conversation.runtime_path()), shared).await?.ok()?;
    conversation.sh("echo $OWN > note").await?;
    let command = json!({"command": "echo $SHARED ${OWN:-unset}; cat note # shared-value"});
    let output = server.post(&format!("{}/bash/execute_bash_command", conversation.path), command).await?.ok()?;
    assert_has!(output, {"stdout": "<secret-hidden> unset\nown-value\n"});
    let history = server.items(&format!("{}/bash/bash_events/search", conversation.path)).await?;
    assert!(text(&history[0], "command").ends_with("# <secret-hidden>"), "{history:?}");
    Ok(())
}
