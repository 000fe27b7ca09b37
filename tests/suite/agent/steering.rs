//! The native routes that steer an agent, and those that show its work.

use lifeboat_tests::{
    Replied, Reply, Result, Sandbox, TestServer, Value, assert_contains, assert_has, json,
    model::{KEY, Model, terminal, words},
};
use reqwest::Method;

async fn steer(agent: &Sandbox, method: Method, route: &str, body: Value) -> Result<Reply> {
    agent.api.request(method, &format!("{}/agent/{route}", agent.path)).json(&body).reply().await
}

async fn stopped(agent: &Sandbox) -> Result<Value> {
    agent.api.get(&format!("{}/agent?wait=100", agent.path)).await?.ok()
}

#[tokio::test]
async fn a_wrong_key_is_mended_and_a_repeated_verdict_allows_nothing_more() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("touch one"), terminal("touch two"), words("Half done.")]).await?;
    let agent = model
        .conversation(&server, json!({"agent": {"llm": model.llm("sk-wrong"), "tools": [{"name": "terminal"}]}}))
        .await?;
    steer(&agent, Method::PUT, "approval", json!({"ask": "always"})).await?.ok()?;
    steer(&agent, Method::POST, "messages", json!({"text": "Go."})).await?.ok()?;
    assert_has!(stopped(&agent).await?, {"status": "error", "error": {"code": "model_auth"}});
    let moved = steer(&agent, Method::PATCH, "model", json!({"base_url": "http://127.0.0.1:1"})).await?;
    assert_contains!(moved.problem(422, "invalid_request")?, "api_key");
    steer(&agent, Method::PATCH, "model", json!({"api_key": KEY})).await?.ok()?;
    steer(&agent, Method::POST, "resume", json!({})).await?.ok()?;

    let first = json!({"call_id": stopped(&agent).await?["held"][0]["id"], "allow": true});
    assert_has!(steer(&agent, Method::POST, "resume", json!({})).await?.ok()?, {"status": "waiting_for_confirmation"});
    steer(&agent, Method::POST, "verdict", first.clone()).await?.ok()?;
    let second = json!({"call_id": stopped(&agent).await?["held"][0]["id"], "allow": false, "reason": "One will do."});
    steer(&agent, Method::POST, "verdict", first).await?.problem(409, "conflict")?;
    steer(&agent, Method::POST, "verdict", second).await?.ok()?;
    assert_has!(stopped(&agent).await?, {"status": "finished", "answer": "Half done.", "held": []});
    assert_contains!(model.heard("tool")[1], "One will do.");
    agent.sh("test -e one -a ! -e two").await.map(drop)
}

#[tokio::test]
async fn its_work_is_what_git_would_see_since_its_first_message_in_a_fork_too() -> Result<()> {
    let server = TestServer::start().await?;
    let work = "echo new >>kept.log; mkdir -p built src/built; touch built/a src/built/a src/b.log src/c.log new.txt";
    let model = Model::start([terminal(work)]).await?;
    let agent = model.conversation(&server, json!({"runtime": {}})).await?;
    for (path, text) in
        [(".gitignore", "\u{feff}/built/\r\n*.log\r\n"), ("src/.gitignore", "!c.log"), ("kept.log", "old\n")]
    {
        agent.upload(path, text).await?;
    }
    agent.tell("Go.").await?;
    agent.ends("finished").await?;
    let fork = server.post(&format!("{}/fork", agent.path), json!({})).await?.ok()?;
    for id in [&json!(agent.id), &fork["id"]] {
        let path = format!("/api/conversations/{}", id.as_str().unwrap_or_default());
        let changes = server.items(&format!("{path}/changes")).await?;
        let names = Vec::from_iter(changes.iter().map(|change| &change["path"]));
        assert_eq!(names, ["kept.log", "new.txt", "src/built/a", "src/c.log"]);
        assert_contains!(server.get(&format!("{path}/patch")).await?.text(), " old\n+new\n");
        assert_eq!(server.get(&format!("{path}/changes/file?path=kept.log")).await?.text(), "old\n");
    }
    Ok(())
}
