//! A real server on a directory of its own, which leaves nothing behind.

use std::sync::Arc;

use anyhow::bail;
use lifeboat_runtime::engine::Owner;
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

use super::serve;
use crate::{app::App, config::Config};

pub struct Scratch {
    pub app: Arc<App>,
    url: String,
    client: reqwest::Client,
    _directory: TempDir,
}

impl Scratch {
    /// Of `settings`, only those about the engine and the image count.
    pub async fn start(settings: Config) -> anyhow::Result<Self> {
        let directory = tempfile::Builder::new().prefix("lifeboat-scratch-").tempdir()?;
        let (Config { image, engine, guest_binary, kubernetes, .. }, data_dir) = (settings, directory.path().into());
        let config = Config { port: 0, data_dir, image, engine, guest_binary, kubernetes, ..Config::default() };
        let listener = serve::listen(&config).await?;
        let (url, app) = (format!("http://{}", listener.local_addr()?), App::open(config).await?);
        tokio::spawn(serve::run(app.clone(), listener, std::future::pending()));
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
        let runtimes = &self.app.runtimes;
        for runtime in runtimes.list() {
            let _ = runtimes.retire(runtime.id()).await;
            runtimes.engine().remove(Owner::Runtime(runtime.id())).await?;
        }
        runtimes.engine().shutdown().await;
        Ok(())
    }
}
