//! A coding CLI in a terminal, whose provider fails.

use lifeboat_tests::{Result, Sandbox, TestServer, assert_contains, assert_has, eventually, json, text};

use crate::fixtures::provide;

const SCHEDULED: &str = "runtime_recovery_scheduled";
const INJECTED: &str = "runtime_recovery_injected";
const EXHAUSTED: &str = "runtime_recovery_exhausted";

async fn watching(server: &TestServer, command: &str) -> Result<Sandbox> {
    let sandbox = server.conversation(json!({})).await?;
    provide(&sandbox, "limited_cli.py").await?;
    let left = sandbox.act(json!({"kind": "run", "command": command, "watch": true})).await?;
    assert!(matches!(text(&left, "status"), "running" | "waiting_for_input"), "{left}");
    Ok(sandbox)
}

async fn steps(sandbox: &Sandbox) -> Result<Vec<String>> {
    let kinds = sandbox.log().await?.into_iter().map(|event| text(&event, "kind").to_owned());
    Ok(kinds.filter(|kind| kind.starts_with("runtime_recovery")).collect())
}

#[tokio::test]
async fn a_limited_cli_is_retried_at_the_stated_time_even_across_a_server_restart() -> Result<()> {
    let mut server = TestServer::builder().env("LIFEBOAT_PROVIDER_RECOVERY_RETRY_TEXT", "go on").start().await?;
    let sandbox = watching(&server, "python3 limited_cli.py 2 3").await?;
    let scheduled = sandbox.until_logged(SCHEDULED).await?;
    assert_has!(scheduled, {"class": "rate_limit", "attempt": 1, "max_attempts": 3, "shell": "default"});
    assert_contains!(text(&scheduled, "reason"), "429 rate limit exceeded");
    server.restart().await?;

    let injected = sandbox.until_logged(INJECTED).await?;
    assert_eq!(injected["retry_at"], scheduled["retry_at"]);
    assert!(text(&injected, "timestamp")[..19] >= text(&scheduled, "retry_at")[..19], "{injected}");
    let end = sandbox.act(json!({"kind": "poll", "timeout": 150, "ignore_prompts": true})).await?;
    assert_has!(end, {"status": "completed", "exit_code": 0});
    assert_eq!(sandbox.sh("cat typed").await?, "go on\ngo on");
    assert_eq!(steps(&sandbox).await?, [SCHEDULED, INJECTED, SCHEDULED, INJECTED]);
    Ok(())
}

#[tokio::test]
async fn a_cli_that_keeps_failing_is_given_up_once() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_PROVIDER_RECOVERY_MAX_ATTEMPTS_PER_RUN", 1).start().await?;
    let cli = "while :; do echo 'API Error: 429 rate limit exceeded. Try again in 1 seconds.'; read -p '> ' line; done";
    let sandbox = watching(&server, cli).await?;
    assert_has!(sandbox.until_logged(EXHAUSTED).await?, {"class": "rate_limit", "retry_at": null, "attempt": 1});
    sandbox.act(json!({"kind": "input", "text": "by hand\n"})).await?;
    sandbox.act(json!({"kind": "poll", "timeout": 2, "ignore_prompts": true})).await?;
    assert_eq!(steps(&sandbox).await?, [SCHEDULED, INJECTED, EXHAUSTED]);
    Ok(())
}

#[tokio::test]
async fn nothing_is_typed_into_the_program_that_comes_next() -> Result<()> {
    let server = TestServer::start().await?;
    let cli = "echo API Error: 429 rate limit exceeded. Try again in 600 seconds.; until [ -e go ]; do sleep 0.1; done";
    let sandbox = watching(&server, &format!("sh -c '{cli}'; cat > typed")).await?;
    sandbox.until_logged(SCHEDULED).await?;
    sandbox.upload("go", "").await?;
    eventually("the wait is called off", async || Ok(server.output().contains("step=Cancel"))).await?;
    sandbox.act(json!({"kind": "interrupt"})).await?;
    assert_eq!(sandbox.sh("cat typed").await?, "");
    assert_eq!(steps(&sandbox).await?, [SCHEDULED]);
    Ok(())
}
