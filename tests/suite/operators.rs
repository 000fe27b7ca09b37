//! What an operator sees: metrics, logs and traces.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use lifeboat_tests::{Result, TestServer, assert_contains, assert_has, eventually, json, kubernetes};
use reqwest::Method;
use serde_json::Value;

#[tokio::test]
async fn metrics_count_actions_recoveries_and_commits() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    sandbox.sh("true").await?;
    sandbox.kill_container().await?;
    sandbox.until_logged("recovery").await?;
    sandbox.act(json!({"kind": "read", "path": "absent"})).await?;
    let metrics = server.get("/metrics").await?.text();
    let method = if kubernetes::selected() { "migrate" } else { "restart" };
    for line in [
        r#"lifeboat_actions_total{kind="run",status="completed"} 1"#,
        r#"lifeboat_actions_total{kind="read",status="failed"} 1"#,
        r#"lifeboat_action_seconds_count{kind="run"} 1"#,
        &format!(r#"lifeboat_recoveries_total{{cause="killed",method="{method}"}} 1"#),
        r#"lifeboat_runtimes{status="ready"} 1"#,
        "lifeboat_actions_unfinished 0",
        "lifeboat_pool_ready 0",
        "lifeboat_store_commits_failed_total 0",
    ] {
        assert_contains!(metrics, &format!("{line}\n"));
    }
    assert!(!metrics.contains("lifeboat_store_commits_total 0"), "{metrics}");
    Ok(())
}

#[tokio::test]
async fn json_log_lines_carry_the_request_id() -> Result<()> {
    let server =
        TestServer::builder().env("LIFEBOAT_LOG_FORMAT", "JSON").env("LIFEBOAT_LOG", "lifeboat=debug").start().await?;
    server.request(Method::GET, "/api/runtimes?limit=1").header("X-Request-Id", "mine \"1\"").send().await?;
    let output = server.output();
    let mut lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let line = lines.find(|line| line["spans"][0]["id"] == "mine \"1\"").unwrap_or_default();
    assert_has!(line, {"status": 200, "spans": [{"method": "GET", "path": "/api/runtimes"}]});
    Ok(())
}

#[tokio::test]
async fn a_request_is_exported_as_part_of_its_callers_trace() -> Result<()> {
    let received = Arc::new(Mutex::new(Vec::<u8>::new()));
    let sink = received.clone();
    let collect = async move |body: Bytes| sink.lock().unwrap().extend(body);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future());
    let exporting =
        TestServer::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_BSP_SCHEDULE_DELAY", 50);
    let server = exporting.start().await?;

    let parent = format!("00-{}-{}-01", "41".repeat(16), "42".repeat(8));
    server.request(Method::GET, "/api/runtimes").header("traceparent", parent).send().await?;
    eventually("the span arrives", async || {
        let sent = String::from_utf8_lossy(&received.lock().unwrap()).into_owned();
        Ok([&"A".repeat(16), &"B".repeat(8), "/api/runtimes", "lifeboat"].iter().all(|part| sent.contains(part)))
    })
    .await
}

#[tokio::test]
async fn opentelemetrys_own_variables_choose_whether_and_how_traces_are_sent() -> Result<()> {
    let received = Arc::new(Mutex::new(String::new()));
    let sink = received.clone();
    let collect = async move |body: String| sink.lock().unwrap().push_str(&body);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let settings = TestServer::builder()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", listener.local_addr()?))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_BSP_SCHEDULE_DELAY", 50);
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future());
    for (name, value) in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let mut server = settings.clone().env(name, value).start().await?;
        server.items("/api/runtimes").await?;
        // A stop sends the spans that are held.
        server.terminate().await?;
        assert_eq!(*received.lock().unwrap(), "");
    }
    for (name, value) in [("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("OTEL_TRACES_EXPORTER", "zipkin")] {
        assert_contains!(settings.clone().env(name, value).refusal().await?, name);
    }
    let server = settings.env("OTEL_RESOURCE_ATTRIBUTES", "service.name=harbour,team=deck").start().await?;
    assert_contains!(server.get("/metrics").await?.text(), r#"recoveries_total{cause="oom",method="restart"} 0"#);
    eventually("the span arrives", async || {
        Ok(["\"resourceSpans\"", "\"harbour\"", "\"deck\""].iter().all(|part| received.lock().unwrap().contains(part)))
    })
    .await
}
