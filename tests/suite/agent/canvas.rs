//! The calls of Agent Canvas, OpenHands' web front-end, in the order in which a session makes them.

use std::io::{Cursor, read_to_string};

use lifeboat_tests::{
    Context, Replied, Result, Sandbox, TestServer, Value, assert_contains, assert_has, json,
    model::{KEY, Model, terminal, words},
    text,
};
use reqwest::Method;

const SECRET: &str = "twelve-chars";

async fn chat(server: &TestServer, folder: &str, mut request: Value) -> Result<(Sandbox, Value)> {
    request["workspace"] = json!({"kind": "LocalWorkspace", "working_dir": folder});
    request["client_tools"] = json!([{"name": "canvas_ui_control", "description": "Shows a tab."}]);
    request["confirmation_policy"] = json!({"kind": "NeverConfirm"});
    request["worktree"] = true.into();
    request["secrets"] = json!({"FORGE": {"kind": "LookupSecret", "url": "/api/settings/secrets/FORGE"}});
    request["initial_message"] = json!({"role": "user", "content": [{"type": "text", "text": "Go."}], "run": true});
    let conversation = server.conversation_from(request).await?;
    let state = conversation.ends("finished").await?;
    Ok((conversation, state))
}

#[tokio::test]
async fn a_session_of_the_front_end_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let model = Model::start([terminal("echo ${#FORGE} > page.html"), words("Written.")]).await?;
    assert_has!(server.get("/server_info").await?.ok()?, {"version": "1.58.2", "lifeboat_version": env!("CARGO_PKG_VERSION")});
    for path in ["settings", "profiles", "workspaces", "llm/models/verified", "plugins/installed", "vscode/url"] {
        server.get(&format!("/api/{path}")).await?.ok()?;
    }
    server.post("/api/profiles/main", json!({"llm": model.llm(KEY)})).await?.ok()?;
    server.post("/api/profiles/main/activate", json!({})).await?.ok()?;
    let profiles = server.get("/api/agent-profiles").await?.ok()?;
    assert_has!(profiles, {"profiles": [{"id": profiles["active_agent_profile_id"], "name": "default", "llm_profile_ref": "main"}]});
    let secret = json!({"name": "FORGE", "value": SECRET});
    server.request(Method::PUT, "/api/settings/secrets").json(&secret).reply().await?.ok()?;
    let folder = format!("{}/workspace/project", text(&server.get("/api/file/home").await?.ok()?, "home"));
    let settings =
        server.request(Method::GET, "/api/settings").header("x-expose-secrets", "encrypted").reply().await?.ok()?;
    let request = json!({"agent_settings": settings["agent_settings"], "secrets_encrypted": true});
    let (first, _) = chat(&server, &folder, request).await?;
    let changes = server.get(&format!("/api/git/changes?path={folder}")).await?.ok()?;
    assert_eq!(changes, json!([{"status": "ADDED", "path": "page.html"}]));

    let session = server.post("/api/auth/workspace-session", json!({})).await?;
    let cookie = session.header("set-cookie").split(';').next().context("no cookie")?;
    assert!(!cookie.contains(&server.key));
    let browser = server.with_key("");
    let open = async |path: &str| browser.request(Method::GET, path).header("cookie", cookie).reply().await;
    let page = open(&format!("{}/workspace/page.html", first.path)).await?;
    assert_eq!((page.text().as_str(), page.header("content-type")), ("12\n", "text/html; charset=utf-8"));
    assert!(page.header("content-security-policy").starts_with("sandbox "));
    assert_eq!(open(&format!("{}/workspace/a%2F..%2F..%2Fb", first.path)).await?.status, 400);
    assert_eq!(open(&first.path).await?.status, 401);

    let trajectory = server.get(&format!("/api/file/download-trajectory/{}", first.id)).await?;
    let mut zip = zip::ZipArchive::new(Cursor::new(trajectory.bytes))?;
    let all = (0..zip.len()).map(|index| Ok(read_to_string(zip.by_index(index)?)?)).collect::<Result<String>>()?;
    assert!(all.contains("Written.") && !all.contains(KEY) && !all.contains(SECRET));
    assert_eq!(json!(zip.len() - 1), server.get(&format!("{}/events/count", first.path)).await?.ok()?);

    // The folder is a repository with a commit now, so the next chat gets a worktree.
    first.sh("git add . && git -c user.name=a -c user.email=a@localhost commit -qm first").await?;
    let model = Model::start([terminal("git branch --show-current; echo ${#FORGE} > page.html")]).await?;
    server.post("/api/profiles/other", json!({"llm": model.llm(KEY)})).await?.ok()?;
    let profile = json!({"llm_profile_ref": "other", "system_message_suffix": "Be terse.", "secret_refs": []});
    server.post("/api/agent-profiles/terse", profile).await?.expect(201)?;
    let id = server.get("/api/agent-profiles/terse").await?.ok()?["profile"]["id"].clone();
    let (second, state) = chat(&server, &folder, json!({"agent_profile_id": id})).await?;
    assert_eq!(state["workspace"]["working_dir"], format!("/tmp/conversation-worktrees/{}/project", second.id));
    assert_contains!(model.heard("tool")[0], &format!("openhands/{}", second.id));
    assert_contains!(model.heard("system")[0], "Be terse.");
    second.saved().await?;
    second.remove_container().await?;
    assert_eq!(
        [first.sh("cat page.html").await?, second.sh("git show :page.html; cat page.html").await?],
        ["12", "12\n0"]
    );
    Ok(())
}

#[tokio::test]
async fn a_projects_hooks_are_read_as_they_were_saved() -> Result<()> {
    let server = TestServer::start().await?;
    let runtime = server.runtime(json!({})).await?;
    let read = async || server.post(&format!("/r/{}/api/hooks", runtime.id), json!({"project_dir": "."})).await;
    assert_eq!(read().await?.ok()?, json!({"hook_config": null}));
    let groups = json!([{"matcher": "terminal", "hooks": [{"command": "true"}]}]);
    runtime
        .upload(".openhands/hooks.json", format!("\u{feff}{}\r\n", json!({"hooks": {"PreToolUse": groups}})))
        .await?;
    assert_eq!(read().await?.ok()?, json!({"hook_config": {"pre_tool_use": groups}}));
    runtime.upload(".openhands/hooks.json", "{").await?;
    assert_contains!(read().await?.text(), "hooks.json: EOF");
    Ok(())
}
