//! The SWE-ReX dialect beside SWE-ReX itself: the same requests, to both in turn.

use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use lifeboat_tests::{Api, Replied, Result, TestServer, Value, json, text};
use reqwest::{
    Method, RequestBuilder,
    multipart::{Form, Part},
};

use crate::{
    measure::{ECHO, check, median, medians, memory_of, timed},
    peer::{Peer, swerex_call},
    row::{Figure, Row, Target},
};

const ROUNDS: usize = 1000;
const SLOW_ROUNDS: usize = 40;
const BULK_ROUNDS: usize = 5;
const FILE_BYTES: usize = 32_000_000;
/// Nine bytes a line.
const LINES: std::ops::RangeInclusive<u32> = 10_000_001..=12_222_222;

async fn both() -> Result<(TestServer, Peer)> {
    let (server, peer) = (TestServer::docker().start().await?, Peer::swerex().await?);
    swerex_call(&server, "/create_session", json!({"session_type": "bash"})).await?;
    Ok((server, peer))
}

/// With a request id, as the real client sends.
fn post(api: &Api, path: &str) -> RequestBuilder {
    let request = api.request(Method::POST, path).header("x-api-key", &api.key);
    request.header("x-request-id", uuid::Uuid::new_v4().to_string())
}

/// SWE-ReX closes a connection that is idle for 5 s, which a large request would find out only midway.
fn reconnected(api: &Api) -> Result<Api> {
    Api::new(&api.url, &api.key)
}

fn in_session(api: &Api, command: &str) -> RequestBuilder {
    post(api, "/run_in_session").json(&json!({"action_type": "bash", "command": command, "check": "silent"}))
}

/// The time until the answer's last byte, without its parsing.
async fn fetch(request: RequestBuilder, field: &str, expected: &str) -> Result<Duration> {
    let started = Instant::now();
    let (reply, took) = (request.reply().await?, started.elapsed());
    let answer: Value = reply.ok()?;
    ensure!(text(&answer, field) == expected, "`{field}` is wrong");
    Ok(took)
}

pub async fn echo() -> Result<Vec<Row>> {
    let (server, peer) = both().await?;
    let call = async |api: &Api| check(text(&in_session(api, ECHO).reply().await?.ok()?, "output"));
    let ours = median(ROUNDS, async || call(&server).await).await?;
    let row = Row::new("SWE-ReX dialect: `echo` in a session, p50", Target::TimesFaster(50.0), ours);
    Ok(vec![row.beside("SWE-ReX", median(SLOW_ROUNDS, async || call(&peer.api).await).await?)])
}

pub async fn files() -> Result<Vec<Row>> {
    let ((server, peer), folder) = (both().await?, tempfile::tempdir()?);
    let path = folder.path().join("file").display().to_string();
    let content: String = (0..FILE_BYTES / 16).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    let bytes = Bytes::from(content.clone());
    let up = async |api: &Api| {
        let file = Part::stream_with_length(bytes.clone(), FILE_BYTES as u64).file_name("file");
        let form = Form::new().part("file", file).text("target_path", path.clone()).text("unzip", "false");
        let request = post(&reconnected(api)?, "/upload").multipart(form);
        timed(async { request.reply().await?.ok() }).await
    };
    let down = async |api: &Api| {
        fetch(post(&reconnected(api)?, "/read_file").json(&json!({"path": path})), "content", &content).await
    };
    let before = memory_of(server.pid(), "VmRSS")?;
    let round = async || Ok([up(&server).await?, down(&server).await?, up(&peer.api).await?, down(&peer.api).await?]);
    let [our_up, our_down, their_up, their_down] = medians(BULK_ROUNDS, round).await?;
    let growth = Figure::megabytes(memory_of(server.pid(), "VmHWM")?.value - before.value);
    Ok(vec![
        Row::new("SWE-ReX dialect: 32 MB up", Target::Within(1.0), our_up).beside("SWE-ReX", their_up),
        Row::new("SWE-ReX dialect: 32 MB down", Target::Within(1.0), our_down).beside("SWE-ReX", their_down),
        Row::new("Growth of the server's peak memory meanwhile", Target::Under(16.0), growth),
    ])
}

pub async fn output() -> Result<Vec<Row>> {
    let (server, peer) = both().await?;
    let (command, printed) =
        (format!("seq {} {}", LINES.start(), LINES.end()), LINES.map(|line| format!("{line}\n")).collect::<String>());
    let session = async |api: &Api| fetch(in_session(&reconnected(api)?, &command), "output", &printed).await;
    let body = json!({"command": command, "shell": true});
    let process = async |api: &Api| fetch(post(&reconnected(api)?, "/execute").json(&body), "stdout", &printed).await;
    let round = async || Ok([session(&server).await?, process(&server).await?, process(&peer.api).await?]);
    let [our_session, our_process, their_process] = medians(BULK_ROUNDS, round).await?;
    Ok(vec![
        // Once, since it takes over a minute.
        Row::new("SWE-ReX dialect: 20 MB of output in a session", Target::Within(1.0), our_session)
            .beside("SWE-ReX", session(&peer.api).await?),
        Row::new("SWE-ReX dialect: 20 MB of output from one process", Target::Within(1.0), our_process)
            .beside("SWE-ReX", their_process),
    ])
}
