//! How the server talks to Kubernetes' API.

use futures::future::try_join_all;
use lifeboat_tests::{
    Result, Value, assert_contains, json,
    kubernetes::{create, ensure_own_cluster, kubectl, labelled},
};

use crate::{settings, start};

/// The cluster's folder, and its kubeconfig.
fn kubeconfig() -> Result<(String, String)> {
    ensure_own_cluster()?;
    let cluster = std::env::var("CLUSTER")?;
    let kubeconfig = std::fs::read_to_string(format!("{cluster}/kubeconfig"))?;
    Ok((cluster, kubeconfig))
}

#[tokio::test]
async fn an_api_server_with_another_certificate_of_the_same_name_is_not_trusted() -> Result<()> {
    let (cluster, kubeconfig) = kubeconfig()?;
    let other = tempfile::NamedTempFile::new()?;
    let mut sign_again = tokio::process::Command::new("openssl");
    sign_again.args(["x509", "-in", "tls.crt", "-key", "tls.key", "-set_serial", "1", "-out"]).arg(other.path());
    lifeboat_tests::output(sign_again.current_dir(&cluster)).await?;
    let kubeconfig = kubeconfig.replace(&format!("{cluster}/tls.crt"), &other.path().to_string_lossy());
    let (server, _node) = start(settings().file("kubeconfig", kubeconfig).env("KUBECONFIG", "kubeconfig")).await?;
    assert_contains!(server.get("/ready").await?.problem(503, "engine_unavailable")?, "certificate");
    Ok(())
}

#[tokio::test]
async fn the_kubeconfig_is_read_again_once_its_token_is_refused() -> Result<()> {
    let (_, current) = kubeconfig()?;
    let expired = current.replace("token: \"", "token: \"expired-");
    let (server, _node) = start(settings().file("kubeconfig", expired).env("KUBECONFIG", "kubeconfig")).await?;
    assert_contains!(server.get("/ready").await?.problem(503, "engine_unavailable")?, "Unauthorized");
    std::fs::write(server.directory().join("kubeconfig"), current)?;
    lifeboat_tests::eventually("it is ready", async || Ok(server.get("/ready").await?.status == 200)).await
}

#[tokio::test]
async fn a_list_is_read_to_its_last_page() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    let sandbox = server.runtime(json!({})).await?;
    let labels = json!({"lifeboat.instance": server.instance, "lifeboat.runtime": sandbox.id});
    let policy = |number| {
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": format!("{}-{number}", sandbox.id), "labels": labels},
            "spec": {"podSelector": {"matchLabels": labels}},
        })
    };
    create(&json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter((0..251).map(policy))})).await?;
    server.delete(&sandbox.path).await?.ok()?;
    assert_eq!(labelled(&format!("lifeboat.runtime={}", sandbox.id)).await?, [Value::Null; 0]);
    Ok(())
}

#[tokio::test]
async fn runtimes_are_made_at_once_under_a_quota_until_it_is_used_up() -> Result<()> {
    let (server, _node) = start(settings().env("LIFEBOAT_KUBERNETES_NAMESPACE", "rationed")).await?;
    kubectl(&["create", "namespace", "rationed"]).await?;
    kubectl(&["create", "quota", "claims", "--namespace=rationed", "--hard=persistentvolumeclaims=2"]).await?;
    let wait = ["wait", "--namespace=rationed", "--timeout=180s"];
    kubectl(&[&wait[..], &["--for=create", "serviceaccount/default"]].concat()).await?;
    kubectl(&[&wait[..], &["--for=jsonpath={.status.used}", "quota/claims"]].concat()).await?;
    let made = try_join_all([(); 2].map(|()| server.runtime(json!({})))).await?;
    assert_contains!(
        server.post("/api/runtimes", json!({})).await?.problem(503, "engine_unavailable")?,
        "exceeded quota"
    );
    try_join_all(made.iter().map(async |runtime| server.delete(&runtime.path).await?.ok())).await.map(drop)
}
