//! Actions from end to end.

use lifeboat_tests::{Replied, Result, TestServer, Value, assert_contains, assert_has, json, text};

use crate::gate::{AWAIT_GO, gated};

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

#[tokio::test]
async fn conversations_on_one_runtime_share_files_but_not_shells() -> Result<()> {
    let server = TestServer::start().await?;
    let runtime = server.runtime(json!({"env": {"CREW": "four"}})).await?;
    let first = server.conversation_from(json!({"runtime_id": runtime.id})).await?;
    let second = server.conversation_from(json!({"runtime_id": runtime.id})).await?;
    first.sh("echo shared > note; MINE=1").await?;
    assert_eq!(second.sh("cat note; echo \"[$MINE] $CREW\"").await?, "shared\n[] four");
    server.delete(&first.path).await?.ok()?;
    assert_eq!(runtime.sh("cat note").await?, "shared");
    Ok(())
}

#[tokio::test]
async fn exec_keeps_its_streams_apart_and_reports_how_it_ended() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let exec = |script: &str| json!({"kind": "exec", "argv": ["sh", "-c", script], "stdin": "in", "env": {"A": "b"}});
    assert_has!(sandbox.act(exec("cat; echo $A >&2; exit 3")).await?, {"stdout": "in", "stderr": "b\n", "exit_code": 3});
    assert_has!(sandbox.act(exec("kill -TERM $$")).await?, {"status": "completed", "exit_code": 143});
    assert_has!(sandbox.act(exec("sleep 900 & echo left")).await?, {"status": "completed", "stdout": "left\n"});
    assert_has!(sandbox.act(json!({"kind": "exec", "argv": ["cat"]})).await?, {"exit_code": 0, "stdout": ""});
    assert_has!(sandbox.act(json!({"kind": "exec", "argv": ["sleep", "900"], "timeout": 0.2})).await?, {"status": "timed_out"});
    Ok(())
}

#[tokio::test]
async fn execs_run_side_by_side_while_one_shell_takes_commands_in_order() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let waiting = sandbox.begin(json!({"kind": "exec", "argv": ["sh", "-c", AWAIT_GO]})).await?;
    sandbox.begin(json!({"kind": "run", "command": format!("{AWAIT_GO}; echo 0 >> order")})).await?;
    for number in 1..5 {
        sandbox.begin(json!({"kind": "run", "command": format!("echo {number} >> order")})).await?;
    }
    assert_has!(server.get(&waiting).await?.ok()?, {"status": "pending"});
    sandbox.act(json!({"kind": "exec", "argv": ["touch", "go"]})).await?;
    assert_has!(sandbox.outcome(&waiting).await?, {"exit_code": 0});
    assert_eq!(sandbox.sh("cat order").await?, "0\n1\n2\n3\n4");
    Ok(())
}

#[tokio::test]
async fn a_command_at_a_prompt_can_be_answered_or_interrupted() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let ask = "KEPT=yes; sh -c 'printf \"Name? \"; read name; echo \"ahoy $name\"'";
    assert_has!(sandbox.run(ask).await?, {"status": "waiting_for_input", "output": "Name? "});
    assert_has!(sandbox.run("true").await?, {"status": "failed", "error": {"code": "shell_busy"}});
    let answered = sandbox.act(json!({"kind": "input", "text": "crew\n"})).await?;
    assert_has!(answered, {"status": "completed", "exit_code": 0});
    assert_contains!(text(&answered, "output"), "ahoy crew");

    let keep = json!({"kind": "run", "command": "sleep 900", "timeout": 0.2, "on_timeout": "keep"});
    assert_has!(sandbox.act(keep).await?, {"status": "running"});
    assert_has!(sandbox.act(json!({"kind": "poll", "timeout": 0.1})).await?, {"status": "running"});
    sandbox.act(json!({"kind": "interrupt"})).await?;
    assert_eq!(sandbox.sh("echo $KEPT").await?, "yes");
    Ok(())
}

#[tokio::test]
async fn long_output_keeps_its_head_and_tail_and_is_whole_in_a_file() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let observation = sandbox.run("seq 200000").await?;
    let output = text(&observation, "output");
    assert_has!(observation, {"truncated": true});
    assert!(output.starts_with("1\n2\n") && output.ends_with("199999\n200000\n") && output.len() < 300_000);
    let whole: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(sandbox.download(text(&observation, "log_path")).await?.text() == whole);
    Ok(())
}

#[tokio::test]
async fn hanging_up_does_not_cancel_an_action_but_deleting_it_does() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let call = tokio::spawn(sandbox.action(&gated()).reply());
    sandbox.file_appears("runs").await?;
    call.abort();
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.until_logged("observation").await?, {"observation": {"status": "completed", "exit_code": 0}});

    let location = sandbox.begin(json!({"kind": "run", "command": "touch began; sleep 900"})).await?;
    sandbox.file_appears("began").await?;
    server.delete(&location).await?.ok()?;
    assert_has!(sandbox.outcome(&location).await?, {"status": "interrupted", "error": {"code": "cancelled"}});
    assert_eq!(sandbox.sh("cat runs").await?, "run");
    Ok(())
}

#[tokio::test]
async fn an_agents_mistake_is_an_observation_and_the_conversation_goes_on() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let missing = sandbox.act(json!({"kind": "read", "path": "absent.txt"})).await?;
    assert_has!(missing, {"status": "failed", "error": {"code": "file_not_found"}});
    assert_contains!(text(&missing["error"], "message"), "absent.txt");
    assert_has!(sandbox.state().await?, {"execution_status": "idle"});
    assert_eq!(sandbox.logged("error").await?, [] as [Value; 0]);
    Ok(())
}
