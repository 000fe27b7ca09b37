//! A store that goes back in time, while its sandboxes go on.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_contains, assert_has, eventually, json,
    model::{Model, terminal},
    text,
};

use crate::gate::{gated, hold, runs};

#[tokio::test]
async fn an_action_that_has_ended_since_the_backup_does_not_run_again() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let running = hold(&sandbox, gated()).await?;
    let queued = sandbox.begin(json!({"kind": "run", "command": "echo run >> runs"})).await?;
    let copy = server.back_up().await?;
    sandbox.upload("go", "").await?;
    // Once this has an outcome, the guest has been told to forget the two before it.
    sandbox.sh("true").await?;
    sandbox.sh("true").await?;
    server.restore(&copy).await?;

    for location in [running, queued] {
        let outcome = sandbox.outcome(&location).await?;
        assert_has!(outcome, {"status": "interrupted", "attempts": 1, "error": {"code": "cut_off"}});
        assert_has!(outcome, {"recoveries": [{"cause": "store_rollback", "lost": ["log"]}]});
    }
    assert_eq!(runs(&sandbox).await?, 2);
    assert_has!(sandbox.run("true").await?, {"status": "completed", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_keyed_request_that_the_store_has_forgotten_does_not_run_again() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let action = json!({"kind": "run", "command": "echo run >> runs"});
    let request = || sandbox.action(&action).header("idempotency-key", "same").reply();
    let copy = server.back_up().await?;
    assert_has!(request().await?.ok()?, {"status": "completed"});
    sandbox.sh("true").await?;
    server.restore(&copy).await?;
    assert_has!(sandbox.run("true").await?, {"recoveries": [{"cause": "store_rollback"}]});

    // The guest's memory of it outlasts the notice, and the next server.
    server.restart().await?;
    let repeat = request().await?.ok()?;
    assert_has!(repeat, {"status": "interrupted", "attempts": 1, "error": {"code": "cut_off"}});
    assert_contains!(text(&repeat["error"], "message"), "has run before");
    assert_eq!(runs(&sandbox).await?, 1);
    assert_has!(sandbox.runtime().await?, {"recoveries": 1});
    Ok(())
}

#[tokio::test]
async fn an_agent_is_warned_before_it_repeats_a_step_that_its_log_has_lost() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let model = Model::start([terminal("echo run >> runs")]).await?;
    let conversation = model.conversation(&server, json!({})).await?;
    model.hold(true);
    conversation.tell("Go.").await?;
    model.until_called(1).await?;
    let copy = server.back_up().await?;
    model.hold(false);
    conversation.ends("finished").await?;
    server.restore(&copy).await?;

    conversation.ends("finished").await?;
    assert_contains!(model.heard("tool")[0], "check what has been done");
    assert_eq!(runs(&conversation).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_deleted_conversation_is_not_taken_for_a_store_that_went_back() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let runtime = server.runtime(json!({})).await?;
    let conversation = server.conversation_from(json!({"runtime_id": runtime.id})).await?;
    conversation.sh("true").await?;
    server.delete(&conversation.path).await?.ok()?;
    server.restart().await?;
    assert_has!(runtime.run("true").await?, {"recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_request_that_is_sent_again_at_once_does_not_hide_that_the_store_went_back_on_docker() -> Result<()> {
    let proxy = lifeboat_tests::EngineProxy::start().await?;
    let mut server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("echo old > /opt/note").await?;
    let copy = server.back_up().await?;
    let action = json!({"kind": "run", "command": "echo new >> /opt/note"});
    let send = || sandbox.action(&action).header("idempotency-key", "same");
    let claim = format!("/.lifeboat/state/journal/{}.1", text(&send().reply().await?.ok()?, "action_id"));
    // Until it is acknowledged the journal has the outcome, and would answer with that.
    eventually("it is acknowledged", async || Ok(sandbox.download(&claim).await?.status == 404)).await?;
    proxy.refuse("/json", 500, usize::MAX);
    server.restore(&copy).await?;
    let accepted = send().header("prefer", "respond-async").reply().await?;
    proxy.stop_refusing();
    let outcome = sandbox.outcome(accepted.header("location")).await?;
    assert_eq!(outcome["status"], "interrupted");
    assert!(outcome["recoveries"].to_string().contains("store_rollback"), "{outcome}");
    assert_eq!(sandbox.sh("cat /opt/note").await?, "old\nnew");
    Ok(())
}
