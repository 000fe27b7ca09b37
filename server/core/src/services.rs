//! Joins the services, and brings them up from the store.

use std::{sync::Arc, time::Duration};

use lifeboat_history::{History, Objects};
use lifeboat_protocol::Result;
use lifeboat_runtime::{Manager, engine::Engine};
use lifeboat_store::{CommitTotals, Store};

use crate::{
    actions::{Actions, StoredIntents},
    browser::Browsers,
    built_images::BuiltImages,
    checkpoints::Checkpoints,
    conversation::Conversations,
    deadlines::Deadlines,
    documents::Documents,
    egress::{self, Egress},
    history_store::{StoredCatalog, StoredPacks},
    idempotency::Turns,
    in_flight::InFlight,
    ledger::{self, StoreLedger},
    listeners::Listeners,
    mcp::Mcp,
    memory::Memory,
    notices::UntoldNotices,
    pools::Pools,
    privileges::Privileges,
    projects::Projects,
    runtimes::Runtimes,
    secrets::Secrets,
    shutdown::Shutdown,
    vault::Vault,
    watch::Watches,
    webhooks::Webhooks,
};

pub struct Settings {
    pub runtimes: lifeboat_runtime::Settings,
    pub history: lifeboat_history::Settings,
    /// Where the history's packs are, if not in the store.
    pub packs: Option<Arc<dyn Objects>>,
    pub max_checkpoints: usize,
    pub privileges: Privileges,
    pub network: egress::Settings,
    /// How long an image that was built here is kept while nothing uses it.
    pub built_image_lifetime: Duration,
    /// For the programs that are watched.
    pub provider_policy: lifeboat_provider::Policy,
    /// Between looks for removals that are due, and for what is past its retention.
    pub sweep: Duration,
    /// How long a quiet conversation is kept; for ever if absent.
    pub retention: Option<Duration>,
}

pub struct Core {
    pub actions: Arc<Actions>,
    pub checkpoints: Arc<Checkpoints>,
    pub conversations: Arc<Conversations>,
    pub documents: Documents,
    pub egress: Arc<Egress>,
    pub in_flight: Arc<InFlight>,
    pub listeners: Arc<Listeners>,
    pub mcp: Arc<Mcp>,
    pub memory: Arc<Memory>,
    pub notices: Arc<UntoldNotices>,
    pub projects: Arc<Projects>,
    pub runtimes: Arc<Runtimes>,
    pub secrets: Arc<Secrets>,
    pub shutdown: Shutdown,
    /// Makes a repeated request wait for the first.
    pub turns: Arc<Turns>,
    pub vault: Arc<Vault>,
    pub webhooks: Arc<Webhooks>,
    pub(crate) store: Arc<Store>,
    pub(crate) sweep: Duration,
    pub(crate) retention: Option<Duration>,
}

impl Core {
    /// Takes over what an earlier server left in the store. It does not wait for the engine.
    pub async fn open(store: Store, vault: Vault, engine: Arc<dyn Engine>, settings: Settings) -> Result<Arc<Self>> {
        let store = Arc::new(store);
        let vault = Arc::new(vault);
        let shutdown = Shutdown::default();
        let memory = Arc::new(Memory::default());
        let turns = Arc::new(Turns::default());
        let in_flight = Arc::new(InFlight::default());
        let conversations = Arc::new(Conversations::new(store.clone()));
        let secrets = Arc::new(Secrets::load(store.clone(), vault.clone(), shutdown.clone()).await?);
        let documents = Documents::new(store.clone());
        let egress =
            Egress::load(settings.network, documents.clone(), vault.clone(), conversations.clone(), in_flight.clone());
        let egress = Arc::new(egress.await?);

        let (readied, ready_runtimes) = tokio::sync::mpsc::unbounded_channel();
        let listeners = Arc::new(Listeners::default());
        let ledger = StoreLedger {
            listeners: listeners.clone(),
            store: store.clone(),
            conversations: conversations.clone(),
            secrets: secrets.clone(),
            egress: egress.clone(),
            readied,
        };
        let default_image = settings.runtimes.default_image.clone();
        let pools = Arc::new(Pools::new(documents.clone(), settings.runtimes.max_runtimes));
        let packs = settings.packs.unwrap_or_else(|| Arc::new(StoredPacks(store.clone())));
        let catalog = Arc::new(StoredCatalog { store: store.clone(), vault: vault.clone() });
        let history = History::open(settings.history, packs, catalog).await?;
        let manager = Arc::new(Manager::new(engine, Arc::new(ledger), history, settings.runtimes));

        let mcp = Arc::new(Mcp::new(store.clone(), vault.clone(), secrets.clone()));
        let browsers = Arc::new(Browsers::new(store.clone(), vault.clone(), secrets.clone(), conversations.clone()));
        let watches = Arc::new(Watches {
            store: store.clone(),
            manager: manager.clone(),
            conversations: conversations.clone(),
            in_flight: in_flight.clone(),
            shutdown: shutdown.clone(),
            policy: settings.provider_policy,
        });
        let notices = Arc::new(UntoldNotices::load(store.clone(), manager.clone(), shutdown.clone()).await?);
        let projects = Arc::new(Projects::load(documents.clone(), manager.clone()).await?);
        let actions = Arc::new(Actions {
            projects: projects.clone(),
            egress: egress.clone(),
            intents: Arc::new(StoredIntents { store: store.clone(), vault: vault.clone() }),
            memory: memory.clone(),
            store: store.clone(),
            vault: vault.clone(),
            manager: manager.clone(),
            secrets: secrets.clone(),
            mcp: mcp.clone(),
            browsers: browsers.clone(),
            notices: notices.clone(),
            watches: watches.clone(),
            in_flight: in_flight.clone(),
            shutdown: shutdown.clone(),
        });
        let checkpoints = Checkpoints::load(
            store.clone(),
            manager.clone(),
            secrets.clone(),
            egress.clone(),
            pools.clone(),
            shutdown.clone(),
            settings.max_checkpoints,
        )
        .await?;
        let checkpoints = Arc::new(checkpoints);
        let runtimes = Arc::new(Runtimes {
            store: store.clone(),
            manager: manager.clone(),
            checkpoints: checkpoints.clone(),
            secrets: secrets.clone(),
            mcp: mcp.clone(),
            browsers,
            egress: egress.clone(),
            pools,
            deadlines: Deadlines::load(documents.clone()).await?,
            shutdown: shutdown.clone(),
            turns: Turns::default(),
            privileges: settings.privileges,
            built_images: BuiltImages::load(documents.clone(), settings.built_image_lifetime).await?,
            default_image,
            default_runtime: Default::default(),
        });

        tokio::spawn(mcp.clone().revive(manager, ready_runtimes));
        actions.adopt(&conversations).await?;
        watches.adopt().await?;
        ledger::finish_deletions(&store, &runtimes.manager).await?;
        let webhooks = Arc::new(Webhooks::load(documents.clone(), vault.clone()).await?);
        Ok(Arc::new(Self {
            webhooks,
            actions,
            checkpoints,
            conversations,
            documents,
            egress,
            in_flight,
            listeners,
            mcp,
            memory,
            notices,
            projects,
            runtimes,
            secrets,
            shutdown,
            turns,
            vault,
            store,
            sweep: settings.sweep,
            retention: settings.retention,
        }))
    }

    /// Names the store, and labels what this server makes in an engine.
    pub fn instance(&self) -> &str {
        self.store.instance()
    }

    /// Fails while the store is full.
    pub async fn check_room(&self) -> Result<()> {
        self.store.check_room().await
    }

    /// The last thing that a stopping server does.
    pub async fn close_store(&self) -> Result<()> {
        self.store.close().await
    }

    pub fn commit_totals(&self) -> CommitTotals {
        self.store.commit_totals()
    }
}
