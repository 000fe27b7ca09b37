//! The peers' own servers, from PyPI, as plain processes on loopback.

use std::{
    net::{TcpListener, TcpStream},
    process::Stdio,
};

use lifeboat_tests::{
    Api, Context, Replied, Result, Value, eventually, json,
    pytest::{python_command, venv},
};
use reqwest::Method;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// Ended when dropped.
pub struct Peer {
    pub api: Api,
    process: Child,
    _home: TempDir,
}

impl Peer {
    /// Starts `program` of `tests/peers/{name}.txt`. `finish` gets its command and the key that it must ask for.
    pub async fn start(name: &str, program: &str, finish: impl FnOnce(&mut Command, &str)) -> Result<Self> {
        let (home, key) = (tempfile::tempdir()?, uuid::Uuid::new_v4().to_string());
        let mut command = python_command(&venv(&format!("tests/peers/{name}.txt")).await?, program, home.path())?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        finish(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()), &key);
        let (process, api) = (command.spawn()?, Api::new(format!("http://127.0.0.1:{port}"), key)?);
        eventually(&format!("{name} listens"), async || Ok(TcpStream::connect(("127.0.0.1", port)).map(|_| true)?))
            .await?;
        Ok(Self { api, process, _home: home })
    }

    /// With a bash session open.
    pub async fn swerex() -> Result<Self> {
        let peer =
            Self::start("swerex", "swerex-remote", |command, key| _ = command.args(["--auth-token", key])).await?;
        swerex_call(&peer.api, "/create_session", json!({"session_type": "bash"})).await?;
        Ok(peer)
    }

    /// OpenHands' own, with what Lifeboat lacks turned off.
    pub async fn agent_server() -> Result<Self> {
        Self::start("openhands", "agent-server", |command, key| {
            let extras = ["OH_ENABLE_VSCODE", "OH_ENABLE_VNC", "OH_ENABLE_BROWSER", "OH_PRELOAD_TOOLS"];
            // With many other secrets, it fails to create a conversation.
            command.env("SESSION_API_KEY", key).env("OH_SECRET_KEY", "k").envs(extras.map(|name| (name, "false")));
        })
        .await
    }

    pub fn pid(&self) -> Result<u32> {
        self.process.id().context("the peer has ended")
    }
}

/// A call in SWE-ReX's protocol, to any server that speaks it.
pub async fn swerex_call(api: &Api, path: &str, body: Value) -> Result<Value> {
    api.request(Method::POST, path).header("x-api-key", &api.key).json(&body).reply().await?.ok()
}
