//! The hosts that a network policy's tests and benchmarks reach: `tests/clients/origin.py`, on loopback.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{Sandbox, TestServer, in_time, repository, server::Builder};

pub struct Origins {
    /// Each is an address with its port.
    pub plain: String,
    pub secure: String,
    folder: tempfile::TempDir,
    _process: Child,
}

impl Origins {
    pub async fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new("python3");
        command.arg(repository("tests/clients/origin.py")).arg(folder.path()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no stdout")?).lines();
        let ports = in_time("the origins", lines.next_line()).await??.context("the origins did not start")?;
        let (plain, secure) = ports.split_once(' ').context("no ports")?;
        Ok(Self {
            plain: format!("127.0.0.2:{plain}"),
            secure: format!("127.0.0.2:{secure}"),
            folder,
            _process: process,
        })
    }

    pub fn trusted_by(&self, server: Builder) -> Builder {
        server.env("SSL_CERT_FILE", self.folder.path().join("root.crt").display())
    }

    pub fn server(&self) -> Builder {
        self.trusted_by(TestServer::docker())
    }

    /// The `Host` that the plain one was sent, and whether the token came too.
    pub async fn answer_to(&self, sandbox: &Sandbox) -> Result<String> {
        sandbox.sh(&format!("curl -s http://{}/who", self.plain)).await
    }
}
