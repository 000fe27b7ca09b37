//! A recovery notice whose answer never reached its caller comes with the next answer, and then no more.

use lifeboat_tests::{EngineProxy, Replied, Result, Sandbox, TestServer, Value, eventually, json, text};
use reqwest::Method;

const NOTICE: &str = "The sandbox was killed";
/// It outlasts its caller: the test kills the container, or the server, once `begun` is there.
const LONG: &str = "touch begun; sleep 600";

/// For each protocol: the path under the runtime's `url`, and a body that runs `command`.
fn requests(command: &str) -> [(&'static str, Value); 5] {
    let tool = json!({"name": "run", "arguments": {"command": command}});
    [
        ("/api/actions", json!({"kind": "run", "command": command})),
        ("/execute", json!({"command": command, "shell": true})),
        ("/execute_action", json!({"action": {"action": "run", "args": {"command": command, "blocking": true}}})),
        ("/api/bash/execute_bash_command", json!({"command": command})),
        ("/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool})),
    ]
}

fn send(runtime: &Sandbox, (path, body): &(&str, Value)) -> reqwest::RequestBuilder {
    let request = runtime.api.request(Method::POST, &format!("/r/{}{path}", runtime.id));
    request.header("accept", "application/json, text/event-stream").json(body)
}

async fn notices_in(request: reqwest::RequestBuilder) -> Result<usize> {
    Ok(request.reply().await?.ok()?.to_string().matches(NOTICE).count())
}

async fn until_idle(server: &TestServer) -> Result<()> {
    eventually("no action is under way", async || {
        Ok(server.get("/server_info").await?.ok()?["idle_time"].as_f64() > Some(0.05))
    })
    .await
}

#[tokio::test]
async fn a_caller_who_hung_up_hears_with_its_next_answer_in_every_protocol() -> Result<()> {
    let server = TestServer::docker().start().await?;
    for (long, next) in requests(LONG).iter().zip(&requests("true")) {
        let runtime = server.runtime(json!({})).await?;
        tokio::select! {
            answer = send(&runtime, long).reply() => panic!("{long:?} was answered: {answer:?}"),
            begun = runtime.file_appears("begun") => begun?,
        }
        runtime.kill_container().await?;
        until_idle(&server).await?;
        assert_eq!(notices_in(send(&runtime, next)).await?, 1, "{next:?}");
        assert_eq!(notices_in(send(&runtime, next)).await?, 0, "{next:?}");
    }
    Ok(())
}

#[tokio::test]
async fn an_untold_notice_outlives_the_server_and_a_told_one_does_not() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let runtime = server.runtime(json!({})).await?;
    let bash = format!("/r/{}/api/bash", runtime.id);
    server.post(&format!("{bash}/start_bash_command"), json!({"command": LONG})).await?.ok()?;
    runtime.file_appears("begun").await?;
    runtime.kill_container().await?;
    until_idle(&server).await?;
    // A server that dies just after an answer tells its notice again, so one more command comes between.
    for (restarts, expected) in [(true, 1), (false, 0), (true, 0)] {
        if restarts {
            server.restart().await?;
        }
        let output =
            server.post(&format!("{bash}/execute_bash_command"), json!({"command": "echo out"})).await?.ok()?;
        assert_eq!((text(&output, "stdout"), text(&output, "stderr").matches(NOTICE).count()), ("out\n", expected));
    }
    Ok(())
}

#[tokio::test]
async fn a_v0_agent_hears_of_a_restart_that_its_answer_could_not_wait_for() -> Result<()> {
    let mut engine = EngineProxy::start().await?;
    let server = TestServer::docker().env("DOCKER_HOST", engine.host()).start().await?;
    let runtime = server.runtime(json!({})).await?;
    let run = async |id: u32, command: &str, timeout: f64| {
        let action = json!({"action": {"action": "run", "id": id, "args": {"command": command}, "timeout": timeout}});
        server.post(&format!("/r/{}/execute_action", runtime.id), action).await?.ok()
    };
    run(1, "true", 60.0).await?;
    engine.cut().await;
    runtime.kill_container().await?;
    let late = run(2, "true", 0.0).await?;
    assert!(text(&late, "content").contains("did not answer in time"), "{late}");
    engine.restore()?;
    until_idle(&server).await?;
    let next = run(3, "true", 60.0).await?;
    assert!(text(&next, "content").starts_with("[The sandbox"), "{next}");
    Ok(())
}
