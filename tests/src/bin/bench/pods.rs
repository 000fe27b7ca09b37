//! A recovery on Kubernetes, beside the start of a pod that has nothing of Lifeboat's.

use lifeboat_tests::{
    Result, TestServer,
    docker::DEBIAN,
    json,
    kubernetes::{ensure_own_cluster, kubectl},
};

use crate::{
    measure::{echo, medians, timed},
    row::{Row, Target},
};

const ROUNDS: usize = 15;

async fn bare_pod() -> Result<()> {
    let image = format!("--image={DEBIAN}");
    kubectl(&["run", "bare", &image, "--image-pull-policy=Never", "--restart=Never", "--", "sleep", "600"]).await?;
    kubectl(&["wait", "--for=condition=Ready", "pod/bare"]).await.map(drop)
}

pub async fn deleted_pod() -> Result<Vec<Row>> {
    ensure_own_cluster()?;
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.step("echo inside > note; echo outside > /note").await?;
    let [deletion, ours, bare] = medians(ROUNDS, async || {
        let deletion = timed(sandbox.remove_container()).await?;
        let ours = timed(echo(&sandbox)).await?;
        sandbox.step("cat note /note").await?;
        let bare = timed(bare_pod()).await?;
        kubectl(&["delete", "pod", "bare", "--now"]).await?;
        Ok([deletion, ours, bare])
    })
    .await?;
    Ok(vec![
        Row::new("From a deleted pod to the next answer", Target::Within(1.3), ours).beside("a bare pod's start", bare),
        Row::new("The deletion itself, until the pod has left the API", Target::None, deletion),
    ])
}
