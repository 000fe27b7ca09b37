//! A real S3 server, SeaweedFS, as a child process with a directory and ports of its own.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};
use reqwest::Method;
use tempfile::TempDir;

use crate::{Api, Replied, eventually, host, output, repository, server::Builder};

const NAME: &str = "packs";
/// Its master, its volume server, its filer and its S3 gateway.
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];
/// The server signs its requests. The test's own are not signed.
const IDENTITIES: &str = r#"{"identities": [
    {"name": "server", "credentials": [{"accessKey": "server", "secretKey": "of-the-server"}], "actions": ["Admin"]},
    {"name": "anonymous", "actions": ["Admin"]}
]}"#;

pub struct Bucket {
    program: String,
    /// For each part, one for HTTP and one for gRPC.
    ports: Vec<u16>,
    api: Api,
    child: Option<Child>,
    directory: TempDir,
}

impl Bucket {
    /// Returns once it takes objects.
    pub async fn start() -> Result<Self> {
        let program = output(&mut tokio::process::Command::new(repository("tests/seaweedfs"))).await?;
        // Below the ports that the kernel hands out, so that no connection takes one during a restart.
        let mut ranges = std::iter::repeat_with(|| rand::random_range(10_000..32_000)).map(|first| first..first + 8);
        let ports = ranges.find(|ports| ports.clone().all(|port| TcpListener::bind((host(), port)).is_ok()));
        let ports: Vec<u16> = ports.context("no free ports")?.collect();
        let api = Api::new(format!("http://{}:{}", host(), ports[6]), "")?;
        let mut bucket = Self { program, ports, api, child: None, directory: tempfile::tempdir()? };
        std::fs::write(bucket.directory.path().join("s3.json"), IDENTITIES)?;
        bucket.resume().await?;
        Ok(bucket)
    }

    /// The variables that give a server its history here.
    pub fn settings(&self, prefix: &str) -> [(&'static str, String); 6] {
        [
            ("LIFEBOAT_HISTORY_URL", format!("s3://{NAME}/{prefix}")),
            ("AWS_ENDPOINT_URL", self.api.url.clone()),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", "server".into()),
            ("AWS_SECRET_ACCESS_KEY", "of-the-server".into()),
            ("NO_PROXY", host()),
        ]
    }

    pub fn holding_history_of(&self, server: Builder) -> Builder {
        self.settings("a prefix").into_iter().fold(server, |server, (name, value)| server.env(name, value))
    }

    /// Whether any object has this in its name.
    pub async fn holds(&self, name: &str) -> Result<bool> {
        let listing = self.api.get(&format!("/{NAME}?list-type=2")).await?;
        listing.ok().map(|_| listing.text().contains(name))
    }

    pub fn kill(&mut self) -> Result<()> {
        let mut child = self.child.take().context("SeaweedFS is not running")?;
        Ok(child.kill().and_then(|()| child.wait()).map(drop)?)
    }

    /// Starts it again, on the same ports and files.
    pub async fn resume(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["server", "-dir=.", &format!("-ip={}", host()), &format!("-ip.bind={}", host())]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args([
            "-master.volumeSizeLimitMB=64",
            "-master.telemetry=false",
            "-master.raftHashicorp",
            "-volume.max=0",
        ]);
        for (part, ports) in PARTS.iter().zip(self.ports.chunks(2)) {
            command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        }
        command
            .current_dir(&self.directory)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.child = Some(command.spawn()?);
        eventually("SeaweedFS takes an object", async || {
            self.api.request(Method::PUT, &format!("/{NAME}")).reply().await?;
            self.api.request(Method::PUT, &format!("/{NAME}/probe")).body("probe").reply().await?.ok().map(|_| true)
        })
        .await
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
