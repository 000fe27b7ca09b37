//! The server's settings. Flags beat the environment, which beats the TOML file. `docs/settings.md` lists them.

mod browser;
mod openhands;
mod sources;

use std::{net::IpAddr, os::unix::fs::DirBuilderExt, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use lifeboat_runtime::{
    engine::{DEFAULT_IMAGE, kubernetes},
    policy::{commands::Timeouts, ladder::Rules},
};
use lifeboat_store::DatabaseUrl;
use serde::Deserialize;

pub use self::browser::{AllowedOrigin, Browser, Domain};
pub use self::sources::{Flags, load_dotenv};

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
pub struct Config {
    pub host: String,
    pub port: u16,
    pub data_dir: PathBuf,
    pub image: String,
    pub engine: EngineKind,
    pub database_url: Option<DatabaseUrl>,
    /// Where other replicas reach this one, if not at the address that it listens on.
    pub advertise_url: Option<String>,
    /// How long a silent replica keeps the store.
    pub lease_seconds: f64,
    /// The address that clients use, where it is not the `Host` that they send: behind TLS or a path prefix.
    pub public_url: Option<String>,
    /// A guest for an engine of another architecture or system than the server's.
    pub guest_binary: Option<PathBuf>,
    /// How long a stopping server waits for the work under way.
    pub drain_seconds: f64,
    pub browser: Browser,
    pub kubernetes: kubernetes::Settings,
    pub recovery: Rules,
    pub timeouts: Timeouts,
    pub provider_recovery: lifeboat_provider::Settings,
    pub openhands: openhands::OpenHands,
    pub runtimes: Runtimes,
    pub pool: Pool,
    pub store: StoreSettings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Kubernetes,
    Local,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runtimes {
    pub max: usize,
    pub max_checkpoints: usize,
    /// For a runtime with no `idle_seconds` of its own.
    pub idle_seconds: Option<f64>,
    /// Between looks for orphans and for what is past its retention.
    pub sweep_seconds: f64,
    /// Where a runtime's key may have a model called, besides at the known providers. `*` is anywhere.
    pub model_origins: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    /// Containers of the default image that are kept started.
    pub size: usize,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreSettings {
    /// Everything is kept for ever if absent.
    pub retention_days: Option<f64>,
    /// How long requests wait for a PostgreSQL that is away.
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
            image: DEFAULT_IMAGE.into(),
            engine: EngineKind::Docker,
            database_url: None,
            advertise_url: None,
            // Outlasts a busy host's pauses, and leaves half of 15 s for the next holder to start.
            lease_seconds: 8.0,
            public_url: None,
            guest_binary: None,
            // Within the ten seconds that `docker stop` allows.
            drain_seconds: 8.0,
            browser: Browser::default(),
            kubernetes: Default::default(),
            recovery: Rules::default(),
            timeouts: Timeouts::default(),
            provider_recovery: Default::default(),
            openhands: Default::default(),
            runtimes: Runtimes::default(),
            pool: Pool::default(),
            store: StoreSettings::default(),
        }
    }
}

impl Default for Runtimes {
    fn default() -> Self {
        // Docker's default bridge holds 1,023 containers.
        Self { max: 1000, max_checkpoints: 1000, idle_seconds: None, sweep_seconds: 60.0, model_origins: None }
    }
}

impl Config {
    pub fn load(flags: &Flags) -> anyhow::Result<Self> {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut config = sources::read(flags, &variables.collect())?;
        config.data_dir = std::path::absolute(&config.data_dir).context("data_dir")?;
        Ok(config)
    }

    fn validate(&self) -> anyhow::Result<()> {
        self.kubernetes.validate().map_err(|fault| anyhow!("[kubernetes] {fault}"))?;
        self.recovery.validate().map_err(|fault| anyhow!("[recovery] {fault}"))?;
        self.timeouts.validate().map_err(|fault| anyhow!("[timeouts] {fault}"))?;
        self.provider_recovery.resolve().map_err(|fault| anyhow!("[provider_recovery] {fault}"))?;
        self.openhands.validate()?;
        self.browser.validate()?;
        ensure!(self.runtimes.max > 0, "[runtimes] max must be at least 1");
        ensure!(self.pool.size <= self.runtimes.max, "[pool] size must be at most [runtimes] max");
        for entry in self.runtimes.model_origins.iter().flatten() {
            let sound = entry == "*" || origin(entry).is_some();
            ensure!(
                sound,
                "[runtimes] model_origins: `{entry}` is not `*` or an address such as https://llm.example.com"
            );
        }
        ensure!((0.0..=3600.0).contains(&self.drain_seconds), "drain_seconds must be from 0 to 3600");
        ensure!(!self.image.trim().is_empty(), "image is empty");
        for (key, value, most) in [
            ("[runtimes] idle_seconds", self.runtimes.idle_seconds, 1e9),
            ("[runtimes] sweep_seconds", Some(self.runtimes.sweep_seconds), 86_400.0),
            ("[store] wait_seconds", Some(self.store.wait_seconds), 3600.0),
            ("[store] retention_days", self.store.retention_days, 36_500.0),
        ] {
            ensure!(value.is_none_or(|value| (1e-6..=most).contains(&value)), "{key} must be above 0, at most {most}");
        }
        if let Some(url) = &self.public_url {
            let web = reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
            ensure!(web, "public_url must be an address such as https://lifeboat.example.com");
        }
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

    /// Unless origins are listed, any will do on a server that only its own machine reaches: the caller could go there too.
    pub fn lets_runtimes_call(&self, model_origin: &str) -> bool {
        let loopback = self.host == "localhost" || self.host.parse().is_ok_and(|host: IpAddr| host.is_loopback());
        match &self.runtimes.model_origins {
            Some(listed) => listed.iter().any(|entry| entry == "*" || origin(entry).as_deref() == Some(model_origin)),
            None => loopback && self.public_url.is_none(),
        }
    }

    /// For uploads that wait on disk. It is emptied at each start.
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
