//! The tools beyond the terminal and the editor, and replies that are not whole.

use lifeboat_tests::{
    Result, Sandbox, TestServer, Value, assert_contains, assert_has, json, list,
    model::{KEY, Model, calls, cut_off, terminal, words},
};

/// It has one tool, `unlock`, after which it also has `meet`. Two calls of that wait for each other.
const MCP_SERVER: &str = r#"
import json, sys
tools, waiting = ["unlock"], []
def answer(id, result): print(json.dumps({"jsonrpc": "2.0", "id": id, "result": result}), flush=True)
for request in map(json.loads, sys.stdin):
    method, id = request["method"], request.get("id")
    if method == "initialize":
        answer(id, {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "a", "version": "1"}})
    elif method == "tools/list":
        answer(id, {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]})
    elif method == "tools/call":
        waiting.append(request)
        if request["params"]["name"] == "unlock" or len(waiting) == 2:
            tools = ["unlock", "meet"]
            while waiting:
                call = waiting.pop()
                answer(call["id"], {"content": [{"type": "text", "text": json.dumps(call["params"].get("arguments"))}]})
"#;

async fn with_agent(server: &TestServer, model: &Model, mut agent: Value) -> Result<Sandbox> {
    agent["llm"] = model.llm(KEY);
    model.conversation(server, json!({"agent": agent})).await
}

fn patch(body: &str) -> Value {
    calls(&[("apply_patch", json!({"patch": format!("*** Begin Patch\n{body}\n*** End Patch")}))])
}

#[tokio::test]
async fn a_patch_changes_all_of_its_files_or_none() -> Result<()> {
    let server = TestServer::start().await?;
    let changes =
        "*** Add File: new/a\n+one\n*** Delete File: old\n*** Update File: dos\n*** Move to: moved\n@@ b\n-x\n+y";
    let model = Model::start([patch(&format!("{changes}\n*** Update File: moved\n-absent")), patch(changes)]).await?;
    let conversation = with_agent(&server, &model, json!({"tools": [{"name": "apply_patch"}]})).await?;
    conversation.sh(r"touch old; printf '\357\273\277a\r\nx\r\nb\r\nx\r\n' >dos; chmod 755 dos").await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    let heard = model.heard("tool");
    assert!(heard[0].starts_with("Nothing was changed: ") && heard[0].ends_with("\nabsent"), "{}", heard[0]);
    assert_eq!(heard[1].lines().count(), 4, "{}", heard[1]);
    assert_eq!(conversation.download("moved").await?.text(), "\u{feff}a\r\nx\r\nb\r\ny\r\n");
    assert_eq!(conversation.sh("test ! -e old -a ! -e dos -a -x moved && cat new/a").await?, "one");
    Ok(())
}

#[tokio::test]
async fn an_edit_that_expects_another_count_changes_nothing() -> Result<()> {
    let server = TestServer::start().await?;
    let edit = |count| {
        ("edit", json!({"file_path": "f", "old_string": "a", "new_string": "b", "expected_replacements": count}))
    };
    let read = ("read_file", json!({"file_path": "f", "offset": 1, "limit": 1}));
    let model = Model::start([calls(&[edit(2), edit(3), read])]).await?;
    let conversation = with_agent(&server, &model, json!({"tools": [{"name": "edit"}, {"name": "read_file"}]})).await?;
    conversation.upload("f", "a1\na2\na3\n").await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    let heard = model.heard("tool");
    assert_eq!(heard[0], "Nothing was replaced: `old_string` occurs 3 times.");
    assert_eq!(heard[2], "b2\n[The file has 3 lines. It goes on at `offset` 2.]");
    Ok(())
}

#[tokio::test]
async fn a_typed_finish_ends_the_run_only_when_it_fits_its_schema() -> Result<()> {
    let server = TestServer::start().await?;
    let finish = |score: Value| calls(&[("finish", json!({"message": "Rated.", "score": score}))]);
    let model = Model::start([finish(json!(11)), finish(json!(7))]).await?;
    let agent = |schema| json!({"llm": model.llm(KEY), "tools": [{"name": "FinishTool", "params": {"response_schema": schema}}]});
    let schema =
        json!({"type": "object", "properties": {"score": {"$ref": "#/$defs/ten"}}, "$defs": {"ten": {"maximum": 10}}});
    let conversation = with_agent(&server, &model, agent(schema)).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    assert_eq!(model.requests().len(), 2);
    assert_contains!(model.heard("tool")[0], "score");

    std::fs::write(server.directory().join("schema.json"), "{}")?;
    let of_a_file =
        json!({"properties": {"a": {"$ref": format!("file://{}/schema.json", server.directory().display())}}});
    let refusal = server.post("/api/conversations", json!({"agent": agent(of_a_file)})).await?.expect(422)?;
    assert_contains!(refusal["detail"].to_string(), "response_schema");
    Ok(())
}

#[tokio::test]
async fn tools_that_appear_later_are_offered_and_run_side_by_side_where_asked() -> Result<()> {
    let server = TestServer::start().await?;
    let meeting = calls(&[("meet", json!({"n": 1})), ("meet", json!({"n": 2}))]);
    let model = Model::start([calls(&[("unlock", json!({}))]), meeting]).await?;
    let config = json!({"a": {"command": "python3", "args": ["-c", MCP_SERVER]}});
    let conversation = with_agent(&server, &model, json!({"mcp_config": config, "tool_concurrency_limit": 2})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    assert_eq!(Vec::from_iter(model.requests().iter().map(|request| list(request, "tools").len())), [3, 4, 4]);
    assert_eq!(model.heard("tool")[1..], [r#"{"n": 1}"#, r#"{"n": 2}"#]);
    assert_eq!(conversation.logged("system_prompt").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_reply_that_is_cut_off_neither_ends_the_run_nor_runs_its_last_call() -> Result<()> {
    let server = TestServer::start().await?;
    let two = calls(&[("bash", json!({"command": "touch whole"})), ("terminal", json!({"command": "touch part"}))]);
    let model = Model::start([cut_off(words("First I will")), cut_off(two), terminal("ls whole part")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    assert_contains!(model.heard("user")[1], "cut off");
    assert_contains!(model.heard("tool")[1], "cut off");
    conversation.sh("test -e whole -a ! -e part").await.map(drop)
}

#[tokio::test]
async fn a_summary_that_is_cut_off_replaces_nothing() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start((0..4).map(|n| terminal(&format!("echo {n}")))).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    (0..3).for_each(|_| model.break_off("The user asked"));
    assert_contains!(server.post(&format!("{}/condense", conversation.path), json!({})).await?.text(), "cut off");
    conversation.command("condense", json!({})).await?;
    assert_has!(json!(conversation.logged("condensation").await?), [{"summary": "Done."}]);
    Ok(())
}

#[tokio::test]
async fn a_budget_stops_the_run_once_a_call_has_no_known_cost() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("true"), terminal("true")]).await?;
    let conversation = model.conversation(&server, json!({"max_budget_per_task": 100})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("error").await?;
    assert_has!(conversation.until_logged("error").await?, {"code": "max_budget"});
    assert_eq!(model.requests().len(), 1);
    Ok(())
}
