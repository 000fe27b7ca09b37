//! Stands between one server and the Docker engine, so that a test can take the engine away from that server alone.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    task::{JoinHandle, JoinSet},
};

use crate::docker::docker;

/// The engine's socket on this machine.
pub async fn engine_socket() -> Result<PathBuf> {
    let host = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).await?;
    Ok(host.strip_prefix("unix://").with_context(|| format!("the engine at {host} is not on a unix socket"))?.into())
}

struct Refusal {
    path_part: String,
    answer: (u16, String),
    left: usize,
}

#[derive(Default)]
struct Interceptor {
    refusals: Vec<Refusal>,
    instance: Option<String>,
}

type Shared = Arc<Mutex<Interceptor>>;

pub struct EngineProxy {
    directory: TempDir,
    engine: PathBuf,
    interceptor: Shared,
    task: Option<JoinHandle<()>>,
}

impl EngineProxy {
    pub async fn start() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let engine = engine_socket().await?;
        let mut proxy = Self { directory, engine, interceptor: Shared::default(), task: None };
        proxy.restore()?;
        Ok(proxy)
    }

    /// The value for `DOCKER_HOST`.
    pub fn host(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// Breaks every connection, and refuses new ones.
    pub async fn cut(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
            let _ = task.await;
        }
    }

    /// Takes connections again after a `cut`.
    pub fn restore(&mut self) -> Result<()> {
        let _ = std::fs::remove_file(self.socket());
        let listener = UnixListener::bind(self.socket())?;
        let engine = self.engine.clone();
        let interceptor = self.interceptor.clone();
        self.task = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, engine.clone(), interceptor.clone()));
                while connections.try_join_next().is_some() {}
            }
        }));
        Ok(())
    }

    /// Answers the next `times` requests whose first line holds `path_part`, in the engine's place.
    pub fn refuse(&self, path_part: &str, status: u16, times: usize) {
        self.answer(path_part, status, json!({"message": "refused by the test's proxy"}), times);
    }

    /// The same, with a body of the test's own.
    pub fn answer(&self, path_part: &str, status: u16, body: Value, times: usize) {
        let answer = (status, body.to_string());
        self.interceptor.lock().refusals.push(Refusal { path_part: path_part.to_owned(), answer, left: times });
    }

    pub fn stop_refusing(&self) {
        self.interceptor.lock().refusals.clear();
    }

    /// How many of the refusals no request has met yet.
    pub fn refusals_left(&self) -> usize {
        self.interceptor.lock().refusals.iter().map(|refusal| refusal.left).sum()
    }

    /// The instance whose label was last put on something through this proxy.
    pub fn instance(&self) -> Option<String> {
        self.interceptor.lock().instance.clone()
    }

    fn socket(&self) -> PathBuf {
        self.directory.path().join("engine.sock")
    }
}

impl Drop for EngineProxy {
    fn drop(&mut self) {
        self.task.iter().for_each(JoinHandle::abort);
    }
}

impl Interceptor {
    /// The answer to give a request, if any. The client never pipelines, so a request always starts a read.
    fn answer_for(&mut self, chunk: &[u8]) -> Option<(u16, String)> {
        let chunk = String::from_utf8_lossy(chunk);
        if let Some((_, label)) = chunk.split_once(r#""lifeboat.instance":""#) {
            self.instance = label.split('"').next().map(str::to_owned);
        }
        let line = chunk.lines().next()?.strip_suffix(" HTTP/1.1")?;
        let refusal = self.refusals.iter_mut().find(|refusal| refusal.left > 0 && line.contains(&refusal.path_part))?;
        refusal.left -= 1;
        Some(refusal.answer.clone())
    }
}

async fn relay(mut client: UnixStream, engine: PathBuf, interceptor: Shared) -> std::io::Result<()> {
    let mut engine = UnixStream::connect(engine).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_engine, mut to_engine) = engine.split();
    let requests = async {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let length = from_client.read(&mut buffer).await?;
            if length == 0 {
                to_engine.shutdown().await?;
                return std::future::pending::<std::io::Result<(u16, String)>>().await;
            }
            if let Some(answer) = interceptor.lock().answer_for(&buffer[..length]) {
                return Ok(answer);
            }
            to_engine.write_all(&buffer[..length]).await?;
        }
    };
    let (status, body) = tokio::select! {
        answer = requests => answer?,
        copied = tokio::io::copy(&mut from_engine, &mut to_client) => return copied.map(drop),
    };
    let head = format!("HTTP/1.1 {status} Refused\r\nContent-Type: application/json\r\nConnection: close");
    to_client.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
    // Closing with the request's body unread would reset the connection before the answer is read.
    tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await.map(drop)
}
