//! Network policies, where `enforce.py` stands in for the cluster's plugin, and where nothing does.

use std::path::Path;

use lifeboat_tests::{Origins, Replied, Result, Value, assert_contains, assert_has, host, json, kubernetes::labelled};
use reqwest::Method;
use tokio::net::TcpListener;

use crate::{settings, start};

#[tokio::test]
async fn a_pod_reaches_only_what_its_policy_allows_through_a_loss_a_change_and_a_fork() -> Result<()> {
    let origins = Origins::start().await?;
    let Origins { plain, secure, .. } = &origins;
    let (server, _node) = start(origins.trusted_by(settings())).await?;
    let on_node = TcpListener::bind((host(), 0)).await?;
    let direct = format!("timeout 3 bash -c ': </dev/tcp/{}/{}'", host(), on_node.local_addr()?.port());
    assert_has!(server.runtime(json!({})).await?.run(&direct).await?, {"exit_code": 0});

    let credential = json!({"origin": secure, "header": "Authorization", "value": "Bearer token-7f3a-7f3a-7f3a"});
    let sandbox = server.runtime(json!({"network": {"allow": [secure], "credentials": [credential]}})).await?;
    sandbox.remove_container().await?;
    let fork = server.runtime(json!({"from": {"runtime_id": sandbox.runtime_id}})).await?;
    for it in [&sandbox, &fork] {
        assert_has!(it.run(&direct).await?, {"exit_code": 124});
        assert_eq!(it.sh(&format!("curl -s https://{secure}/who")).await?, format!("{secure} True"));
        assert_contains!(origins.answer_to(it).await?, "not in the allowlist");
    }
    let change = server.request(Method::PUT, &format!("{}/network", sandbox.path));
    change.json(&json!({"allow": [plain]})).reply().await?.ok()?;
    assert_eq!(origins.answer_to(&sandbox).await?, format!("{plain} False"));
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_enforces_nothing_refuses_a_closed_network() -> Result<()> {
    let (server, _node) = start(settings()).await?;
    std::fs::write(Path::new(&std::env::var("CLUSTER")?).join("unenforced").join(&server.instance), "")?;
    for network in [json!({"allow": []}), json!("none")] {
        let refusal = server.post("/api/runtimes", json!({"network": network})).await?;
        assert_contains!(refusal.problem(422, "engine_refused")?, "does not enforce NetworkPolicy");
    }
    assert_eq!(labelled(&format!("lifeboat.instance={}", server.instance)).await?, [Value::Null; 0]);
    Ok(())
}
