//! A notice calls kept only what was checked.

use lifeboat_tests::{
    Result, Sandbox, TestServer, assert_contains, assert_has, docker::docker, json, list, output, text,
};
use tokio::process::Command;

#[tokio::test]
async fn a_local_workspace_that_was_removed_during_a_pause_comes_back() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let sandbox = server.runtime(json!({"idle_seconds": 2})).await?;
    let workspace = sandbox.sh("touch note; pwd").await?;
    sandbox.runtime_becomes(json!({"status": "stopped"})).await?;
    std::fs::remove_dir_all(workspace)?;
    assert_has!(sandbox.act(json!({"kind": "list"})).await?, {"output": "note\n", "recoveries": [{"lost": []}]});
    Ok(())
}

/// No test can restart the machine, so this makes the stored record remember another boot.
const FORGET_BOOT: &str = "
import json, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
record = json.loads(db.execute('SELECT record FROM runtimes').fetchone()[0])
record['epoch'] = record['epoch'].split('.')[0] + '.an-earlier-boot'
db.execute('UPDATE runtimes SET record = ?', [json.dumps(record).encode()])
db.commit()
";

/// `damage` is what the reboot did to the workspace.
async fn reboot(server: &mut TestServer, sandbox: &Sandbox, damage: &str) -> Result<()> {
    let container = sandbox.container().await?;
    server.kill().await?;
    docker(&["exec", "--workdir", "/workspace", &container, "sh", "-c", damage]).await?;
    docker(&["kill", &container]).await?;
    output(Command::new("python3").args(["-c", FORGET_BOOT]).arg(server.data_dir().join("lifeboat.db"))).await?;
    server.restart().await
}

#[tokio::test]
async fn after_a_reboot_of_the_docker_host_saved_files_are_mended() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("echo one > emptied; echo two > gone; echo three > /opt/torn").await?;
    reboot(&mut server, &sandbox, ": > emptied; rm gone; echo thr > /opt/torn").await?;
    assert_has!(sandbox.run("cat emptied gone /opt/torn").await?, {"output": "one\ntwo\nthree\n", "recoveries": [{"lost": []}]});
    Ok(())
}

#[tokio::test]
async fn after_a_reboot_of_the_docker_host_the_notice_says_what_may_be_missing() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("sleep 900 &").await?;
    reboot(&mut server, &sandbox, "true").await?;
    let notice = &sandbox.run("true").await?["recoveries"][0];
    assert_has!(notice, {"cause": "engine_restart", "method": "restart"});
    assert!(list(notice, "lost").contains(&json!("recent_writes")), "{notice}");
    assert_contains!(text(notice, "message"), "may be missing");
    assert!(!text(notice, "message").contains("kept"), "{notice}");
    Ok(())
}

#[tokio::test]
async fn a_read_only_docker_runtime_gets_its_tmp_back_or_is_told_that_it_was_lost() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({"read_only": true})).await?;
    sandbox.step("echo saved > /tmp/note").await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_HISTORY_ENABLED", false)).await?;
    sandbox.sh("echo draft > /tmp/note").await?;
    sandbox.kill_container().await?;
    let seen = sandbox.run("cat /tmp/note").await?;
    assert_has!(seen, {"output": "saved\n", "recoveries": [{"lost": ["processes", "files_outside_workspace"]}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "In /tmp");
    Ok(())
}
