//! What a runtime is made of, and what is refused.

use lifeboat_tests::{
    Result, Value, assert_contains, assert_has,
    docker::{BUSYBOX, NONROOT},
    eventually, json,
    kubernetes::{get, kubectl, labelled},
    text,
};

use crate::{settings, start};

#[tokio::test]
async fn the_images_user_directory_variables_and_volumes_apply() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({"image": NONROOT, "persist": ["/opt/$(PATH) $$", "/usr/local"]})).await?;
    let facts = sandbox.sh("echo $(id -un) $PWD $GREETING $HOME; cat hello.txt; stat -c %U /opt/* /usr/local").await?;
    assert_eq!(facts, "agent /app ahoy /home/agent\nfrom the image\nagent\nroot");
    sandbox.sh("rm hello.txt; touch /data/a /workspace/b '/opt/$(PATH) $$/c'").await?;
    sandbox.remove_container().await?;
    assert_eq!(
        sandbox.sh("find /app /data /workspace /opt -type f").await?,
        "/data/a\n/workspace/b\n/opt/$(PATH) $$/c"
    );
    assert_contains!(text(&sandbox.run("ls /.lifeboat/run").await?, "output"), "Permission denied");
    assert_contains!(text(&sandbox.run("touch /.lifeboat/bin/x").await?, "output"), "Read-only");
    Ok(())
}

#[tokio::test]
async fn a_pod_has_its_limits_and_no_credentials_and_goes_with_its_runtime() -> Result<()> {
    let configured = settings()
        .env("LIFEBOAT_KUBERNETES_NODE_SELECTOR", "kubernetes.io/os=linux")
        .env("LIFEBOAT_KUBERNETES_IMAGE_PULL_SECRETS", "one, two");
    let (server, _node) = start(configured).await?;
    let spec = json!({"image": BUSYBOX, "memory_mb": 128, "cpus": 0.25, "network": "none", "read_only": true,
                      "env": {"PHRASE": "not in the pod"}});
    let sandbox = server.runtime(spec).await?;
    let facts = "echo $PHRASE; grep -c serviceaccount /proc/mounts; grep NoNewPrivs /proc/self/status; \
                 touch /tmp/a b && ! touch /c 2>/dev/null";
    assert_eq!(sandbox.sh(facts).await?, "not in the pod\n0\nNoNewPrivs:\t1");

    let label = format!("lifeboat.runtime={}", sandbox.id);
    let objects = Value::from(labelled(&label).await?);
    let labels = json!({"lifeboat.instance": server.instance, "lifeboat.runtime": sandbox.id});
    assert_has!(objects, [
        {"kind": "Pod", "metadata": {"name": sandbox.container().await?, "labels": labels}, "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "imagePullSecrets": [{"name": "one"}, {"name": "two"}],
            "containers": [{"resources": {"limits": {"cpu": "250m", "memory": "128Mi"}}}],
        }},
        {"kind": "PersistentVolumeClaim", "spec": {"accessModes": ["ReadWriteOnce"]}},
        {"kind": "NetworkPolicy"},
    ]);
    assert_eq!(
        objects[2]["spec"],
        json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress", "Egress"]})
    );
    assert!(!objects.to_string().contains("not in the pod"));

    server.delete(&sandbox.path).await?.ok()?;
    assert_eq!(labelled(&label).await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_start_gives_the_reason_and_leaves_nothing() -> Result<()> {
    let (server, _node) = start(
        settings()
            .env("LIFEBOAT_KUBERNETES_IMAGE_PULL_POLICY", "IfNotPresent")
            .env("LIFEBOAT_KUBERNETES_SCHEDULE_SECONDS", 5),
    )
    .await?;
    for (spec, status, code, reason) in [
        (json!({"memory_mb": 16_000_000}), 503, "engine_unavailable", "Insufficient memory"),
        (json!({"image": "127.0.0.1:1/absent", "network": "none"}), 422, "image_unavailable", "127.0.0.1:1/absent"),
        (json!({"image": "localhost/pause"}), 422, "engine_refused", "guest_image"),
        (json!({"runtime_class": "absent"}), 422, "engine_refused", "RuntimeClass \"absent\" not found"),
        (json!({"persist": ["/etc/passwd"]}), 422, "engine_refused", "cannot keep /etc/passwd"),
        (json!({"pids": 100}), 501, "unsupported", "pids"),
    ] {
        assert_contains!(server.post("/api/runtimes", spec).await?.problem(status, code)?, reason);
    }
    assert_eq!(labelled(&format!("lifeboat.instance={}", server.instance)).await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn a_migration_and_a_fork_keep_every_file_and_one_that_is_refused_changes_nothing() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.sh("touch kept /outside").await?;
    let route = |name| format!("{}/{name}", sandbox.path);
    let checkpoint = server.post(&route("checkpoints"), json!({})).await?.ok()?;
    server.runtime(json!({"checkpoint": checkpoint["id"]})).await?.sh("test -e kept -a -e /outside").await?;
    server.post(&route("migrate"), json!({"pids": 100})).await?.problem(501, "unsupported")?;
    server.post(&route("migrate"), json!({"runtime_class": "absent"})).await?.problem(422, "engine_refused")?;
    assert_has!(sandbox.run("ls /outside").await?, {"exit_code": 0, "recoveries": []});

    server.post(&route("migrate"), json!({"memory_mb": 200})).await?.ok()?;
    let pod = get(&["pod", &sandbox.container().await?]).await?;
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "200Mi");
    assert_has!(sandbox.run("test -e kept -a -e /outside").await?, {
        "exit_code": 0,
        "recoveries": [{"cause": "requested", "method": "migrate", "lost": []}],
    });
    Ok(())
}

#[tokio::test]
async fn an_idle_runtime_gives_up_its_pod_and_wakes_in_another() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({"idle_seconds": 2})).await?;
    sandbox.sh("touch kept").await?;
    sandbox.runtime_becomes(json!({"status": "stopped"})).await?;
    let objects = Value::from(labelled(&format!("lifeboat.runtime={}", sandbox.id)).await?);
    assert_has!(objects, [{"kind": "PersistentVolumeClaim"}, {"kind": "NetworkPolicy", "spec": {"policyTypes": ["Ingress"]}}]);
    assert_has!(sandbox.run("test -e kept").await?, {
        "exit_code": 0,
        "recoveries": [{"cause": "requested", "lost": []}],
    });
    Ok(())
}

#[tokio::test]
async fn a_spare_pod_becomes_its_takers_runtime_and_one_that_was_deleted_is_not_handed_out() -> Result<()> {
    let (server, _node) = start(settings().env("LIFEBOAT_POOL_SIZE", 1)).await?;
    let is_full = async || Ok(server.get("/api/pool").await?.ok()?["ready"] == 1);
    let selector = format!("--selector=lifeboat.instance={}", server.instance);
    let only_pod =
        async || anyhow::Ok(text(&get(&["pods", &selector]).await?["items"][0]["metadata"], "name").to_owned());
    eventually("the pool is full", is_full).await?;
    let spare = only_pod().await?;
    let taken = server.runtime(json!({"env": {"SHIP": "ark"}})).await?;
    assert_eq!([taken.container().await?, taken.sh("echo $SHIP").await?], [spare, "ark".into()]);
    server.delete(&taken.path).await?.ok()?;

    eventually("the pool is full again", is_full).await?;
    kubectl(&["delete", "pod", &only_pod().await?]).await?;
    assert_has!(server.runtime(json!({})).await?.run("true").await?, {"exit_code": 0, "recoveries": []});
    Ok(())
}
