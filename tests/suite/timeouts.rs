//! Commands that outlast their deadline, with the periods set as OpenHands' users set them.

use lifeboat_tests::{Result, TestServer, assert_has, json, list, text};

use crate::gate::{gated, runs};

#[tokio::test]
async fn a_working_command_gets_longer_periods_and_is_then_left_running() -> Result<()> {
    let dotenv = "OPENHANDS_ACTION_TIMEOUT=1\nOPENHANDS_RUN_ADAPTIVE_MULTIPLIER=2\nOPENHANDS_MAX_ACTION_TIMEOUT=3\n";
    let settings = TestServer::builder().file(".env", dotenv).env("OPENHANDS_RUN_MAX_ATTEMPTS", 3);
    let server = settings.env("LIFEBOAT_TIMEOUTS_PROGRESS_SECONDS", 0.05).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let mut follower = sandbox.follow(None).await?;
    let left = sandbox.run("echo run >> runs; until [ -e go ]; do echo working; sleep 0.02; done; echo ended").await?;
    assert_has!(left, {"status": "running", "exit_code": null, "attempts": 1});
    assert!(!list(&left, "suggestions").is_empty());

    let events = follower.through("observation").await?;
    let progress: Vec<_> = events.iter().filter(|event| event["kind"] == "progress").collect();
    assert!(progress.iter().any(|event| text(event, "latest_output").contains("working")));
    // Periods of 1, 2 and 3 s, each counted from when the one before it was seen to end.
    assert!(progress.last().unwrap()["deadline_seconds"].as_f64() >= Some(6.0), "{progress:?}");

    sandbox.upload("go", "").await?;
    assert_has!(sandbox.act(json!({"kind": "poll", "timeout": 150})).await?, {"status": "completed", "exit_code": 0});
    assert!(sandbox.download(text(&left, "log_path")).await?.text().ends_with("working\nended\n"));
    assert_eq!(runs(&sandbox).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_users_profile_sets_the_period_and_the_advice() -> Result<()> {
    let profile =
        "[[timeouts.profiles]]\ncommands = ['sh slow']\nseconds = 0.5\nmax_attempts = 1\nadvice = 'Make a file go.'";
    let server = TestServer::builder().config(profile).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.upload("slow", text(&gated(), "command").to_owned()).await?;
    let left = sandbox.run("cd . && env A=1 sh slow").await?;
    assert_has!(left, {"status": "running"});
    assert!(list(&left, "suggestions").contains(&json!("Make a file go.")), "{left}");
    Ok(())
}
