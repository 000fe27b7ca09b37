//! Every file of a container comes back as it was, and a notice names only what did not.

use lifeboat_tests::{Result, Sandbox, TestServer, assert_contains, assert_has, docker::NONROOT, json, text};

const WORK: &str = r#"set -e
mkdir -p /srv/app/empty; cd /srv/app
echo one > plain; ln plain twin; ln -s loop loop; mkfifo queue; echo x > $'any\xff\n$bytes'; touch /workspace/.wh.app
install -m 4750 -o 12 -g 34 /bin/true tool; touch -d '1960-02-03 04:05:06.789' plain; chmod 0 empty
python3 -c "import os; os.setxattr('plain', 'user.mark', b'7'); os.setxattr('/workspace', 'user.mark', b'8')"
truncate -s 10G holes; echo end >> holes; mkdir -p /workspace/$(printf 'deep/%.0s' {1..300})
echo '# changed' >> /etc/profile; rm /usr/bin/tac; mv /usr/share/git-core /srv/git-core
rm -r /usr/share/doc; echo file > /usr/share/doc; echo shared > /dev/shm/note; echo '10.0.0.1 orders.test' >> /etc/hosts"#;
const FACTS: &str = r#"cd /; find srv workspace usr/share/doc ! -type d -printf '%p %y %m %U:%G %n %s %l %T@\n' -o -printf '%p %m %U:%G\n' | sort | cat -v
find srv etc/profile -type f -size -9M -exec md5sum {} + | sort | cat -v; tail -c 4 srv/app/holes; du -m srv/app/holes
ls -d usr/bin/tac usr/share/git-core 2>&1; cat dev/shm/note; grep orders etc/hosts
python3 -c "import os; print(os.getxattr('/srv/app/twin', 'user.mark'), os.getxattr('/workspace', 'user.mark'))""#;

async fn bash(sandbox: &Sandbox, script: &str) -> Result<lifeboat_tests::Value> {
    let observation = sandbox.act(json!({"kind": "exec", "argv": ["bash", "-c", script]})).await?;
    assert_has!(observation, {"exit_code": 0});
    sandbox.saved().await.map(|()| observation)
}

#[tokio::test]
async fn every_kind_of_file_outlives_a_removal_a_wiped_engine_a_fork_and_a_rewind() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let untouched =
        bash(&sandbox, "md5sum /etc/profile /usr/bin/tac; find /srv /usr/share/{doc,git-core} | sort").await?;
    let worked = bash(&sandbox, WORK).await?;
    let facts = bash(&sandbox, FACTS).await?["stdout"].clone();

    sandbox.remove_container().await?;
    assert_has!(bash(&sandbox, FACTS).await?, {"stdout": facts, "recoveries": [{"lost": []}]});
    server.wipe_engine().await?;
    let seen = bash(&sandbox, FACTS).await?;
    assert_has!(seen, {"stdout": facts, "recoveries": [{"lost": []}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "Nothing was lost.");

    sandbox.rewind(json!({"action_id": untouched["action_id"]})).await?.ok()?;
    let again = bash(&sandbox, "md5sum /etc/profile /usr/bin/tac; find /srv /usr/share/{doc,git-core} | sort").await?;
    assert_eq!(again["stdout"], untouched["stdout"]);
    let fork =
        server.runtime(json!({"from": {"runtime_id": sandbox.runtime_id, "action_id": worked["action_id"]}})).await?;
    assert_has!(bash(&fork, FACTS).await?, {"stdout": facts, "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_notice_names_the_processes_that_were_lost_with_their_folders() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("cd /srv; setsid sleep 4321 & until pgrep -x sleep; do :; done").await?;
    sandbox.kill_container().await?;
    let notice = &sandbox.run("true").await?["recoveries"][0];
    assert_has!(notice, {"lost": ["processes"]});
    assert_contains!(text(notice, "message"), "`sleep 4321` in /srv");
    Ok(())
}

#[tokio::test]
async fn a_notice_names_the_actions_whose_changes_were_not_saved_and_no_others() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("touch /opt/early").await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_HISTORY_ENABLED", false)).await?;
    sandbox.act(json!({"kind": "write", "path": "/opt/late", "content": ""})).await?;
    sandbox.act(json!({"kind": "read", "path": "/etc/hostname"})).await?;
    server.restart().await?;
    assert_has!(sandbox.runtime().await?, {"unsaved_actions": 1});
    sandbox.remove_container().await?;
    let seen = sandbox.run("ls /opt").await?;
    assert_has!(seen, {"output": "early\n", "recoveries": [{"lost": ["files_outside_workspace"]}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "may be lost: write `/opt/late`.");
    Ok(())
}

#[tokio::test]
async fn a_conversations_own_folder_is_safe_from_the_moment_of_the_answer() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let runtime = server.runtime(json!({})).await?;
    let request = json!({"runtime_id": runtime.id, "workspace": {"working_dir": "/project"}});
    let sandbox = server.conversation_from(request).await?;
    let container = sandbox.container().await?;
    sandbox.sh("head -c 30M /dev/urandom > big; md5sum big > sum").await?;
    lifeboat_tests::docker::docker(&["rm", "--force", &container]).await?;
    assert_eq!(sandbox.sh("md5sum -c sum").await?, "big: OK");
    Ok(())
}

#[tokio::test]
async fn a_working_directory_that_is_not_kept_is_no_mount_and_still_comes_back() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    assert_eq!(server.runtime(json!({"keep_working_dir": false})).await?.sh("pwd").await?, "/");
    let sandbox = server.runtime(json!({"image": NONROOT, "keep_working_dir": false})).await?;
    sandbox.step("! grep ' /app ' /proc/mounts && echo more >> hello.txt && echo data > /data/note").await?;
    server.wipe_engine().await?;
    assert_eq!(
        sandbox.sh("cat hello.txt /data/note; stat -c %U hello.txt").await?,
        "from the image\nmore\ndata\nagent"
    );
    Ok(())
}

#[tokio::test]
async fn a_file_that_never_stops_changing_is_saved_and_said_to_be_inexact() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({"cpus": 0.5})).await?;
    let churn = "while :; do head -c 4M /dev/urandom 1<> /opt/churn; done";
    sandbox.step(&format!("echo steady > /opt/note; {churn} & until [ -s /opt/churn ]; do :; done")).await?;
    sandbox.remove_container().await?;
    let seen = sandbox.run("cat /opt/note; test -s /opt/churn").await?;
    assert_has!(seen, {"output": "steady\n", "exit_code": 0, "recoveries": [{"lost": ["processes"]}]});
    assert!(!text(&seen["recoveries"][0], "message").contains("All files are kept."), "{seen}");
    Ok(())
}

#[tokio::test]
async fn a_rewind_follows_no_link_that_a_command_has_put_in_its_way() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let outside = tempfile::tempdir()?;
    std::fs::write(outside.path().join("theirs"), "theirs")?;
    let sandbox = server.runtime(json!({})).await?;
    let action = sandbox.step("mkdir folder; echo ours > folder/ours; echo ours > file").await?;
    sandbox
        .step(&format!("rm -r folder file; ln -s {0} folder; ln -s {0}/theirs file", outside.path().display()))
        .await?;
    sandbox.rewind(json!({"action_id": action})).await?.ok()?;
    assert_eq!(sandbox.sh("cat folder/* file").await?, "ours\nours");
    assert_eq!(outside.path().read_dir()?.count(), 1);
    assert_eq!(std::fs::read_to_string(outside.path().join("theirs"))?, "theirs");
    Ok(())
}

#[tokio::test]
async fn what_a_cells_thread_or_a_mapping_in_memory_wrote_is_saved() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step("printf 0000 > /dev/shm/mapped").await?;
    sandbox.step("true").await?;
    let through_memory =
        "import mmap; f = open('/dev/shm/mapped', 'r+b'); m = mmap.mmap(f.fileno(), 4); m[:1]; m[:2] = b'v2'";
    sandbox.step(&format!("python3 -c \"{through_memory}\"")).await?;
    let thread = "import os, threading, time\n\
                  def work():\n    while not os.path.exists('/tmp/go'): time.sleep(0.05)\n    open('/opt/late', 'w').write('late')\n\
                  threading.Thread(target=work).start()";
    sandbox.act(json!({"kind": "python", "code": thread})).await?;
    sandbox.saved().await?;
    lifeboat_tests::docker::docker(&["exec", &sandbox.container().await?, "touch", "/tmp/go"]).await?;
    let patch = format!("{}/patch?path=/opt", sandbox.path);
    lifeboat_tests::eventually("the thread's file is saved", async || {
        Ok(server.get(&patch).await?.text().contains("+late"))
    })
    .await?;
    sandbox.remove_container().await?;
    assert_eq!(sandbox.sh("cat /dev/shm/mapped /opt/late").await?, "v200late");
    Ok(())
}
