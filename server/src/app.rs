//! Makes a server of the settings: its store, engine, core and agents, and the root router.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use axum::{
    Router,
    http::Uri,
    middleware,
    response::{IntoResponse, Response},
};
use lifeboat_agent::Agents;
use lifeboat_core::{Core, upgrade};
use lifeboat_dialects::webhooks;
use lifeboat_docker::Docker;
use lifeboat_http::{App, Caller, EngineKind, Problem, Reply, Routes, client_rules::ClientRules, keys::Keys};
use lifeboat_kubernetes::Kubernetes;
use lifeboat_protocol::Code;
use lifeboat_runtime::{
    Fence,
    engine::{Builder, Engine, Guest, Options, fenced::Fenced, local::Local},
};
use lifeboat_store::{Store, Write};

use crate::{config::Config, config::keys, history};

const SECONDS_IN_A_DAY: f64 = 86_400.0;

pub struct Server {
    pub app: Arc<App>,
    pub config: Config,
    pub key_source: keys::Source,
}

/// A replica's hold on a store that it shares.
pub struct Term {
    pub number: u64,
    pub fence: Fence,
}

impl Server {
    /// Opens the data directory's store and takes over what an earlier server left. It does not wait for the engine.
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        config.make_data_dir()?;
        let store = Store::open(&config.data_dir).await?;
        Self::open_on(config, store, None).await
    }

    pub async fn open_on(config: Config, store: Store, lease: Option<Term>) -> anyhow::Result<Self> {
        // The store's lock is held, so whatever is there is a dead server's.
        let _ = std::fs::remove_dir_all(config.spool_dir());
        std::fs::create_dir_all(config.spool_dir()).context("cannot make `spool` in the data directory")?;
        let vault = keys::vault(&config, &store).await?;
        let term = lease.as_ref().map_or(0, |term| term.number);
        let engine: Arc<dyn Engine> = match lease {
            Some(Term { fence, .. }) => Arc::new(Fenced { engine: shared_engine(&config, &store).await?, fence }),
            None => engine(&config, store.instance())?,
        };
        let (key, key_source) = keys::server_key(&config)?;
        let keys = Keys::new(&key, store.salt());
        let settings = core_settings(&config, term)?;
        let provider_policy = settings.provider_policy.clone();
        let core = Core::open(store, vault, engine, settings).await?;
        if let Err(error) = upgrade::hide_stored_secrets(&core, &lifeboat_dialects::HIDERS).await {
            tracing::warn!(%error, "secrets that 0.1.0 stored in the clear may still be there; the next start tries again");
        }
        let agents = Agents::open(core.clone(), provider_policy, lifeboat_dialects::read_spec).await?;
        let app = App { core, agents, keys, settings: http_settings(&config), started: Instant::now() };
        webhooks::register(&app, None, config.webhooks.clone()).await?;
        app.core.runtimes.open_pools(config.pool.size).await?;
        Ok(Self { app: Arc::new(app), config, key_source })
    }

    pub fn routes(&self) -> Router {
        let routes = lifeboat_api::router(routes(&self.config)).fallback(no_route).with_state(self.app.clone());
        let previews = middleware::from_fn_with_state(self.app.clone(), lifeboat_api::preview::intercept);
        let client_rules = ClientRules::new(&self.config.browser, self.config.public_url.as_deref());
        lifeboat_http::service(lifeboat_http::around_routes(routes, &self.app.settings).layer(previews), client_rules)
    }
}

pub fn routes(config: &Config) -> Routes {
    lifeboat_api::routes().merge(lifeboat_dialects::routes(config.openhands.clone()))
}

async fn no_route(uri: Uri, caller: Reply<Caller>) -> Response {
    let missing = || Problem::from(Code::NotFound.because(format!("there is no route {}", uri.path()))).into_response();
    lifeboat_dialects::refusal(uri.path(), caller).unwrap_or_else(missing)
}

fn core_settings(config: &Config, term: u64) -> anyhow::Result<lifeboat_core::Settings> {
    Ok(lifeboat_core::Settings {
        runtimes: lifeboat_runtime::Settings {
            default_image: config.image.clone(),
            recovery: config.recovery,
            timeouts: config.timeouts.clone(),
            idle_seconds: config.runtimes.idle_seconds,
            spool_dir: config.spool_dir(),
            max_runtimes: config.runtimes.max,
            guest: guest(config)?.bytes,
            term,
        },
        history: config.history.clone(),
        packs: history::packs(config)?,
        max_checkpoints: config.runtimes.max_checkpoints,
        network: config.network.clone(),
        privileges: config.privileges.clone(),
        built_image_lifetime: Duration::from_secs_f64(config.builds.keep_days * SECONDS_IN_A_DAY),
        provider_policy: config.provider_recovery.resolve().map_err(anyhow::Error::msg)?,
        sweep: Duration::from_secs_f64(config.runtimes.sweep_seconds),
        retention: config.store.retention_days.map(|days| Duration::from_secs_f64(days * SECONDS_IN_A_DAY)),
    })
}

fn http_settings(config: &Config) -> lifeboat_http::Settings {
    lifeboat_http::Settings {
        public_url: config.public_url.clone(),
        browser: config.browser.clone(),
        model_origins: config.model_origins(),
        engine: config.engine,
        spool_dir: config.spool_dir(),
        silence: config.silence(),
        pool_size: config.pool.size,
        progress_seconds: config.timeouts.progress_seconds,
    }
}

/// The kind and the key of a document. The local engine's sandboxes are folders of one machine, so replicas keep them
/// in the data directory of the first holder.
const LOCAL_DIRECTORY: (&str, &str) = ("local engine", "directory");

async fn shared_engine(config: &Config, store: &Store) -> anyhow::Result<Arc<dyn Engine>> {
    let (kind, key) = LOCAL_DIRECTORY;
    if config.engine == EngineKind::Local && store.document::<PathBuf>(kind, key).await?.is_none() {
        store.commit(vec![Write::document(kind, key, None, &config.data_dir)?]).await?;
    }
    engine_of(config, store).await
}

/// `None` if there is no store yet.
pub async fn read_only_store(config: &Config) -> anyhow::Result<Option<Store>> {
    Ok(match config.database_url.clone() {
        Some(url) => Store::read_only_postgres(url).await?,
        None => Store::read_only(&config.data_dir).await?,
    })
}

/// The engine that a server on this store uses.
pub async fn engine_of(config: &Config, store: &Store) -> anyhow::Result<Arc<dyn Engine>> {
    let (kind, key) = LOCAL_DIRECTORY;
    let data_dir = store.document(kind, key).await?.unwrap_or_else(|| config.data_dir.clone());
    engine(&Config { data_dir, ..config.clone() }, store.instance())
}

fn guest(config: &Config) -> anyhow::Result<Guest> {
    Ok(match &config.guest_binary {
        Some(path) => Guest::read(path)?,
        None => Guest::embedded(lifeboat_guest_binary::PROGRAM),
    })
}

pub fn engine(config: &Config, instance: &str) -> anyhow::Result<Arc<dyn Engine>> {
    let options = Options { instance: instance.to_owned(), guest: guest(config)? };
    Ok(match config.engine {
        EngineKind::Docker => Arc::new(Docker::new(options, config.docker, config.projects.addresses()?)?),
        EngineKind::Local => Arc::new(Local::new(options, config.data_dir.join("runtimes"))?),
        EngineKind::Kubernetes => {
            let builder = match config.kubernetes.builder.clone() {
                Some(host) => {
                    let docker = Docker::at(Some(host), options.clone(), config.docker, config.projects.addresses()?);
                    Some(Box::new(docker.context("[kubernetes] builder")?) as Box<dyn Builder>)
                }
                None => None,
            };
            Arc::new(Kubernetes::new(options, config.kubernetes.clone(), builder))
        }
    })
}
