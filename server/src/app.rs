//! What every request and background task shares, and how it is brought up from the store.

use std::{sync::Arc, time::Instant};

use anyhow::Context;
use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::{
    Fence, Manager, Settings,
    engine::{Engine, Options, docker::Docker, fenced::Fenced, kubernetes::Kubernetes, local::Local},
};
use lifeboat_store::{Store, Write};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    actions::{self, Flights},
    agent::{self, Agents},
    checkpoints::Checkpoints,
    config::{Config, EngineKind},
    conversation::Conversations,
    dialect::v1::CommandNews,
    idempotency::Turns,
    keys::Keys,
    ledger::StoreLedger,
    mcp,
    runtimes::DefaultRuntime,
    secrets::Secrets,
    vault::Vault,
    watch,
};

pub struct App {
    pub config: Config,
    pub started: Instant,
    pub store: Arc<Store>,
    pub keys: Keys,
    pub vault: Vault,
    pub mcp: mcp::Pool,
    pub secrets: Arc<Secrets>,
    pub runtimes: Manager,
    pub default_runtime: DefaultRuntime,
    pub checkpoints: Checkpoints,
    pub conversations: Arc<Conversations>,
    pub agents: Agents,
    pub flights: Flights,
    pub command_news: CommandNews,
    /// Makes a repeated creating request wait for the first.
    pub creations: Turns,
    /// Work that a stopping server waits for.
    pub work: TaskTracker,
    /// The server takes no new work, and ends its streams.
    pub draining: CancellationToken,
    /// The server has stopped waiting. Callers are sent away, and the next server collects their outcomes.
    pub halted: CancellationToken,
}

/// A replica's hold on a store that it shares.
pub struct Tenure {
    pub term: u64,
    pub fence: Fence,
}

impl App {
    /// Opens the data directory's store and takes over what an earlier server left. It does not wait for the engine.
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        config.make_data_dir()?;
        let store = Store::open(&config.data_dir).await?;
        Self::open_on(config, store, None).await
    }

    pub async fn open_on(config: Config, store: Store, tenure: Option<Tenure>) -> anyhow::Result<Arc<Self>> {
        let store = Arc::new(store);
        // The store's lock is held, so whatever is there is a dead server's.
        let _ = std::fs::remove_dir_all(config.spool_dir());
        std::fs::create_dir_all(config.spool_dir()).context("cannot make `spool` in the data directory")?;
        let conversations = Arc::new(Conversations::new(store.clone()));
        let (vault, engine, term) = match tenure {
            Some(Tenure { term, fence }) => {
                let engine = Fenced { engine: shared_engine(&config, &store).await?, fence };
                (Vault::shared(&store).await?, Arc::new(engine) as Arc<dyn Engine>, term)
            }
            None => (Vault::load(&config.data_dir, store.salt())?, engine(&config, store.instance())?, 0),
        };
        let secrets = Arc::new(Secrets::load(&store, &vault).await?);
        let (readied, ready_runtimes) = tokio::sync::mpsc::unbounded_channel();
        let ledger = StoreLedger {
            store: store.clone(),
            conversations: conversations.clone(),
            secrets: secrets.clone(),
            readied,
        };
        let settings = Settings {
            default_image: config.image.clone(),
            recovery: config.recovery,
            timeouts: config.timeouts.clone(),
            idle_seconds: config.runtimes.idle_seconds,
            max_runtimes: config.runtimes.max,
            term,
        };
        let app = Arc::new(Self {
            started: Instant::now(),
            keys: Keys::load(&config.data_dir, store.salt())?,
            runtimes: Manager::new(engine, Arc::new(ledger), settings),
            default_runtime: DefaultRuntime::default(),
            checkpoints: Checkpoints::load(&store).await?,
            conversations,
            vault,
            mcp: mcp::Pool::default(),
            secrets,
            agents: Agents::new(&config.provider_recovery)?,
            flights: Flights::default(),
            command_news: CommandNews::default(),
            creations: Turns::default(),
            work: TaskTracker::new(),
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            store,
            config,
        });
        tokio::spawn(mcp::revive(app.clone(), ready_runtimes));
        actions::adopt_runtimes(&app).await?;
        agent::resume_runs(&app).await?;
        watch::adopt(&app).await?;
        Ok(app)
    }

    /// Runs `work` to its end even if the caller hangs up, so that nothing is left half done.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.check_accepting()?;
        self.work.spawn(work.in_current_span()).await.map_err(|panic| Code::Internal.because(panic))?
    }

    pub fn check_accepting(&self) -> Result<()> {
        match self.draining.is_cancelled() {
            true => Err(Code::ShuttingDown.because("the server is stopping, and did not accept the request")),
            false => Ok(()),
        }
    }
}

/// The local engine's sandboxes are folders of one machine. They stay in the data directory of the first holder.
async fn shared_engine(config: &Config, store: &Store) -> Result<Arc<dyn Engine>> {
    let (mut config, (kind, key)) = (config.clone(), ("local engine", "directory"));
    if config.engine == EngineKind::Local {
        match store.document(kind, key).await? {
            Some(directory) => config.data_dir = directory,
            None => store.commit(vec![Write::document(kind, key, None, &config.data_dir)?]).await?,
        }
    }
    engine(&config, store.instance())
}

pub fn engine(config: &Config, instance: &str) -> Result<Arc<dyn Engine>> {
    let options = Options { instance: instance.to_owned(), guest_binary: config.guest_binary.clone() };
    Ok(match config.engine {
        EngineKind::Docker => Arc::new(Docker::new(options)?),
        EngineKind::Local => Arc::new(Local::new(options, config.data_dir.join("runtimes"))?),
        EngineKind::Kubernetes => Arc::new(Kubernetes::new(options, config.kubernetes.clone())?),
    })
}
