//! A conversation goes back, or is forked, with its model's context and its files together.

use lifeboat_tests::{
    Reply, Result, Sandbox, TestServer, Value, assert_contains, assert_has, json,
    model::{Model, terminal},
    text,
};

use crate::gate::{gated, hold};

async fn rewind(conversation: &Sandbox, to: Value) -> Result<Reply> {
    conversation.api.post(&format!("{}/rewind", conversation.path), to).await
}

/// Two turns, of which the second is wrong. Also gives the last event of the first.
async fn two_turns(server: &TestServer, request: Value) -> Result<(Model, Sandbox, Value)> {
    let done = json!({"role": "assistant", "content": "Done."});
    let model = Model::start([terminal("echo keep > plan"), done, terminal("echo wrong-turn >> plan")]).await?;
    let conversation = model.conversation(server, request).await?;
    conversation.tell("Plan.").await?;
    let seq = conversation.ends("finished").await?["last_seq"].clone();
    conversation.tell("Spoil it.").await?;
    conversation.ends("finished").await?;
    Ok((model, conversation, seq))
}

/// What the model is sent for one more message.
async fn next_request(model: &Model, conversation: &Sandbox) -> Result<String> {
    let asked = model.requests().len();
    conversation.tell("Once more.").await?;
    conversation.ends("finished").await?;
    Ok(model.requests()[asked].to_string())
}

#[tokio::test]
async fn the_model_and_the_files_go_back_and_the_log_only_grows() -> Result<()> {
    let mut server = TestServer::start().await?;
    let (model, conversation, seq) = two_turns(&server, json!({"runtime": {}})).await?;
    let log = conversation.log().await?;
    rewind(&conversation, json!({"seq": seq})).await?.ok()?;
    assert_eq!(conversation.download("plan").await?.text(), "keep\n");
    assert_eq!(conversation.log().await?[..log.len()], log);
    assert_has!(json!(conversation.logged("rewind").await?), [{"to_seq": seq, "files": true}]);

    server.restart().await?;
    let request = next_request(&model, &conversation).await?;
    assert!(
        request.contains("echo keep") && !request.contains("wrong-turn") && !request.contains("Spoil"),
        "{request}"
    );
    assert_contains!(model.heard("tool").concat(), "have been rewound");

    rewind(&conversation, json!({"seq": log.len()})).await?.ok()?;
    assert_eq!(conversation.download("plan").await?.text(), "keep\nwrong-turn\n");
    assert_contains!(next_request(&model, &conversation).await?, "Spoil it.");
    rewind(&conversation, json!({"seq": 0})).await?.ok()?;
    assert_eq!(conversation.download("plan").await?.status, 404);
    assert!(!next_request(&model, &conversation).await?.contains("Plan."));
    Ok(())
}

#[tokio::test]
async fn a_call_that_a_rewind_parts_from_its_result_is_not_made_again() -> Result<()> {
    let server = TestServer::start().await?;
    let (model, conversation, _) = two_turns(&server, json!({"runtime": {}})).await?;
    rewind(&conversation, json!({"seq": conversation.logged("model_reply").await?[2]["seq"]})).await?.ok()?;
    assert_contains!(next_request(&model, &conversation).await?, "before this call's result");
    assert_eq!(conversation.download("plan").await?.text(), "keep\n");
    Ok(())
}

#[tokio::test]
async fn on_a_shared_runtime_files_must_be_stated_and_the_model_is_told_if_they_stay() -> Result<()> {
    let server = TestServer::start().await?;
    let join = json!({"runtime_id": server.runtime(json!({})).await?.id});
    let other = server.conversation_from(join.clone()).await?;
    let (model, conversation, seq) = two_turns(&server, join).await?;
    assert_contains!(rewind(&conversation, json!({"seq": seq})).await?.problem(422, "invalid_request")?, "files");
    assert_has!(rewind(&conversation, json!({"seq": seq, "files": false})).await?.ok()?, {"files": null});
    assert_eq!(other.sh("cat plan").await?, "keep\nwrong-turn");
    assert_contains!(next_request(&model, &conversation).await?, "but the files were not");

    rewind(&conversation, json!({"seq": seq, "files": true})).await?.ok()?;
    assert_has!(other.run("cat plan").await?, {"output": "keep\n", "recoveries": [{"method": "rewind"}]});
    hold(&other, gated()).await?;
    assert_contains!(rewind(&other, json!({"seq": 0, "files": true})).await?.problem(409, "conflict")?, "at work");
    rewind(&conversation, json!({"seq": 9999})).await?.problem(422, "invalid_request").map(drop)
}

#[tokio::test]
async fn a_fork_from_an_event_has_the_files_of_that_event() -> Result<()> {
    let server = TestServer::start().await?;
    let (model, source, _) = two_turns(&server, json!({"runtime": {"env": {"SHIP": "ark"}}})).await?;
    let said = server.items(&format!("{}/events/search?kind=MessageEvent&source=agent", source.path)).await?;
    let made =
        server.post(&format!("{}/fork", source.path), json!({"from_event_id": said[0]["id"]})).await?.expect(201)?;
    let path = format!("/api/conversations/{}", text(&made, "id"));
    let fork = Sandbox { path, runtime_id: text(&made, "runtime_id").to_owned(), ..source.clone() };
    assert_eq!(source.sh("cat plan").await?, "keep\nwrong-turn");
    server.delete(&source.path).await?.ok()?;

    assert_eq!(fork.sh("cat plan; echo $SHIP").await?, "keep\nark");
    assert!(!next_request(&model, &fork).await?.contains("Spoil"));
    rewind(&fork, json!({"seq": made["last_seq"]})).await?.ok()?;
    assert_eq!(fork.sh("cat plan").await?, "keep");
    Ok(())
}
