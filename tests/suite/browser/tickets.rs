//! A ticket opens its one thing, for a short time, at any server of the store.

use lifeboat_tests::{Replied, Result, TestServer, assert_contains, assert_has, eventually, json, text};
use reqwest::Method;

use super::{Socket, ticket, url, visitor};
use crate::gate::gated;

#[tokio::test]
async fn a_ticket_opens_one_thing_outlives_a_restart_expires_and_is_never_logged() -> Result<()> {
    let settings = TestServer::builder().env("LIFEBOAT_LOG", "trace").env("LIFEBOAT_BROWSER_TICKET_SECONDS", 600);
    let mut server = settings.start().await?;
    let own = server.conversation(json!({})).await?;
    let other = server.conversation(json!({})).await?;
    let limited = server.with_key(text(&own.runtime().await?, "key"));
    let anybody = server.with_key("");
    own.upload("a b&é.txt", "ahoy").await?;
    let grants = |of: &lifeboat_tests::Sandbox| {
        [
            json!({"scope": "file", "runtime_id": of.runtime_id, "path": "a b&é.txt"}),
            json!({"scope": "log", "conversation_id": of.id}),
            json!({"scope": "terminal", "runtime_id": of.runtime_id}),
            json!({"scope": "preview", "runtime_id": of.runtime_id, "port": 1}),
        ]
    };
    let mut issued = Vec::new();
    for (mine, theirs) in grants(&own).into_iter().zip(grants(&other)) {
        limited.post("/api/tickets", theirs.clone()).await?.problem(403, "forbidden")?;
        issued.extend([ticket(&limited, mine).await?, ticket(&server, theirs).await?]);
    }
    server.restart().await?;

    for door in &issued {
        for key in issued.iter().filter(|key| *key != door) {
            let url = text(door, "url").replace(text(door, "ticket"), text(key, "ticket"));
            visitor(&url.replacen("ws:", "http:", 1))?.get("").await?.problem(401, "bad_ticket")?;
        }
        server.with_key(text(door, "ticket")).get(&own.path).await?.problem(401, "unauthorized")?;
    }
    let file = visitor(text(&issued[0], "url"))?;
    let file_ticket = text(&issued[0], "ticket");
    let download = file.get("").await?;
    assert_eq!(download.text(), "ahoy");
    assert_eq!(download.header("content-disposition"), "attachment; filename*=UTF-8''a%20b%26%C3%A9.txt");
    file.get("&user=root").await?.problem(401, "bad_ticket")?;
    file.request(Method::PUT, "").body("changed").reply().await?.problem(401, "unauthorized")?;
    let elsewhere = format!("{}/files?path=/etc/passwd&ticket={file_ticket}", own.runtime_path());
    anybody.get(&elsewhere).await?.problem(401, "bad_ticket")?;
    visitor(&file.url.replace("lbt_1", "lbt_9"))?.get("").await?.problem(401, "bad_ticket")?;
    let folder = url(&server, json!({"scope": "file", "runtime_id": own.runtime_id, "path": "."})).await?;
    assert_contains!(visitor(&folder.replace("/files?", "/archive?"))?.get("").await?.text(), "ahoy");
    visitor(text(&issued[6], "url"))?.get("page").await?.problem(502, "port_closed")?;
    assert_contains!(server.output(), "/preview/1-");
    assert!(!server.output().contains("lbt_"));

    for grant in [
        json!({"scope": "all"}),
        json!({"scope": "preview", "runtime_id": own.runtime_id, "port": 0}),
        json!({"scope": "preview", "runtime_id": own.runtime_id, "port": 65536}),
        json!({"scope": "file", "runtime_id": own.runtime_id, "path": ""}),
        json!({"scope": "terminal", "runtime_id": own.runtime_id, "user": "root"}),
    ] {
        server.post("/api/tickets", grant).await?.problem(422, "invalid_request")?;
    }
    server.restart_with(|settings| settings.env("LIFEBOAT_BROWSER_TICKET_SECONDS", 1)).await?;
    let brief = visitor(&url(&server, grants(&own)[0].clone()).await?)?;
    eventually("it expires", async || Ok(brief.get("").await?.problem(401, "bad_ticket")?.contains("expired"))).await
}

#[tokio::test]
async fn the_log_socket_gives_stored_events_then_live_ones_and_says_why_it_ends() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let conversation = server.conversation(json!({})).await?;
    conversation.sh("true").await?;
    let address = url(&server, json!({"scope": "log", "conversation_id": conversation.id})).await?;
    let mut socket = Socket::open(&format!("{address}&after=1"), &[]).await?;
    assert_eq!(socket.json().await?, conversation.log().await?[1]);
    conversation.begin(gated()).await?;
    assert_has!(socket.json().await?, {"seq": 3, "kind": "action"});
    assert_has!(socket.json().await?, {"seq": null, "kind": "output"});
    conversation.upload("go", "").await?;
    while socket.json().await?["seq"] != 4 {}
    server.terminate().await?;
    assert_eq!(socket.reason().await?, "shutting_down");

    server.restart().await?;
    let path = format!("{}/log/socket", conversation.path);
    assert_contains!(server.get(&path).await?.problem(422, "invalid_request")?, "WebSocket");
    let mut socket = Socket::open(&format!("{}{path}", server.url), &[("x-api-key", &server.key)]).await?;
    assert_has!(socket.json().await?, {"seq": 1});
    server.delete(&conversation.path).await?.ok()?;
    assert_eq!(socket.reason().await?, "not_found");
    Ok(())
}
