//! What the server does by itself as time passes, and when it is full.

use lifeboat_tests::{Result, Sandbox, TestServer, assert_has, eventually, json, model::Model};

use crate::gate::{AWAIT_GO, gated};

async fn until_gone(sandbox: &Sandbox) -> Result<()> {
    eventually("it is deleted", async || Ok(sandbox.api.get(&sandbox.path).await?.status == 404)).await
}

async fn until_runtime_is_gone(sandbox: &Sandbox) -> Result<()> {
    until_gone(&Sandbox { path: sandbox.runtime_path(), ..sandbox.clone() }).await
}

#[tokio::test]
async fn an_idle_runtime_stops_and_an_action_wakes_it() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_RUNTIMES_IDLE_SECONDS", 1).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo kept > note; export CREW=four").await?;
    sandbox.runtime_becomes(json!({"status": "stopped"})).await?;
    assert_eq!(sandbox.sh("cat note; echo $CREW").await?, "kept\nfour");
    assert!(sandbox.logged("recovery").await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_runtime_at_work_is_not_idle() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({"idle_seconds": 1})).await?;
    assert_has!(sandbox.run("sleep 4; echo whole").await?, {"status": "completed", "output": "whole\n"});
    Ok(())
}

#[tokio::test]
async fn a_runtime_expires_at_its_ttl_even_across_a_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let lasting = server.runtime(json!({})).await?;
    let expiring = server.runtime(json!({"ttl_seconds": 2})).await?;
    server.restart().await?;
    eventually("the runtime is gone", async || Ok(server.get(&expiring.path).await?.status == 404)).await?;
    lasting.sh("true").await.map(drop)
}

#[tokio::test]
async fn a_full_server_says_when_to_come_back() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_RUNTIMES_MAX", 1).start().await?;
    let only = server.runtime(json!({})).await?;
    let refused = server.post("/api/runtimes", json!({})).await?;
    refused.problem(429, "at_capacity")?;
    assert!(refused.header("retry-after").parse::<u32>()? > 0);
    server.delete(&only.path).await?.ok()?;
    server.runtime(json!({})).await.map(drop)
}

#[tokio::test]
async fn a_log_outlives_its_runtime_until_retention_ends() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let old = server.conversation(json!({})).await?;
    let live = server.runtime(json!({})).await?;
    old.sh("true").await?;
    server.delete(&old.runtime_path()).await?.ok()?;
    server.restart().await?;
    assert_eq!(old.log().await?.len(), 2);

    server.restart_with(|settings| settings.env("LIFEBOAT_STORE_RETENTION_DAYS", "0.000001")).await?;
    eventually("the conversation is gone", async || Ok(server.get(&old.path).await?.status == 404)).await?;
    live.sh("true").await.map(drop)
}

#[tokio::test]
async fn deleting_a_runtime_answers_those_who_wait_on_it() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let location = crate::gate::hold(&sandbox, gated()).await?;
    server.delete(&sandbox.runtime_path()).await?.ok()?;
    assert_has!(sandbox.outcome(&location).await?, {"status": "interrupted"});
    server.get(&sandbox.runtime_path()).await?.problem(404, "not_found").map(drop)
}

#[tokio::test]
async fn checkpoints_past_their_limit_are_refused_until_one_is_deleted() -> Result<()> {
    let server = TestServer::builder().engine("local").env("LIFEBOAT_RUNTIMES_MAX_CHECKPOINTS", 1).start().await?;
    let path = format!("{}/checkpoints", server.runtime(json!({})).await?.path);
    let first = server.post(&path, json!({})).await?.expect(201)?;
    assert!(server.post(&path, json!({})).await?.problem(429, "at_capacity")?.contains("max_checkpoints"));
    server.delete(&format!("/api/checkpoints/{}", lifeboat_tests::text(&first, "id"))).await?.ok()?;
    server.post(&path, json!({})).await?.expect(201).map(drop)
}

#[tokio::test]
async fn a_ttl_spares_a_runtime_for_as_long_as_an_action_a_job_or_an_agent_is_at_work() -> Result<()> {
    let server = TestServer::start().await?;
    let expiring = json!({"ttl_seconds": 6});
    let acting = server.runtime(expiring.clone()).await?;
    let action = acting.begin(gated()).await?;
    let with_job = server.runtime(expiring.clone()).await?;
    with_job.act(json!({"kind": "job_start", "command": AWAIT_GO})).await?;
    let model = Model::start([]).await?;
    model.hold(true);
    let thinking = model.conversation(&server, json!({"runtime": expiring})).await?;
    thinking.tell("Think.").await?;

    // It is the youngest, so the time of the others has passed too.
    until_gone(&server.runtime(json!({"ttl_seconds": 8})).await?).await?;
    acting.upload("go", "").await?;
    with_job.upload("go", "").await?;
    thinking.runtime().await?;
    model.hold(false);
    assert_has!(acting.outcome(&action).await?, {"status": "completed"});
    for sandbox in [&acting, &with_job, &thinking] {
        until_runtime_is_gone(sandbox).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_conversations_runtime_goes_only_with_the_last_conversation_on_it() -> Result<()> {
    let server = TestServer::start().await?;
    let owner = server.conversation(json!({})).await?;
    let joined = server.conversation_from(json!({"runtime_id": owner.runtime_id})).await?;
    joined.sh("echo mine > file").await?;
    server.delete(&owner.path).await?.ok()?;
    assert_has!(joined.run("cat file").await?, {"output": "mine\n", "recoveries": []});
    server.delete(&joined.path).await?.ok()?;
    server.get(&joined.runtime_path()).await?.problem(404, "not_found").map(drop)
}

#[tokio::test]
async fn retention_and_deletion_spare_a_runtime_that_is_used_directly_until_it_is_left_alone() -> Result<()> {
    let settings = TestServer::builder().env("LIFEBOAT_RUNTIMES_SWEEP_SECONDS", 0.2);
    let server = settings.env("LIFEBOAT_STORE_RETENTION_DAYS", 5.0 / 86_400.0).start().await?;
    let mut working = Vec::new();
    for is_deleted in [true, false] {
        let conversation = server.conversation(json!({})).await?;
        let runtime = Sandbox { path: conversation.runtime_path(), ..conversation.clone() };
        runtime.begin(gated()).await?;
        if is_deleted {
            server.delete(&conversation.path).await?.ok()?;
        }
        until_gone(&conversation).await?;
        working.push(runtime);
    }
    for runtime in &working {
        runtime.upload("go", "").await?;
        runtime.file_appears("done").await?;
    }
    for runtime in &working {
        until_gone(runtime).await?;
    }
    Ok(())
}
