//! A real Docker daemon of a test's own, which the test may kill. `tests/second-docker` runs it.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
};

use crate::{
    docker::{self, BUSYBOX},
    eventually, in_time, output, repository,
};

/// Dropping it ends the daemon and its containers, and removes its files.
pub struct SecondDocker {
    /// The value for `DOCKER_HOST`.
    pub host: String,
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl SecondDocker {
    /// With these `daemon.json` settings, and the busybox test image.
    pub async fn start(settings: Value) -> Result<Self> {
        docker::ensure_images()?;
        let script = repository("tests/second-docker");
        output(Command::new(&script).arg("fetch")).await?;
        let mut command = Command::new(script);
        let mut child =
            command.args(["run", &settings.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let requests = child.stdin.take().context("no stdin")?;
        let mut answers = BufReader::new(child.stdout.take().context("no stdout")?).lines();
        let host = in_time("the second daemon's address", answers.next_line()).await??;
        let mut daemon = Self { host: host.context("tests/second-docker ended at its start")?, requests, answers };
        daemon.resume().await?;
        let copy = r#"docker save "$0" | docker --host "$1" load"#;
        output(Command::new("sh").args(["-c", copy, BUSYBOX, &daemon.host])).await?;
        Ok(daemon)
    }

    /// The output of a `docker` command against this daemon.
    pub async fn docker(&self, arguments: &[&str]) -> Result<String> {
        docker::docker(&[&["--host", &self.host], arguments].concat()).await
    }

    /// `kill -9`. Its containers run on until it is back.
    pub async fn kill(&mut self) -> Result<()> {
        self.request("KILL").await
    }

    /// As `systemctl stop` does it.
    pub async fn stop(&mut self) -> Result<()> {
        self.request("TERM").await
    }

    /// Returns once it answers.
    pub async fn resume(&mut self) -> Result<()> {
        self.request("start").await?;
        eventually("the second daemon answers", async || self.docker(&["version"]).await.map(|_| true)).await
    }

    async fn request(&mut self, word: &str) -> Result<()> {
        self.requests.write_all(format!("{word}\n").as_bytes()).await?;
        let answer = in_time("the second daemon", self.answers.next_line()).await??;
        ensure!(answer.as_deref() == Some("done"), "tests/second-docker answered {answer:?} to {word}");
        Ok(())
    }
}
