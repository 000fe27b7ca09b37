//! However many large requests and answers there are, the server holds few of them at once, and small ones go by.

use futures::future::try_join_all;
use lifeboat_tests::{Replied, Result, Sandbox, TestServer, Value, assert_has, in_time, json, process, text};
use reqwest::Method;
use tokio::{io::AsyncWriteExt, net::TcpStream};

const BYTES: usize = 30_000_000;
const AT_ONCE: usize = 10;
/// The manual's 300, less a release's program.
const MOST_MEGABYTES: f64 = 250.0;

fn assert_bounded(server: &TestServer) -> Result<()> {
    // Without the program, which is twice as large in a build for tests.
    let peak = process::megabytes(server.pid(), "VmHWM")? - process::megabytes(server.pid(), "RssFile")?;
    eprintln!("the server's peak: {peak:.0} MB");
    assert!(peak < MOST_MEGABYTES, "the server took {peak:.0} MB");
    Ok(())
}

/// `request` with `CONTENT` in place of a large text. Serialising that would take longer than the server does.
fn with_content(request: Value) -> String {
    request.to_string().replace("CONTENT", &"x".repeat(BYTES))
}

async fn assert_written(sandbox: &Sandbox) -> Result<()> {
    assert_eq!(sandbox.sh("cat large-* | wc -c").await?, (AT_ONCE * BYTES).to_string());
    Ok(())
}

#[tokio::test]
async fn ten_large_writes_at_once_on_native_routes_and_dialects() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let conversation = server.conversation(json!({})).await?;
    let own = format!("/r/{}", conversation.runtime_id);
    let write = |number: usize| {
        let path = format!("large-{number}");
        let native = json!({"kind": "write", "path": path, "content": "CONTENT"});
        let (route, body) = match number % 3 {
            0 => (format!("{}/actions", conversation.path), native),
            1 => (format!("{own}/api/actions"), native),
            _ => (format!("{own}/write_file"), json!({"path": path, "content": "CONTENT"})),
        };
        server.request(Method::POST, &route).body(with_content(body)).reply()
    };
    for reply in try_join_all((0..AT_ONCE).map(write)).await? {
        reply.ok()?;
    }
    assert_written(&conversation).await?;
    assert_bounded(&server)
}

#[tokio::test]
async fn large_actions_that_wait_their_turn_stay_in_the_store_across_a_restart() -> Result<()> {
    let mut server = TestServer::builder().start().await?;
    let runtime = server.runtime(json!({})).await?;
    runtime.begin(json!({"kind": "run", "command": "until [ -e go ]; do sleep 0.1; done", "timeout": 600})).await?;
    let padding = "x".repeat(4_000_000);
    let queue = |number: usize| {
        let action = json!({"kind": "run", "command": format!("echo {number} >>order #PADDING")});
        let body = action.to_string().replace("PADDING", &padding);
        let request = server.request(Method::POST, &format!("{}/actions", runtime.path));
        request.header("prefer", "respond-async").body(body).reply()
    };
    let mut queued = Vec::new();
    for number in 0..80 {
        queued.push(queue(number).await?.header("location").to_owned());
    }
    assert_bounded(&server)?;
    server.restart().await?;
    for location in &queued[2..] {
        assert_has!(server.delete(location).await?.ok()?, {"status": "interrupted", "attempts": 0});
    }
    runtime.upload("go", "").await?;
    assert_has!(runtime.outcome(&queued[1]).await?, {"status": "completed", "attempts": 1});
    assert_eq!(runtime.sh("cat order").await?, "0\n1");
    assert_bounded(&server)
}

#[tokio::test]
async fn ten_large_outcomes_at_once_that_nobody_reads_yet() -> Result<()> {
    let server = TestServer::builder().start().await?;
    let runtime = server.runtime(json!({})).await?;
    let script = format!("head -c {BYTES} /dev/zero | tr '\\0' x");
    let flood = json!({"kind": "exec", "argv": ["sh", "-c", script], "max_output_bytes": BYTES});
    let unread = try_join_all((0..AT_ONCE).map(|_| runtime.action(&flood).send())).await?;
    assert_eq!(runtime.sh("echo small").await?, "small");
    for answer in unread {
        let observation: Value = answer.json().await?;
        assert_eq!(text(&observation, "stdout").len(), BYTES);
    }
    assert_bounded(&server)
}

#[tokio::test]
async fn a_sender_that_stalls_holds_nobody_up() -> Result<()> {
    let server = TestServer::builder().env("LIFEBOAT_SILENCE_SECONDS", 3600).start().await?;
    let runtime = server.runtime(json!({})).await?;
    let mut stalled = Vec::new();
    for _ in 0..3 {
        let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await?;
        let head = format!("POST {}/actions HTTP/1.1\r\nHost: test\r\nX-API-Key: {}\r\n", runtime.path, server.key);
        let request = format!("{head}Content-Length: {}\r\n\r\n{}", 2 * BYTES, " ".repeat(BYTES));
        in_time("half a body", socket.write_all(request.as_bytes())).await??;
        stalled.push(socket);
    }
    let write = json!({"kind": "write", "path": "other", "content": "x".repeat(2_000_000)});
    assert_has!(runtime.act(write).await?, {"status": "completed"});
    assert!(process::megabytes(server.pid(), "RssAnon")? < (2 * BYTES) as f64 / 1e6);
    Ok(())
}
