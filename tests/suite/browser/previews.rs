//! An app in a sandbox, as a browser reaches it. `app.py` says what it was sent, and answers with the headers asked of it.

use std::convert::Infallible;

use futures::channel::mpsc;
use lifeboat_tests::{
    Api, Context, Replicas, Replied, Result, Sandbox, TestServer, assert_contains, assert_has, in_time, json, text,
};
use reqwest::{Body, Method, Response, Url};

use super::{
    Socket,
    origins::{FRIEND, assert_cors, in_language},
    url, visitor,
};

/// Returns the port.
async fn start_app(sandbox: &Sandbox, address: &str) -> Result<u16> {
    sandbox.upload("app.py", include_str!("app.py")).await?;
    sandbox.sh(&format!("rm -f port; python3 app.py {address} >app.log 2>&1 &")).await?;
    sandbox.file_appears("port").await?;
    Ok(sandbox.download("port").await?.text().parse()?)
}

async fn preview(sandbox: &Sandbox, port: u16) -> Result<String> {
    url(&sandbox.api, json!({"scope": "preview", "runtime_id": sandbox.runtime_id, "port": port})).await
}

type Upload = mpsc::UnboundedSender<Result<Vec<u8>, Infallible>>;

/// A request whose first piece has come back while both bodies are still open.
async fn echo(request: reqwest::RequestBuilder) -> Result<(Upload, Response)> {
    let (upload, body) = mpsc::unbounded();
    upload.unbounded_send(Ok(b"?".to_vec()))?;
    let mut response = in_time("the head", request.body(Body::wrap_stream(body)).send()).await??;
    assert_eq!(response.chunk().await?.context("the answer ended")?, "?");
    Ok((upload, response))
}

async fn assert_shouts(url: &str, headers: &[(&'static str, &str)]) -> Result<()> {
    let mut socket = Socket::open(url, headers).await?;
    socket.say("ahoy").await?;
    assert_eq!(socket.next().await?.to_text()?, "AHOY");
    Ok(())
}

#[tokio::test]
async fn a_preview_streams_both_ways_with_no_network_on_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    let sandbox = server.runtime(json!({"network": "none"})).await?;
    let app = visitor(&preview(&sandbox, start_app(&sandbox, "127.0.0.1").await?).await?)?;
    assert_has!(app.get("a%20b/?c=d").await?.ok()?, {"target": "/a%20b/?c=d"});
    let (upload, response) = echo(app.request(Method::POST, "")).await?;
    let large: Vec<u8> = (0..=255).cycle().take(5_000_000).collect();
    large.chunks(100_000).try_for_each(|piece| upload.unbounded_send(Ok(piece.to_vec())))?;
    drop(upload);
    assert!(response.bytes().await? == large);

    assert_shouts(&app.url, &[("origin", "null")]).await?;
    Socket::refusal(&app.url, &[("origin", FRIEND)]).await?.problem(403, "foreign_origin")?;
    app.get("mute").await?.problem(502, "preview_failed")?;
    assert_contains!(visitor(&preview(&sandbox, 81).await?)?.get("").await?.problem(502, "port_closed")?, "port 81");

    let (_upload, response) = echo(app.request(Method::POST, "")).await?;
    sandbox.kill_container().await?;
    assert!(response.bytes().await.is_err(), "a broken answer looked whole");
    app.get("").await?.problem(502, "port_closed").map(drop)
}

#[tokio::test]
async fn on_the_servers_host_an_app_gets_no_credential_and_no_origin() -> Result<()> {
    let server = TestServer::start().await?;
    let sandbox = server.runtime(json!({})).await?;
    let port = start_app(&sandbox, "127.0.0.1").await?;
    let app = visitor(&preview(&sandbox, port).await?)?;
    let request = app.request(Method::GET, "page").bearer_auth(&server.key).query(&[("session_api_key", &server.key)]);
    let request = request.header("x-session-api-key", text(&sandbox.runtime().await?, "key"));
    let request = request.header("referer", &app.url).header("cookie", "sso=1").header("origin", "null");
    let request = request.header("authorization", "Basic sso").header("x-forwarded-access-token", "sso");
    let seen = request.header("x-api-key", "the app's own").reply().await?;
    let host = format!("localhost:{port}");
    let origin = format!("http://localhost:{port}");
    assert_has!(seen.ok()?, {"target": "/page", "headers": {"host": host, "origin": origin, "x-api-key": "the app's own"}});
    assert!(["lbt_", "lbr_", "sso", &server.key].iter().all(|secret| !seen.text().contains(secret)), "{}", seen.text());
    assert_eq!(seen.header("access-control-allow-origin"), "*");

    let dropped = ["set-cookie", "clear-site-data", "service-worker-allowed", "x-accel-redirect", "lifeboat-declined"];
    let request = app.request(Method::GET, "").query(&dropped.map(|name| (name, "a=b")));
    let own = [("content-security-policy", "sandbox allow-same-origin"), ("referrer-policy", "unsafe-url")];
    let answer = request.query(&own).reply().await?;
    assert_eq!(dropped.map(|name| answer.header(name)), [""; 5]);
    assert_eq!(answer.header("referrer-policy"), "no-referrer");
    let policy = answer.headers.get_all("content-security-policy").iter().next_back().context("no policy")?.to_str()?;
    assert!(
        policy.starts_with("sandbox ") && !policy.contains("same-origin") && !policy.contains("escape"),
        "{policy}"
    );
    app.request(Method::GET, "sw.js").header("service-worker", "script").reply().await?.problem(501, "unsupported")?;

    let root = app.url.trim_start_matches(&server.url);
    for (given, sent) in [
        ("/console?a#b", format!("{root}console?a#b")),
        (&format!("http://127.0.0.1:{port}/in"), format!("{root}in")),
        ("next", "next".into()),
        ("//other.example/", "//other.example/".into()),
    ] {
        assert_eq!(app.request(Method::GET, "").query(&[("location", given)]).reply().await?.header("location"), sent);
    }
    assert_eq!(visitor(app.url.trim_end_matches('/'))?.get("").await?.header("location"), root);
    Ok(())
}

#[tokio::test]
async fn the_local_engine_previews_only_a_sandboxs_own_ports_on_either_loopback() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    let own = server.runtime(json!({})).await?;
    let other = server.runtime(json!({})).await?;
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let port = start_app(&own, if has_ipv6 { "::1" } else { "127.0.0.1" }).await?;
    assert_has!(visitor(&preview(&own, port).await?)?.get("").await?.ok()?, {"target": "/"});
    visitor(&preview(&other, port).await?)?.get("").await?.problem(502, "port_closed")?;
    visitor(&preview(&own, server.port().parse()?).await?)?.get("health").await?.problem(502, "port_closed").map(drop)
}

/// Every path of the host is the app's, even those that are Lifeboat's elsewhere.
async fn assert_own_host(server: &Api, sandbox: &Sandbox) -> Result<()> {
    let port = start_app(sandbox, "127.0.0.1").await?;
    let anybody = visitor(&server.url)?;
    let address = Url::parse(&preview(sandbox, port).await?)?;
    let host = address.authority();
    assert!(host.starts_with(&format!("{port}-")) && host.contains(".previews.example:"), "{host}");
    let visit = |method, path: &str| anybody.request(method, path).header("host", host);
    visit(Method::GET, "/health").reply().await?.problem(401, "bad_ticket")?;
    let entry = visit(Method::GET, &format!("/start?a=b&{}", address.query().context("no ticket")?)).reply().await?;
    assert_eq!((entry.status, entry.header("location")), (303, "/start?a=b"));
    assert_contains!(entry.header("set-cookie"), "HttpOnly");
    let cookie = format!("own=1; {}", entry.header("set-cookie").split(';').next().unwrap_or_default());

    for path in ["/health", "/console", "/api/runtimes"] {
        let page = visit(Method::GET, path).header("cookie", &cookie).reply().await?;
        assert_has!(page.ok()?, {"target": path, "headers": {"cookie": "own=1"}});
        assert_eq!(page.header("content-security-policy"), "");
    }
    let asked = [("set-cookie", "a=b; Domain=previews.example"), ("lifeboat-declined", "true")];
    let page = visit(Method::GET, "/").header("cookie", &cookie).query(&asked).reply().await?;
    assert_eq!((page.status, page.header("set-cookie")), (200, "a=b"));
    echo(visit(Method::POST, "/api/runtimes").header("cookie", &cookie)).await?;
    assert_shouts(&server.url, &[("host", host), ("origin", &format!("http://{host}")), ("cookie", &cookie)]).await?;

    let sibling = host.replacen(&port.to_string(), "81", 1);
    let forged = visit(Method::POST, "/").header("cookie", &cookie).header("origin", format!("http://{sibling}"));
    forged.reply().await?.problem(403, "foreign_origin")?;
    let elsewhere = anybody.request(Method::GET, "/").header("host", sibling).header("cookie", &cookie);
    elsewhere.reply().await?.problem(401, "bad_ticket").map(drop)
}

#[tokio::test]
async fn under_a_domain_each_preview_has_its_own_host() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_BROWSER_PREVIEW_DOMAIN", "*.Previews.Example").start().await?;
    assert_own_host(&server, &server.runtime(json!({})).await?).await
}

#[tokio::test]
async fn a_standby_on_postgres_serves_browsers_as_the_holder_does() -> Result<()> {
    let settings = format!("[browser]\nallowed_origins = ['{FRIEND}']\npreview_domain = 'previews.example'");
    let replicas = Replicas::start(TestServer::builder().config(settings)).await?;
    let holder = &replicas.holder;
    let standby = &replicas.standby;
    let conversation = standby.conversation(json!({})).await?;
    assert_cors(standby).await?;
    assert_own_host(standby, &conversation).await?;
    // The standby answers the first itself.
    for path in ["/metrics", "/api/usage"] {
        assert_has!(in_language(&standby.with_key(""), path, "zh").await?.json(), {"title": "密钥缺失或不正确。"});
    }
    let log = url(holder, json!({"scope": "log", "conversation_id": conversation.id})).await?;
    let log = log.replace(&format!(":{}/", holder.port()), &format!(":{}/", standby.port()));
    assert_has!(Socket::open(&log, &[("origin", &standby.url)]).await?.json().await?, {"seq": 1});
    let mut terminal = Socket::terminal(&conversation, "").await?;
    terminal.type_in("exit 3\r").await?;
    assert_has!(terminal.json().await?, {"exit_code": 3});
    Ok(())
}
