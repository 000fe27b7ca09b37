//! Calls to a running server. A call is sent again until it is answered, so each is a read, a whole file, or has an
//! idempotency key.

mod answer;
mod log;
mod retry;
mod socket;
mod target;

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Context;
use lifeboat_protocol::{Code, api::Page};
use reqwest::{Method, RequestBuilder, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use uuid::Uuid;

pub use self::{
    answer::{Answer, print_without_key},
    log::{Entry, Item, Log},
    retry::{Lost, Refusal, briefly, is_refusal},
    socket::Socket,
    target::{Conversation, Kind, Object, Target, own_conversation, short_id},
};
use super::terminal;

const CONNECT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// The server's address [default: http://127.0.0.1:8000]
    #[arg(long, env = "LIFEBOAT_URL", hide_env_values = true)]
    url: Option<String>,
    /// Where the server keeps its key, unless LIFEBOAT_API_KEY is set [default: ~/.local/share/lifeboat]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The server's TOML file, for its port and its data directory
    #[arg(long, value_name = "FILE", env = "LIFEBOAT_CONFIG")]
    config: Option<PathBuf>,
    /// How long to wait for a server that has gone away
    #[arg(long, value_name = "SECONDS", env = "LIFEBOAT_PATIENCE", default_value_t = 120)]
    patience: u32,
    /// Print the server's answers as lines of JSON
    #[arg(long)]
    pub json: bool,
}

/// What this machine's settings say of its server.
pub trait LocalServer {
    fn address(&self) -> anyhow::Result<SocketAddr>;

    fn data_dir(&self) -> &Path;

    /// The key from the environment or else from `directory`, and where it was found.
    fn key(&self, directory: Option<&Path>) -> anyhow::Result<Option<(SecretString, String)>>;
}

/// Reads those settings, given `--data-dir` and `--config`.
pub type Locate = fn(Option<String>, Option<PathBuf>) -> anyhow::Result<Box<dyn LocalServer>>;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// With no trailing slash.
    url: String,
    key: SecretString,
    key_source: String,
    patience: Duration,
    has_answered: Arc<AtomicBool>,
    pub json: bool,
}

impl Client {
    pub fn new(Options { url, data_dir, config, patience, json }: Options, locate: Locate) -> anyhow::Result<Self> {
        let named_directory = data_dir.is_some();
        let local = locate(data_dir, config)?;
        let url = match url.as_deref().map(str::trim).filter(|url| !url.is_empty()) {
            Some(url) if url.contains("://") => url.to_owned(),
            Some(address) => format!("http://{address}"),
            None => format!("http://{}", local.address()?),
        };
        let plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none();
        let url = Url::parse(&url).ok().filter(plain);
        let url = url.context("--url, or LIFEBOAT_URL, must be an address such as http://127.0.0.1:8000")?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());

        // This machine's key is not for another machine's server.
        let directory = (is_local || named_directory).then_some(local.data_dir());
        let (key, key_source) = local.key(directory)?.with_context(|| match directory {
            Some(directory) => format!(
                "there is no key: LIFEBOAT_API_KEY is not set, and {} has none; start a server with `lifeboat serve`, \
                 or name its --data-dir",
                directory.display()
            ),
            None => format!("set LIFEBOAT_API_KEY to the key of the server at {host}"),
        })?;

        let mut http =
            reqwest::Client::builder().http1_only().connect_timeout(CONNECT).redirect(redirect::Policy::none());
        if is_local {
            http = http.no_proxy();
        }
        if is_local && url.scheme() == "http" {
            // Reading the system's certificates takes longer than most commands.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build()?,
            url: url.as_str().trim_end_matches('/').to_owned(),
            key,
            key_source,
            patience: Duration::from_secs(patience.into()),
            has_answered: Arc::default(),
            json,
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(self.key.expose_secret())
    }

    pub async fn call<T: DeserializeOwned>(&self, request: impl Fn() -> RequestBuilder) -> anyhow::Result<T> {
        let body = self.with_retries(|| async { Ok(self.send(request()).await?.bytes().await?) }).await?;
        serde_json::from_slice(&body).with_context(|| format!("what answers at {} is not Lifeboat", self.url))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(|| self.request(Method::GET, path)).await
    }

    /// A request whose copies all have one idempotency key.
    pub fn keyed<'a>(&'a self, path: &'a str, body: &'a impl Serialize) -> impl Fn() -> RequestBuilder + 'a {
        let key = Uuid::new_v4().to_string();
        move || self.request(Method::POST, path).header("idempotency-key", &key).json(body)
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> anyhow::Result<T> {
        self.call(self.keyed(path, body)).await
    }

    /// For a request whose answer says nothing that is needed.
    pub async fn command(&self, path: &str, body: &impl Serialize) -> anyhow::Result<()> {
        self.post::<IgnoredAny>(path, body).await.map(drop)
    }

    /// What is gone already is no error: an earlier copy of the request may have removed it.
    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        match self.call::<IgnoredAny>(|| self.request(Method::DELETE, path)).await {
            Err(error) if !is_refusal(&error, Code::NotFound) => Err(error),
            _ => Ok(()),
        }
    }

    /// Every page.
    pub async fn list<T: DeserializeOwned>(&self, path: &str, filter: &[(&str, &str)]) -> anyhow::Result<Vec<T>> {
        let mut all = Vec::new();
        let mut after = None::<Uuid>;
        loop {
            let request = || self.request(Method::GET, path).query(filter).query(&[("page_id", &after)]);
            let page: Page<T> = self.call(|| request().query(&[("limit", 1000)])).await?;
            all.extend(page.items);
            after = page.next_page_id;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Prints an object as JSON, or else the one `field` of it that a script would want.
    pub fn show(&self, object: &Value, field: impl ToString) -> anyhow::Result<()> {
        match self.json {
            true => print_without_key(object.clone()),
            false => terminal::print_line(&terminal::one_line(&field.to_string())),
        }
    }
}
