//! What a network policy costs. The origin is an open sandbox, and the same requests from within that are the baseline.

use std::time::Duration;

use anyhow::ensure;
use lifeboat_tests::{Result, Sandbox, TestServer, docker, json};

use crate::{
    measure::{echo, median, medians, percentile},
    row::{Row, Target},
};

const MEGABYTES: usize = 500;
const REQUESTS: usize = 300;
const ECHOES: usize = 500;
const ORIGIN: &str = r#"
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    def do_GET(self):
        pieces = [bytes(1_000_000)] * MEGABYTES if self.path == "/large" else [b"42"]
        closing = b"Connection: close\r\n" * self.close_connection
        self.wfile.write(b"HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n" % (closing, sum(map(len, pieces))))
        self.wfile.writelines(pieces)
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"#;

pub async fn policy() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let open = server.runtime(json!({})).await?;
    open.upload("origin.py", ORIGIN.replace("MEGABYTES", &MEGABYTES.to_string())).await?;
    open.sh("python3 origin.py 2>/dev/null & until curl -s localhost:8000/small; do sleep 0.05; done").await?;
    let origin = format!("{}:8000", docker::address_of(&open.container().await?).await?);
    let closed = server.conversation(json!({"network": {"allow": [origin]}})).await?;

    let download = format!("--proxytunnel http://{origin}/large");
    let of_download = async |sandbox| median_of_curl(sandbox, &download, MEGABYTES * 1_000_000).await;
    let [ours, direct] = medians(5, async || Ok([of_download(&closed).await?, of_download(&open).await?])).await?;
    let allowed = Duration::from_secs_f64(MEGABYTES as f64 / 100.0).max(2 * direct);
    let speed = MEGABYTES as f64 / ours.as_secs_f64();
    let name = format!("{MEGABYTES} MB down through a policy ({speed:.0} MB/s)");
    let mut rows = vec![
        Row::new(name, Target::Under(1000.0 * allowed.as_secs_f64().round()), ours).beside("with no proxy", direct),
    ];

    for (name, flags) in [("A request", ""), ("A new tunnel and a request", "--proxytunnel -H Connection:close")] {
        let requests = format!("{flags} 'http://{origin}/small/[1-{REQUESTS}]'");
        let added =
            median_of_curl(&closed, &requests, 2).await?.saturating_sub(median_of_curl(&open, &requests, 2).await?);
        rows.push(Row::new(format!("{name}: what the policy adds, p50"), Target::Under(2.0), added));
    }

    let quiet = median(ECHOES, async || echo(&closed).await).await?;
    let endless = format!("while curl -sf -o /dev/null {download}; do :; done");
    closed.act(json!({"kind": "job_start", "job": "download", "command": endless})).await?;
    let meanwhile = median(ECHOES, async || echo(&closed).await).await?;
    let job = closed.act(json!({"kind": "job_wait", "job": "download", "timeout": 0.01})).await?;
    ensure!(job["status"] == "running", "the download failed: {job}");
    let row = Row::new("`echo` in a sandbox that downloads at full speed, p50", Target::Within(2.0), meanwhile);
    rows.push(row.beside("with no download", quiet));
    Ok(rows)
}

/// By curl's own clock, over its transfers, each of which must bring that many bytes.
async fn median_of_curl(sandbox: &Sandbox, arguments: &str, bytes: usize) -> Result<Duration> {
    let command = format!("curl -sf -o /dev/null -w '%{{size_download}} %{{time_total}}\\n' {arguments}");
    let time = |line: &str| {
        let seconds = line.strip_prefix(&format!("{bytes} ")).ok_or_else(|| anyhow::anyhow!("curl printed {line}"))?;
        Ok(Duration::from_secs_f64(seconds.parse()?))
    };
    percentile(sandbox.sh(&command).await?.lines().map(time).collect::<Result<_>>()?, 50)
}
