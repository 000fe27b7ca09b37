//! The peers' own servers, from PyPI, as plain processes on loopback.

use std::{
    net::{TcpListener, TcpStream},
    process::Stdio,
    time::{Duration, Instant},
};

use lifeboat_tests::{
    Api, Context, Replied, Result, Value, in_time, json,
    pytest::{python_command, venv},
};
use reqwest::{Method, RequestBuilder};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

/// Ended when dropped.
pub struct Peer {
    pub api: Api,
    /// From its start until it listened.
    pub startup: Duration,
    process: Child,
    _home: TempDir,
}

impl Peer {
    /// Starts `program` of `tests/peers/{name}.txt`. `finish` gets its command and the key that it must ask for.
    pub async fn start(name: &str, program: &str, finish: impl FnOnce(&mut Command, &str)) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let key = uuid::Uuid::new_v4().to_string();
        let mut command = python_command(&venv(&format!("tests/peers/{name}.txt")).await?, program, home.path())?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
        finish(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()), &key);
        let api = Api::new(format!("http://127.0.0.1:{port}"), key)?;
        let started = Instant::now();
        let process = command.spawn()?;
        in_time(name, async {
            while TcpStream::connect(("127.0.0.1", port)).is_err() {
                sleep(Duration::from_millis(5)).await;
            }
        })
        .await?;
        Ok(Self { api, startup: started.elapsed(), process, _home: home })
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

/// With the key where each peer wants it, and a request id, as SWE-ReX's client sends.
pub fn request(api: &Api, method: Method, path: &str) -> RequestBuilder {
    let request = api.request(method, path).header("x-api-key", &api.key).header("x-session-api-key", &api.key);
    request.header("x-request-id", uuid::Uuid::new_v4().to_string())
}

/// A call in SWE-ReX's protocol, to any server that speaks it.
pub async fn swerex_call(api: &Api, path: &str, body: Value) -> Result<Value> {
    request(api, Method::POST, path).json(&body).reply().await?.ok()
}

pub fn in_session(command: &str) -> Value {
    json!({"action_type": "bash", "command": command, "check": "silent"})
}
