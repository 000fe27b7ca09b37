//! No field of a request is dropped in silence.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_contains, assert_has, json,
    model::{KEY, Model},
    text,
};
use reqwest::Method;

#[tokio::test]
async fn a_restriction_in_the_wrong_place_is_refused_by_name() -> Result<()> {
    let server = TestServer::start().await?;
    let llm = json!({"model": "claude-sonnet-4-5"});
    let always = json!({"kind": "AlwaysConfirm"});
    let misspelt = json!({"kind": "ConfirmRisky", "treshold": "LOW"});
    for (request, name) in [
        (json!({"network": "none"}), "network: "),
        (json!({"image": "busybox", "agent": {"llm": llm}}), "image: "),
        (json!({"sandbox": {"memory_mb": 64}}), "sandbox.memory_mb"),
        (json!({"workspace": {"read_only": true}}), "workspace.read_only"),
        (json!({"runtime": {"confirmation_policy": always}}), "confirmation_policy"),
        (json!({"agent": {"llm": llm, "confirmation_policy": always}}), "agent.confirmation_policy"),
        (json!({"agent": {"llm": llm, "max_budget_per_run": 1}}), "agent.max_budget_per_run"),
        (json!({"agent": {"llm": llm}, "filter_tools_regex": "think"}), "filter_tools_regex"),
        (json!({"agent": {"llm": llm}, "confirmation_policy": misspelt}), "treshold"),
        (json!({"agent_settings": {"llm": llm, "verification": {"confirmation_mode": true}}}), "confirmation_mode"),
        (json!({"agent": {"llm": llm}, "initial_message": {"content": "Go.", "max_iterations": 1}}), "max_iterations"),
    ] {
        assert_contains!(server.post("/api/conversations", request).await?.problem(422, "invalid_request")?, name);
    }
    let unread = json!({"mcp_servers": {"tools": {"command": "x", "envFile": ".env"}}});
    assert_contains!(server.post("/api/runtimes", unread).await?.problem(501, "unsupported")?, "envFile");
    assert!(server.items("/api/conversations").await?.is_empty());

    let conversation = server.conversation_from(json!({"agent": {"llm": llm}})).await?;
    let refusal = server.post(&format!("{}/fork", conversation.path), json!({"confirmation_policy": always})).await?;
    assert_contains!(text(&refusal.expect(422)?, "detail"), "confirmation_policy");
    Ok(())
}

#[tokio::test]
async fn any_other_field_that_has_no_effect_is_listed() -> Result<()> {
    let server = TestServer::start().await?;
    let plain = json!({"confirmation_policy": {"kind": "AlwaysConfirm"}, "internet": false, "autotitle": false});
    let conversation = server.conversation_from(plain).await?;
    assert_eq!(conversation.state().await?["unsupported"], json!(["confirmation_policy", "internet"]));

    let skill = json!({"name": "s", "content": "c", "version": "1.0.0", "allowed_tools": ["think"]});
    let agent = json!({
        "llm": {"model": "claude-sonnet-4-5", "max_tokens": 5},
        "tools": [{"name": "terminal", "timeout": 5}],
        "tool_concurrency_limit": 1,
        "agent_context": {"skills": [skill], "load_user_skills": false, "load_memory": true},
        "mcp_config": {"tools": {"command": "true", "keep_alive": true}},
    });
    let request = json!({"agent": agent, "max_iteratons": 3, "workspace": {"host": "elsewhere"}, "plugins": []});
    let conversation = server.conversation_from(request).await?;
    let lasting = [
        "max_iteratons",
        "agent.tools.terminal.timeout",
        "agent.agent_context.load_memory",
        "agent.agent_context.skills.s.allowed_tools",
        "agent.mcp_config.tools.keep_alive",
        "workspace.host",
    ];
    let at_first = [&lasting[..1], &["agent.llm.max_tokens"], &lasting[1..]].concat();
    assert_eq!(conversation.state().await?["unsupported"], json!(at_first));
    conversation.command("switch_llm", json!({"llm": {"model": "claude-sonnet-4-5"}})).await?;
    assert_eq!(conversation.state().await?["unsupported"], json!(lasting));
    Ok(())
}

#[tokio::test]
async fn masked_or_sealed_settings_that_are_sent_back_keep_their_secrets() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let mut llm = model.llm(KEY);
    llm["base_url"] = format!("{}?token=in-the-query", text(&llm, "base_url")).into();
    llm["litellm_extra_body"] = json!({"user_key": "in-the-body", "depth": 2});
    let given = json!({"llm": llm, "mcp_config": {"a": {"command": "x", "args": ["--key", "k"], "enabled": false}}});
    let patch = async |diff| {
        server.request(Method::PATCH, "/api/settings").json(&json!({"agent_settings_diff": diff})).reply().await
    };
    let read = async |exposure| {
        let answer = server.request(Method::GET, "/api/settings").header("x-expose-secrets", exposure).reply().await?;
        anyhow::Ok(answer.ok()?["agent_settings"].take())
    };
    patch(given.clone()).await?.ok()?;
    for exposure in ["", "encrypted"] {
        let shown = read(exposure).await?;
        assert!(!shown.to_string().contains("in-the-"), "{shown}");
        patch(shown).await?.ok()?;
        assert!(lifeboat_tests::has(&read("plaintext").await?, &given));
    }
    patch(json!({"llm": {"base_url": "https://elsewhere.invalid/v1?**********"}})).await?.expect(422)?;
    patch(json!({"mcp_config": {"a": {"args": ["-v", "--key", "**********"]}}})).await?.expect(422)?;

    let request = json!({"agent_settings": read("encrypted").await?, "autotitle": false});
    let conversation = server.conversation_from(request).await?;
    assert_eq!(conversation.state().await?["unsupported"], json!([]));
    conversation.tell("Hello.").await?;
    conversation.ends("finished").await?;
    assert_has!(json!(model.requests()), [{"user_key": "in-the-body", "depth": 2}]);
    Ok(())
}
