//! A connection is closed when its client says nothing, and never because the server takes long.

use std::time::Duration;

use futures::{StreamExt, future::try_join_all, stream};
use lifeboat_tests::{Replicas, Result, TestServer, assert_has, in_time, json, server::Builder};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const SILENCE_SECONDS: u64 = 2;
const PAST_THE_LIMIT: Duration = Duration::from_secs(3 * SILENCE_SECONDS);

fn impatient() -> Builder {
    TestServer::builder().env("LIFEBOAT_SILENCE_SECONDS", SILENCE_SECONDS)
}

async fn closes_silent_connections(server: &TestServer) -> Result<()> {
    let runtime = server.runtime(json!({})).await?;
    let head = |route: &str| format!("{route} HTTP/1.1\r\nHost: test\r\nX-API-Key: {}\r\n", server.key);
    let with_body = |route: &str| head(route) + "Content-Length: 100\r\n\r\n";
    let cases = [
        (String::new(), ""),
        ("GET /health HTTP/1.1\r\nHo".to_owned(), ""),
        (head("GET /api/runtimes") + "\r\n", "HTTP/1.1 200"),
        (with_body("POST /api/runtimes"), "nothing came"),
        (with_body("POST /api/runtimes") + "{", "nothing came"),
        (with_body(&format!("PUT {}/files?path=never", runtime.path)), "nothing came"),
    ];
    try_join_all(cases.iter().map(async |(sent, expected)| {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await?;
        socket.write_all(sent.as_bytes()).await?;
        let mut answer = String::new();
        in_time(&format!("the end of {sent:?}"), socket.read_to_string(&mut answer)).await??;
        assert!(answer.contains(expected), "{sent:?}: {answer}");
        anyhow::Ok(())
    }))
    .await?;
    Ok(())
}

async fn cuts_off_nothing_that_is_slow(server: &TestServer) -> Result<()> {
    let conversation = server.conversation(json!({})).await?;
    let mut follower = conversation.follow(None).await?;
    let socket_url = format!("{}{}/log/socket", server.url.replacen("http", "ws", 1), conversation.path);
    let mut request = tokio_tungstenite::tungstenite::client::IntoClientRequest::into_client_request(socket_url)?;
    request.headers_mut().insert("x-api-key", server.key.parse()?);
    let (mut socket, _) = tokio_tungstenite::connect_async(request).await?;
    let idle = server.runtime(json!({"idle_seconds": 1})).await?;
    let pieces = stream::iter(["before ", "after"]).then(async |piece| {
        if piece == "after" {
            tokio::time::sleep(2 * PAST_THE_LIMIT).await;
        }
        std::io::Result::Ok(piece)
    });

    let slow = format!("sleep {}; echo done", PAST_THE_LIMIT.as_secs());
    let (said, ()) =
        tokio::try_join!(conversation.sh(&slow), idle.upload("paused", reqwest::Body::wrap_stream(pieces)))?;
    assert_eq!(said, "done");
    assert_eq!(idle.download("paused").await?.text(), "before after");
    follower.through("observation").await?;
    conversation.sh("echo later").await?;
    while !in_time("a frame", socket.next()).await?.expect("the socket is open")?.to_string().contains("later") {}
    assert_has!(follower.through("observation").await?.pop().unwrap_or_default(), {"seq": 4});
    idle.runtime_becomes(json!({"status": "stopped"})).await
}

#[tokio::test]
async fn a_server_closes_silent_connections_and_no_others() -> Result<()> {
    let server = impatient().start().await?;
    tokio::try_join!(closes_silent_connections(&server), cuts_off_nothing_that_is_slow(&server)).map(drop)
}

#[tokio::test]
async fn a_standby_on_postgres_closes_silent_connections_and_no_others() -> Result<()> {
    let replicas = Replicas::start(impatient()).await?;
    let standby = &replicas.standby;
    tokio::try_join!(closes_silent_connections(standby), cuts_off_nothing_that_is_slow(standby)).map(drop)
}
