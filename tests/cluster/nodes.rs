//! Nodes that are lost, full or yet to come, and a cluster with no storage class.

use lifeboat_tests::{
    Context, Result, Sandbox, TestServer, Value, assert_contains, assert_has, eventually, eventually_some, json,
    kubernetes::{Undo, add_second_node, cordon_first_node, create, cut_off_second_node, get, kubectl, labelled},
    list,
    model::{Model, terminal},
    text,
};

use crate::{NODE, settings, start};

async fn with_second_node() -> Result<TestServer> {
    add_second_node(settings()).await?.start().await
}

pub async fn node_of(sandbox: &Sandbox) -> Result<Value> {
    Ok(get(&["pod", &sandbox.container().await?]).await?["spec"]["nodeName"].take())
}

async fn kinds_of(sandbox: &Sandbox) -> Result<Vec<String>> {
    let objects = labelled(&format!("lifeboat.runtime={}", sandbox.runtime_id)).await?;
    Ok(objects.iter().map(|object| text(object, "kind").to_owned()).collect())
}

#[tokio::test]
async fn an_agent_whose_node_is_cut_off_finishes_on_the_other() -> Result<()> {
    let _alone = NODE.write().await;
    let server = with_second_node().await?;
    let steps = ["echo kept | tee inside /outside", "touch begun; sleep 1000", "cat inside /outside >report"];
    let model = Model::start(steps.map(terminal)).await?;
    let cordon = cordon_first_node().await?;
    let sandbox = model.conversation(&server, json!({"runtime": {}})).await?;
    drop(cordon);
    assert_eq!(node_of(&sandbox).await?, "second");
    server.post(&format!("{}/events", sandbox.path), json!({"content": "Report.", "run": true})).await?.ok()?;
    sandbox.file_appears("begun").await?;
    sandbox.saved().await?;

    let cut = cut_off_second_node().await?;
    eventually("the run ends", async || Ok(sandbox.state().await?["execution_status"] == "finished")).await?;
    assert_eq!(node_of(&sandbox).await?, "localhost");
    assert_eq!(sandbox.download("report").await?.text(), "kept\nkept\n");
    assert_contains!(model.heard("tool")[1], "may still be running");
    assert_has!(Value::from(sandbox.logged("recovery").await?), [{"cause": "node_lost", "attempt": 1}]);

    // The old pod does not hold up another recovery, and ends when its node is back.
    sandbox.remove_container().await?;
    assert_has!(sandbox.run("test -e report").await?, {"exit_code": 0, "recoveries": [{"cause": "removed"}]});
    drop(cut);
    let left = ["Pod", "PersistentVolumeClaim", "PersistentVolumeClaim", "NetworkPolicy"];
    eventually("the old pod ends", async || Ok(kinds_of(&sandbox).await? == left)).await?;
    server.delete(&sandbox.path).await?.ok()?;
    assert_eq!(kinds_of(&sandbox).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn no_runtime_saves_a_list_of_its_image_because_another_node_had_the_image_first() -> Result<()> {
    let _alone = NODE.write().await;
    let server = with_second_node().await?;
    let close_second = Undo::after("kubectl cordon second", "kubectl uncordon second").await?;
    let on_first = server.runtime(json!({})).await?;
    drop(close_second);
    let _cordon = cordon_first_node().await?;
    for sandbox in [on_first, server.runtime(json!({})).await?] {
        sandbox.step("touch note").await?;
        let bytes = sandbox.runtime().await?["history_bytes"].as_u64().context("no size")?;
        assert!(bytes < 50_000, "{bytes} bytes on {}", node_of(&sandbox).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_drain_moves_a_runtime_off_a_volume_that_only_its_node_has() -> Result<()> {
    let _alone = NODE.write().await;
    let server = with_second_node().await?;
    let close_second = Undo::after("kubectl cordon second", "kubectl uncordon second").await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step("echo kept >inside").await?;
    let claim = get(&["persistentvolumeclaim", &format!("lifeboat-{}", sandbox.id)]).await?;
    let own_node =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["localhost"]}]});
    let patch = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [own_node]}}}}).to_string();
    kubectl(&["patch", "persistentvolume", text(&claim["spec"], "volumeName"), "--patch", &patch]).await?;
    drop(close_second);

    let _cordon = cordon_first_node().await?;
    let selector = format!("--pod-selector=lifeboat.runtime={}", sandbox.id);
    kubectl(&["drain", "localhost", "--force", "--delete-emptydir-data", &selector]).await?;
    assert_has!(sandbox.run("cat inside").await?, {"output": "kept\n", "recoveries": [{"lost": []}]});
    assert_eq!(node_of(&sandbox).await?, "second");
    Ok(())
}

#[tokio::test]
async fn no_free_node_uses_up_no_attempt_and_a_pod_waits_for_the_node_that_an_autoscaler_adds() -> Result<()> {
    let _alone = NODE.write().await;
    let server = settings().env("LIFEBOAT_KUBERNETES_SCHEDULE_SECONDS", 4).start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("touch kept").await?;
    let mut seen = vec![sandbox.container().await?];
    let cordon = cordon_first_node().await?;
    sandbox.remove_container().await?;
    let selector = format!("--selector=lifeboat.runtime={}", sandbox.runtime_id);
    for _ in 0..4 {
        let next = eventually_some("another pod is tried", async || {
            let pods = get(&["pods", &selector]).await?;
            let mut names = list(&pods, "items").iter().map(|pod| text(&pod["metadata"], "name").to_owned());
            Ok(names.find(|name| !seen.contains(name)))
        });
        let next = next.await?;
        seen.push(next);
    }
    let pod = seen.last().context("no pod")?;
    let about = json!({"kind": "Pod", "name": pod, "namespace": "lifeboat-sandboxes"});
    let metadata = json!({"name": format!("{pod}-scaling")});
    create(&json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about, "reason": "TriggeredScaleUp"}))
        .await?;
    // Twice as long as it would have waited otherwise.
    tokio::time::sleep(std::time::Duration::from_secs(8)).await;
    drop(cordon);
    sandbox.runtime_becomes(json!({"status": "ready", "container_id": pod})).await?;
    sandbox.sh("test -e kept").await?;
    assert_has!(Value::from(sandbox.logged("recovery").await?), [{"attempt": 1}]);
    Ok(())
}

#[tokio::test]
async fn with_no_storage_class_the_history_keeps_the_files() -> Result<()> {
    let _alone = NODE.write().await;
    let mark = "kubectl annotate --overwrite storageclass folders storageclass.kubernetes.io/is-default-class=false";
    let undo = "kubectl annotate --overwrite storageclass folders storageclass.kubernetes.io/is-default-class=true";
    let _no_class = Undo::after(mark, undo).await?;
    let server = settings().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("mkdir deck; cd deck; export NOTE=kept; echo file >inside").await?;
    assert_eq!(kinds_of(&sandbox).await?, ["Pod", "NetworkPolicy"]);
    sandbox.remove_container().await?;
    sandbox.runtime_becomes(json!({"recoveries": 1})).await?;
    assert_has!(sandbox.run("echo $NOTE $(cat inside)").await?, {"output": "kept file\n", "recoveries": [{"lost": []}]});

    let forgetful = settings().env("LIFEBOAT_HISTORY_ENABLED", false).start().await?;
    assert_contains!(forgetful.post("/api/runtimes", json!({})).await?.problem(501, "unsupported")?, "history");
    Ok(())
}

#[tokio::test]
async fn a_pod_has_the_annotations_tolerations_and_priority_of_the_settings() -> Result<()> {
    let configured = settings()
        .env("LIFEBOAT_KUBERNETES_ANNOTATIONS", "example.com/owner=a=b")
        .env("LIFEBOAT_KUBERNETES_TOLERATIONS", "pool=sandboxes:NoExecute, spot")
        .env("LIFEBOAT_KUBERNETES_PRIORITY_CLASS", "low");
    let (server, _node) = start(configured).await?;
    kubectl(&["create", "priorityclass", "low", "--value=-5"]).await?;
    let pod = get(&["pod", &server.runtime(json!({})).await?.container().await?]).await?;
    assert_has!(pod, {"metadata": {"annotations": {"example.com/owner": "a=b"}}, "spec": {"priority": -5}});
    assert_has!(json!(list(&pod["spec"], "tolerations")[..2]), [
        {"key": "pool", "operator": "Equal", "value": "sandboxes", "effect": "NoExecute"},
        {"key": "spot", "operator": "Exists"},
    ]);
    Ok(())
}
