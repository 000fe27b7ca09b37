//! Webhooks: in order, signed, and at least once, whatever dies.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use axum::http::{HeaderMap, StatusCode, Uri};
use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use lifeboat_tests::{
    Result, TestServer, Value, assert_contains, assert_has, eventually, host, json, list,
    model::{Model, terminal, words},
    text,
};
use parking_lot::Mutex;

#[derive(Clone)]
struct Delivery {
    path: String,
    headers: HeaderMap,
    body: String,
}

struct Receiver {
    url: String,
    /// What it answers. With 0 it never does.
    status: Arc<AtomicU16>,
    taken: Arc<Mutex<Vec<Delivery>>>,
}

impl Receiver {
    async fn start(status: u16) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind((host().to_string(), 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let receiver = Self { url, status: Arc::new(status.into()), taken: Arc::default() };
        let (status, taken) = (receiver.status.clone(), receiver.taken.clone());
        let take = async move |uri: Uri, headers: HeaderMap, body: String| {
            let Ok(status) = StatusCode::from_u16(status.load(Ordering::SeqCst)) else { std::future::pending().await };
            taken.lock().extend(status.is_success().then(|| Delivery { path: uri.path().into(), headers, body }));
            status
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        Ok(receiver)
    }

    fn bodies(&self, path: &str) -> Vec<Value> {
        let taken = self.taken.lock();
        taken.iter().filter(|it| it.path == path).filter_map(|it| serde_json::from_str(&it.body).ok()).collect()
    }

    /// Without repeats.
    fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        for event in self.bodies("/").iter().flat_map(|body| list(body, "events")) {
            events.extend((!events.contains(event)).then(|| event.clone()));
        }
        events
    }
}

#[tokio::test]
async fn what_a_dead_receiver_missed_comes_in_order_and_signed_after_a_restart() -> Result<()> {
    let mut server = TestServer::start().await?;
    let conversation = server.conversation(json!({})).await?;
    conversation.sh("echo before").await?;
    let earlier = conversation.log().await?.len();
    let (all, silent, outcomes) = (Receiver::start(503).await?, Receiver::start(0).await?, Receiver::start(200).await?);
    let made = server.post("/api/webhooks", json!({"url": all.url})).await?.expect(201)?;
    server.post("/api/webhooks", json!({"url": silent.url})).await?.ok()?;
    let narrow = json!({"url": outcomes.url, "conversation_id": conversation.id, "kinds": ["observation"]});
    server.post("/api/webhooks", narrow).await?.ok()?;
    for number in 0..60 {
        conversation.sh(&format!("echo {number}")).await?;
    }
    eventually("the live one has all", async || Ok(outcomes.events().len() == 60)).await?;
    assert_contains!(json!(server.items("/api/webhooks").await?).to_string(), "the answer was 503");

    server.kill().await?;
    all.status.store(200, Ordering::SeqCst);
    server.restart().await?;
    let log = conversation.log().await?;
    eventually("it has caught up", async || Ok(all.events() == log[earlier..])).await?;
    let secret = BASE64_STANDARD.decode(text(&made, "secret").trim_start_matches("whsec_"))?;
    for Delivery { headers, body, .. } in all.taken.lock().clone() {
        let signed = format!("{}.{}.{body}", headers["webhook-id"].to_str()?, headers["webhook-timestamp"].to_str()?);
        let signature = Hmac::<sha2::Sha256>::new_from_slice(&secret)?.chain_update(signed).finalize().into_bytes();
        assert_eq!(headers["webhook-signature"], format!("v1,{}", BASE64_STANDARD.encode(signature)));
    }
    server.delete(&format!("/api/webhooks/{}", text(&made, "id"))).await?.ok()?;
    assert_eq!(server.items("/api/webhooks").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn an_address_needs_the_servers_key_and_a_misspelt_kind_is_named() -> Result<()> {
    let server = TestServer::start().await?;
    let receiver = Receiver::start(200).await?;
    let runtime = server.post("/api/runtimes", json!({})).await?.ok()?;
    let request = json!({"url": receiver.url, "runtime_id": runtime["id"]});
    server.with_key(text(&runtime, "key")).post("/api/webhooks", request).await?.problem(403, "forbidden")?;
    let misspelt = server.post("/api/webhooks", json!({"url": receiver.url, "kinds": ["status", "stauts"]})).await?;
    assert_contains!(misspelt.problem(422, "invalid_request")?, "`stauts`");
    Ok(())
}

#[tokio::test]
async fn an_application_that_starts_a_runtime_is_sent_its_events_in_its_own_words() -> Result<()> {
    let receiver = Receiver::start(200).await?;
    let model = Model::start([terminal("env"), words("Ahoy.")]).await?;
    let server = TestServer::builder().env("LIFEBOAT_RUNTIMES_MODEL_ORIGINS", "*").start().await?;
    let start = json!({
        "session_id": "one",
        "command": ["/usr/local/bin/openhands-agent-server", "--port", "60000"],
        "environment": {"OH_WEBHOOKS_0_BASE_URL": format!("{}/hooks/", receiver.url)},
    });
    let session = server.post("/start", start).await?.ok()?;
    let found = server.get("/sessions/batch?ids=one&ids=none").await?.ok()?;
    assert_has!(found, [{"session_id": "one", "url": server.url}]);
    let own = server.with_key(text(&session, "session_api_key"));
    own.post("/api/profiles/mine", json!({"llm": {"model": "openai/mine"}})).await?.ok()?;
    assert_has!(own.get("/api/profiles").await?.ok()?, {"profiles": [{"name": "mine"}]});
    assert_eq!(server.get("/api/profiles").await?.ok()?["profiles"], json!([]));

    let lookup = |url: &str| json!({"runtime_id": session["runtime_id"], "secrets": {"TOKEN": {"url": url}}});
    let elsewhere = Receiver::start(200).await?;
    assert!(model.conversation(&own, lookup(&elsewhere.url)).await.is_err());
    let conversation = model.conversation(&own, lookup(&receiver.url)).await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    let events = own.items(&format!("{}/events/search", conversation.path)).await?;
    let path = format!("/hooks/events/{}", conversation.id.replace('-', ""));
    let sent = || Vec::from_iter(receiver.bodies(&path).iter().filter_map(Value::as_array).flatten().cloned());
    eventually("all has come", async || Ok(sent().starts_with(&events))).await?;
    assert_has!(json!(receiver.bodies("/hooks/conversations").pop()), {"execution_status": "finished"});
    let taken = receiver.taken.lock().clone();
    assert!(taken.iter().filter(|it| it.path == path).all(|it| it.headers["x-session-api-key"] == own.key));
    assert!(!model.heard("tool")[0].contains("OH_WEBHOOKS"));
    Ok(())
}
