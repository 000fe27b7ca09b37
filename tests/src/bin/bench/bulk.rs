//! Large files and large output, through each peer's own protocol: the same requests, to both in turn.

use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use lifeboat_tests::{Api, Replied, Reply, Result, TestServer, json, text};
use reqwest::{
    Method, RequestBuilder,
    multipart::{Form, Part},
};

use crate::{
    measure::{medians, memory_of},
    peer::{Peer, in_session, request, swerex_call},
    row::{Figure, Row, Target},
};

const ROUNDS: usize = 5;
const FILE_BYTES: usize = 32_000_000;
/// Nine bytes a line.
const LINES: std::ops::RangeInclusive<u32> = 10_000_001..=12_222_222;

async fn servers() -> Result<(TestServer, Peer, Peer)> {
    let server = TestServer::docker().start().await?;
    swerex_call(&server, "/create_session", json!({"session_type": "bash"})).await?;
    Ok((server, Peer::swerex().await?, Peer::agent_server().await?))
}

/// The peers close a connection that is idle for 5 s, which a large request would find out only midway.
fn reconnected(api: &Api, method: Method, path: &str) -> Result<RequestBuilder> {
    Ok(request(&Api::new(&api.url, &api.key)?, method, path))
}

/// The time until the answer's last byte. It is checked off the clock.
async fn exchange(request: RequestBuilder, is_right: impl Fn(&Reply) -> bool) -> Result<Duration> {
    let started = Instant::now();
    let reply = request.reply().await?;
    let took = started.elapsed();
    ensure!(reply.status == 200 && is_right(&reply), "a wrong answer, {}: {:.300}", reply.status, reply.text());
    Ok(took)
}

/// Faster than SWE-ReX, and within twice the faster peer.
fn rows(name: &str, [as_swerex, swerex, as_openhands, openhands]: [Duration; 4]) -> [Row; 2] {
    let (best, time) = if swerex < openhands { ("SWE-ReX", swerex) } else { ("OpenHands", openhands) };
    [
        Row::new(format!("{name}, SWE-ReX dialect"), Target::Within(1.0), as_swerex).beside("SWE-ReX", swerex),
        Row::new(format!("{name}, OpenHands dialect"), Target::Within(2.0), as_openhands).beside(best, time),
    ]
}

pub async fn files() -> Result<Vec<Row>> {
    let (server, swerex, openhands) = servers().await?;
    let folder = tempfile::tempdir()?;
    let outside = folder.path().join("file").display().to_string();
    let path = |api: &Api| if api.url == server.url { "/workspace/file" } else { outside.as_str() };
    let content: String = (0..FILE_BYTES / 16).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    let bytes = Bytes::from(content.clone());
    let form =
        || Form::new().part("file", Part::stream_with_length(bytes.clone(), FILE_BYTES as u64).file_name("file"));
    let as_swerex = async |api: &Api| {
        let form = form().text("target_path", path(api).to_owned()).text("unzip", "false");
        let up = exchange(reconnected(api, Method::POST, "/upload")?.multipart(form), |_| true).await?;
        let read = reconnected(api, Method::POST, "/read_file")?.json(&json!({"path": path(api)}));
        anyhow::Ok([up, exchange(read, |reply| text(&reply.json(), "content") == content).await?])
    };
    let as_openhands = async |api: &Api| {
        let at = |method, route| anyhow::Ok(reconnected(api, method, route)?.query(&[("path", path(api))]));
        let up = exchange(at(Method::POST, "/api/file/upload")?.multipart(form()), |_| true).await?;
        anyhow::Ok([up, exchange(at(Method::GET, "/api/file/download")?, |reply| reply.bytes == bytes).await?])
    };
    let before = memory_of(server.pid(), "VmRSS")?;
    let times = medians::<8>(ROUNDS, async || {
        let first = [as_swerex(&server).await?, as_swerex(&swerex.api).await?];
        let second = [as_openhands(&server).await?, as_openhands(&openhands.api).await?];
        Ok([first, second].as_flattened().as_flattened().try_into()?)
    })
    .await?;
    let [up, down] = [0, 1].map(|direction| std::array::from_fn(|server| times[2 * server + direction]));
    let growth = Figure::megabytes(memory_of(server.pid(), "VmHWM")?.value - before.value);
    let growth = Row::new("Growth of the server's peak memory meanwhile", Target::Under(16.0), growth);
    Ok(rows("32 MB up", up).into_iter().chain(rows("32 MB down", down)).chain([growth]).collect())
}

pub async fn output() -> Result<Vec<Row>> {
    let (server, swerex, openhands) = servers().await?;
    let command = format!("seq {} {}", LINES.start(), LINES.end());
    let printed: String = LINES.map(|line| format!("{line}\n")).collect();
    let prints = async |api: &Api, route, body, field| {
        exchange(reconnected(api, Method::POST, route)?.json(&body), |reply| text(&reply.json(), field) == printed)
            .await
    };
    let as_swerex = async |api| prints(api, "/execute", json!({"command": command, "shell": true}), "stdout").await;
    let as_openhands = async |api: &Api| {
        let request = reconnected(api, Method::POST, "/api/bash/execute_bash_command")?;
        // The peer answers with the last megabyte alone.
        exchange(request.json(&json!({"command": command})), |reply| {
            let answer = reply.json();
            answer["exit_code"] == 0 && printed.ends_with(text(&answer, "stdout"))
        })
        .await
    };
    let session = async |api| prints(api, "/run_in_session", in_session(&command), "output").await;
    let [our_session, process @ ..] = medians(ROUNDS, async || {
        Ok([
            session(&server).await?,
            as_swerex(&server).await?,
            as_swerex(&swerex.api).await?,
            as_openhands(&server).await?,
            as_openhands(&openhands.api).await?,
        ])
    })
    .await?;
    let in_session = Row::new("20 MB of output in a session, SWE-ReX dialect", Target::TimesFaster(1.0), our_session);
    // Once, since it takes over a minute.
    let in_session = in_session.beside("SWE-ReX", session(&swerex.api).await?);
    let [as_swerex, as_openhands] = rows("20 MB of output from one process", process);
    Ok(vec![in_session, as_swerex.headline(), as_openhands])
}
