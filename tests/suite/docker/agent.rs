//! An agent whose container dies.

use lifeboat_tests::{
    Result, TestServer, assert_contains, assert_has, json,
    model::{Model, calls, terminal},
};

const SLOW: &str = "echo once >> log; touch started; sleep 600";

#[tokio::test]
async fn the_model_is_told_of_each_death_and_the_run_goes_on() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let model = Model::start([terminal(SLOW), terminal("cat log; pwd")]).await?;
    let conversation = model.conversation(&server, json!({"workspace": {"working_dir": "/workspace/own"}})).await?;
    conversation.tell("Go.").await?;
    conversation.file_appears("own/started").await?;
    model.hold(true);
    conversation.kill_container().await?;
    model.until_called(2).await?;
    conversation.remove_container().await?;
    model.hold(false);

    conversation.ends("finished").await?;
    let heard = model.heard("tool");
    assert_contains!(heard[0], "retry 1 of 3");
    assert_contains!(heard[1], "removed");
    assert_contains!(heard[1], "]\nonce\n/workspace/own\n");
    let events = server.items(&format!("{}/events/search", conversation.path)).await?;
    assert_has!(json!(events.iter().find(|event| event["key"] == "recovery")), {"value": {"cause": "killed"}});
    Ok(())
}

#[tokio::test]
async fn a_container_that_stays_dead_ends_the_run_and_the_model_never_hears_why() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let model = Model::start([terminal(SLOW), terminal("cat log")]).await?;
    let conversation = model.conversation(&server, json!({"runtime": {"recovery": "off"}})).await?;
    conversation.tell("Go.").await?;
    conversation.file_appears("started").await?;
    conversation.kill_container().await?;
    conversation.ends("error").await?;
    let errors = conversation.logged("error").await?;
    assert_has!(json!(errors), [{"code": "runtime_disconnected"}]);

    conversation.command("run", json!({})).await?;
    conversation.ends("finished").await?;
    let heard = model.heard("tool");
    assert_eq!(heard[0], "The call was cut short. Check what it had done before you repeat it.");
    assert_eq!(heard[1].lines().filter(|line| *line == "once").count(), 1, "{}", heard[1]);
    Ok(())
}

#[tokio::test]
async fn the_calls_that_follow_a_cut_off_one_in_its_reply_are_not_made() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let both = calls(&[SLOW, "rm -rf ./*"].map(|command| ("terminal", json!({"command": command}))));
    let model = Model::start([both, terminal("cat log")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    conversation.tell("Go.").await?;
    conversation.file_appears("started").await?;
    conversation.kill_container().await?;
    conversation.ends("finished").await?;
    let heard = model.heard("tool");
    assert_contains!(heard[1], "was not made");
    assert!(heard[2].lines().any(|line| line == "once"), "{}", heard[2]);
    Ok(())
}
