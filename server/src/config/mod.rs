//! The server's settings. A field here is a key of the file and a variable too, and its comment is its row in the manual.

mod dotenv;
pub mod keys;
#[cfg(test)]
mod manual;
mod names;
mod openhands_file;
mod shape;
mod sources;

use std::{os::unix::fs::DirBuilderExt, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use lifeboat_core::{outbound::Endpoint, privileges::Privileges};
use lifeboat_dialects::OpenHands;
use lifeboat_docker::{DEFAULT_PROJECT_ADDRESSES, Ipv4Net, SUBNET_PREFIX};
use lifeboat_http::{EngineKind, ModelOrigins, browser::Browser};
use lifeboat_runtime::policy::{commands::Timeouts, ladder::Rules};
use lifeboat_store::DatabaseUrl;
use serde::Deserialize;

pub use self::{dotenv::DotEnv, sources::Flags};

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Config {
    /// The address to listen on.
    pub host: String,
    /// 0 picks a free one.
    pub port: u16,
    /// The store, the file history and the keys. One server uses it at a time.
    pub data_dir: PathBuf,
    /// For a runtime that names none. Unset, it is `python:3.13-bookworm` or [a stand-in](engines.md#images).
    pub image: Option<String>,
    /// See [Engines](engines.md).
    pub engine: EngineKind,
    /// In place of SQLite: `postgres://user:password@host:port/database`, with [a few of libpq's
    /// parameters](replicas.md#postgresql). Lifeboat never prints the password, but `ps` shows a flag: use the
    /// variable, `PGPASSWORD` or `~/.pgpass`.
    pub database_url: Option<DatabaseUrl>,
    /// Where the other [replicas](replicas.md) reach this one, if not where it listens, or on loopback for `0.0.0.0`.
    pub advertise_url: Option<String>,
    /// How long a silent replica keeps the store; from 2 to 600. A holder renews its lease eight times in this period.
    pub lease_seconds: f64,
    /// The start of a runtime's `url`, where that is not the request's `Host`: behind TLS or a prefix.
    pub public_url: Option<String>,
    /// A [guest](install.md#the-guest-binary) in place of the embedded one.
    pub guest_binary: Option<PathBuf>,
    /// How long SIGTERM waits for work under way.
    pub drain_seconds: f64,
    /// How long a [silent connection](api.md#silent-connections) is kept; from 1 to 3600.
    pub silence_seconds: f64,
    pub browser: Browser,
    pub docker: lifeboat_docker::Settings,
    pub kubernetes: lifeboat_kubernetes::Settings,
    pub recovery: Rules,
    pub timeouts: Timeouts,
    pub provider_recovery: lifeboat_provider::Settings,
    pub openhands: OpenHands,
    pub runtimes: Runtimes,
    pub projects: Projects,
    pub privileges: Privileges,
    pub network: lifeboat_core::egress::Settings,
    pub builds: Builds,
    pub pool: Pool,
    pub store: StoreSettings,
    pub history: lifeboat_history::Settings,
    /// Those that OpenHands' variables name.
    #[serde(skip)]
    pub webhooks: Vec<Endpoint>,
    #[serde(skip)]
    pub dotenv: DotEnv,
    /// Those in the file that are no setting's.
    #[serde(skip)]
    pub unknown_names: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtimes {
    /// How many there may be.
    pub max: usize,
    /// Those that callers take, of all runtimes together.
    pub max_checkpoints: usize,
    /// For a runtime with none of its own. Unset, it is never stopped.
    pub idle_seconds: Option<f64>,
    /// Between looks for [removals](runtimes.md#what-is-removed) that are due, and for what is past retention.
    pub sweep_seconds: f64,
    /// Where a runtime's key may point `llm.base_url`, besides the known providers: a list such as
    /// `["https://llm.example.com"]`, or `*`. Scheme, host and port count, and no path.
    pub model_origins: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Projects {
    /// The range for [projects'](compose.md) networks. Change it if your own network uses it.
    addresses: String,
}

impl Default for Projects {
    fn default() -> Self {
        Self { addresses: DEFAULT_PROJECT_ADDRESSES.to_string() }
    }
}

impl Projects {
    pub fn addresses(&self) -> anyhow::Result<Ipv4Net> {
        let range = self.addresses.parse().ok().filter(|range: &Ipv4Net| range.prefix_len() <= SUBNET_PREFIX);
        range.with_context(|| {
            format!("[projects] addresses must be a range of 64 or more, such as {DEFAULT_PROJECT_ADDRESSES}")
        })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Builds {
    /// How long a built image is kept while nothing uses it.
    pub keep_days: f64,
}

impl Default for Builds {
    fn default() -> Self {
        Self { keep_days: 30.0 }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    /// Containers of the default image that are [kept started](images-and-forks.md#warm-pools); at most `[runtimes]
    /// max`.
    pub size: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Deletes a conversation once it has had no event for this long, its own runtime once that is
    /// [unused](runtimes.md#what-is-removed) too, and runtimes' own actions of that age. Unset, all is kept.
    pub retention_days: Option<f64>,
    /// How long requests wait for a database that is away.
    pub wait_seconds: f64,
}

impl Default for StoreSettings {
    fn default() -> Self {
        // Enough for a restart or a failover, and less than most proxies wait for an answer.
        Self { retention_days: None, wait_seconds: 30.0 }
    }
}

impl StoreSettings {
    pub fn patience(&self) -> Duration {
        Duration::from_secs_f64(self.wait_seconds)
    }
}

impl Default for Config {
    fn default() -> Self {
        let data_home = std::env::var_os("XDG_DATA_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let data_home = data_home.or_else(|| Some(std::env::home_dir()?.join(".local/share"))).unwrap_or_default();
        Self {
            host: "127.0.0.1".into(),
            port: 8000,
            data_dir: data_home.join("lifeboat"),
            image: None,
            engine: EngineKind::Docker,
            database_url: None,
            advertise_url: None,
            // Outlasts a busy host's pauses, and leaves half of 15 s for the next holder to start.
            lease_seconds: 8.0,
            public_url: None,
            guest_binary: None,
            // Within the ten seconds that `docker stop` allows.
            drain_seconds: 8.0,
            silence_seconds: 30.0,
            browser: Browser::default(),
            docker: Default::default(),
            kubernetes: Default::default(),
            recovery: Rules::default(),
            timeouts: Timeouts::default(),
            provider_recovery: Default::default(),
            openhands: Default::default(),
            runtimes: Runtimes::default(),
            projects: Projects::default(),
            privileges: Privileges::default(),
            network: Default::default(),
            builds: Builds::default(),
            pool: Pool::default(),
            store: StoreSettings::default(),
            history: Default::default(),
            webhooks: Vec::new(),
            dotenv: DotEnv::default(),
            unknown_names: Vec::new(),
        }
    }
}

impl Default for Runtimes {
    fn default() -> Self {
        // Docker's default bridge holds 1,023 containers.
        Self { max: 1000, max_checkpoints: 1000, idle_seconds: None, sweep_seconds: 60.0, model_origins: Vec::new() }
    }
}

impl Config {
    pub fn load(flags: &Flags) -> anyhow::Result<Self> {
        Self::from_sources(flags, dotenv::Lines::new())
    }

    /// With what may be taken from `./.env`.
    pub fn load_with_dotenv(flags: &Flags) -> anyhow::Result<Self> {
        match dotenv::read() {
            Ok(lines) => Self::from_sources(flags, lines),
            Err(reason) => {
                let mut config = Self::load(flags)?;
                config.dotenv.passed_over.insert("any line".into(), reason);
                Ok(config)
            }
        }
    }

    fn from_sources(flags: &Flags, dotenv: dotenv::Lines) -> anyhow::Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let variables = variables.collect();
        let mut config = sources::read(flags, &variables, dotenv)?;
        config.webhooks = lifeboat_dialects::webhooks::endpoints(&variables)?;
        config.data_dir = std::path::absolute(&config.data_dir).context("data_dir")?;
        Ok(config)
    }

    pub fn warn_of_unknown_names(&self) {
        for name in &self.unknown_names {
            tracing::warn!("ignoring `{name}`, which is no setting of Lifeboat's");
        }
    }

    fn validate(&self) -> anyhow::Result<()> {
        self.kubernetes.validate().map_err(|fault| anyhow!("[kubernetes] {fault}"))?;
        self.recovery.validate().map_err(|fault| anyhow!("[recovery] {fault}"))?;
        self.timeouts.validate().map_err(|fault| anyhow!("[timeouts] {fault}"))?;
        self.provider_recovery.resolve().map_err(|fault| anyhow!("[provider_recovery] {fault}"))?;
        self.history.validate().map_err(|fault| anyhow!("[history] {fault}"))?;
        self.privileges.validate().map_err(|fault| anyhow!("[privileges] {fault}"))?;
        self.network.validate().map_err(|fault| anyhow!("[network] {fault}"))?;
        ensure!(
            self.network.default.is_none() || self.engine == EngineKind::Docker,
            "[network] default needs the docker engine"
        );
        self.projects.addresses()?;
        self.openhands.validate()?;
        self.browser.validate()?;
        ensure!(self.runtimes.max > 0, "[runtimes] max must be at least 1");
        ensure!(self.pool.size <= self.runtimes.max, "[pool] size must be at most [runtimes] max");
        ensure!(
            self.runtimes.model_origins.iter().all(|entry| entry == "*" || origin(entry).is_some()),
            "[runtimes] model_origins: each must be `*` or an address such as https://llm.example.com"
        );
        ensure!((0.0..=3600.0).contains(&self.drain_seconds), "drain_seconds must be from 0 to 3600");
        ensure!(self.image.as_ref().is_none_or(|image| !image.trim().is_empty()), "image is empty");
        for (key, value, most) in [
            ("[runtimes] idle_seconds", self.runtimes.idle_seconds, 1e9),
            ("[runtimes] sweep_seconds", Some(self.runtimes.sweep_seconds), 86_400.0),
            ("[builds] keep_days", Some(self.builds.keep_days), 36_500.0),
            ("[store] wait_seconds", Some(self.store.wait_seconds), 3600.0),
            ("[store] retention_days", self.store.retention_days, 36_500.0),
        ] {
            ensure!(value.is_none_or(|value| (1e-6..=most).contains(&value)), "{key} must be above 0, at most {most}");
        }
        if let Some(url) = &self.public_url {
            let web = reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            ensure!(web, "public_url must be an address such as https://lifeboat.example.com");
        }
        ensure!((1.0..=3600.0).contains(&self.silence_seconds), "silence_seconds must be from 1 to 3600");
        ensure!((2.0..=600.0).contains(&self.lease_seconds), "lease_seconds must be from 2 to 600");
        if let Some(url) = &self.advertise_url {
            let bare =
                |url: reqwest::Url| url.scheme() == "http" && url.as_str() == url.origin().ascii_serialization() + "/";
            ensure!(
                reqwest::Url::parse(url).is_ok_and(bare),
                "advertise_url must be an address such as http://10.0.0.5:8000"
            );
        }
        Ok(())
    }

    /// Listening on loopback allows nothing more: a proxy or a tunnel may bring callers from anywhere.
    pub fn model_origins(&self) -> ModelOrigins {
        let listed = &self.runtimes.model_origins;
        if listed.iter().any(|entry| entry == "*") {
            return ModelOrigins::Any;
        }
        ModelOrigins::Only(listed.iter().filter_map(|entry| origin(entry)).collect())
    }

    pub fn silence(&self) -> Duration {
        Duration::from_secs_f64(self.silence_seconds)
    }

    /// For large payloads that wait on disk. It is emptied at each start.
    pub fn spool_dir(&self) -> PathBuf {
        self.data_dir.join("spool")
    }

    /// Only its owner can enter a new one: it holds the key and every conversation.
    pub fn make_data_dir(&self) -> anyhow::Result<()> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.data_dir);
        made.with_context(|| format!("cannot make the data directory {}", self.data_dir.display()))
    }
}

fn origin(url: &str) -> Option<String> {
    let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url.origin().ascii_serialization())
}
