//! The console's files and catalogues, and the routes behind its overview. `docker/chromium.rs` has it in a browser.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_tests::{
    Context, Replied, Result, TestServer, Value, assert_contains, assert_has, eventually, json, list,
    model::{Model, terminal},
    repository, text,
};
use reqwest::Method;

fn catalogue(language: &str) -> Result<BTreeMap<String, String>> {
    Ok(serde_json::from_slice(&std::fs::read(repository(format!("server/api/console/messages/{language}.json")))?)?)
}

/// What follows each `open` in `text`, up to `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn scripts() -> Result<String> {
    let mut all = String::new();
    for folder in ["lib", "parts", "timeline", "views"] {
        for file in std::fs::read_dir(repository("server/api/console").join(folder))? {
            all += &std::fs::read_to_string(file?.path())?;
        }
    }
    Ok(all)
}

#[test]
fn both_languages_have_every_message_with_the_same_blanks() -> Result<()> {
    let blanks = |language| -> Result<Vec<(String, BTreeSet<String>)>> {
        let of = |message: &str| between(message, "{", '}').map(str::to_owned).collect();
        Ok(catalogue(language)?.into_iter().map(|(key, message)| (key, of(&message))).collect())
    };
    assert_eq!(blanks("en")?, blanks("zh")?);
    let untranslated: Vec<_> = catalogue("zh")?.into_values().filter(|message| message.is_ascii()).collect();
    assert_eq!(untranslated, ["ID", "CPU", "Python"]);
    Ok(())
}

#[test]
fn the_catalogue_has_what_the_scripts_ask_for_and_no_more() -> Result<()> {
    let messages = catalogue("en")?;
    let scripts = scripts()?;
    let calls = [" t(\"", "(t(\"", "[t(\"", "{t(\""];
    let asked: BTreeSet<_> = calls.iter().flat_map(|call| between(&scripts, call, '"')).collect();
    let groups: BTreeSet<_> = between(&scripts, "term(\"", '"').collect();
    let in_no_group = |key: &&str| key.split_once('.').is_none_or(|(group, _)| !groups.contains(group));
    assert_eq!(asked, messages.keys().map(String::as_str).filter(in_no_group).collect());
    Ok(())
}

#[test]
fn every_value_that_the_api_can_send_has_a_word() -> Result<()> {
    let document: Value = serde_json::from_slice(&std::fs::read(repository("openapi/lifeboat.json"))?)?;
    let messages = catalogue("en")?;
    let schemas = &document["components"]["schemas"];
    let enumerations = [
        ("status", "RuntimeStatus"),
        ("status", "ExecutionStatus"),
        ("outcome", "Status"),
        ("cause", "Cause"),
        ("method", "Method"),
        ("loss", "Loss"),
        ("class", "FailureClass"),
    ];
    let mut values = enumerations.map(|(group, name)| (group, list(&schemas[name], "enum").to_vec())).to_vec();
    let kind = |variant: &Value| variant["properties"]["kind"]["enum"][0].clone();
    values.push(("verb", list(&schemas["Action"], "oneOf").iter().map(kind).collect()));
    for (group, values) in values {
        assert!(!values.is_empty(), "the document has no values for {group}");
        for value in values {
            let key = format!("{group}.{}", value.as_str().context(group)?);
            assert!(messages.contains_key(&key), "{key} is missing");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_files_need_no_key_and_come_with_a_strict_policy() -> Result<()> {
    let server = TestServer::start().await?;
    let anybody = server.with_key("");
    for (path, media_type) in [("", "text/html"), ("/", "text/html"), ("/app.js", "text/javascript")] {
        let path = format!("/console{path}");
        let file = anybody.get(&path).await?;
        assert_eq!((file.status, file.header("x-content-type-options")), (200, "nosniff"), "{path}");
        assert_contains!(file.header("content-type"), media_type);
        let policy = file.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
        let again = anybody.request(Method::GET, &path).header("if-none-match", file.header("etag")).reply().await?;
        assert_eq!((again.status, again.bytes.len()), (304, 0));
    }
    for path in ["/console/missing.js", "/console/..%2FCargo.toml", "/console/lib"] {
        anybody.get(path).await?.problem(404, "not_found")?;
    }
    Ok(())
}

#[tokio::test]
async fn the_overview_counts_all_and_lists_the_most_pressing_first() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([terminal("true")]).await?;
    let policy = json!({"confirmation_policy": {"kind": "AlwaysConfirm"}, "runtime": {"labels": {"team": "blue"}}});
    let asking = model.conversation(&server, policy).await?;
    asking.tell("Go.").await?;
    asking.ends("waiting_for_confirmation").await?;
    let waiting = model.conversation(&server, json!({})).await?;
    model.refuse(429, "Slow down.", Some(3600));
    waiting.tell("Go.").await?;
    eventually("the run waits", async || Ok(!waiting.state().await?["provider_wait"].is_null())).await?;
    let idle = server.conversation_from(json!({})).await?;

    let overview = async |query: &str| server.get(&format!("/api/overview{query}")).await?.ok();
    assert_has!(overview("").await?, {"total": 3, "running": 1, "needing_attention": 1, "provider_waits": 1, "items": [
        {"id": asking.id, "model": "openai/scripted"},
        {"id": waiting.id, "provider_wait": {"class": "rate_limit"}},
        {"id": idle.id, "model": null, "execution_status": "idle"},
    ]});
    assert_has!(overview("?limit=1").await?, {"total": 3, "provider_waits": 1, "items": [{"id": asking.id}]});
    assert_has!(overview("?label=team=blue").await?, {"total": 1, "running": 0, "items": [{"id": asking.id}]});
    assert_has!(overview("?label=team=red").await?, {"total": 0});
    assert_has!(overview(&format!("?runtime_id={}", idle.runtime_id)).await?, {"total": 2, "needing_attention": 0});
    server.get("/api/overview?limit=0").await?.problem(422, "invalid_request")?;
    server.with_key(text(&idle.runtime().await?, "key")).get("/api/overview").await?.problem(403, "forbidden")?;
    Ok(())
}

#[tokio::test]
async fn a_recovery_is_counted_for_good_and_browsing_leaves_its_notice_on_docker() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let runtime = server.runtime(json!({})).await?;
    runtime.step("echo kept > note").await?;
    assert_has!(runtime.runtime().await?, {"recoveries": 0, "last_recovery": null});
    runtime.kill_container().await?;
    let entries = format!("{}/entries?path=", runtime.path);
    let folder = server.get(&format!("{entries}.")).await?.ok()?;
    assert_has!(folder, {"items": [{"path": "note", "kind": "file", "size": 5}], "truncated": false});
    server.get(&format!("{entries}note")).await?.problem(400, "not_a_directory")?;
    assert_has!(runtime.run("true").await?, {"recoveries": [{"cause": "killed"}]});

    server.post(&format!("{}/migrate", runtime.path), json!({})).await?.ok()?;
    server.restart().await?;
    assert_has!(runtime.runtime().await?, {"recoveries": 1, "last_recovery": {"cause": "killed", "lost": []}});
    Ok(())
}
