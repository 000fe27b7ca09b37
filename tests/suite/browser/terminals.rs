//! A raw terminal, and the usage figures beside it. What is awaited never stands in what is typed, which is echoed.

use lifeboat_tests::{
    Result, Sandbox, TestServer, Value, assert_contains, assert_has, eventually, eventually_some, json, list, text,
};

use super::{Socket, url};

#[tokio::test]
async fn a_terminal_is_the_users_shell_with_a_size_and_an_exit_code_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"image": "lifeboat-test/nonroot"})).await?;
    server.post(&format!("{}/secrets", sandbox.path), json!({"secrets": {"TOKEN": "hush-hush"}})).await?.ok()?;
    let mut terminal = Socket::terminal(&sandbox, "&cols=100&rows=30").await?;
    terminal.type_in("echo \"$(whoami) $PWD $(stty size) $GREETING <$TOKEN> é$((6*7))\"\r").await?;
    assert_contains!(terminal.shows("é42").await?, "agent /app 30 100 ahoy <> é42");
    terminal.say(json!({"type": "resize", "cols": 132, "rows": 43})).await?;
    terminal.type_in("stty size; printf '\\033[1m%s\\n' bold\r").await?;
    terminal.shows("43 132\r\n\x1b[1mbold").await?;

    // A flood that nobody reads holds up no action, and Ctrl-C ends it.
    terminal.type_in("yes\r").await?;
    terminal.shows("y\r\ny\r\n").await?;
    assert_eq!(sandbox.sh("echo served").await?, "served");
    terminal.type_in("\x03").await?;
    terminal.shows("agent@").await?;
    // More than a pipe's window, each way.
    terminal.type_in("stty raw -echo; echo $((1+1))go; head -c 3000000 | tr a b; stty sane; exit 7\r").await?;
    terminal.shows("2go\n").await?;
    terminal.type_in(&"a".repeat(3_000_000)).await?;
    let screen = terminal.shows("exit").await?;
    assert_eq!(screen.matches('b').count(), 3_000_000);
    assert_eq!(terminal.json().await?, json!({"type": "exit", "exit_code": 7}));
    assert_eq!(terminal.reason().await?, "");
    Ok(())
}

#[tokio::test]
async fn a_terminal_says_why_it_ends_and_leaves_no_process_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"image": "lifeboat-test/busybox"})).await?;
    let working = async |command: &str| {
        let mut terminal = Socket::terminal(&sandbox, "").await?;
        terminal.type_in(&format!("echo $((6*7))up; {command}\r")).await?;
        terminal.shows("42up").await.map(|_| terminal)
    };
    let sleepers = async || anyhow::Ok(sandbox.run("pidof sleep").await?["exit_code"] == 0);
    let terminal = working("sleep 1000").await?;
    eventually("the command runs", sleepers).await?;
    drop(terminal);
    eventually("the hang-up has ended it", async || Ok(!sleepers().await?)).await?;

    for frame in ["ls", r#"{"type": "resize", "cols": 0, "rows": 9}"#] {
        let mut terminal = working("").await?;
        terminal.say(frame).await?;
        assert_has!(terminal.json().await?, {"type": "error", "code": "invalid_request"});
    }
    let address = url(&server, json!({"scope": "terminal", "runtime_id": sandbox.id})).await?;
    Socket::refusal(&format!("{address}&cols=9999"), &[]).await?.problem(422, "invalid_request")?;

    let mut terminal = working("").await?;
    sandbox.kill_container().await?;
    assert_has!(terminal.json().await?, {"code": "terminal_lost", "detail": "the container was killed"});
    let mut terminal = working("").await?;
    server.delete(&sandbox.path).await?.ok()?;
    assert_contains!(text(&terminal.json().await?, "detail"), "deleted");
    Ok(())
}

#[tokio::test]
async fn an_open_terminal_keeps_its_runtime_awake() -> Result<()> {
    let server = TestServer::start().await?;
    let attended = server.runtime(json!({"idle_seconds": 2})).await?;
    let mut terminal = Socket::terminal(&attended, "").await?;
    terminal.type_in("kept=$((6*7)); echo ${kept}set\r").await?;
    terminal.shows("42set").await?;
    server.runtime(json!({"idle_seconds": 4})).await?.runtime_becomes(json!({"status": "stopped"})).await?;
    terminal.type_in("exit $kept\r").await?;
    assert_has!(terminal.json().await?, {"exit_code": 42});
    attended.runtime_becomes(json!({"status": "stopped"})).await
}

async fn assert_measured(server: &TestServer) -> Result<()> {
    let busy = server.runtime(json!({})).await?;
    let idle = server.runtime(json!({})).await?;
    let hog = "held = b'x' * 100_000_000\nwhile True: pass";
    busy.begin(json!({"kind": "exec", "argv": ["python3", "-c", hog]})).await?;
    let samples = async |of: &Sandbox, query: &str| {
        let items = server.with_key(text(&of.runtime().await?, "key")).items(&format!("/api/usage{query}")).await?;
        assert_has!(json!(items), [{"runtime_id": of.id}]);
        anyhow::Ok(list(&items[0], "samples").to_vec())
    };
    let is_large = |sample: &Value| sample["memory_bytes"].as_u64() > Some(100_000_000);
    let working = eventually_some("its CPU and memory show", async || {
        let shows = |sample: &Value| is_large(sample) && sample["cpu"].as_f64() > Some(0.01);
        Ok(samples(&busy, "").await?.into_iter().find(shows))
    });
    let working = working.await?;
    assert!(working["cpu"].as_f64() < Some(3.0), "{working}");
    assert!(!samples(&busy, &format!("?after={}", text(&working, "at"))).await?.contains(&working));
    let resting = eventually_some("the other is sampled", async || Ok(samples(&idle, "").await?.pop())).await?;
    assert!(resting["memory_bytes"].as_u64() > Some(0) && !is_large(&resting), "{resting}");
    assert_eq!(server.items("/api/usage").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn each_runtimes_own_usage_is_sampled_on_docker_and_locally() -> Result<()> {
    let docker = TestServer::docker().start().await?;
    let local = TestServer::builder().engine("local").start().await?;
    tokio::try_join!(assert_measured(&docker), assert_measured(&local)).map(drop)
}
