//! Projects: several services, their networks and their volumes.

use lifeboat_tests::{
    Api, Replied, Result, Sandbox, TestServer, Value, assert_contains, assert_has,
    docker::{self, BUSYBOX},
    eventually, has, json, list, text,
};
use reqwest::Method;

const PRICE: &str = "wget -qO- http://store/price";

fn service(script: &str) -> Value {
    json!({"image": BUSYBOX, "container": {"command": ["sh", "-c", script]}})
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

fn leftovers(server: &TestServer) -> Result<Vec<String>> {
    let mut found = docker::labelled(&format!("lifeboat.instance={}", server.instance))?;
    found.retain(|thing| !thing.starts_with("image"));
    Ok(found)
}

#[tokio::test]
async fn services_start_in_order_find_each_other_and_fork_and_end_as_one() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let project = server.post("/api/projects", shop()).await?.ok()?;
    let [main, shop] = ["main", "shop"].map(|name| member(&server, &project, name));
    assert_eq!(main.sh(&format!("{PRICE}; echo 43 >> /data/price; echo own > /note")).await?, "42");
    assert_eq!(
        shop.sh("touch /data/x 2>/dev/null || echo read-only; ip route | grep -c via.*dev.*eth1; true").await?,
        "read-only\n0"
    );

    let path = format!("/api/projects/{}", text(&project, "id"));
    let checkpoint = server.post(&format!("{path}/checkpoints"), json!({})).await?.ok()?;
    server.post("/api/runtimes", json!({"checkpoint": checkpoint["id"]})).await?.problem(409, "conflict")?;
    let fork = server.post("/api/projects", json!({"checkpoint": checkpoint["id"]})).await?.ok()?;
    main.sh("echo 44 >> /data/price").await?;
    let forks_main = member(&server, &fork, "main");
    assert_eq!(forks_main.sh(&format!("{PRICE}; cat /note")).await?, "42\n43\nown");
    let address = shop.sh("hostname -i").await?;
    assert_eq!(forks_main.sh(&format!("nc -w1 {address} 80 </dev/null 2>/dev/null || echo shut")).await?, "shut");

    server.delete(&shop.runtime_path()).await?.problem(409, "conflict")?;
    assert_eq!(server.items("/api/checkpoints").await?.len(), 1);
    server.delete(&format!("/api/checkpoints/{}", text(&checkpoint, "id"))).await?.ok()?;
    server.delete(&path).await?.ok()?;
    assert_eq!(forks_main.sh(PRICE).await?, "42\n43");
    server.delete(&forks_main.runtime_path()).await?.ok()?;
    assert_eq!(server.items("/api/projects").await?.len(), 0);
    eventually("nothing is left", async || Ok(leftovers(&server)?.is_empty())).await
}

#[tokio::test]
async fn the_main_service_hears_of_every_fault_and_shared_volumes_outlive_the_engine() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let project = server.post("/api/projects", shop()).await?.ok()?;
    let [main, shop] = ["main", "shop"].map(|name| member(&server, &project, name));
    let address = shop.sh("hostname -i").await?;
    shop.remove_container().await?;
    let seen = main.run("true").await?;
    assert_has!(seen, {"recoveries": [{"service": "shop", "cause": "removed"}]});
    assert_contains!(text(&seen["recoveries"][0], "message"), "About the service `shop`: The sandbox was removed");
    let by_address = format!("echo 43 >> /data/price; wget -qO- http://{address}/price");
    assert_has!(main.run(&by_address).await?, {"output": "42\n43\n", "recoveries": []});

    main.saved().await?;
    member(&server, &project, "seed").step("true").await?;
    server.wipe_engine().await?;
    let seen = main.run("cat /data/price").await?;
    assert_has!(seen, {"output": "42\n43\n"});
    // No action was unsaved, but the services' own processes may have written since.
    let about_volumes = json!({"service": "(volumes)", "lost": ["workspace"]});
    assert!(list(&seen, "recoveries").iter().any(|notice| has(notice, &about_volumes)), "{seen}");
    assert_has!(main.run(PRICE).await?, {"output": "42\n43\n", "recoveries": []});
    Ok(())
}

#[tokio::test]
async fn a_project_that_cannot_start_names_the_service_and_leaves_nothing() -> Result<()> {
    let server = TestServer::docker().start().await?;
    let mut sick = service("sleep 600");
    sick["container"]["health_check"] =
        json!({"test": ["CMD-SHELL", "echo no pulse >&2; false"], "interval_seconds": 0.1, "retries": 2});
    for (db, code, words) in [
        (json!({"runtime": sick}), "service_failed", "service `db`: it did not turn healthy"),
        (json!({"runtime": service("sleep 600")}), "invalid_request", "`db` to be healthy, which has no health check"),
        (json!({"runtime": {"image": "localhost/lifeboat/none"}}), "image_unavailable", "service `db`"),
        (json!({"depends_on": {"main": "started"}}), "invalid_request", "wait for each other: db -> main -> db"),
    ] {
        let main = json!({"runtime": {"image": BUSYBOX}, "depends_on": {"db": "healthy"}, "networks": {"default": []}});
        let spec = json!({"networks": {"default": {}}, "services": {"db": db, "main": main}});
        assert_contains!(server.post("/api/projects", spec).await?.problem(422, code)?, words);
        assert_eq!(server.items("/api/runtimes").await?.len() + server.items("/api/projects").await?.len(), 0);
    }
    eventually("nothing is left", async || Ok(leftovers(&server)?.is_empty())).await
}

#[tokio::test]
async fn a_start_goes_on_in_the_next_server_and_an_unused_project_expires() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let seed = service("echo ran >> /runs; until test -e /go; do sleep 0.05; done");
    let main = json!({"runtime": service("touch /up; sleep 600"), "depends_on": {"seed": "completed"}});
    let spec = json!({"services": {"main": main, "seed": {"runtime": seed}}, "labels": {"run": "one"}});
    let request =
        |server: &Api| server.request(Method::POST, "/api/projects").header("Idempotency-Key", "once").json(&spec);
    let first = tokio::spawn(request(&server).send());
    eventually("it is being started", async || {
        Ok(server.items("/api/projects").await?.iter().any(|project| project["status"] == "created"))
    })
    .await?;
    let project = &server.items("/api/projects?label=run=one").await?[0];
    let [main, seed] = ["main", "seed"].map(|name| member(&server, project, name));
    seed.file_appears("/runs").await?;
    server.restart().await?;
    first.abort();
    assert_eq!(main.download("/up").await?.status, 404);
    seed.upload("/go", "").await?;
    assert_has!(request(&server).reply().await?.ok()?, {"id": project["id"], "status": "ready"});
    main.file_appears("/up").await?;
    assert_eq!(seed.sh("cat /runs").await?, "ran");
    server.delete("/api/runtimes?label=run=one").await?.ok()?;

    let brief = json!({"services": {"only": {"runtime": service("sleep 600")}}, "ttl_seconds": 1});
    server.post("/api/projects", brief).await?.ok()?;
    eventually("it expires", async || Ok(server.items("/api/projects").await?.is_empty())).await
}

#[tokio::test]
async fn what_an_action_had_a_service_write_is_saved_before_the_service_says_so() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let networks = json!({"default": []});
    let db =
        json!({"runtime": service("exec nc -ll -p 80 -e sh -c 'head -1 >> /rows; echo stored'"), "networks": networks});
    let main = json!({"runtime": {"image": BUSYBOX}, "networks": networks, "depends_on": {"db": "started"}});
    let spec = json!({"main": "main", "networks": {"default": {}}, "services": {"db": db, "main": main}});
    let project = server.post("/api/projects", spec).await?.ok()?;
    let [main, db] = ["main", "db"].map(|name| member(&server, &project, name));
    main.sh("until echo row | nc db 80 | grep stored; do sleep 0.05; done").await?;
    db.saved().await?;
    server.wipe_engine().await?;
    let seen = db.run("cat /rows").await?;
    assert_has!(seen, {"output": "row\n"});
    assert_contains!(seen["recoveries"].to_string(), "lack what it wrote in its last seconds");
    Ok(())
}

#[tokio::test]
async fn a_creation_that_the_servers_death_cut_off_takes_effect_once() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let request =
        |server: &Api| server.request(Method::POST, "/api/projects").header("Idempotency-Key", "once").json(&shop());
    let first = tokio::spawn(request(&server).send());
    eventually("a service's container is being made", async || {
        Ok(leftovers(&server)?.iter().filter(|thing| thing.starts_with("container")).count() >= 3)
    })
    .await?;
    server.restart().await?;
    first.abort();
    let project = request(&server).reply().await?.ok()?;
    assert_eq!(member(&server, &project, "main").sh(PRICE).await?, "42");
    Ok(())
}
