//! The `browser` action, on Debian's Chromium.

use lifeboat_tests::{
    Result, Sandbox, TestServer, Value, assert_contains, assert_has, docker::CHROMIUM, eventually, json, repository,
    text,
};

const SERVE: &str = "python3 harbour.py & until [ -e /dev/shm/serving ]; do sleep 0.02; done";

async fn at_the_harbour(server: &TestServer) -> Result<Sandbox> {
    let sandbox = server.conversation(json!({"image": CHROMIUM})).await?;
    sandbox.upload("harbour.py", std::fs::read(repository("tests/clients/harbour.py"))?).await?;
    sandbox.sh(SERVE).await?;
    Ok(sandbox)
}

fn visit(path: &str) -> Value {
    json!({"do": "navigate", "url": format!("localhost:8080{path}")})
}

async fn browse(sandbox: &Sandbox, steps: Value) -> Result<Value> {
    sandbox.act(json!({"kind": "browser", "steps": steps})).await
}

#[tokio::test]
async fn a_page_is_used_and_its_cookies_and_tabs_outlive_the_container_and_the_server() -> Result<()> {
    let mut server = TestServer::with_containers().await?;
    let sandbox = at_the_harbour(&server).await?;
    let page =
        sandbox.act(json!({"kind": "browser", "steps": [visit("/"), {"do": "tree"}], "screenshot": true})).await?;
    assert_contains!(text(&page, "output"), "heading: Berths\nBoat\n[1] input \"Boat\"");
    assert!(!text(&page, "output").contains("Unseen") && text(&page["images"][0], "data").starts_with("iVBORw0KGgo"));
    let steps = json!([
        {"do": "click", "element": 5},
        {"do": "type", "element": 1, "text": "Anné"},
        {"do": "select", "element": 2, "options": ["Large"]},
        {"do": "press", "element": 1, "key": "Enter"},
        {"do": "content"},
    ]);
    let booked = browse(&sandbox, steps).await?;
    for part in ["boat=Ann", "flag=true", "dialog was accepted: \"Hoist it?\""] {
        assert_contains!(text(&booked, "output"), part);
    }
    let stale = browse(&sandbox, json!([{"do": "click", "element": 3}])).await?;
    assert_contains!(text(&stale["error"], "message"), "no element 3");
    let missing = browse(&sandbox, json!([{"do": "upload", "element": 1, "paths": ["chart.pdf"]}])).await?;
    assert_contains!(text(&missing["error"], "message"), "no file chart.pdf");
    let tabs =
        browse(&sandbox, json!([{"do": "back"}, {"do": "state"}, {"do": "click", "element": 4}, {"do": "content"}]))
            .await?;
    assert_contains!(text(&tabs, "output"), "| High | 06:10 |");
    assert_has!(tabs["result"], {"current": 1, "tabs": [{"title": "Harbour"}, {"title": "Tides"}]});

    sandbox.remove_container().await?;
    sandbox.sh(SERVE).await?;
    server.kill().await?;
    server.restart().await?;
    let again = browse(&sandbox, json!([{"do": "content"}, visit("/mine"), {"do": "content"}])).await?;
    for part in ["06:10", "boat=Ann", "flag=true"] {
        assert_contains!(text(&again, "output"), part);
    }
    assert_has!(again, {"remarks": [{"kind": "browser_restarted"}], "result": {"current": 1, "tabs": [{}, {}]}});
    assert_eq!(sandbox.sh("wc -l <posts").await?, "1");

    let neighbour = server.conversation_from(json!({"runtime_id": sandbox.runtime_id})).await?;
    assert_contains!(
        text(&browse(&neighbour, json!([visit("/mine"), {"do": "content"}])).await?, "output"),
        "flag=undefined"
    );
    server.delete(&neighbour.path).await?.ok()?;
    eventually("its browser ends", async || Ok(sandbox.sh("ls -d /dev/shm/lifeboat-* | wc -l").await? == "1")).await
}

#[tokio::test]
async fn a_page_that_hangs_is_given_up_and_a_click_that_is_cut_off_is_not_made_again() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = at_the_harbour(&server).await?;
    for path in ["/never", "/spin"] {
        let hung =
            sandbox.act(json!({"kind": "browser", "steps": [visit(path), {"do": "state"}], "timeout": 2})).await?;
        assert_has!(hung, {"status": "failed", "error": {"code": "browser_failed"}});
        assert_contains!(text(&hung["error"], "message"), "did not answer within 2 s");
    }
    let steps = json!([visit("/"), {"do": "state"}, {"do": "type", "element": 1, "text": "slow"}, {"do": "click", "element": 3}]);
    let clicking = sandbox.begin(json!({"kind": "browser", "steps": steps})).await?;
    sandbox.file_appears("posts").await?;
    sandbox.kill_container().await?;
    assert_has!(sandbox.outcome(&clicking).await?, {"status": "interrupted", "error": {"code": "cut_off"}, "recoveries": [{}]});
    assert_eq!(sandbox.sh("cat posts").await?, "boat=slow&size=Small");

    let bare = server.conversation(json!({})).await?;
    assert_contains!(text(&browse(&bare, json!([visit("/")])).await?["error"], "message"), "has no Chromium");
    Ok(())
}
