//! Hooks, and the analyzers that hold a call for a person.

use lifeboat_tests::{
    Result, TestServer, Value, assert_contains, assert_has, json,
    model::{Model, terminal, words},
};

fn hooks(points: &[(&str, &str)]) -> Value {
    let config: Value =
        points.iter().map(|(point, command)| (*point, json!([{"hooks": [{"command": command}]}]))).collect();
    json!({"hook_config": config})
}

#[tokio::test]
async fn each_hook_runs_at_its_point_and_can_refuse() -> Result<()> {
    let server = TestServer::start().await?;
    let model =
        Model::start([terminal("touch forbidden"), terminal("echo made"), words("Early."), words("Late.")]).await?;
    let request = hooks(&[
        ("SessionStart", r#"echo '{"additionalContext": "The tide is out."}'"#),
        ("user_prompt_submit", "if grep -q password; then echo 'No passwords.' >&2; exit 2; fi"),
        ("pre_tool_use", r#"if grep -q forbidden; then echo '{"decision": "deny", "reason": "Not that."}'; fi"#),
        ("post_tool_use", r#"cat >seen; echo "{\"additionalContext\": \"$OPENHANDS_TOOL_NAME\"}""#),
        ("stop", "test -e asked || { touch asked; echo 'Test it first.' >&2; exit 2; }"),
        ("session_end", "touch ended"),
    ]);
    let conversation = model.conversation(&server, request).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    assert_contains!(model.heard("user")[0], "The tide is out.");
    assert_contains!(model.heard("user")[1], "Test it first.");
    assert_eq!(model.heard("tool")[0], "A hook did not allow this call: Not that.");
    assert_contains!(model.heard("tool")[1], "[A hook adds: terminal]");
    let seen: Value = serde_json::from_str(&conversation.sh("test ! -e forbidden && cat seen").await?)?;
    assert_has!(seen, {"event_type": "PostToolUse", "tool_input": {"command": "echo made"}, "tool_response": {"exit_code": 0}});

    conversation.tell("My password is tuna.").await?;
    conversation.ends("finished").await?;
    assert_eq!(model.requests().len(), 4);
    conversation.tell("Thanks.").await?;
    conversation.ends("finished").await?;
    assert!(!json!(model.requests()).to_string().contains("tuna"));
    assert_eq!(model.heard("user")[2], "Thanks.");

    let runtime = server.existing_runtime(&conversation.runtime_id);
    server.delete(&conversation.path).await?.ok()?;
    runtime.sh("test -e ended").await.map(drop)
}

#[tokio::test]
async fn a_hook_that_hangs_or_prints_garbage_is_reported_and_the_call_is_made() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("echo made")]).await?;
    let given =
        json!([{"command": "sleep 600", "timeout": 0.2}, {"command": "echo '{oops'"}, {"command": "no-such-program"}]);
    let others = json!({"matcher": "file_.*", "hooks": [{"command": "exit 2"}]});
    let conversation =
        model.conversation(&server, json!({"hook_config": {"pre_tool_use": [{"hooks": given}, others]}})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    for part in ["made\n", "timeout of 0.2 s", "not valid JSON", "exit code 127"] {
        assert_contains!(model.heard("tool")[0], part);
    }
    Ok(())
}

#[tokio::test]
async fn a_hook_runs_once_though_the_server_dies_under_it() -> Result<()> {
    let mut server = TestServer::start().await?;
    let model = Model::start([terminal("echo call >>log")]).await?;
    let gated = "echo $OPENHANDS_EVENT_TYPE >>log; touch $OPENHANDS_EVENT_TYPE; until [ -e $OPENHANDS_EVENT_TYPE.go ]; do sleep 0.02; done";
    let points = ["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"];
    let conversation = model.conversation(&server, hooks(&points.map(|point| (point, gated)))).await?;
    conversation.tell("Go.").await?;
    for point in points {
        conversation.file_appears(point).await?;
        server.kill().await?;
        server.restart().await?;
        conversation.upload(&format!("{point}.go"), "").await?;
    }
    conversation.ends("finished").await?;
    assert_eq!(conversation.sh("cat log").await?, "UserPromptSubmit\nPreToolUse\ncall\nPostToolUse\nStop");
    assert_eq!(Vec::from_iter(conversation.logged("hook").await?.iter().map(|run| &run["point"])), points);
    Ok(())
}

#[tokio::test]
async fn an_analyzer_holds_only_the_risky_call() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("mkdir kept"), terminal("rm -r -f kept")]).await?;
    let analyzers = json!([{"kind": "PatternSecurityAnalyzer"}, {"kind": "PolicyRailSecurityAnalyzer"}]);
    let request = json!({
        "security_analyzer": {"kind": "EnsembleSecurityAnalyzer", "analyzers": analyzers},
        "confirmation_policy": {"kind": "ConfirmRisky"},
    });
    let conversation = model.conversation(&server, request).await?;
    conversation.tell("Go.").await?;
    conversation.ends("waiting_for_confirmation").await?;
    conversation.sh("test -d kept").await?;
    let broken =
        json!({"security_analyzer": {"kind": "PatternSecurityAnalyzer", "high_patterns": [["(?=a)", "", ""]]}});
    let refusal = server.post(&format!("{}/security_analyzer", conversation.path), broken).await?.expect(422)?;
    assert_contains!(refusal["detail"].to_string(), "look-around");
    Ok(())
}
