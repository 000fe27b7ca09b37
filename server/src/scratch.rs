//! A real server on a directory of its own, which leaves nothing behind.

use std::{path::Path, sync::Arc};

use anyhow::bail;
use lifeboat_http::App;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::serve;
use crate::{app::Server, config::Config};

pub struct Scratch {
    pub app: Arc<App>,
    pub url: String,
    client: reqwest::Client,
    _directory: TempDir,
}

impl Scratch {
    /// Of `settings`, only those about the engine and the image count.
    pub async fn start(settings: Config) -> anyhow::Result<Self> {
        let Config { image, engine, guest_binary, docker, kubernetes, .. } = settings;
        Self::open(
            Config { image, engine, guest_binary, docker, kubernetes, ..Config::default() },
            &std::env::temp_dir(),
        )
        .await
    }

    /// On loopback, with its store and its history in a new folder below `parent`.
    pub async fn open(mut settings: Config, parent: &Path) -> anyhow::Result<Self> {
        let directory = tempfile::Builder::new().prefix("lifeboat-scratch-").tempdir_in(parent)?;
        let Config { host, database_url, public_url, .. } = Config::default();
        settings.history.url = None;
        let config = Config { host, port: 0, data_dir: directory.path().into(), database_url, public_url, ..settings };
        let listener = serve::listen(&config).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = Server::open(config).await?;
        let app = server.app.clone();
        tokio::spawn(serve::run(server, listener, std::future::pending()));
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        Ok(Self { app, url, client, _directory: directory })
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> anyhow::Result<T> {
        let request = self.client.post(format!("{}{path}", self.url)).json(&body);
        let response = request.bearer_auth(self.app.keys.server_key().expose_secret()).send().await?;
        if !response.status().is_success() {
            bail!("{}", response.json::<Value>().await?["detail"].as_str().unwrap_or("the server refused"));
        }
        Ok(response.json().await?)
    }

    pub async fn clean_up(self) -> anyhow::Result<()> {
        Ok(self.app.core.runtimes.discard_all().await?)
    }
}
