//! Side services.

use lifeboat_tests::{
    Api, Pytest, Result, Sandbox, TestServer, Value, assert_contains, assert_has, eventually, json,
    kubernetes::{
        PUSHED_BUSYBOX, PUSHED_DEBIAN, add_builder, add_second_node, cordon_first_node, cut_off_second_node, labelled,
        until_second_node_is_ready,
    },
    text,
};

use crate::{NODE, nodes::node_of, start, with_registry};

/// The plugin lets a new pod's connections in only a moment after its start.
const PRICE: &str = "until timeout 2 wget -qO- http://store/price 2>/dev/null; do sleep 0.1; done";

fn service(script: &str) -> Value {
    json!({"image": PUSHED_BUSYBOX, "container": {"command": ["sh", "-c", script]}})
}

/// `seed` writes a price once, `shop` serves it, and `main` can read it in both ways.
fn shop() -> Value {
    let mut shop = service("exec httpd -f -h /data");
    shop["container"]["health_check"] = json!({"test": ["CMD", "wget", "-qO-", "http://127.0.0.1/price"]});
    let data = |read_only| json!([{"volume": "data", "path": "/data", "read_only": read_only}]);
    json!({"main": "main", "networks": {"inside": {"internal": true}, "outside": {}}, "services": {
        "seed": {"runtime": service("echo 42 >> /data/price"), "volumes": data(false)},
        "shop": {"runtime": shop, "volumes": data(true), "depends_on": {"seed": "completed"}, "networks": {"inside": ["store"]}},
        "main": {"runtime": service("sleep infinity"), "volumes": data(false), "depends_on": {"shop": "healthy"},
                 "networks": {"inside": [], "outside": []}},
    }})
}

fn member(server: &Api, project: &Value, service: &str) -> Sandbox {
    server.existing_runtime(text(&project["services"][service], "id"))
}

#[tokio::test]
async fn services_find_each_other_after_a_loss_and_fork_and_end_as_one() -> Result<()> {
    let (server, _node) = start(with_registry().await?).await?;
    let project = server.post("/api/projects", shop()).await?.ok()?;
    let [main, shop] = ["main", "shop"].map(|name| member(&server, &project, name));
    assert_eq!(main.sh(&format!("{PRICE}; echo 43 >> /data/price; echo own > /note")).await?, "42");
    assert_contains!(text(&shop.run("touch /data/x").await?, "output"), "Read-only");

    shop.remove_container().await?;
    let seen = main.run(PRICE).await?;
    assert_has!(seen, {"output": "42\n43\n", "recoveries": [{"service": "shop", "cause": "removed"}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "new address");
    main.saved().await?;
    main.remove_container().await?;
    assert_eq!(main.sh(&format!("{PRICE}; cat /note")).await?, "42\n43\nown");

    let path = format!("/api/projects/{}", text(&project, "id"));
    let checkpoint = server.post(&format!("{path}/checkpoints"), json!({})).await?.ok()?;
    let fork = server.post("/api/projects", json!({"checkpoint": checkpoint["id"]})).await?.ok()?;
    main.sh("echo 44 >> /data/price").await?;
    let forks_main = member(&server, &fork, "main");
    assert_eq!(forks_main.sh(&format!("{PRICE}; cat /note")).await?, "42\n43\nown");
    let address = shop.sh("hostname -i | cut -d' ' -f1").await?;
    let by_address = format!("timeout 2 wget -qO- http://{address}/price >/dev/null 2>&1 && echo open || echo shut");
    assert_eq!([main.sh(&by_address).await?, forks_main.sh(&by_address).await?], ["open", "shut"]);

    server.delete(&path).await?.ok()?;
    server.delete(&forks_main.runtime_path()).await?.ok()?;
    eventually("nothing is left", async || {
        Ok(labelled(&format!("lifeboat.instance={}", server.instance)).await?.is_empty())
    })
    .await
}

#[tokio::test]
async fn a_project_whose_node_is_cut_off_goes_on_with_its_shared_volume() -> Result<()> {
    let _alone = NODE.write().await;
    let server = add_second_node(with_registry().await?).await?.start().await?;
    let mut spec = shop();
    // Nothing closes the second node's pods.
    spec["networks"]["inside"] = json!({});
    let cordon = cordon_first_node().await?;
    let project = server.post("/api/projects", spec).await?.ok()?;
    drop(cordon);
    let [main, shop] = ["main", "shop"].map(|name| member(&server, &project, name));
    main.step("echo 43 >> /data/price; echo own > /note").await?;

    let cut = cut_off_second_node().await?;
    for service in [&main, &shop] {
        service.runtime_becomes(json!({"status": "ready", "recoveries": 1})).await?;
        assert_eq!(node_of(service).await?, "localhost");
    }
    let notice = shop.runtime().await?["last_recovery"].to_string();
    assert_contains!(notice, "may still be running");
    assert!(!notice.contains("workspace was lost"), "{notice}");
    assert_eq!(main.sh(&format!("echo 44 >> /data/price; {PRICE}; cat /note")).await?, "42\n43\n44\nown");
    drop(cut);
    until_second_node_is_ready().await
}

#[tokio::test]
async fn harbor_tasks_with_a_side_service_or_an_entrypoint_score_one() -> Result<()> {
    add_builder().await?;
    let _node = NODE.read().await;
    let server = TestServer::start().await?;
    let suite = Pytest::new("harnesses", &server).await?.args(&["-k", "test_every_kind_of_task"]);
    let suite = suite.env("LIFEBOAT_TEST_IMAGE", PUSHED_DEBIAN).env("LIFEBOAT_TEST_LABEL", "lifeboat.test=cluster");
    suite.env("LIFEBOAT_TEST_TASKS", "side-services entrypoint buildkit set-id").run().await
}
