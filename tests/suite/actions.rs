//! Actions from end to end.

use lifeboat_tests::{Result, TestServer, assert_has, json};

#[tokio::test]
async fn an_action_and_its_outcome_are_logged() -> Result<()> {
    let server = TestServer::start().await?;
    let conversation = server.conversation(json!({})).await?;
    let observation = conversation.run("echo hi").await?;
    assert_has!(observation, {"status": "completed", "exit_code": 0, "output": "hi\n", "attempts": 1, "recoveries": []});
    assert_has!(json!(conversation.log().await?), [
        {"seq": 1, "kind": "action", "action_id": observation["action_id"], "action": {"command": "echo hi"}},
        {"seq": 2, "kind": "observation", "action_id": observation["action_id"], "observation": observation},
    ]);
    Ok(())
}
