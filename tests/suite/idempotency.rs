//! A request that is sent again with its `Idempotency-Key` takes effect once.

use futures::future::try_join_all;
use lifeboat_tests::{Api, Replied, Reply, Result, TestServer, Value, assert_has, json, text};
use reqwest::Method;

use crate::gate::{gated, runs};

async fn post(api: &Api, path: &str, key: &str, body: Value) -> Result<Reply> {
    api.request(Method::POST, path).header("idempotency-key", key).json(&body).reply().await
}

#[tokio::test]
async fn duplicates_of_an_action_wait_for_its_one_answer() -> Result<()> {
    let server = TestServer::start().await?;
    for sandbox in [server.runtime(json!({})).await?, server.conversation(json!({})).await?] {
        let path = format!("{}/actions", sandbox.path);
        let calls = try_join_all((0..8).map(|_| post(&server, &path, "same", gated())));
        let release = async {
            sandbox.file_appears("runs").await?;
            post(&server, &path, "same", json!({"kind": "run", "command": "other"}))
                .await?
                .problem(422, "idempotency_mismatch")?;
            sandbox.upload("go", "").await
        };
        let (replies, ()) = tokio::try_join!(calls, release)?;
        assert_has!(replies[0].ok()?, {"output": "before\nafter\n"});
        assert!(replies.iter().all(|reply| reply.json() == replies[0].json()));
        assert_eq!(runs(&sandbox).await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn an_actions_key_outlives_the_server_whether_or_not_it_had_finished() -> Result<()> {
    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let path = format!("{}/actions", sandbox.path);
    let first = tokio::spawn(sandbox.action(&gated()).header("idempotency-key", "same").reply());
    sandbox.file_appears("runs").await?;
    server.restart().await?;
    assert!(first.await?.is_err());
    let (second, ()) = tokio::try_join!(post(&server, &path, "same", gated()), sandbox.upload("go", ""))?;
    assert_has!(second.ok()?, {"status": "completed", "output": "before\nafter\n", "attempts": 1});

    server.restart().await?;
    assert_eq!(post(&server, &path, "same", gated()).await?.ok()?, second.json());
    post(&server, &path, "same", json!({"kind": "run", "command": "other"}))
        .await?
        .problem(422, "idempotency_mismatch")?;
    assert_eq!((runs(&sandbox).await?, sandbox.log().await?.len()), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_creation_happens_once_even_across_a_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let spec = |task| json!({"labels": {"task": task}});
    for (path, body, other) in [
        ("/api/runtimes", spec("one"), spec("two")),
        ("/api/conversations", json!({"runtime": spec("one")}), json!({"runtime": spec("two")})),
    ] {
        let mut replies = try_join_all((0..4).map(|_| post(&server, path, "same", body.clone()))).await?;
        server.restart().await?;
        replies.push(post(&server, path, "same", body).await?);
        for reply in &replies {
            assert_has!(reply.expect(201)?, {"id": replies[0].json()["id"]});
        }
        post(&server, path, "same", other).await?.problem(422, "idempotency_mismatch")?;
    }
    assert_eq!(server.items("/api/runtimes").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_key_counts_only_within_one_callers_scope() -> Result<()> {
    let server = TestServer::start().await?;
    let mut ids = Vec::new();
    for _ in 0..2 {
        let runtime = server.runtime(json!({})).await?.runtime().await?;
        let conversation =
            post(&server.with_key(text(&runtime, "key")), "/api/conversations", "same", json!({})).await?.ok()?;
        assert_has!(conversation, {"runtime_id": runtime["id"]});
        ids.push(conversation["id"].clone());
    }
    assert_ne!(ids[0], ids[1]);
    Ok(())
}

#[tokio::test]
async fn a_conversation_comes_with_its_secrets_or_not_at_all_and_a_repeat_undoes_nothing() -> Result<()> {
    let mut server = TestServer::start().await?;
    let too_many = Value::from_iter((0..300).map(|number| (format!("S{number}"), "value")));
    post(&server, "/api/conversations", "big", json!({"secrets": too_many})).await?.problem(422, "invalid_request")?;
    assert!(server.items("/api/conversations").await?.is_empty());

    let request = json!({"secrets": {"KEPT": "kept-value", "ROTATED": "first"}});
    let created = post(&server, "/api/conversations", "once", request.clone()).await?.expect(201)?;
    let path = format!("/api/conversations/{}", text(&created, "id"));
    server.restart().await?;
    server.post(&format!("{path}/secrets"), json!({"secrets": {"ROTATED": "the-second"}})).await?.ok()?;
    post(&server, "/api/conversations", "once", request).await?.expect(201)?;
    let look = json!({"kind": "run", "command": "echo ${#KEPT} ${#ROTATED}"});
    assert_has!(server.post(&format!("{path}/actions"), look).await?.ok()?, {"output": "10 10\n"});
    Ok(())
}
