//! Sub-agents, under their parent's budget, pause, interrupt, confirmation and deletion.

use lifeboat_tests::{
    Result, Sandbox, TestServer, Value, assert_contains, assert_has, eventually, json, list,
    model::{KEY, Model, calls, terminal, words},
    text,
};

fn tasks(prompts: &[&str]) -> Value {
    calls(&Vec::from_iter(prompts.iter().map(|prompt| ("task", json!({"prompt": prompt, "subagent_type": "hand"})))))
}

/// It notes its start, and then waits for a file.
fn gated(name: &str) -> Value {
    terminal(&format!("echo {name} >>log; touch {name}; until [ -e go ]; do sleep 0.02; done"))
}

async fn start(server: &TestServer, model: &Model, mut more: Value) -> Result<Sandbox> {
    let mut llm = model.llm(KEY);
    llm["input_cost_per_token"] = 0.01.into();
    more["agent"] = json!({"llm": llm, "tools": [{"name": "task_tool_set"}, {"name": "terminal"}]});
    more["agent_definitions"] =
        json!([{"name": "hand", "tools": ["terminal", "task_tool_set"], "system_prompt": "Haul."}]);
    let conversation = model.conversation(server, more).await?;
    conversation.tell("Go.").await?;
    Ok(conversation)
}

async fn children(parent: &Sandbox) -> Result<Vec<Sandbox>> {
    let child = |id: &Value| Sandbox {
        path: format!("/api/conversations/{}", id.as_str().unwrap_or_default()),
        ..parent.clone()
    };
    Ok(list(&parent.state().await?, "sub_conversation_ids").iter().map(child).collect())
}

async fn becomes(conversation: &Sandbox, status: &str) -> Result<()> {
    eventually(status, async || Ok(conversation.state().await?["execution_status"] == status)).await
}

#[tokio::test]
async fn siblings_run_side_by_side_through_a_pause_and_a_dead_server_and_go_with_their_parent() -> Result<()> {
    let mut server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port", "Starboard"])]).await?;
    for side in ["Port", "Starboard"] {
        model.when_asked(side, [gated(side), words(&format!("{side} is clear."))]);
    }
    let parent = start(&server, &model, json!({})).await?;
    parent.file_appears("Port").await?;
    parent.file_appears("Starboard").await?;
    server.kill().await?;
    server.restart().await?;
    parent.command("pause", json!({})).await?;
    for child in children(&parent).await? {
        becomes(&child, "paused").await?;
    }
    parent.upload("go", "").await?;
    parent.command("run", json!({})).await?;
    let state = parent.ends("finished").await?;

    let heard = model.heard("tool");
    assert!(heard[0].starts_with("Port is clear.\n") && heard[1].starts_with("Starboard is clear.\n"), "{heard:?}");
    assert_eq!(parent.sh("sort log").await?, "Port\nStarboard");
    let totals = state["stats"]["usage_to_metrics"].as_object().into_iter().flatten();
    assert_eq!(totals.filter_map(|(_, total)| total["accumulated_cost"].as_f64()).sum::<f64>(), 6.0);
    assert_eq!(children(&parent).await?[0].state().await?["parent_conversation_id"], state["id"]);
    server.delete(&parent.path).await?.ok()?;
    assert_eq!(server.items("/api/conversations").await?, Vec::<Value>::new());
    Ok(())
}

#[tokio::test]
async fn an_interrupt_stops_a_sub_agents_command_and_the_model_can_resume_it() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", [gated("Port")]);
    let parent = start(&server, &model, json!({})).await?;
    parent.file_appears("Port").await?;
    parent.command("interrupt", json!({})).await?;
    let child = children(&parent).await?.remove(0);
    assert_has!(child.until_logged("observation").await?, {"observation": {"status": "interrupted"}});
    let told = parent.until_logged("tool_result").await?;
    assert_contains!(text(&told["outcome"], "error"), text(&child.state().await?, "id"));
    Ok(())
}

#[tokio::test]
async fn sub_agents_without_end_are_stopped_by_their_depth_or_by_the_budget() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Go."])]).await?;
    let parent = start(&server, &model, json!({})).await?;
    parent.ends("finished").await?;
    assert_eq!(server.items("/api/conversations").await?.len(), 3);
    assert_contains!(json!(model.requests()).to_string(), "nested only 2 deep");

    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", (0..20).map(|n| terminal(&format!("echo {n}"))));
    let parent = start(&server, &model, json!({"max_budget_per_run": 3.5})).await?;
    parent.ends("error").await?;
    assert_has!(parent.until_logged("error").await?, {"code": "max_budget"});
    assert_eq!(model.requests().len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_sub_agents_calls_wait_for_the_person_and_pass_the_parents_hooks() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", ["refused", "allowed", "hooked"].map(|name| terminal(&format!("touch {name}"))));
    let hooks = json!({"pre_tool_use": [{"hooks": [{"command": "! grep -q hooked || exit 2"}]}]});
    let parent =
        start(&server, &model, json!({"confirmation_policy": {"kind": "AlwaysConfirm"}, "hook_config": hooks})).await?;
    for (waiting, accept) in [(None, true), (Some("refused"), false), (Some("allowed"), true), (Some("hooked"), true)] {
        parent.ends("waiting_for_confirmation").await?;
        if let Some(name) = waiting {
            assert_contains!(json!(parent.logged("sub_agent").await?.pop())["held"].to_string(), name);
        }
        parent.command("events/respond_to_confirmation", json!({"accept": accept})).await?;
        if !accept {
            parent.command("run", json!({})).await?;
        }
    }
    parent.ends("finished").await?;
    parent.sh("test -e allowed -a ! -e refused -a ! -e hooked").await.map(drop)
}

#[tokio::test]
async fn a_sub_agent_that_needs_a_person_stops_its_parent_and_goes_on_with_it() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", [gated("Port"), words("Clear.")]);
    let parent = start(&server, &model, json!({})).await?;
    parent.file_appears("Port").await?;
    model.refuse(401, "Incorrect API key provided", None);
    parent.upload("go", "").await?;
    parent.ends("error").await?;
    assert_has!(parent.until_logged("error").await?, {"code": "model_auth"});
    parent.command("run", json!({})).await?;
    parent.ends("finished").await?;
    assert!(model.heard("tool")[0].starts_with("Clear."));
    Ok(())
}

#[tokio::test]
async fn a_rewind_keeps_or_takes_back_a_sub_agents_files_with_its_result() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", [terminal("touch hauled")]);
    let parent = start(&server, &model, json!({"runtime": {}})).await?;
    parent.ends("finished").await?;
    // An action that began before the save would share the task's step.
    parent.saved().await?;
    parent.sh("touch later").await?;
    for (kind, files) in [("tool_result", "hauled"), ("message", "")] {
        parent.command("rewind", json!({"seq": parent.logged(kind).await?[0]["seq"]})).await?;
        assert_eq!(parent.sh("ls").await?, files);
    }
    Ok(())
}

#[tokio::test]
async fn a_sub_agent_follows_its_parents_new_policy_and_its_rewind() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port"])]).await?;
    model.when_asked("Port", [gated("Port"), terminal("touch unasked")]);
    let parent = start(&server, &model, json!({"runtime": {}})).await?;
    parent.file_appears("Port").await?;
    parent.command("confirmation_policy", json!({"policy": {"kind": "AlwaysConfirm"}})).await?;
    parent.upload("go", "").await?;
    parent.ends("waiting_for_confirmation").await?;
    let made = parent.logged("sub_agent").await?.remove(0);
    parent.command("rewind", json!({"seq": made["seq"]})).await?;
    let child = children(&parent).await?.remove(0);
    assert_has!(child.until_logged("rewind").await?, {"to_seq": 0, "files": true});
    assert_has!(child.state().await?, {"execution_status": "idle"});
    parent.sh("test ! -e unasked -a ! -e Port").await.map(drop)
}

#[tokio::test]
async fn an_interrupt_reaches_a_sub_agent_while_its_parent_waits_for_a_sibling() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([tasks(&["Port", "Starboard"])]).await?;
    model.when_asked("Port", [gated("Port"), words("Clear.")]);
    model.when_asked("Starboard", [terminal("touch Starboard; sleep 1000")]);
    let parent = start(&server, &model, json!({})).await?;
    parent.file_appears("Port").await?;
    parent.file_appears("Starboard").await?;
    model.refuse(401, "Incorrect API key provided", None);
    parent.upload("go", "").await?;
    parent.ends("error").await?;
    parent.command("interrupt", json!({})).await?;
    let mut statuses = Vec::new();
    for child in children(&parent).await? {
        statuses.push(text(&child.state().await?, "execution_status").to_owned());
    }
    statuses.sort();
    assert_eq!(statuses, ["error", "paused"]);
    Ok(())
}
