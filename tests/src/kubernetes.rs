//! The cluster of `tests/cluster/with-cluster`, through `kubectl`, so that what a test sees does not pass through the
//! server.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{list, output, output_blocking, text};

const KINDS: &str = "pods,persistentvolumeclaims,networkpolicies";

/// With `LIFEBOAT_TEST_ENGINE=kubernetes`.
pub fn selected() -> bool {
    std::env::var("LIFEBOAT_TEST_ENGINE").is_ok_and(|engine| engine == "kubernetes")
}

/// Tests delete pods and stop the kubelet, so they refuse any cluster that somebody else might be using.
pub fn ensure_own_cluster() -> Result<()> {
    let own = std::env::var("CLUSTER").map(|folder| format!("{folder}/kubeconfig"));
    ensure!(own.is_ok() && own == std::env::var("KUBECONFIG"), "run this with tests/cluster/run");
    Ok(())
}

/// The output of a `kubectl` command that must succeed.
pub async fn kubectl(arguments: &[&str]) -> Result<String> {
    ensure_own_cluster()?;
    output(tokio::process::Command::new("kubectl").args(arguments)).await
}

pub async fn get(arguments: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&kubectl(&[&["get", "--output=json"], arguments].concat()).await?)?)
}

pub async fn create(object: &Value) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, object.to_string())?;
    kubectl(&["create", "--validate=false", "--filename", &file.path().to_string_lossy()]).await.map(drop)
}

/// The pods, claims and policies with a label such as `lifeboat.runtime=ID`.
pub async fn labelled(label: &str) -> Result<Vec<Value>> {
    Ok(list(&get(&[KINDS, "--selector", label]).await?, "items").to_vec())
}

/// Makes room on the node for the next test.
pub fn sweep(instance: &str) {
    let label = format!("lifeboat.instance={instance}");
    let _ = output_blocking("kubectl", &["delete", KINDS, "--wait=false", "--selector", &label]);
}

/// Signals a pod's guest from its node.
pub async fn signal_guest(pod: &str, signal: &str) -> Result<()> {
    signal_container(&get(&["pod", pod]).await?, signal).await
}

/// The same for the first process of any pod with one container.
pub async fn signal_container(pod: &Value, signal: &str) -> Result<()> {
    let id = text(&pod["status"]["containerStatuses"][0], "containerID");
    let arguments = ["--namespace=k8s.io", "tasks", "kill", "--signal", signal, id.trim_start_matches("containerd://")];
    output(tokio::process::Command::new("ctr").args(arguments)).await.map(drop)
}
