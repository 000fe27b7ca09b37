//! Warm pools.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use lifeboat_tests::{
    Replied, Reply, Result, Sandbox, TestServer, Value, assert_contains, assert_has,
    docker::{self, BUSYBOX, DEBIAN, docker},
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
    eventually("both are removed unasked", async || Ok(containers(&server).await?.is_disjoint(&harmed))).await?;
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

async fn put_pool(server: &TestServer, name: &str, size: usize, runtime: Value) -> Result<Reply> {
    let request = server.request(Method::PUT, &format!("/api/pools/{name}"));
    request.json(&json!({"size": size, "runtime": runtime})).reply().await
}

/// Makes a runtime once the pool is full, and says whether its container was there before.
async fn take(server: &TestServer, pool: &str, spec: Value) -> Result<(Sandbox, bool)> {
    eventually("the pool is full", async || {
        let pool = server.get(&format!("/api/pools/{pool}")).await?.ok()?;
        Ok(pool["ready"] == pool["size"])
    })
    .await?;
    let before = containers(server).await?;
    let runtime = server.runtime(spec).await?;
    let was_waiting = before.contains(&runtime.container().await?);
    Ok((runtime, was_waiting))
}

#[tokio::test]
async fn forks_from_a_pool_have_every_file_and_a_history_and_the_pool_goes_with_its_checkpoint() -> Result<()> {
    let mut server = TestServer::docker().env("LIFEBOAT_RUNTIMES_SWEEP_SECONDS", 0.3).start().await?;
    let parent = server.runtime(json!({"env": {"SHIP": "ark"}, "memory_mb": 128})).await?;
    parent.sh("echo kept > note; echo set up > /opt/tool").await?;
    let checkpoint = server.post(&format!("{}/checkpoints", parent.path), json!({})).await?.expect(201)?;
    let spec = json!({"checkpoint": checkpoint["id"], "env": {"CREW": "8"}});
    assert_has!(put_pool(&server, "task", 1, spec.clone()).await?.ok()?, {"runtime": {"env": {}}, "failure": null});
    server.delete(&parent.path).await?.ok()?;
    let look = "cat note /opt/tool; echo $SHIP $CREW; echo changed > note";
    let (first, was_waiting) = take(&server, "task", spec.clone()).await?;
    assert!(was_waiting);
    assert_has!(first.run(look).await?, {"output": "kept\nset up\nark 8\n", "recoveries": []});
    assert!(!take(&server, "task", json!({"memory_mb": 128})).await?.1);

    server.restart().await?;
    let (second, was_waiting) = take(&server, "task", spec.clone()).await?;
    assert!(was_waiting);
    server.delete(&format!("/api/checkpoints/{}", text(&checkpoint, "id"))).await?.ok()?;
    server.post("/api/runtimes", spec).await?.problem(404, "not_found")?;
    eventually("only the runtimes' containers are left", async || Ok(containers(&server).await?.len() == 3)).await?;
    server.restart().await?;
    assert_eq!(server.get("/api/pools").await?.ok()?, json!({"items": []}));
    second.remove_container().await?;
    assert_eq!(second.sh(look).await?, "kept\nset up\nark 8");
    Ok(())
}

#[tokio::test]
async fn a_spares_entrypoint_and_policy_begin_when_it_is_taken() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let container = json!({"command": ["sh", "-c", "echo $SHIP >> /started; sleep 600"]});
    let mut spec = json!({"as_docker": true, "container": container, "network": {"allow": []}});
    put_pool(&server, "task", 1, spec.clone()).await?.ok()?;
    spec["env"] = json!({"SHIP": "ark"});
    let (runtime, was_waiting) = take(&server, "task", spec).await?;
    assert!(was_waiting);
    assert_eq!(runtime.sh("until test -s /started; do sleep 0.05; done; cat /started").await?, "ark");
    assert_contains!(runtime.sh("curl --silent http://refused.test/").await?, "not in the allowlist");
    Ok(())
}

#[tokio::test]
async fn a_spare_of_an_image_whose_tag_has_moved_is_not_handed_out() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let image = format!("lifeboat-test/moved:{}", server.instance);
    let spec = json!({"image": image});
    let taken = async {
        docker(&["tag", BUSYBOX, &image]).await?;
        put_pool(&server, "task", 1, spec.clone()).await?.ok()?;
        let (_, before) = take(&server, "task", spec.clone()).await?;
        take(&server, "task", json!({})).await?;
        docker(&["tag", DEBIAN, &image]).await?;
        let (runtime, after) = take(&server, "task", spec.clone()).await?;
        anyhow::Ok((before, after, runtime.run("test -e /etc/debian_version").await?["exit_code"] == 0))
    };
    let taken = taken.await;
    docker(&["rmi", &image]).await?;
    assert_eq!(taken?, (true, false, true));
    Ok(())
}

#[tokio::test]
async fn a_pool_is_resized_in_place_and_says_why_it_is_refused_or_empty() -> Result<()> {
    let server = TestServer::docker().env("LIFEBOAT_RUNTIMES_MAX", 3).start().await?;
    put_pool(&server, "one", 2, json!({})).await?.ok()?;
    for (name, size, spec, status, words) in [
        ("two", 2, json!({}), 422, "others hold 2"),
        ("two", 0, json!({}), 422, "at least 1"),
        (".a", 1, json!({}), 422, "name"),
        ("a%20b", 1, json!({}), 422, "name"),
        ("two", 1, json!({"checkpoint": uuid::Uuid::nil()}), 404, "no checkpoint"),
        ("two", 1, json!({"from": {"runtime_id": uuid::Uuid::nil()}}), 422, "take one"),
    ] {
        let refusal = put_pool(&server, name, size, spec).await?.expect(status)?;
        assert_contains!(text(&refusal, "detail"), words);
    }
    eventually("it is full", async || Ok(server.get("/api/pools/one").await?.ok()?["ready"] == 2)).await?;
    let waiting = containers(&server).await?;
    put_pool(&server, "one", 1, json!({})).await?.ok()?;
    eventually("one is left", async || Ok(containers(&server).await?.len() == 1)).await?;
    assert!(containers(&server).await?.is_subset(&waiting));

    put_pool(&server, "one", 1, json!({"user": "absent"})).await?.ok()?;
    let says_why = async || Ok(text(&server.get("/api/pools/one").await?.ok()?, "failure").contains("absent"));
    eventually("it says why it is empty", says_why).await?;
    server.delete("/api/pools/one").await?.ok()?;
    server.delete("/api/pools/one").await?.problem(404, "not_found")?;
    let label = format!("lifeboat.instance={}", server.instance);
    eventually("nothing is left", async || Ok(docker::labelled(&label)?.is_empty())).await
}
