//! Any Linux image works with nothing installed in it, within its limits.

use lifeboat_tests::{
    Replied, Result, TestServer, assert_contains, assert_has,
    docker::{self, BUSYBOX, NONROOT},
    json,
};
use reqwest::Method;

#[tokio::test]
async fn an_images_user_directory_variables_and_volumes_apply() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({"image": NONROOT, "persist": ["/cache"]})).await?;
    assert_eq!(
        sandbox.sh("echo $(id -un) $PWD $HOME $GREETING; cat hello.txt").await?,
        "agent /app /home/agent ahoy\nfrom the image"
    );
    sandbox.act(json!({"kind": "write", "path": "written", "content": ""})).await?;
    sandbox.upload("uploaded", "").await?;
    assert_eq!(sandbox.sh("stat -c %U written uploaded").await?, "agent\nagent");

    assert_has!(sandbox.act(json!({"kind": "read", "path": "/etc/shadow"})).await?, {"error": {"code": "permission_denied"}});
    sandbox.download("/etc/shadow").await?.problem(403, "permission_denied")?;
    sandbox.transfer(Method::GET, "files", "/etc/shadow").query(&[("user", "root")]).reply().await?.expect(200)?;
    assert_has!(sandbox.act(json!({"kind": "exec", "argv": ["id", "-u"], "user": "root"})).await?, {"stdout": "0\n"});

    // An emptied kept path must not be filled from the image again.
    sandbox.sh("rm /app/*; touch /data/a /cache/b /workspace/c").await?;
    sandbox.remove_container().await?;
    assert_eq!(sandbox.sh("find /app /data /cache /workspace -type f").await?, "/data/a\n/cache/b\n/workspace/c");
    Ok(())
}

#[tokio::test]
async fn a_read_only_busybox_with_no_network_works_and_recovers() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox =
        server.runtime(json!({"image": BUSYBOX, "read_only": true, "network": "none", "user": "nobody"})).await?;
    assert_eq!(sandbox.sh("id -un; ls /sys/class/net | cat; touch /tmp/a kept").await?, "nobody\nlo");
    let cell = sandbox.act(json!({"kind": "python", "code": "1"})).await?;
    assert_has!(cell, {"status": "failed", "error": {"code": "python_unavailable"}});
    let write = json!({"kind": "exec", "argv": ["touch", "/etc/new"], "user": "root"});
    assert_contains!(sandbox.act(write).await?.to_string(), "Read-only");
    sandbox.remove_container().await?;
    assert_eq!(sandbox.sh("ls").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn the_defaults_are_safe() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let container = docker::inspect(&sandbox.container().await?).await?;
    assert_has!(container, {
        "HostConfig": {"Privileged": false, "SecurityOpt": ["no-new-privileges"]},
        "Config": {"Labels": {"lifeboat.runtime": sandbox.id, "lifeboat.instance": server.instance}},
    });
    assert!(container["HostConfig"]["PidsLimit"].as_i64() > Some(0));
    assert!(lifeboat_tests::list(&container, "Mounts").iter().all(|mount| mount["Type"] == "volume"));
    assert!(!container.to_string().contains(&server.key) && !sandbox.sh("env").await?.contains(&server.key));
    Ok(())
}

#[tokio::test]
async fn a_child_past_the_memory_limit_is_killed_alone() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.runtime(json!({"memory_mb": 64, "cpus": 0.5, "pids": 50})).await?;
    let limits = &docker::inspect(&sandbox.container().await?).await?["HostConfig"];
    assert_has!(*limits, {"Memory": 64 << 20, "NanoCpus": 500_000_000, "PidsLimit": 50});
    let hog = sandbox.run("KEPT=yes; python3 -c 'b\"x\" * (256 << 20)'").await?;
    assert_has!(hog, {"status": "completed", "exit_code": 137, "oom_killed": true, "recoveries": []});
    assert_has!(sandbox.run("echo $KEPT; sh -c 'kill -9 $$' 2>/dev/null").await?, {"exit_code": 137, "oom_killed": null});

    // The engine's own flag now says "out of memory" whatever ends the container.
    sandbox.kill_container().await?;
    assert_has!(sandbox.run("echo $KEPT").await?, {"output": "yes\n", "recoveries": [{"cause": "killed"}]});
    Ok(())
}

#[tokio::test]
async fn a_runtime_that_cannot_be_made_names_the_cause_and_leaves_nothing() -> Result<()> {
    let proxy = lifeboat_tests::EngineProxy::start().await?;
    proxy.refuse("fromImage=", 404, 2);
    let server = TestServer::docker().env("DOCKER_HOST", proxy.host()).start().await?;
    let missing = server.post("/api/runtimes", json!({"image": "lifeboat-test/absent:1"})).await?;
    assert_contains!(missing.problem(422, "image_unavailable")?, "lifeboat-test/absent:1");
    assert_has!(missing.json(), {"retryable": false});
    assert_eq!(proxy.refusals_left(), 1, "a permanent failure is not tried again");

    for (spec, named) in
        [(json!({"user": "stowaway"}), "stowaway"), (json!({"runtime_class": "unheard-of"}), "unheard-of")]
    {
        let refused = server.post("/api/runtimes", spec).await?;
        assert!((400..500).contains(&refused.status), "{refused:?}");
        assert_contains!(refused.text(), named);
    }
    assert_eq!(docker::labelled(&format!("lifeboat.instance={}", server.instance))?, [""; 0]);
    Ok(())
}
