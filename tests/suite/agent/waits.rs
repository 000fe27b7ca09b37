//! Waiting out a provider's limits and outages.

use std::time::Duration;

use lifeboat_tests::{
    Result, Sandbox, TestServer, assert_has, eventually, json,
    model::{Model, terminal},
    text,
};

const LIMITED: &str = "Rate limit reached for requests";

/// The kinds of the events about waits, without their common start.
async fn story(conversation: &Sandbox) -> Result<Vec<String>> {
    let log = conversation.log().await?;
    Ok(log.iter().filter_map(|event| text(event, "kind").strip_prefix("runtime_recovery_")).map(Into::into).collect())
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_across_a_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let model = Model::start([terminal("echo hi")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    model.refuse(429, LIMITED, Some(3));
    conversation.tell("Go.").await?;
    let scheduled = conversation.until_logged("runtime_recovery_scheduled").await?;
    assert_has!(scheduled, {"class": "rate_limit", "reason": format!("HTTP 429: {LIMITED}"), "attempt": 1, "max_attempts": 3});
    server.restart().await?;

    assert_has!(conversation.ends("finished").await?, {"provider_wait": null});
    assert_eq!(story(&conversation).await?, ["scheduled", "injected"]);
    let arrivals = model.arrivals();
    let requests = model.requests();
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(3));
    assert_eq!(requests[0], requests[1]);
    let updates = server.items(&format!("{}/events/search", conversation.path)).await?;
    let update = updates.iter().find(|event| event["key"] == "runtime_recovery_scheduled");
    assert_has!(json!(update), {"value": {"retry_at": scheduled["retry_at"]}});
    Ok(())
}

#[tokio::test]
async fn waits_between_replies_do_not_add_up() -> Result<()> {
    let server = TestServer::start().await?;
    let step = |n| terminal(&format!("touch at{n}; until [ -e go{n} ]; do sleep 0.02; done"));
    let model = Model::start((0..4).map(step)).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    for n in 0..4 {
        conversation.file_appears(&format!("at{n}")).await?;
        model.refuse(429, LIMITED, Some(3600));
        conversation.upload(&format!("go{n}"), "").await?;
        eventually("it waits", async || Ok(conversation.state().await?["provider_wait"]["attempt"] == 1)).await?;
        conversation.command("run", json!({})).await?;
    }
    conversation.ends("finished").await.map(drop)
}

#[tokio::test]
async fn a_person_can_retry_now_pause_or_cancel() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    let waiting =
        async || eventually("it waits", async || Ok(conversation.state().await?["provider_wait"].is_object())).await;
    for (stop, calls) in [(None, 2), (Some("pause"), 4), (Some("interrupt"), 5)] {
        model.refuse(429, LIMITED, Some(3600));
        conversation.tell("Go.").await?;
        waiting().await?;
        if let Some(stop) = stop {
            conversation.command(stop, json!({})).await?;
            assert_has!(conversation.state().await?, {"execution_status": "paused", "provider_wait": null});
        }
        if stop != Some("interrupt") {
            conversation.command("run", json!({})).await?;
            conversation.ends("finished").await?;
        }
        assert_eq!(model.requests().len(), calls);
    }
    assert_eq!(story(&conversation).await?, ["scheduled", "injected", "scheduled", "injected", "scheduled"]);
    Ok(())
}

#[tokio::test]
async fn the_attempts_run_out_once_and_the_next_run_has_its_own() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_PROVIDER_RECOVERY_MAX_ATTEMPTS_PER_RUN", 1).start().await?;
    let model = Model::start([]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    (0..3).for_each(|_| model.refuse(503, "Overloaded", Some(1)));
    conversation.tell("Go.").await?;
    conversation.ends("error").await?;
    assert_has!(json!(conversation.logged("error").await?), [{"code": "model_unavailable", "class": "transient"}]);
    conversation.command("run", json!({})).await?;
    conversation.ends("finished").await?;
    assert_eq!(story(&conversation).await?, ["scheduled", "injected", "exhausted", "scheduled", "injected"]);
    Ok(())
}

#[tokio::test]
async fn an_empty_balance_is_not_waited_on() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    model.refuse(429, "You exceeded your current quota, please check your plan and billing details.", None);
    conversation.tell("Go.").await?;
    conversation.ends("error").await?;
    assert_has!(json!(conversation.logged("error").await?), [{"code": "model_quota", "class": "quota"}]);
    assert_eq!((story(&conversation).await?.len(), model.requests().len()), (0, 1));
    Ok(())
}

#[tokio::test]
async fn conversations_that_share_a_key_wait_together_and_one_tries_for_all() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let other_model = Model::start([]).await?;
    let mut conversations = Vec::new();
    for _ in 0..4 {
        conversations.push(model.conversation(&server, json!({})).await?);
    }
    model.refuse(429, LIMITED, Some(3));
    model.refuse(429, LIMITED, Some(3600));
    for conversation in &conversations {
        conversation.tell("Go.").await?;
        conversation.until_logged("runtime_recovery_scheduled").await?;
    }
    model.until_called(2).await?;
    let wait_alike = async || {
        let states = futures::future::try_join_all(conversations.iter().map(Sandbox::state)).await?;
        let second = conversations[0].logged("runtime_recovery_scheduled").await?.pop().unwrap_or_default();
        let same = states.iter().all(|state| state["provider_wait"]["retry_at"] == second["retry_at"]);
        Ok(same && story(&conversations[0]).await?.len() > 1)
    };
    eventually("all wait for the later time", wait_alike).await?;

    let bystander = other_model.conversation(&server, json!({})).await?;
    bystander.tell("Go.").await?;
    bystander.ends("finished").await?;
    assert_eq!(model.requests().len(), 2);
    Ok(())
}
