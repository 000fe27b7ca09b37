//! Secrets: who gets them, where they come from, and what never shows them.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_tests::{Replied, Result, TestServer, assert_contains, assert_has, host, json, model::Model, text};
use parking_lot::Mutex;
use reqwest::Method;

use crate::fixtures::{provide, set_secrets, tool, with_unruly_server};

#[tokio::test]
async fn secrets_are_set_replaced_and_removed_for_their_scope_alone() -> Result<()> {
    let server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let join = async || server.conversation_from(json!({"runtime_id": runtime.id})).await;
    let ours = join().await?;
    let theirs = join().await?;
    set_secrets(&runtime, json!({"SHARED": "shared-value"})).await?;
    set_secrets(&ours, json!({"OWN": {"kind": "StaticSecret", "value": "it's \"own\" $x"}})).await?;
    let look = r#"echo "$SHARED ${#SHARED} ${#OWN}""#;
    assert_eq!(ours.sh(look).await?, "<secret-hidden> 12 13");
    assert_eq!(theirs.sh(look).await?, "<secret-hidden> 12 0");
    assert_eq!(server.get(&format!("{}/secrets", ours.path)).await?.ok()?, json!({"names": ["OWN", "SHARED"]}));

    set_secrets(&ours, json!({"SHARED": "overridden", "OWN": null})).await?;
    assert_eq!(ours.sh(look).await?, "<secret-hidden> 10 0");
    let split = "printf shared-; sleep 0.1; printf value";
    assert_eq!(theirs.sh(split).await?, "<secret-hidden>");
    Ok(())
}

#[tokio::test]
async fn a_bad_secret_is_refused_by_name_and_nothing_changes() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let path = format!("{}/secrets", sandbox.path);
    for bad in [json!(7), json!("a\0b"), json!("x".repeat(70_000)), json!({"kind": "LookupSecret", "url": "/relative"})]
    {
        let refusal = server.post(&path, json!({"secrets": {"GOOD": "value", "BAD": bad}})).await?;
        assert_contains!(refusal.problem(422, "invalid_request")?, "secrets.BAD");
    }
    let confined = server.with_key(text(&sandbox.runtime().await?, "key"));
    let lookup = json!({"secrets": {"TOKEN": {"url": format!("{}/health", server.url)}}});
    confined.post(&path, lookup).await?.problem(403, "forbidden")?;
    assert_eq!(server.get(&path).await?.ok()?, json!({"names": []}));
    Ok(())
}

#[tokio::test]
async fn a_refusal_does_not_repeat_a_credential_that_has_the_wrong_form() -> Result<()> {
    let server = TestServer::start().await?;
    let llm = json!({"model": "claude-sonnet-4-5", "extra_headers": "Authorization: hunter2"});
    for (path, body, field) in [
        ("/api/runtimes", json!({"env": "TOKEN=hunter2"}), "env"),
        ("/api/actions", json!({"kind": "exec", "argv": ["true"], "env": "TOKEN=hunter2"}), "env"),
        ("/api/conversations", json!({"agent": {"llm": llm}}), "extra_headers"),
        ("/api/profiles/main", json!({"llm": llm}), "extra_headers"),
    ] {
        let refusal = server.post(path, body).await?.expect(422)?.to_string();
        assert!(refusal.contains(field) && !refusal.contains("hunter2"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lookup_is_fresh_for_each_command_and_falls_back_on_its_last_value() -> Result<()> {
    let answer = Arc::new(Mutex::new((StatusCode::OK, "first-token\n".to_owned())));
    let served = answer.clone();
    let issuer = axum::Router::new().fallback(async move |headers: HeaderMap| match headers.get("x-key") {
        Some(key) if key == "opens" => served.lock().clone(),
        _ => (StatusCode::UNAUTHORIZED, String::new()),
    });
    let listener = tokio::net::TcpListener::bind((host(), 0)).await?;
    let url = format!("http://{}/token", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, issuer).into_future());

    let mut server = TestServer::start().await?;
    let sandbox = server.conversation(json!({})).await?;
    set_secrets(&sandbox, json!({"TOKEN": {"kind": "LookupSecret", "url": url, "headers": {"X-Key": "opens"}}}))
        .await?;
    let look = "echo $TOKEN ${#TOKEN}";
    assert_eq!(sandbox.sh(look).await?, "<secret-hidden> 11");
    answer.lock().1 = "the-second-token".into();
    assert_eq!(sandbox.sh(look).await?, "<secret-hidden> 16");

    server.restart().await?;
    for (failure, why) in
        [((StatusCode::BAD_GATEWAY, String::new()), "502"), ((StatusCode::OK, "x".repeat(1 << 20)), "longer")]
    {
        *answer.lock() = failure;
        let stale = sandbox.run(look).await?;
        assert_has!(stale, {"output": "<secret-hidden> 16\n"});
        assert_contains!(stale["notes"].to_string(), why);
        assert_contains!(stale["notes"].to_string(), "its last value was used");
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_key_is_named_and_loses_nothing() -> Result<()> {
    let mut server = TestServer::builder().env("OH_SECRET_KEY", "right").start().await?;
    let sandbox = server.runtime(json!({})).await?;
    set_secrets(&sandbox, json!({"KEPT": "kept-value"})).await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "wrong")).await?;
    let refusal = sandbox.action(&json!({"kind": "run", "command": "true"})).reply().await?;
    assert_contains!(refusal.problem(409, "wrong_secret_key")?, "KEPT");
    assert_has!(sandbox.act(json!({"kind": "list"})).await?, {"status": "completed", "recoveries": []});

    server.restart_with(|settings| settings.unset("LIFEBOAT_SECRET_KEY")).await?;
    assert_eq!(sandbox.sh("echo ${#KEPT}").await?, "10");
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "lost")).await?;
    set_secrets(&sandbox, json!({"KEPT": "set-again"})).await?;
    assert_eq!(sandbox.sh("echo ${#KEPT}").await?, "9");
    Ok(())
}

#[tokio::test]
async fn git_gives_a_providers_token_to_its_host_alone_and_stores_it_nowhere_with_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.conversation(json!({"env": {"GITLAB_HOST": "http://127.0.0.1:8123"}})).await?;
    provide(&sandbox, "guarded_server.py").await?;
    sandbox
        .sh("git init -q --bare origin; git -C origin update-server-info; git config --global credential.helper store")
        .await?;
    let command = format!("python3 guarded_server.py {}", BASE64_STANDARD.encode("oauth2:glpat-token"));
    sandbox.act(json!({"kind": "job_start", "command": command})).await?;
    sandbox.file_appears("listening").await?;

    set_secrets(&sandbox, json!({"GITLAB_TOKEN": "glpat-token", "GITHUB_TOKEN": "ghp_token"})).await?;
    sandbox.sh("git clone -q http://127.0.0.1:8123/origin copy && ! grep -rs $GITLAB_TOKEN ~ copy").await?;
    let ask = |host| format!("echo url=https://{host}/a/b | GIT_TERMINAL_PROMPT=0 git credential fill");
    assert_contains!(sandbox.sh(&ask("github.com")).await?, "username=x-access-token\npassword=<secret-hidden>");
    assert_has!(sandbox.run(&ask("github.com.example")).await?, {"exit_code": 128});
    Ok(())
}

#[tokio::test]
async fn only_the_latest_replaced_values_stay_masked() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    set_secrets(&sandbox, json!({"STEADY": "steady-value"})).await?;
    for round in 0..4 {
        set_secrets(&sandbox, (0..128).map(|n| (format!("S{n}"), format!("round-{round}-{n}."))).collect()).await?;
    }
    let shown = sandbox.sh("echo $STEADY round-0-0. round-1-0. round-2-0. round-3-0.").await?;
    assert_eq!(shown.replace("<secret-hidden>", "*"), "* round-0-0. * * *");
    Ok(())
}

#[tokio::test]
async fn setting_a_value_that_is_too_short_to_mask_says_so() -> Result<()> {
    let server = TestServer::start().await?;
    let secrets = json!({"secrets": {"DEBUG": "1", "TOKEN": "long-enough"}});
    let created = server.post("/api/conversations", secrets.clone()).await?.expect(201)?;
    let stored = json!({"name": "DEBUG", "value": "1"});
    let answers = [
        server.post(&format!("/api/conversations/{}/secrets", text(&created, "id")), secrets.clone()).await?.ok()?,
        server.post(&format!("/api/runtimes/{}/secrets", text(&created, "runtime_id")), secrets).await?.ok()?,
        server.request(Method::PUT, "/api/settings/secrets").json(&stored).reply().await?.ok()?,
        created,
    ];
    let note = "DEBUG is too short to be a credential (under 8 characters), so it is exported but not masked.";
    for answer in answers {
        assert_eq!(answer["notes"], json!([note]));
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_changes_no_other_conversations_words() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([]).await?;
    let deleted = server.conversation_from(json!({"secrets": {"DB_USER": "postgres"}})).await?;
    server.delete(&deleted.path).await?.ok()?;
    server.conversation_from(json!({"secrets": {"REGION": "us-east-1"}})).await?;
    let ours = model.conversation(&server, json!({"secrets": {"TOKEN": "our-own-token"}})).await?;
    ours.tell("Move postgres to us-east-1 with our-own-token.").await?;
    ours.ends("finished").await?;
    assert_contains!(model.heard("user").concat(), "Move postgres to us-east-1 with <secret-hidden>.");
    ours.sh("true postgres us-east-1").await?;
    assert_has!(json!(ours.logged("action").await?.pop()), {"action": {"command": "true postgres us-east-1"}});
    Ok(())
}

#[tokio::test]
async fn masking_leaves_the_fields_that_programs_parse() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = with_unruly_server(&server).await?;
    set_secrets(&sandbox, json!({"FOLDER": "scratchpad", "FIELD": "mimeType", "TOOL": "describe"})).await?;
    sandbox.act(json!({"kind": "write", "path": "scratchpad/a", "content": "scratchpad"})).await?;
    let logged = json!(sandbox.logged("action").await?.pop());
    assert_has!(logged, {"action": {"path": "scratchpad/a", "content": "<secret-hidden>"}});

    let described = sandbox.act(tool("unruly", "describe")).await?;
    assert_eq!(described["result"]["structuredContent"], json!({"mimeType": "<secret-hidden>"}));
    assert_has!(json!(sandbox.logged("action").await?.pop()), {"action": {"tool": "describe"}});
    Ok(())
}

#[tokio::test]
async fn a_runtime_whose_env_another_key_sealed_runs_nothing_and_loses_nothing() -> Result<()> {
    let mut server = TestServer::builder().env("LIFEBOAT_SECRET_KEY", "right").start().await?;
    let sandbox = server.runtime(json!({"env": {"STAGE": "test"}})).await?;
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "wrong")).await?;
    let refusal = sandbox.action(&json!({"kind": "run", "command": "true"})).reply().await?;
    assert_contains!(refusal.problem(409, "wrong_secret_key")?, "`env`");
    sandbox.kill_container().await?;
    assert_has!(sandbox.act(json!({"kind": "list"})).await?, {"status": "completed"});
    server.restart_with(|settings| settings.env("LIFEBOAT_SECRET_KEY", "right")).await?;
    assert_eq!(sandbox.sh("echo $STAGE").await?, "test");
    Ok(())
}
