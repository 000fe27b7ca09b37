//! Who may call from a page, and in which language they are answered.

use lifeboat_protocol::Code;
use lifeboat_tests::{Api, Replied, Reply, Result, TestServer, assert_contains, assert_has, json, text};
use reqwest::Method;

use super::{Socket, url};

pub const FRIEND: &str = "https://app.example";

pub async fn assert_cors(api: &Api) -> Result<()> {
    let preflight = |origin| {
        let request = api.with_key("").request(Method::OPTIONS, "/api/runtimes").header("origin", origin);
        let request = request.header("access-control-request-method", "DELETE");
        request.header("access-control-request-headers", "authorization,idempotency-key").reply()
    };
    let allowed = preflight(FRIEND).await?;
    allowed.ok()?;
    assert_eq!(allowed.header("access-control-allow-origin"), FRIEND);
    assert_eq!(allowed.header("access-control-allow-methods"), "DELETE");
    assert_eq!(allowed.header("access-control-allow-headers"), "authorization,idempotency-key");
    for foreign in ["https://app.example.org", "http://app.example", "null"] {
        assert_eq!(preflight(foreign).await?.header("access-control-allow-origin"), "");
    }
    for (path, status) in [("/health", 200), ("/api/runtimes", 401), ("/api/settings", 401), ("/nowhere", 404)] {
        let reply = api.with_key("").request(Method::GET, path).header("origin", FRIEND).reply().await?;
        reply.expect(status)?;
        assert_eq!(Vec::from_iter(reply.headers.get_all("access-control-allow-origin")), [FRIEND], "{path}");
        assert_contains!(reply.header("access-control-expose-headers"), "retry-after");
        assert_eq!(reply.header("vary").matches("origin").count(), 1);
    }
    Ok(())
}

pub async fn in_language(api: &Api, path: &str, languages: &str) -> Result<Reply> {
    api.request(Method::GET, path).header("accept-language", languages).reply().await
}

#[tokio::test]
async fn only_allowed_origins_get_cors_headers_and_sockets() -> Result<()> {
    let settings = "[browser]\nallowed_origins = ['HTTPS://App.Example:443/', 'http://localhost:*']";
    let server = TestServer::builder().config(settings).start().await?;
    assert_cors(&server).await?;
    let conversation = server.conversation(json!({})).await?;
    let v1 = |path: &str| format!("{}/sockets/{path}?session_api_key={}", server.url, server.key);
    let events = v1(&format!("events/{}", conversation.id));
    let log = url(&server, json!({"scope": "log", "conversation_id": conversation.id})).await?;
    let terminal = url(&server, json!({"scope": "terminal", "runtime_id": conversation.runtime_id})).await?;
    for socket in [&events, &v1("bash-events"), &log, &terminal] {
        for foreign in ["https://other.example", "null", "http://localhost.example", "http://127.0.0.1:1"] {
            Socket::refusal(socket, &[("origin", foreign)]).await?.problem(403, "foreign_origin")?;
        }
    }
    for origin in [FRIEND, "http://localhost:5173", &server.url] {
        assert_has!(Socket::open(&events, &[("origin", origin)]).await?.json().await?, {"key": "full_state"});
        Socket::open(&log, &[("origin", origin)]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn openhands_variables_allow_origins_and_a_malformed_one_is_refused_by_name() -> Result<()> {
    let builder = TestServer::builder().engine("local");
    let first = builder.clone().env("OH_ALLOW_CORS_ORIGINS_0", "http://localhost:3000");
    assert_cors(&first.env("OH_ALLOW_CORS_ORIGINS_1", FRIEND).start().await?.api).await?;
    for (name, value) in [
        ("OH_ALLOW_CORS_ORIGINS_0", "app.example"),
        ("LIFEBOAT_BROWSER_ALLOWED_ORIGINS", "https://app.example/page"),
        ("LIFEBOAT_BROWSER_ALLOWED_ORIGINS", "https://*.example"),
        ("LIFEBOAT_BROWSER_PREVIEW_DOMAIN", "https://previews.example"),
        ("LIFEBOAT_BROWSER_TICKET_SECONDS", "0"),
    ] {
        assert_contains!(builder.clone().env(name, value).refusal().await?, name);
    }
    Ok(())
}

#[tokio::test]
async fn errors_follow_accept_language_from_complete_catalogues() -> Result<()> {
    let server = TestServer::builder().engine("local").start().await?;
    for (languages, language) in [
        ("zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        ("fr, ZH-Hant;q=0.5", "zh"),
        ("zh;q=0.2, en-GB", "en"),
        ("zh;q=0", "en"),
        ("zh;q=nan,;;,=", "en"),
        ("", "en"),
    ] {
        let problem = in_language(&server, "/nowhere", languages).await?;
        let catalogue = in_language(&server, "/api/errors", languages).await?;
        assert_eq!(problem.problem(404, "not_found")?, "there is no route /nowhere");
        assert_eq!(catalogue.ok()?["language"], language, "{languages}");
        assert!(lifeboat_tests::has(&problem.json(), &catalogue.json()["codes"]["not_found"]), "{languages}");
        for reply in [problem, catalogue] {
            assert_eq!((reply.header("content-language"), reply.header("vary")), (language, "accept-language"));
        }
    }
    let chinese = in_language(&server, "/api/errors", "zh").await?.ok()?;
    for name in Code::ALL.iter().map(|code| code.meaning().name) {
        let is_translated = |part| text(&chinese["codes"][name], part).ends_with('。');
        assert!(["title", "remedy"].into_iter().all(is_translated), "add `{name}` to server/http/src/errors.zh.json");
    }
    Ok(())
}
