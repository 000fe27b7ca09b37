//! The cluster of `tests/cluster/with-cluster`, through `kubectl`, so that what a test sees does not pass through the
//! server.

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use crate::{list, output, output_blocking, repository, server::Builder, text};

const KINDS: &str = "pods,persistentvolumeclaims,networkpolicies";
/// In the cluster's registry, once it has a builder.
pub const PUSHED_BUSYBOX: &str = "10.99.0.1:5000/test/busybox";
pub const PUSHED_DEBIAN: &str = "10.99.0.1:5000/test/debian";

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

async fn add(part: &str) -> Result<()> {
    ensure_own_cluster()?;
    output(Command::new(repository("tests/cluster/with-cluster")).arg(part)).await.map(drop)
}

pub async fn add_builder() -> Result<()> {
    add("--builder").await
}

/// The variables with which a server uses that builder and the registry.
pub fn builder_settings() -> [(&'static str, String); 3] {
    [
        ("LIFEBOAT_KUBERNETES_BUILDER", "tcp://10.99.0.3:2375".into()),
        ("LIFEBOAT_KUBERNETES_REGISTRY", "http://10.99.0.1:5000/built".into()),
        ("LIFEBOAT_KUBERNETES_IMAGE_PULL_POLICY", "IfNotPresent".into()),
    ]
}

/// Returns the settings of a server whose pods may use it, and that soon gives a silent node up.
pub async fn add_second_node(settings: Builder) -> Result<Builder> {
    add("--second-node").await?;
    until_second_node_is_ready().await?;
    let settings = settings.env("LIFEBOAT_KUBERNETES_TOLERATIONS", "second:NoSchedule");
    Ok(settings.env("LIFEBOAT_KUBERNETES_NODE_WAIT_SECONDS", 10))
}

pub async fn until_second_node_is_ready() -> Result<()> {
    kubectl(&["wait", "--for=condition=Ready", "node/second", "--timeout=180s"]).await.map(drop)
}

/// Runs a command when it is dropped, so that a failing test leaves the cluster as it found it.
pub struct Undo(&'static str);

impl Undo {
    pub async fn after(command: &str, undo: &'static str) -> Result<Self> {
        ensure_own_cluster()?;
        output(Command::new("sh").args(["-c", command])).await.map(|_| Self(undo))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        _ = output_blocking("sh", &["-c", self.0]);
    }
}

pub async fn cordon_first_node() -> Result<Undo> {
    Undo::after("kubectl cordon localhost", "kubectl uncordon localhost").await
}

pub async fn cut_off_second_node() -> Result<Undo> {
    Undo::after("ip link set to-second down", "ip link set to-second up").await
}

/// The output of a `kubectl` command that must succeed.
pub async fn kubectl(arguments: &[&str]) -> Result<String> {
    ensure_own_cluster()?;
    output(Command::new("kubectl").args(arguments)).await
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
    let folder = if pod["spec"]["nodeName"] == "second" { "second" } else { "" };
    let containerd = std::fs::read_to_string(format!("{}/{folder}/containerd.pid", std::env::var("CLUSTER")?))?;
    output(Command::new("nsenter").args(["--mount", "--target", containerd.trim(), "ctr"]).args(arguments))
        .await
        .map(drop)
}
