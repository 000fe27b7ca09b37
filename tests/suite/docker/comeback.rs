//! Packages, secrets and MCP servers come back with a container, and no secret is left lying anywhere.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_contains, assert_has,
    docker::{self, docker},
    eventually, json, output, repository, text,
};
use reqwest::Method;
use tokio::process::Command;

use super::long_work::with_local_packages;
use crate::fixtures::{provide, set_secrets, tool, with_unruly_server};

const TOKEN: &str = "tok-4f9d2c7e1b";

#[tokio::test]
async fn after_a_removal_the_package_the_token_and_the_mcp_tool_all_work() -> Result<()> {
    let sdk = std::fs::read(output(&mut Command::new(repository("tests/fixtures/mcp-packages"))).await?)?;
    let server = TestServer::docker().start().await?;
    let tools = json!({"command": "python3", "args": ["sdk_server.py"], "env": {"PYTHONPATH": "/workspace/sdk"}});
    let sandbox = server.conversation(json!({"mcp_servers": {"tools": tools}})).await?;
    sandbox.transfer(Method::PUT, "archive", "sdk").body(sdk).reply().await?.ok()?;
    provide(&sandbox, "sdk_server.py").await?;
    with_local_packages(&sandbox).await?;
    set_secrets(&sandbox, json!({"TOKEN": TOKEN})).await?;
    let add = json!({"kind": "mcp", "server": "tools", "tool": "add", "arguments": {"a": 40, "b": 2}});
    assert_has!(sandbox.act(add).await?, {"status": "completed", "output": "42", "result": {"structuredContent": {"result": 42}}});
    sandbox.sh("apt-get update && apt-get install -y first").await?;
    sandbox.saved().await?;

    sandbox.remove_container().await?;
    sandbox.runtime_becomes(json!({"status": "ready", "generation": 2})).await?;
    let told = sandbox.act(tool("tools", "token")).await?;
    assert_has!(told, {"output": "<secret-hidden> 14", "recoveries": [{"cause": "removed", "method": "migrate"}]});
    assert!(!told.to_string().contains(TOKEN), "{told}");
    assert_has!(sandbox.run("first; echo ${#TOKEN}").await?, {"output": "first works\n14\n", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_call_that_dies_with_its_container_is_not_repeated_and_its_server_returns_unasked() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = with_unruly_server(&server).await?;
    let call = sandbox.begin(tool("unruly", "hang")).await?;
    sandbox.file_appears("hanging").await?;
    sandbox.kill_container().await?;
    let cut_off = sandbox.outcome(&call).await?;
    assert_has!(cut_off, {"status": "interrupted", "error": {"code": "cut_off"}, "recoveries": [{"cause": "killed"}]});
    assert_eq!(sandbox.until_logged("recovery").await?["action_id"], cut_off["action_id"]);
    eventually("it starts again", async || Ok(sandbox.download("calls").await?.text() == "start\nhang\nstart\n"))
        .await?;
    assert_has!(sandbox.act(tool("unruly", "pid")).await?, {"status": "completed", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_secret_is_in_no_store_log_setting_volume_or_checkpoint() -> Result<()> {
    let mut server = TestServer::docker().env("LIFEBOAT_LOG", "debug").start().await?;
    let servers = json!({"tools": {"command": "true", "env": {"KEY": format!("mcp-{TOKEN}")}}});
    let sandbox = server.conversation(json!({"mcp_servers": servers})).await?;
    set_secrets(&sandbox, json!({"TOKEN": TOKEN})).await?;
    sandbox.sh("export COPY=x$TOKEN; env; seq 100000; echo $TOKEN").await?;
    sandbox.act(json!({"kind": "job_start", "command": format!("echo {TOKEN}; sleep 1000")})).await?;
    sandbox.act(json!({"kind": "python", "code": "import os; os.environ['TOKEN']"})).await?;

    // One that spells the secret out, and that only the next server can start.
    sandbox.begin(json!({"kind": "run", "command": "touch held; until [ -e go ]; do sleep 0.02; done"})).await?;
    sandbox.file_appears("held").await?;
    let queued =
        sandbox.begin(json!({"kind": "run", "command": format!("f() {{ echo {TOKEN}; }}; f | wc -c")})).await?;
    server.restart().await?;
    sandbox.upload("go", "").await?;
    assert_has!(sandbox.outcome(&queued).await?, {"output": "15\n"});
    let checkpoint = server.post(&format!("{}/checkpoints", sandbox.runtime_path()), json!({})).await?.expect(201)?;

    let log = json!(sandbox.log().await?).to_string();
    assert_contains!(log, "f() { echo <secret-hidden>; }");
    let container = sandbox.container().await?;
    let mut places = vec![("the log", log), ("the server's output", server.output())];
    places.push(("the container's settings", docker::inspect(&container).await?.to_string()));
    for file in ["lifeboat.db", "lifeboat.db-wal"] {
        places.push(("the store", String::from_utf8_lossy(&std::fs::read(server.data_dir().join(file))?).into_owned()));
    }
    let search = format!("grep -rl {TOKEN} / --exclude-dir={{proc,sys,dev,usr}} || test $? = 1");
    assert_eq!(docker(&["exec", &container, "bash", "-c", &search]).await?, "", "in the container or its volumes");
    let fork = server.runtime(json!({"checkpoint": checkpoint["id"]})).await?.container().await?;
    assert_eq!(docker(&["exec", &fork, "bash", "-c", &search]).await?, "", "in the checkpoint");
    places.push(("the steps", server.get(&format!("{}/history", sandbox.runtime_path())).await?.ok()?.to_string()));
    for (place, content) in places {
        assert!(!content.contains(TOKEN), "it is in {place}");
    }
    assert_eq!(text(&sandbox.run("f | wc -c").await?, "output"), "15\n");
    Ok(())
}
