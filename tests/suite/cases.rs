//! The model-labelled cases in `tests/cases/`, each a sample of a kind of fault that shells and editors are known for.

use futures::{StreamExt, stream};
use lifeboat_tests::{Result, Sandbox, TestServer, Value, assert_has, docker::BUSYBOX, json, list, text};

const SHELL_CASES: &str = include_str!("../cases/shell.json");
/// In `before` and `after`, each character stands for one byte.
const EDIT_CASES: &str = include_str!("../cases/edit.json");
/// For a step that must end by itself.
const HANG_SECONDS: u64 = 150;

/// Inputs past a terminal's line and buffer limits.
fn long_cases() -> Vec<Value> {
    let rows: String = (1..=4000).map(|row| format!("row {row} of a file that is written in one step\n")).collect();
    let digits = "0123456789".repeat(10_000);
    vec![
        json!({"id": "heredoc-long", "steps": [
            {"command": format!("cat > rows.txt <<'EOF'\n{rows}EOF"), "exit_code": 0, "output": ""},
            {"command": "cat rows.txt", "exit_code": 0, "output": rows.trim_end()},
        ]}),
        json!({"id": "long-lines", "steps": [{"command": format!("printf %s '{digits}'"), "exit_code": 0, "output": digits}]}),
    ]
}

fn holds(step: &Value, observation: &Value) -> bool {
    let output = text(observation, "output");
    let found = |part: &Value| part.as_str().is_some_and(|part| output.contains(part));
    (observation["status"] == "completed" || (step["timeout"].is_number() && observation["status"] == "timed_out"))
        && step.get("exit_code").is_none_or(|code| observation["exit_code"] == *code)
        && step.get("output").is_none_or(|expected| expected == output.trim_end())
        && list(step, "contains").iter().all(found)
        && !list(step, "lacks").iter().any(found)
        && list(observation, "recoveries").is_empty()
}

/// Each case has a shell and a folder of its own.
async fn run_case(sandbox: &Sandbox, case: &Value) -> Result<()> {
    let id = text(case, "id");
    sandbox.act(json!({"kind": "run", "shell": id, "command": format!("mkdir {id} && cd {id}")})).await?;
    for step in list(case, "steps") {
        let timeout = step["timeout"].as_u64().unwrap_or(HANG_SECONDS);
        let action = json!({"kind": "run", "shell": id, "command": step["command"], "timeout": timeout});
        let observation = sandbox.act(action).await?;
        anyhow::ensure!(
            holds(step, &observation),
            "{id}: {:.400}\n  gave {:.900}",
            step.to_string(),
            observation.to_string()
        );
    }
    sandbox.act(json!({"kind": "close_shell", "shell": id})).await.map(drop)
}

async fn shell_cases_hold(sandbox: Sandbox, wanted: fn(&Value) -> bool) -> Result<()> {
    let cases = [serde_json::from_str(SHELL_CASES)?, long_cases()].concat();
    let runs = stream::iter(cases.iter().filter(|case| wanted(case))).map(|case| run_case(&sandbox, case));
    let failures: Vec<_> = runs.buffered(3).filter_map(async |run| Some(run.err()?.to_string())).collect().await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn every_shell_case_holds_in_bash() -> Result<()> {
    let server = TestServer::start().await?;
    shell_cases_hold(server.runtime(json!({})).await?, |_| true).await
}

#[tokio::test]
async fn the_portable_shell_cases_hold_in_busybox_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    shell_cases_hold(server.runtime(json!({"image": BUSYBOX})).await?, |case| case["needs_debian"] != true).await
}

#[tokio::test]
async fn every_edit_case_leaves_exactly_the_right_bytes() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    for case in serde_json::from_str::<Vec<Value>>(EDIT_CASES)? {
        let bytes = |key| text(&case, key).chars().map(u8::try_from).collect::<Result<Vec<_>, _>>();
        let path = text(&case, "id");
        sandbox.upload(path, bytes("before")?).await?;
        let observation =
            sandbox.act(json!({"kind": "edit", "path": path, "old": case["old"], "new": case["new"]})).await?;
        if case["error"].is_string() {
            assert_has!(observation, {"status": "failed", "error": {"code": case["error"]}});
        } else {
            assert_has!(observation, {"status": "completed"});
            assert_eq!(sandbox.download(path).await?.bytes, bytes("after")?, "{path}");
            sandbox.act(json!({"kind": "undo", "path": path})).await?;
        }
        assert_eq!(sandbox.download(path).await?.bytes, bytes("before")?, "{path}");
    }
    Ok(())
}
