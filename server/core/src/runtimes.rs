//! Creating and deleting runtimes, for native routes and dialects alike.

use std::sync::Arc;

use lifeboat_protocol::{
    Code, ConversationId, Result, RuntimeId,
    state::{Deadline, RuntimeSpec, RuntimeStatus},
};
use lifeboat_runtime::{
    Blueprint, Manager, RequestKey, Runtime,
    engine::{Build, DEFAULT_IMAGE, Engine, Membership, Owner},
};
use lifeboat_store::Store;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use lifeboat_protocol::state::{Network, NetworkPolicy};

use crate::{
    browser::Browsers,
    built_images::BuiltImages,
    checkpoints::Checkpoints,
    conversation::Conversation,
    deadlines::Deadlines,
    egress::{Changer, Egress},
    idempotency::{self, Turns},
    mcp::{self, Mcp},
    outbound::Reach,
    pools::Pools,
    privileges::Privileges,
    secrets::Secrets,
    shutdown::Shutdown,
    target::Target,
};

/// The options of a container that the guest carries out by itself, and so on every engine.
const GUESTS_OPTIONS: [&str; 5] = ["entrypoint", "command", "restart", "health_check", "cap_drop"];

pub struct Runtimes {
    pub(crate) store: Arc<Store>,
    pub(crate) manager: Arc<Manager>,
    pub(crate) checkpoints: Arc<Checkpoints>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) mcp: Arc<Mcp>,
    pub(crate) browsers: Arc<Browsers>,
    pub(crate) egress: Arc<Egress>,
    pub deadlines: Deadlines,
    pub pools: Arc<Pools>,
    pub(crate) shutdown: Shutdown,
    pub(crate) turns: Turns,
    pub(crate) privileges: Privileges,
    pub(crate) built_images: BuiltImages,
    pub(crate) default_image: Option<String>,
    /// The one that serves requests which address none, once it is known.
    pub(crate) default_runtime: Mutex<Option<RuntimeId>>,
}

impl Runtimes {
    pub fn get(&self, id: RuntimeId) -> Result<Runtime> {
        self.manager.get(id)
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Runtime> {
        self.manager.list()
    }

    pub fn engine(&self) -> &Arc<dyn Engine> {
        self.manager.engine()
    }

    /// As `Images::build`. Its context is kept, so that it can be built again if the engine loses it.
    pub async fn build_image(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        let image = self.manager.build_image(build, progress).await?;
        self.built_images.note_build(&image).await;
        Ok(image)
    }

    /// Keeps these built images, however long they are unused, in place of those that `holder` kept before.
    pub async fn keep_images(&self, holder: &str, names: Vec<String>) -> Result<()> {
        self.built_images.keep(holder, names).await
    }

    /// As it is configured. Where nothing is, the engine may use a stand-in.
    pub fn default_image(&self) -> &str {
        self.default_image.as_deref().unwrap_or(DEFAULT_IMAGE)
    }

    /// Where the conversation's actions run.
    pub fn target_of(&self, conversation: Arc<Conversation>) -> Result<Target> {
        let id = conversation.runtime_id;
        let gone = |_| Code::NotFound.because(format!("this conversation's runtime {id} was deleted"));
        Ok(Target { runtime: self.get(id).map_err(gone)?, conversation: Some(conversation) })
    }

    /// Refuses options that the settings do not allow, or that the engine lacks.
    pub(crate) fn vet(&self, spec: &RuntimeSpec) -> Result<()> {
        let engine = self.engine();
        let is_lacking = |name: &String| !GUESTS_OPTIONS.contains(&name.as_str()) && !engine.has_option(name);
        if let Some(name) = spec.container.asked_for().into_iter().find(is_lacking) {
            return Err(Code::Unsupported.because(format!("`{name}` is not supported on the {} engine", engine.name())));
        }
        if spec.network.policy().is_some() && !engine.closes_networks() {
            return Err(
                Code::Unsupported.because(format!("network.allow: the {} engine cannot enforce it", engine.name()))
            );
        }
        self.privileges.check(&spec.container)
    }

    /// Returns once the runtime can run an action. A repeat of `request_key` returns the first request's runtime.
    pub async fn create(
        self: &Arc<Self>,
        spec: RuntimeSpec,
        request_key: Option<RequestKey>,
        owner: Option<ConversationId>,
    ) -> Result<Runtime> {
        self.refuse_part_of_project(&spec)?;
        self.make(Blueprint { spec, request_key, owner, ..Blueprint::default() }).await
    }

    /// The same for a runtime of a project. Its entrypoint waits until it is started.
    pub(crate) async fn create_member(
        self: &Arc<Self>,
        spec: RuntimeSpec,
        request_key: RequestKey,
        membership: Membership,
    ) -> Result<Runtime> {
        self.make(Blueprint {
            spec,
            request_key: Some(request_key),
            membership: Some(membership),
            ..Blueprint::default()
        })
        .await
    }

    async fn make(self: &Arc<Self>, blueprint: Blueprint) -> Result<Runtime> {
        let Blueprint { mut spec, request_key, owner, membership, .. } = blueprint;
        spec.validate()?;
        // Taken out, as the rest is stored in the clear. Only the server's key creates runtimes.
        let servers = spec.mcp_servers.take().map(|config| mcp::Servers::parse("mcp_servers", config, Reach::Network));
        let servers = servers.transpose()?;
        self.egress.check(&spec.network)?;
        let credentials = match &mut spec.network {
            Network::Policy(policy) if !policy.credentials.is_empty() => std::mem::take(&mut policy.credentials),
            _ => self.parent_of(&spec).map(|id| self.egress.credentials_of(id)).unwrap_or_default(),
        };
        let runtimes = self.clone();
        self.shutdown
            .detached(async move {
                let equip = async |runtime: Runtime| {
                    let record = runtime.record();
                    if let Some(policy) = record.spec.network.policy() {
                        let policy = NetworkPolicy { credentials: credentials.clone(), ..policy.clone() };
                        runtimes.egress.replace(&record, policy, Changer::Creation).await?;
                    }
                    if let Some(servers) = &servers {
                        runtimes.mcp.register_first(&Target::runtime(runtime.clone()), servers).await?;
                    }
                    runtimes.deadlines.begin(&runtime).await?;
                    Ok(runtime)
                };
                let mut _turn = None;
                if let Some(request_key) = request_key {
                    _turn = Some(runtimes.turns.take(request_key.key).await);
                    if let Some(first) = runtimes.made_by(request_key) {
                        idempotency::check_same(
                            first.record().request_key.map(|first| first.fingerprint),
                            Some(request_key),
                        )?;
                        return equip(first).await;
                    }
                }
                let (mut spec, fork_of) = runtimes.resolve_fork(spec).await?;
                // A project's networks have been seen to as a whole.
                if spec.network == Network::Bridge && membership.as_ref().is_none_or(|it| it.networks.is_empty()) {
                    spec.network = runtimes.egress.default_network();
                }
                runtimes.vet(&spec)?;
                let runtime =
                    runtimes.manager.create(Blueprint { spec, fork_of, request_key, owner, membership }).await?;
                runtimes.built_images.note_use(&runtime.record().image).await;
                equip(runtime).await
            })
            .await
    }

    fn made_by(&self, request_key: RequestKey) -> Option<Runtime> {
        self.manager.find(|record| record.request_key.is_some_and(|made| made.key == request_key.key))
    }

    /// `None` takes it away.
    pub async fn set_deadline(self: &Arc<Self>, runtime: &Runtime, deadline: Option<Deadline>) -> Result<()> {
        let runtimes = self.clone();
        let runtime = runtime.clone();
        self.shutdown.detached(async move { runtimes.deadlines.set(&runtime, deadline).await }).await
    }

    /// It holds at once, also for the connections that are open.
    pub async fn set_network(&self, runtime: &Runtime, policy: NetworkPolicy, by: Changer) -> Result<()> {
        let egress = self.egress.clone();
        let record = runtime.record();
        self.shutdown.detached(async move { egress.replace(&record, policy, by).await }).await
    }

    /// Removes its container, volumes, images and history. Its conversations keep their logs.
    pub async fn delete(self: &Arc<Self>, id: RuntimeId) -> Result<()> {
        let runtimes = self.clone();
        self.shutdown
            .detached(async move {
                runtimes.manager.delete(id).await?;
                runtimes.secrets.forget(id, None);
                runtimes.egress.forget(id);
                runtimes.deadlines.forget(id);
                runtimes.mcp.close(id, None);
                runtimes.browsers.close(id, None);
                runtimes.manager.purge(Owner::Runtime(id)).await;
                Ok(())
            })
            .await
    }

    /// Deletes every runtime, and fails if any is left in the engine. For a server whose store is thrown away.
    pub async fn discard_all(&self) -> Result<()> {
        self.pools.close_all().await;
        let runtimes = self.list();
        // Newest first, as a project's keeper is older than the services that have its volumes.
        for runtime in runtimes.iter().rev() {
            let _ = self.manager.delete(runtime.id()).await;
            self.engine().remove(Owner::Runtime(runtime.id())).await?;
        }
        for project in runtimes.iter().filter_map(|runtime| Some(runtime.record().membership.as_ref()?.project)) {
            self.engine().remove(Owner::Project(project)).await?;
        }
        self.engine().shutdown().await;
        Ok(())
    }

    /// Made at first use from the server's image, and found again after a restart.
    pub async fn default_runtime(self: &Arc<Self>) -> Result<Runtime> {
        let known = *self.default_runtime.lock();
        if let Some(runtime) = known.and_then(|id| self.get(id).ok()) {
            return Ok(runtime);
        }
        let request_key = idempotency::request_key(&("default runtime", self.default_image()), &());
        let labels = [("default".to_owned(), "true".to_owned())].into();
        let spec = RuntimeSpec { labels, ..RuntimeSpec::default() };
        let mut runtime = self.create(spec.clone(), Some(request_key), None).await?;
        // It may have been made on a stand-in, before the settings named the image.
        if self.default_image.as_deref() == Some(DEFAULT_IMAGE)
            && runtime.record().image != self.engine().default_image(Some(DEFAULT_IMAGE)).await?
        {
            let request_key = idempotency::request_key(&("default runtime of a named image", DEFAULT_IMAGE), &());
            runtime = self.create(spec, Some(request_key), None).await?;
        }
        *self.default_runtime.lock() = Some(runtime.id());
        Ok(runtime)
    }

    /// Whether a runtime, a checkpoint or a pool was made from the image of this name, or somebody keeps it.
    pub(crate) fn uses_image(&self, name: &str) -> bool {
        self.built_images.is_kept(name)
            || self.list().iter().any(|it| it.record().image == name)
            || self.checkpoints.list().iter().any(|it| it.image == name)
            || self.pools.list().iter().any(|it| it.runtime.image.as_deref() == Some(name))
    }

    /// Those whose creation has ended, oldest first.
    pub fn established(&self) -> impl Iterator<Item = Runtime> + use<> {
        self.list().into_iter().filter(|runtime| runtime.record().status != RuntimeStatus::Creating)
    }
}
