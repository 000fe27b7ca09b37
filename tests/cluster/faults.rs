//! A pod may end at any moment, in any way.

use lifeboat_tests::{
    Context, Result, Sandbox, Value, assert_has, eventually, json,
    kubernetes::{get, kubectl, labelled, signal_guest},
    output, text,
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::{NODE, settings, start};

const LOST: [&str; 2] = ["processes", "files_outside_workspace"];

/// Strikes the pod while a command runs, and checks all that is promised afterwards.
async fn survives(cause: &str, strike: impl AsyncFnOnce(&str) -> Result<()>) -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.conversation(json!({})).await?;
    let (pod, action) = begin_work(&sandbox).await?;
    strike(&pod).await?;
    check_recovery(&sandbox, &action, cause).await
}

/// The pod's name, and the location of an action that never ends.
async fn begin_work(sandbox: &Sandbox) -> Result<(String, String)> {
    sandbox.step("export NOTE=remembered; touch /outside").await?;
    let action = sandbox.begin(json!({"kind": "run", "command": "echo once >> runs; sleep 1000"})).await?;
    sandbox.file_appears("runs").await?;
    Ok((sandbox.container().await?, action))
}

async fn check_recovery(sandbox: &Sandbox, action: &str, cause: &str) -> Result<()> {
    assert_has!(sandbox.outcome(action).await?, {
        "status": "interrupted", "attempts": 1, "recoveries": [{"cause": cause, "method": "migrate", "lost": LOST}],
    });
    assert_eq!(sandbox.sh("test -e /outside && echo $NOTE $(cat runs)").await?, "remembered once");
    assert_has!(Value::from(sandbox.logged("recovery").await?), [{"cause": cause, "attempt": 1}]);
    let objects = Value::from(labelled(&format!("lifeboat.runtime={}", sandbox.runtime_id)).await?);
    assert_has!(objects, [{"metadata": {"name": sandbox.container().await?}}, {"kind": "PersistentVolumeClaim"}, {"kind": "NetworkPolicy"}]);
    Ok(())
}

async fn delete_by_force(pod: &str) -> Result<()> {
    kubectl(&["delete", "pod", pod, "--force", "--grace-period=0"]).await.map(drop)
}

#[tokio::test]
async fn a_deleted_pod_is_replaced() -> Result<()> {
    survives("removed", async |pod| kubectl(&["delete", "pod", pod]).await.map(drop)).await
}

#[tokio::test]
async fn a_pod_that_is_deleted_by_force_is_replaced() -> Result<()> {
    survives("removed", delete_by_force).await
}

#[tokio::test]
async fn an_evicted_pod_is_replaced() -> Result<()> {
    survives("removed", async |pod| {
        let body = tempfile::NamedTempFile::new()?;
        std::fs::write(
            &body,
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}).to_string(),
        )?;
        let route = format!("/api/v1/namespaces/lifeboat-sandboxes/pods/{pod}/eviction");
        kubectl(&["create", "--raw", &route, "--filename", &body.path().to_string_lossy()]).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_killed_pod_is_replaced() -> Result<()> {
    survives("killed", async |pod| signal_guest(pod, "KILL").await).await
}

#[tokio::test]
async fn a_pod_with_a_hung_guest_is_replaced() -> Result<()> {
    survives("unresponsive", async |pod| signal_guest(pod, "STOP").await).await
}

#[tokio::test]
async fn a_pod_that_runs_out_of_memory_is_replaced() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({"memory_mb": 48})).await?;
    // Memory that no process holds, so that killing the writer frees none, and the guest is the kernel's first choice.
    let hoard = "echo 1000 > /proc/1/oom_score_adj; cat /dev/zero > /dev/shm/hoard";
    let outcome = sandbox.run(hoard).await?;
    let outcome = if outcome["status"] == "interrupted" { outcome } else { sandbox.run(hoard).await? };
    assert_has!(outcome, {"status": "interrupted", "recoveries": [{"cause": "oom", "lost": LOST}]});
    Ok(())
}

#[tokio::test]
async fn a_deleted_claim_is_filled_again_from_the_history() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({})).await?;
    sandbox.step("touch kept").await?;
    kubectl(&["delete", "persistentvolumeclaim", &format!("lifeboat-{}", sandbox.id), "--wait=false"]).await?;
    sandbox.remove_container().await?;
    assert_has!(sandbox.run("test -e kept").await?, {
        "exit_code": 0,
        "recoveries": [{"lost": []}],
    });
    Ok(())
}

#[tokio::test]
async fn a_new_guest_waits_for_whoever_still_holds_the_claim() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.conversation(json!({})).await?;
    let (old_pod, action) = begin_work(&sandbox).await?;
    let claim = get(&["persistentvolumeclaim", &format!("lifeboat-{}", sandbox.runtime_id)]).await?;
    let volume = get(&["persistentvolume", text(&claim["spec"], "volumeName")]).await?;
    let lock = std::fs::File::open(format!("{}/state/lock", text(&volume["spec"]["hostPath"], "path")))?;
    assert!(lock.try_lock().is_err(), "the guest holds no lock");

    // The test takes the place of an old guest that Kubernetes has forgotten.
    signal_guest(&old_pod, "KILL").await?;
    lock.lock()?;
    eventually("the new pod waits for the lock", async || {
        let waiters = output(Command::new("grep").args(["-c", "-e", "-> FLOCK", "/proc/locks"])).await?;
        Ok(waiters != "0")
    })
    .await?;
    assert_has!(server.get(&action).await?.ok()?, {"status": "pending"});
    drop(lock);
    check_recovery(&sandbox, &action, "killed").await
}

/// Keeps the kubelet stopped for as long as it lives.
struct FrozenNode(Pid);

impl FrozenNode {
    fn new() -> Result<Self> {
        let pid = std::fs::read_to_string(format!("{}/kubelet.pid", std::env::var("CLUSTER")?))?;
        let kubelet = Pid::from_raw(pid.trim().parse()?).context("the kubelet has no pid")?;
        kill_process(kubelet, Signal::STOP)?;
        Ok(Self(kubelet))
    }
}

impl Drop for FrozenNode {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[tokio::test]
async fn a_pod_on_a_lost_node_is_replaced_on_its_claim_once_it_is_known_to_be_gone() -> Result<()> {
    let _alone = NODE.write().await;
    let server = settings().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let (pod, action) = begin_work(&sandbox).await?;
    let frozen = FrozenNode::new()?;
    sandbox.runtime_becomes(json!({"status": "recovering", "container_id": pod})).await?;
    assert_eq!(sandbox.logged("recovery").await?, [Value::Null; 0]);
    // What Kubernetes does when a node is deleted or declared out of service.
    delete_by_force(&pod).await?;
    drop(frozen);
    check_recovery(&sandbox, &action, "node_lost").await
}
