//! Work that outlasts one command: a stuck pip, background jobs and the Python interpreter.

use lifeboat_tests::{Result, Sandbox, TestServer, assert_contains, assert_has, docker::BUSYBOX, json, text};

use crate::fixtures::provide;

pub async fn with_local_packages(sandbox: &Sandbox) -> Result<()> {
    provide(sandbox, "make-packages").await?;
    let made = sandbox.act(json!({"kind": "exec", "argv": ["bash", "make-packages"]})).await?;
    assert_has!(made, {"exit_code": 0});
    Ok(())
}

#[tokio::test]
async fn pip_at_a_login_prompt_is_run_again_without_it() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    with_local_packages(&sandbox).await?;
    provide(&sandbox, "guarded_server.py").await?;
    sandbox.act(json!({"kind": "job_start", "command": "python3 guarded_server.py nobody"})).await?;
    sandbox.sh("(cd /repo/oars; python3 setup.py -q bdist_wheel)").await?;
    sandbox.file_appears("listening").await?;
    let install =
        sandbox.run("pip install --break-system-packages -i http://127.0.0.1:8123 -f /repo/oars/dist oars").await?;
    assert_has!(install, {"status": "completed", "exit_code": 0, "attempts": 2});
    assert_contains!(install["notes"].to_string(), "--no-input");
    Ok(())
}

#[tokio::test]
async fn a_recovery_names_the_jobs_that_it_ended_and_restarts_those_that_asked() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    for (job, restart) in [("web", true), ("build", false)] {
        let command = format!("echo up; echo up >> {job}; sleep 1000");
        sandbox.act(json!({"kind": "job_start", "job": job, "command": command, "restart": restart})).await?;
        sandbox.file_appears(job).await?;
    }
    sandbox.kill_container().await?;
    let waited = sandbox.act(json!({"kind": "job_wait", "job": "build"})).await?;
    assert_has!(waited, {"jobs": [{"status": "lost"}]});
    let notice = text(&waited["recoveries"][0], "message");
    assert_contains!(notice, "Jobs that ended: build. Jobs that were started again: web.");
    sandbox.sh("until [ $(wc -l < web) = 2 ]; do sleep 0.02; done").await?;
    assert_has!(sandbox.act(json!({"kind": "job_stop", "job": "web"})).await?, {"jobs": [{"status": "exited"}]});
    assert_eq!(sandbox.sh("cat build").await?, "up");
    Ok(())
}

#[tokio::test]
async fn python_keeps_its_variables_through_errors_and_timeouts_and_says_when_it_cannot() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let cell = async |code: &str| sandbox.act(json!({"kind": "python", "code": code})).await;
    assert_has!(cell("x = 6\nprint('hi')\nx * 7").await?, {"status": "completed", "output": "hi\n42"});
    assert_contains!(text(&cell("1 / 0").await?, "output"), "ZeroDivisionError");
    let endless = json!({"kind": "python", "code": "while True: pass", "timeout": 0.2});
    assert_has!(sandbox.act(endless).await?, {"status": "timed_out"});
    assert_has!(cell("x").await?, {"output": "6"});
    sandbox.saved().await?;
    sandbox.kill_container().await?;
    sandbox.runtime_becomes(json!({"status": "ready", "generation": 2})).await?;
    assert_has!(cell("'x' in dir()").await?, {"output": "False", "recoveries": [{"lost": ["shell_state"]}]});

    let bare = server.runtime(json!({"image": BUSYBOX})).await?;
    let failure = bare.act(json!({"kind": "python", "code": "1"})).await?;
    assert_has!(failure, {"status": "failed", "error": {"code": "python_unavailable"}});
    Ok(())
}
