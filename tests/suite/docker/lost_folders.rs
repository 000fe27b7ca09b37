//! A command that was meant for a folder which went with its container does not run in the workspace.

use lifeboat_tests::{Result, TestServer, assert_has, json, kubernetes};

#[tokio::test]
async fn a_clean_up_of_a_lost_folder_is_refused_even_if_the_shells_state_was_lost_too() -> Result<()> {
    let settings = if kubernetes::selected() { TestServer::builder() } else { TestServer::docker() };
    // The folder is not saved, as when a container goes just after the answer.
    let server = settings.env("LIFEBOAT_HISTORY_ENABLED", false).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("echo precious > main.py").await?;
    for loses_state in [false, true] {
        sandbox.sh("mkdir /tmp/build; cd /tmp/build").await?;
        sandbox.act(json!({"kind": "python", "code": "%cd /tmp/build"})).await?;
        if loses_state {
            sandbox.act(json!({"kind": "exec", "argv": ["rm", "-r", "/.lifeboat/state/shells"]})).await?;
        }
        sandbox.remove_container().await?;
        sandbox.act(json!({"kind": "list"})).await?;
        for clean_up in
            [json!({"kind": "run", "command": "rm -rf ./*"}), json!({"kind": "python", "code": "!rm -rf ./*"})]
        {
            assert_has!(sandbox.act(clean_up).await?, {"status": "failed", "error": {"code": "folder_lost"}, "cwd": "/workspace"});
        }
        assert_eq!(sandbox.sh("cat main.py").await?, "precious");
    }

    sandbox.sh("cd /tmp").await?;
    sandbox.act(json!({"kind": "close_shell"})).await?;
    assert_eq!(sandbox.sh("pwd").await?, "/workspace");
    Ok(())
}

#[tokio::test]
async fn a_clean_up_that_was_queued_behind_a_cut_off_change_of_folder_is_not_run() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.begin(json!({"kind": "run", "command": "touch started; cd /tmp && sleep 600"})).await?;
    let queued = sandbox.begin(json!({"kind": "run", "command": "rm -rf ./*"})).await?;
    sandbox.file_appears("started").await?;
    sandbox.kill_container().await?;
    assert_has!(sandbox.outcome(&queued).await?, {"status": "failed", "attempts": 0, "error": {"code": "folder_lost"}});
    assert_eq!(sandbox.sh("ls").await?, "started");
    Ok(())
}

#[tokio::test]
async fn the_stack_of_folders_and_the_limits_come_back_with_a_shell() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("mkdir 'a b'; cd 'a b'; pushd /usr; pushd /workspace").await?;
    sandbox.sh("ulimit -n 500").await?;
    sandbox.kill_container().await?;
    assert_eq!(sandbox.sh("popd; popd; ulimit -n").await?, "/usr /workspace/a b\n/workspace/a b\n500");
    Ok(())
}
