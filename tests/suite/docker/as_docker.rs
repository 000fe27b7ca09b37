//! Runtimes that are to be as `docker run` makes them.

use lifeboat_tests::{
    Result, Sandbox, TestServer, Value, assert_contains, assert_has,
    docker::{self, BUSYBOX, DEBIAN},
    eventually, json, text,
};

fn running(script: &str) -> Value {
    json!({"image": BUSYBOX, "as_docker": true, "container": {"command": ["sh", "-c", script]}})
}

async fn count_becomes(sandbox: &Sandbox, count: usize) -> Result<()> {
    eventually(
        "the entrypoint has run",
        async || Ok(sandbox.download("/starts").await?.text().lines().count() == count),
    )
    .await
}

#[tokio::test]
async fn an_entrypoint_runs_again_in_a_fork_and_after_a_fault_which_is_a_loss() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let sandbox = server.runtime(running("echo start >> /starts; exec sleep 600")).await?;
    count_becomes(&sandbox, 1).await?;
    server.restart().await?;
    assert_has!(sandbox.run("cat /starts").await?, {"output": "start\n", "recoveries": []});

    let fork = server.runtime(json!({"from": {"runtime_id": sandbox.runtime().await?["id"]}})).await?;
    count_becomes(&fork, 2).await?;
    sandbox.kill_container().await?;
    let seen = sandbox.run("true").await?;
    assert_has!(seen, {"recoveries": [{"lost": ["processes"]}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "The entrypoint may have undone earlier work");
    count_becomes(&sandbox, 2).await
}

#[tokio::test]
async fn an_entrypoint_that_has_finished_or_only_waits_is_not_run_again() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let finished = server.runtime(running("echo start >> /starts")).await?;
    let waiting = server.runtime(running("sleep infinity")).await?;
    finished.act(json!({"kind": "job_wait", "job": "entrypoint"})).await?;
    for sandbox in [&finished, &waiting] {
        sandbox.step("touch /marked").await?;
    }
    server.wipe_engine().await?;
    assert_has!(finished.run("cat /starts").await?, {"output": "start\n", "recoveries": [{"lost": []}]});
    assert_has!(waiting.run("ls /marked").await?, {"exit_code": 0, "recoveries": [{"lost": []}]});
    Ok(())
}

#[tokio::test]
async fn a_failing_entrypoint_is_started_again_by_its_policy_or_fails_the_creation() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let mut spec = running("echo start >> /starts; echo no database >&2; exit 3");
    spec["container"]["health_check"] = json!({"test": ["CMD-SHELL", "test $(wc -l < /starts) = 3"]});
    let detail = server.post("/api/runtimes", spec.clone()).await?.problem(422, "service_failed")?;
    assert_contains!(detail, "exit code 3: no database");
    assert_eq!(server.items("/api/runtimes").await?.len(), 0);

    spec["container"]["restart"] = json!({"on_failure": 2});
    count_becomes(&server.runtime(spec).await?, 3).await
}

#[tokio::test]
async fn no_mount_limit_or_variable_is_added_and_set_id_programs_work() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let install = json!({"kind": "exec", "user": "root", "argv": ["install", "-m4755", "/usr/bin/id", "/tmp/id"]});
    let look = "echo $(/tmp/id -u) $PWD ${USER-nobody knows} $(ls -d /workspace)";
    for (spec, expected) in [
        (json!({"as_docker": true}), "0 / nobody knows\n"),
        (json!({"sudo": true}), "0 /workspace nobody /workspace\n"),
        (json!({}), "65534 /workspace nobody /workspace\n"),
    ] {
        let mut whole = json!({"image": DEBIAN, "user": "nobody"});
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let sandbox = server.runtime(whole).await?;
        sandbox.act(install.clone()).await?;
        assert_has!(sandbox.act(json!({"kind": "exec", "argv": ["sh", "-c", look]})).await?, {"stdout": expected});
        let limit =
            docker::docker(&["inspect", "--format", "{{json .HostConfig.PidsLimit}}", &sandbox.container().await?])
                .await?;
        assert_eq!(limit, if spec["as_docker"] == true { "null" } else { "2048" });
    }
    Ok(())
}

#[tokio::test]
async fn dockers_options_apply_and_a_folder_in_memory_is_restored() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let container = json!({"hostname": "deck", "shm_bytes": 8 << 20, "tmpfs": {"/fast": "size=4m"}, "cap_drop": ["chown"],
        "extra_hosts": ["orders.test:192.0.2.7"], "dns": ["192.0.2.1"], "ulimits": {"nofile": {"soft": 99, "hard": 999}}});
    let sandbox = server.runtime(json!({"image": BUSYBOX, "as_docker": true, "container": container})).await?;
    sandbox.step("echo kept > /fast/note").await?;
    sandbox.remove_container().await?;
    let look = "echo $(hostname) $(df /dev/shm /fast | awk 'NR>1 {print $2}') $(ulimit -n) $(cat /fast/note) \
                $(grep -c orders.test /etc/hosts) $(chown 1 /fast/note 2>/dev/null || echo refused)";
    let seen = sandbox.run(look).await?;
    assert_has!(seen, {"output": "deck 8192 4096 99 kept 1 refused\n", "recoveries": [{"lost": []}]});
    Ok(())
}

#[tokio::test]
async fn privileges_are_refused_by_name_until_the_settings_allow_them() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("note"), "from the host")?;
    let mount = |source: &str| json!({"host_mounts": [{"source": source, "path": "/host", "read_only": true}]});
    let allowed = folder.path().to_string_lossy().into_owned();
    let spec = |container: Value| json!({"image": BUSYBOX, "as_docker": true, "container": container});
    for (container, setting) in [
        (json!({"cap_add": ["NET_ADMIN"]}), "capabilities"),
        (json!({"privileged": true}), "privileged"),
        (json!({"gpus": [{}]}), "gpus"),
        (json!({"security_opt": ["seccomp=unconfined"]}), "unconfined"),
        (json!({"devices": [{"source": "/dev/zero", "path": "/dev/own", "permissions": "r"}]}), "devices"),
        (mount(&allowed), "host_paths"),
    ] {
        let detail = server.post("/api/runtimes", spec(container)).await?.problem(501, "unsupported")?;
        assert_contains!(detail, &format!("[privileges] {setting}"));
    }

    let settings =
        format!("[privileges]\nhost_paths = [{allowed:?}]\ncapabilities = ['net_admin']\ndevices = ['/dev/zero']");
    let server = TestServer::docker().config(settings).start().await?;
    server.post("/api/runtimes", spec(mount(&format!("{allowed}-other")))).await?.problem(501, "unsupported")?;
    let mut container = mount(&allowed);
    container["cap_add"] = json!(["CAP_NET_ADMIN"]);
    container["devices"] = json!([{"source": "/dev/zero", "path": "/dev/own", "permissions": "r"}]);
    let sandbox = server.runtime(spec(container)).await?;
    let look =
        "ip link set lo mtu 1400 && head -c3 /dev/own | wc -c && cat /host/note && ! touch /host/new 2>/dev/null";
    assert_eq!(sandbox.sh(look).await?, "3\nfrom the host");
    Ok(())
}

#[tokio::test]
async fn a_process_can_outlive_its_timeout_and_leaves_no_output_behind() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({"image": BUSYBOX, "as_docker": true})).await?;
    let script = "until test -e /go; do sleep 0.05; done; echo later; touch /done";
    let slow = json!({"kind": "exec", "argv": ["sh", "-c", script], "timeout": 0.1, "on_timeout": "keep"});
    assert_has!(sandbox.act(slow).await?, {"status": "running"});
    sandbox.upload("/go", "").await?;
    sandbox.file_appears("/done").await?;

    let grader = json!({"kind": "exec", "argv": ["sh", "-c", "yes answer$((6 * 7)) | head -n 99999"]});
    let seen = sandbox.act(grader).await?;
    assert!(seen["truncated"] == true && seen["log_path"].is_null(), "{}", seen["log_path"]);
    let search = json!({"kind": "exec", "argv": ["grep", "-rl", "answer4[2]", "/.lifeboat/state"]});
    assert_has!(sandbox.act(search).await?, {"stdout": ""});
    Ok(())
}
