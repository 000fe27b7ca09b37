//! The warm pool.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use lifeboat_tests::{
    Replied, Result, TestServer, assert_has,
    docker::{self, docker},
    eventually, eventually_some, json,
    server::Builder,
    text,
};
use reqwest::Method;

const SIZE: usize = 2;

/// The engine is swept all the time, so that a sweep that takes a waiting spare is noticed.
fn with_pool() -> Builder {
    TestServer::docker().env("LIFEBOAT_POOL_SIZE", SIZE).env("LIFEBOAT_RUNTIMES_SWEEP_SECONDS", 0.3)
}

async fn containers(server: &TestServer) -> Result<BTreeSet<String>> {
    let filter = format!("label=lifeboat.instance={}", server.instance);
    Ok(docker(&["ps", "--all", "--quiet", "--no-trunc", "--filter", &filter]).await?.lines().map(Into::into).collect())
}

/// The containers of a full pool.
async fn spares(server: &TestServer) -> Result<BTreeSet<String>> {
    eventually_some("the pool is full", async || {
        let full = server.get("/api/pool").await?.ok()?["ready"] == SIZE;
        let mut spares = containers(server).await?;
        for runtime in server.items("/api/runtimes").await? {
            spares.remove(text(&runtime, "container_id"));
        }
        Ok((full && spares.len() == SIZE).then_some(spares))
    })
    .await
}

#[tokio::test]
async fn a_spare_becomes_its_takers_own_runtime() -> Result<()> {
    let mut server = with_pool().start().await?;
    let waiting = spares(&server).await?;
    assert!(server.items("/api/runtimes").await?.is_empty());
    let spec = json!({"env": {"SHIP": "ark"}, "labels": {"run": "1"}, "recovery": "on"});
    let create = async |server: &TestServer| {
        let request = server.request(Method::POST, "/api/runtimes").header("idempotency-key", "first");
        request.json(&spec).reply().await?.expect(201)
    };
    let taken = create(&server).await?;
    assert_has!(taken, {"status": "ready", "generation": 1, "labels": {"run": "1"}});
    assert!(waiting.contains(text(&taken, "container_id")));
    let joined = server.conversation_from(json!({"runtime_id": taken["id"]})).await?;
    assert_has!(joined.run("echo $SHIP").await?, {"output": "ark\n", "recoveries": []});

    let owner = server.conversation(json!({})).await?;
    assert!(waiting.contains(&owner.container().await?));
    assert_eq!(owner.sh("echo ${SHIP-unset}").await?, "unset");
    server.delete(&owner.path).await?.ok()?;
    server.get(&owner.runtime_path()).await?.problem(404, "not_found")?;

    server.restart().await?;
    assert_eq!(create(&server).await?["container_id"], taken["container_id"]);
    joined.remove_container().await?;
    assert_eq!(joined.sh("echo $SHIP").await?, "ark");
    Ok(())
}

#[tokio::test]
async fn no_container_is_handed_out_twice_and_spares_take_no_capacity() -> Result<()> {
    let server = with_pool().env("LIFEBOAT_RUNTIMES_MAX", 3).start().await?;
    let mut seen = BTreeSet::new();
    for _ in 0..2 {
        spares(&server).await?;
        let runtimes = try_join_all((0..3).map(|_| server.runtime(json!({"labels": {"round": ""}})))).await?;
        server.post("/api/runtimes", json!({})).await?.problem(429, "at_capacity")?;
        for runtime in runtimes {
            assert!(seen.insert(runtime.container().await?));
            runtime.sh("test ! -e used && test ! -e /used && touch used /used").await?;
        }
        server.delete("/api/runtimes?label=round").await?.ok()?;
    }
    let waiting = spares(&server).await?;
    let other = server.runtime(json!({"memory_mb": 64})).await?;
    assert!(!waiting.contains(&other.container().await?));
    assert_eq!(spares(&server).await?, waiting);
    Ok(())
}

#[tokio::test]
async fn a_dead_or_paused_spare_is_replaced_and_never_handed_out() -> Result<()> {
    let server = with_pool().start().await?;
    let harmed = spares(&server).await?;
    for (harm, container) in ["kill", "pause"].into_iter().zip(&harmed) {
        docker(&[harm, container]).await?;
    }
    for _ in 0..SIZE {
        let runtime = server.runtime(json!({})).await?;
        assert!(!harmed.contains(&runtime.container().await?));
        assert_has!(runtime.run("true").await?, {"exit_code": 0, "recoveries": []});
    }
    assert!(spares(&server).await?.is_disjoint(&harmed));
    Ok(())
}

#[tokio::test]
async fn spares_go_with_a_stopping_server_and_are_collected_after_a_killed_one() -> Result<()> {
    let mut server = with_pool().start().await?;
    let left = spares(&server).await?;
    server.restart().await?;
    eventually("the old spares are gone", async || Ok(containers(&server).await?.is_disjoint(&left))).await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_DRAIN_SECONDS", 120)).await?;
    spares(&server).await?;
    let volumes = async || docker::labelled(&format!("lifeboat.instance={}", server.instance));
    // A container, its two volumes, and its mark as unused.
    eventually("only the new spares are left", async || Ok(volumes().await?.len() == SIZE * 4)).await?;
    assert!(server.terminate().await?.success());
    assert_eq!(docker::labelled(&format!("lifeboat.instance={}", server.instance))?, [""; 0]);
    Ok(())
}
