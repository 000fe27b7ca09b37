//! Runs: their two kinds of error, their way through a dead server, and what can be done while one goes on.

use lifeboat_tests::{
    Result, TestServer, assert_contains, assert_has, eventually, json, list,
    model::{KEY, Model, calls, terminal},
    text,
};

#[tokio::test]
async fn a_server_killed_during_a_command_or_a_model_call_repeats_nothing() -> Result<()> {
    let mut server = TestServer::start().await?;
    let slow = "echo two >> log; touch started; until [ -e go ]; do sleep 0.05; done; echo released";
    let both = [("terminal", json!({"command": slow})), ("terminal", json!({"command": "echo three >> log"}))];
    let model = Model::start([terminal("echo one >> log"), calls(&both), terminal("echo four >> log")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;

    conversation.file_appears("started").await?;
    model.hold(true);
    server.restart().await?;
    conversation.upload("go", "").await?;
    model.until_called(3).await?;
    server.restart().await?;
    model.hold(false);

    conversation.ends("finished").await?;
    assert_eq!(conversation.sh("cat log").await?, "one\ntwo\nthree\nfour");
    assert_eq!(conversation.logged("tool_result").await?.len(), 4);
    assert_contains!(model.heard("tool")[1], "released");
    Ok(())
}

#[tokio::test]
async fn a_server_killed_at_any_point_runs_each_command_once() -> Result<()> {
    const STEPS: usize = 40;
    let mut server = TestServer::start().await?;
    let model = Model::start((0..STEPS).map(|step| terminal(&format!("echo {step} >> log")))).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    for kind in ["model_reply", "action", "observation", "tool_result"].into_iter().cycle().take(8) {
        let state = conversation.state().await?;
        let mut follower = conversation.follow(state["last_seq"].as_u64()).await?;
        tokio::select! {
            events = follower.through(kind) => drop(events?),
            _ = conversation.ends("finished") => break,
        }
        server.restart().await?;
    }
    conversation.ends("finished").await?;
    let expected: Vec<_> = (0..STEPS).map(|step| step.to_string()).collect();
    assert_eq!(conversation.sh("cat log").await?, expected.join("\n"));
    assert_eq!((conversation.logged("tool_result").await?.len(), model.heard("tool").len()), (STEPS, STEPS));
    Ok(())
}

#[tokio::test]
async fn a_wrong_key_costs_one_call_and_no_key_is_ever_shown_or_stored() -> Result<()> {
    const WRONG: &str = "sk-mistaken-77d2b0c4";
    let mut server = TestServer::builder().env("RUST_LOG", "debug").start().await?;
    let model = Model::start([terminal("echo hi")]).await?;
    let agent = json!({"llm": model.llm(WRONG), "tools": [{"name": "terminal"}]});
    let conversation = model.conversation(&server, json!({"agent": agent, "autotitle": true})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("error").await?;
    assert_has!(json!(conversation.logged("error").await?), [{"code": "model_auth", "class": "auth", "retryable": false}]);
    assert_eq!(model.requests().len(), 1);
    conversation.sh("true").await?;
    assert_has!(conversation.state().await?, {"execution_status": "error"});

    conversation.command("switch_llm", json!({"llm": model.llm(KEY)})).await?;
    server.restart().await?;
    conversation.command("run", json!({})).await?;
    conversation.ends("finished").await?;
    assert!(!json!(model.requests()).to_string().contains("Incorrect"));

    let events = server.get(&format!("{}/events/search", conversation.path)).await?.text();
    let mut seen = vec![conversation.state().await?.to_string(), json!(conversation.log().await?).to_string(), events];
    seen.push(server.output());
    for file in std::fs::read_dir(server.data_dir())? {
        seen.push(String::from_utf8_lossy(&std::fs::read(file?.path()).unwrap_or_default()).into_owned());
    }
    assert!(seen.iter().all(|text| !text.contains(KEY) && !text.contains(WRONG)));
    Ok(())
}

#[tokio::test]
async fn bad_calls_go_to_the_model_and_the_run_goes_on() -> Result<()> {
    let server = TestServer::start().await?;
    let mistakes = [
        ("teleport", json!({}), "There is no tool `teleport`"),
        ("terminal", json!("{\"command\": "), "not a valid JSON object"),
        ("terminal", json!({"cmd": "ls"}), "unknown field `cmd`"),
        ("terminal", json!({"command": "a\u{0}b"}), "NUL"),
        ("terminal", json!({"command": "y", "is_input": "true"}), "No command is running"),
        ("file_editor", json!({"command": "view", "path": "missing"}), "missing"),
        ("terminal", json!({"command": "sleep 600", "timeout": 0.2}), "still running"),
        ("terminal", json!({"command": "echo after"}), "was ended first.]\nafter\n"),
    ];
    let model = Model::start([calls(&mistakes.clone().map(|(name, arguments, _)| (name, arguments)))]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    assert_eq!(model.heard("tool").len(), mistakes.len());
    for (heard, (_, _, expected)) in model.heard("tool").iter().zip(mistakes) {
        assert_contains!(heard, expected);
    }
    Ok(())
}

#[tokio::test]
async fn reads_messages_and_pause_do_not_wait_for_the_model() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("touch ran")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    model.hold(true);
    conversation.tell("First.").await?;
    model.until_called(1).await?;

    let state = conversation.state().await?;
    assert_has!(state, {"id": conversation.id, "execution_status": "running", "agent": {"llm": {"api_key": null}}});
    assert!(state["workspace"]["working_dir"].is_string());
    conversation.tell("Second.").await?;
    server.post(&format!("{}/run", conversation.path), json!({})).await?.expect(409)?;
    conversation.command("pause", json!({})).await?;
    assert_has!(conversation.state().await?, {"execution_status": "paused"});

    model.hold(false);
    conversation.until_logged("model_reply").await?;
    assert_eq!(conversation.download("ran").await?.status, 404);
    conversation.command("run", json!({})).await?;
    conversation.ends("finished").await?;
    let roles: Vec<_> = list(&model.requests()[1], "messages").iter().map(|message| message["role"].clone()).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "user"]);
    Ok(())
}

#[tokio::test]
async fn an_interrupt_or_a_deletion_stops_the_command_under_way() -> Result<()> {
    let server = TestServer::start().await?;
    let first = [
        ("terminal", json!({"command": "echo early; touch one; sleep 600"})),
        ("terminal", json!({"command": "touch never"})),
    ];
    let model = Model::start([calls(&first), terminal("sh -c 'echo $$ > pid; mv pid two; exec sleep 600'")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.file_appears("one").await?;
    conversation.command("interrupt", json!({})).await?;
    conversation.command("run", json!({})).await?;
    conversation.file_appears("two").await?;
    assert_contains!(model.heard("tool")[0], "early");
    assert_contains!(model.heard("tool")[1], "was not made");

    server.delete(&conversation.path).await?.ok()?;
    let bystander = server.conversation_from(json!({})).await?;
    eventually("the command ends", async || Ok(bystander.run("test -e /proc/$(cat two)").await?["exit_code"] == 1))
        .await?;
    assert_eq!((conversation.download("never").await?.status, model.requests().len()), (404, 2));
    Ok(())
}

#[tokio::test]
async fn a_full_context_is_condensed_until_nothing_is_left_to_forget() -> Result<()> {
    const FULL: &str = "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000.";
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    for words in ["Task.", "Forgettable.", "Also forgettable.", "More."] {
        conversation.tell(words).await?;
        conversation.ends("finished").await?;
    }
    model.refuse(400, FULL, None);
    conversation.tell("Latest.").await?;
    conversation.ends("finished").await?;
    let heard = model.heard("user").join("\n");
    assert!(heard.starts_with("Task.") && heard.contains("summary") && heard.ends_with("Latest."), "{heard}");
    assert!(!heard.contains("Forgettable."), "{heard}");

    (0..4).for_each(|_| model.refuse(400, FULL, None));
    conversation.tell("Again.").await?;
    conversation.ends("error").await?;
    let errors = json!(conversation.logged("error").await?);
    assert_has!(errors, [{"code": "model_context_full", "class": "context_length"}]);
    Ok(())
}

#[tokio::test]
async fn a_run_stops_at_its_budget() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start((0..9).map(|step| terminal(&format!("echo {step}")))).await?;
    let mut agent = json!({"llm": model.llm(KEY), "tools": [{"name": "terminal"}]});
    agent["llm"]["input_cost_per_token"] = json!(0.01);
    agent["llm"]["output_cost_per_token"] = json!(0.0);
    let conversation = model.conversation(&server, json!({"agent": agent, "max_budget_per_run": 1.5})).await?;
    conversation.tell("Go.").await?;
    let state = conversation.ends("error").await?;
    assert_has!(state, {"stats": {"usage_to_metrics": {"agent": {"accumulated_cost": 2.0}}}});
    assert_has!(conversation.until_logged("error").await?, {"code": "max_budget"});
    Ok(())
}

#[tokio::test]
async fn each_conversation_on_a_shared_runtime_starts_in_its_own_directory() -> Result<()> {
    let mut server = TestServer::start().await?;
    let shared = server.conversation_from(json!({})).await?;
    let base = shared.sh("pwd").await?;
    let own = server.conversation_from(json!({"workspace": {"working_dir": "projects/one"}})).await?;
    shared.sh("rmdir projects/one projects").await?;
    server.restart().await?;
    assert_eq!(own.sh("pwd").await?, format!("{base}/projects/one"));
    own.act(json!({"kind": "write", "path": "note", "content": "mine"})).await?;
    assert_has!(own.act(json!({"kind": "exec", "argv": ["cat", "note"]})).await?, {"stdout": "mine"});
    assert_eq!(shared.sh("cat projects/one/note").await?, "mine");
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_or_reported_by_name() -> Result<()> {
    let server = TestServer::start().await?;
    let llm = Model::start([]).await?.llm(KEY);
    for (request, status, name) in [
        (json!({"agent": {"llm": llm, "tools": [{"name": "teleport"}]}}), 422, "teleport"),
        (json!({"agent": {"llm": {"model": 7}}}), 422, "agent.llm"),
        (json!({"agent": {"llm": llm}, "max_iterations": 0}), 422, "max_iterations"),
        (json!({"agent": {"llm": llm}, "security_analyzer": {"kind": "GraySwanAnalyzer"}}), 422, "GraySwanAnalyzer"),
        (
            json!({"agent": {"llm": llm}, "hook_config": {"stop": [{"hooks": [{"type": "prompt"}]}]}}),
            501,
            "hook_config.stop",
        ),
        (json!({"agent": {"llm": llm}, "hook_config": {"PreToolUs": []}}), 422, "PreToolUs"),
        (
            json!({"agent": {"llm": {"model": "deepseek/unheard-of"}}, "max_budget_per_run": 1}),
            422,
            "no price is known",
        ),
        (json!({"agent": {"kind": "ACPAgent"}}), 501, "ACPAgent"),
        (json!({"agent": {"llm": llm}, "workspace": {"working_dir": ""}}), 422, "working_dir"),
        (json!({"initial_message": {"content": "Hello."}}), 422, "initial_message"),
    ] {
        assert_contains!(text(&server.post("/api/conversations", request).await?.expect(status)?, "detail"), name);
    }
    assert!(server.items("/api/conversations").await?.is_empty());
    let agent = json!({"llm": llm, "tools": [{"name": "ask_oracle"}], "critic": {"kind": "PassCritic"}});
    let conversation = server.conversation_from(json!({"agent": agent})).await?;
    assert_has!(conversation.state().await?, {"unsupported": ["agent.tools.ask_oracle", "agent.critic"]});
    conversation.command("events", json!({"content": "Hello."})).await?;
    assert_has!(conversation.until_logged("system_prompt").await?, {"left_out": ["agent.tools.ask_oracle", "agent.critic"]});
    assert_contains!(server.output(), "agent.tools.ask_oracle");
    let settings = json!({"llm": llm, "verification": {"critic_enabled": true}});
    let conversation =
        server.conversation_from(json!({"agent_settings": settings, "observability_tags": ["a"]})).await?;
    let reported = json!(["observability_tags", "agent_settings.verification.critic_enabled"]);
    assert_eq!(conversation.state().await?["unsupported"], reported);
    Ok(())
}

#[tokio::test]
async fn a_runtimes_key_has_models_called_only_where_the_settings_allow() -> Result<()> {
    let listed = Model::start([]).await?;
    let other = Model::start([]).await?;
    let mut server = TestServer::builder().start().await?;
    let key = text(&server.runtime(json!({})).await?.runtime().await?, "key").to_owned();
    let agent = |llm| json!({"agent": {"llm": llm}});
    let refusal = server.with_key(&key).post("/api/conversations", agent(listed.llm(KEY))).await?;
    assert_contains!(refusal.problem(403, "forbidden")?, "model_origins");

    let allowed = text(&listed.llm(KEY), "base_url").to_owned();
    server.restart_with(|settings| settings.env("LIFEBOAT_RUNTIMES_MODEL_ORIGINS", allowed)).await?;
    let confined = server.with_key(&key);
    let conversation = listed.conversation(&confined, json!({})).await?;
    let condensing = json!({"agent": {"llm": listed.llm(KEY), "condenser": {"llm": other.llm(KEY)}}});
    confined.post("/api/conversations", condensing).await?.problem(403, "forbidden")?;
    let switch = format!("{}/switch_llm", conversation.path);
    let llm = json!({"llm": other.llm(KEY)});
    assert_has!(confined.post(&switch, llm.clone()).await?.expect(403)?, {"code": "forbidden"});
    // Without a message, nothing is called.
    confined.post("/api/conversations", agent(json!({"model": "claude-sonnet-4-5"}))).await?.expect(201)?;
    server.post(&switch, llm).await?.ok().map(drop)
}

#[tokio::test]
async fn the_call_under_way_at_a_pause_gets_its_result_across_a_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let slow = "echo one >> log; until [ -e go ]; do sleep 0.05; done; echo released";
    let both = [("terminal", json!({"command": slow})), ("terminal", json!({"command": "echo two >> log"}))];
    let model = Model::start([calls(&both)]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.file_appears("log").await?;
    conversation.command("pause", json!({})).await?;
    server.restart().await?;
    conversation.upload("go", "").await?;

    assert_contains!(conversation.until_logged("tool_result").await?.to_string(), "released");
    assert_has!(conversation.state().await?, {"execution_status": "paused"});
    assert_eq!(conversation.sh("cat log").await?, "one");
    conversation.command("run", json!({})).await?;
    conversation.ends("finished").await?;
    assert_eq!(conversation.sh("cat log").await?, "one\ntwo");
    Ok(())
}
