//! Sandboxes as Docker containers. Only the engine's API is needed, and none of its host's files, so the server may itself
//! be in a container, or on another machine.
//!
//! Two things are tried again: a name that a leftover container of ours holds, and a 404 or 503 just after a start.

mod build;
mod cleanup;
mod cli_config;
mod client;
mod container;
mod context;
mod direct;
mod dockerfile;
mod host_image;
mod images;
mod limits;
mod names;
mod network;
mod project_networks;
mod settings;
mod shared_work;
mod snapshot;
mod state;
mod succession;
mod volumes;

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_trait::async_trait;
use futures::stream::BoxStream;
pub use ipnet::Ipv4Net;
use lifeboat_protocol::{CheckpointId, Result, RuntimeId, container::HealthCheck, state::RuntimeSpec};
use lifeboat_runtime::engine::{
    Build, Builder, Connection, ContainerPlan, ContainerState, Created, Engine, Guest, ImageInfo, ImageSettings,
    Images, Layout, Options, Owner,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::{
    sync::{OnceCell, mpsc},
    time::Instant,
};

pub use self::project_networks::SUBNET_PREFIX;
use self::{
    client::{Answer, Client, within},
    names::Names,
    shared_work::SharedWork,
};

/// A hung engine must not keep the server from stopping.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);

/// Private, outside Docker's own pools, and unlikely to be a network that the host is on. It holds 1,024 networks.
pub const DEFAULT_PROJECT_ADDRESSES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16);

/// The `[docker]` table.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Reach a guest [by its own socket](engines.md#the-link) where that can be done.
    pub direct: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { direct: true }
    }
}

pub struct Docker(Arc<Daemon>);

struct Daemon {
    client: Client,
    names: Names,
    guest: Guest,
    /// Where projects' networks get their subnets.
    project_addresses: Ipv4Net,
    may_connect_directly: bool,
    /// A guest has been reached by its own socket, so the engine's process ids are this server's too.
    sees_guests: AtomicBool,
    /// This process has seen the guest's volume complete.
    guest_installed: tokio::sync::Mutex<bool>,
    capabilities: OnceCell<limits::Capabilities>,
    /// Containers that were made or started a moment ago.
    fresh: Mutex<HashMap<String, Instant>>,
    /// Whether an image has a path.
    probed: Mutex<HashMap<(String, String), bool>>,
    /// Set once the default image has failed to pull, so that it is not tried for each runtime.
    default_unavailable: OnceCell<()>,
    making_network: tokio::sync::Mutex<()>,
    moving_container: tokio::sync::Mutex<()>,
    shared_work: SharedWork,
    /// How far each pull has come.
    pulls: Mutex<HashMap<String, (u64, u64)>>,
}

/// Fails unless an engine that Lifeboat can use answers where Docker's own command would look.
pub async fn check_engine() -> Result<()> {
    Client::new(cli_config::chosen_host()?)?.api().await.map(drop)
}

impl Docker {
    /// Uses the engine that `docker` itself would. It need not be up yet.
    pub fn new(options: Options, settings: Settings, project_addresses: Ipv4Net) -> Result<Self> {
        Self::at(cli_config::chosen_host()?, options, settings, project_addresses)
    }

    pub fn at(host: Option<String>, options: Options, settings: Settings, project_addresses: Ipv4Net) -> Result<Self> {
        Ok(Self(Arc::new(Daemon {
            client: Client::new(host)?,
            guest: options.guest,
            project_addresses,
            names: Names::new(options.instance),
            may_connect_directly: settings.direct,
            sees_guests: false.into(),
            guest_installed: Default::default(),
            capabilities: Default::default(),
            fresh: Default::default(),
            probed: Default::default(),
            default_unavailable: Default::default(),
            making_network: Default::default(),
            moving_container: Default::default(),
            shared_work: Default::default(),
            pulls: Default::default(),
        })))
    }
}

#[async_trait]
impl Engine for Docker {
    fn name(&self) -> &'static str {
        "docker"
    }

    fn closes_networks(&self) -> bool {
        true
    }

    fn runs_projects(&self) -> bool {
        true
    }

    fn has_option(&self, _name: &str) -> bool {
        true
    }

    async fn version(&self) -> Result<String> {
        let about = self.0.client.api().await?.quick.version().await.to("tell its version")?;
        let [version, api, os, arch] =
            [about.version, about.api_version, about.os, about.arch].map(Option::unwrap_or_default);
        Ok(format!("Docker {version}, API {api}, {os}/{arch}"))
    }

    async fn identity(&self) -> Result<String> {
        Ok(self.0.client.api().await?.quick.info().await.to("describe itself")?.id.unwrap_or_default())
    }

    async fn holds(&self, runtime: RuntimeId, _container: &str) -> Result<bool> {
        self.0.holds(runtime).await
    }

    async fn default_image(&self, configured: Option<&str>) -> Result<String> {
        match configured {
            Some(name) => Ok(name.to_owned()),
            None => self.0.default_or_stand_in().await.map(Into::into),
        }
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        let found = self.0.find_or_pull_for(image, spec.container.platform.as_deref()).await?;
        let config = found.config.unwrap_or_default();
        let settings = ImageSettings {
            user: config.user.unwrap_or_default(),
            working_dir: config.working_dir.unwrap_or_default(),
            volumes: config.volumes.unwrap_or_default(),
            entrypoint: Some(config.entrypoint.unwrap_or_default()),
            command: config.cmd.unwrap_or_default(),
            health_check: config.healthcheck.map(health_check).unwrap_or_default(),
        };
        let mut layout = Layout::plan(found.id.unwrap_or_else(|| image.into()), settings, spec)?;
        let labels = self.0.names.labels(runtime);
        self.0.make_volumes(runtime, &layout.kept_paths, &labels).await?;
        layout.new_paths = self.0.missing_paths(runtime, &layout).await?;
        Ok(layout)
    }

    async fn vet(&self, plan: ContainerPlan<'_>) -> Result<()> {
        self.0.check_limits(plan.spec).await
    }

    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        self.0.create(plan).await
    }

    async fn has_kept_paths(&self, runtime: RuntimeId, layout: &Layout) -> Result<bool> {
        self.0.has_kept_paths(runtime, layout).await
    }

    async fn volumes_of(&self, _: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Vec<String>> {
        let found = self.0.find_or_pull_for(image, spec.container.platform.as_deref()).await?;
        Ok(found.config.and_then(|config| config.volumes).unwrap_or_default())
    }

    async fn pin_image(&self, name: &str, platform: Option<&str>) -> Result<String> {
        Ok(self.0.find_or_pull_for(name, platform).await?.id.unwrap_or_else(|| name.into()))
    }

    async fn bare_image(&self, runtime: RuntimeId, _: Option<&str>) -> Result<Option<String>> {
        self.0.empty_image(runtime).await.map(Some)
    }

    async fn keep_only(&self, runtime: RuntimeId, container: &str) -> Result<()> {
        self.0.keep_only(runtime, container).await
    }

    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        self.0.current(runtime).await
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.0.isolate(container).await?;
        self.0.start(container).await
    }

    async fn isolate(&self, _plan: ContainerPlan<'_>, container: &str) -> Result<()> {
        self.0.isolate(container).await
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        match self.0.reach_socket(container).await? {
            Some(connection) => Ok(connection),
            None => self.0.attach(container).await,
        }
    }

    async fn attach_alone(&self, container: &str) -> Result<Connection> {
        if let Some(connection) = self.0.reach_socket(container).await? {
            return Ok(connection);
        }
        match self.0.bridge(container).await {
            Some(connection) => Ok(connection),
            None => self.0.attach(container).await,
        }
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.0.attach_fallback(container).await
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        self.0.state(container).await
    }

    async fn unpause(&self, container: &str) -> Result<()> {
        self.0.unpause(container).await
    }

    async fn kill(&self, container: &str) -> Result<()> {
        self.0.kill(container).await
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        self.0.remove_container(container).await
    }

    async fn commit(&self, runtime: RuntimeId, container: &str) -> Result<String> {
        self.0.commit(runtime, container).await
    }

    async fn fork(&self, runtime: RuntimeId, id: CheckpointId, saved: &Layout, spec: &RuntimeSpec) -> Result<Layout> {
        self.0.fork(runtime, id, saved, spec).await
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        self.0.remove(owner).await
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        self.0.owners().await
    }

    async fn mark_unused(&self, owner: Owner) -> Result<()> {
        self.0.mark_unused(owner).await
    }

    async fn mark_used(&self, owner: Owner) -> Result<()> {
        self.0.remove_volume(&names::unused_mark(owner)).await
    }

    async fn unused(&self) -> Result<Vec<Owner>> {
        self.0.unused().await
    }

    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        self.0.clone().alarms()
    }

    async fn shutdown(&self) {
        if let Err(error) = within(SHUTDOWN_WAIT, "remove a volume", self.0.remove_guest_volumes()).await {
            tracing::debug!("the guest's volume stays: {error}");
        }
    }

    fn images(&self) -> Result<&dyn Images> {
        Ok(self)
    }
}

#[async_trait]
impl Images for Docker {
    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(self.0.find(name).await?.map(|image| ImageInfo {
            size: image.size.and_then(|size| size.try_into().ok()).unwrap_or_default(),
            created: image.created.and_then(|time| time.to_rfc3339().parse().ok()),
        }))
    }

    async fn pull(&self, name: &str) -> Result<()> {
        self.0.find_or_pull(name).await.map(drop)
    }

    fn pull_progress(&self, name: &str) -> Option<(u64, u64)> {
        self.0.pulls.lock().get(name).copied()
    }

    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        self.0.build(build, progress).await
    }

    async fn vet_dockerfile(&self, text: &str) -> Result<()> {
        self.0.vet_dockerfile(text).await
    }

    async fn remove_built(&self, name: &str) -> Result<()> {
        self.0.remove_image(name).await
    }
}

#[async_trait]
impl Builder for Docker {
    async fn push(&self, name: &str, repository: &str, tag: &str) -> Result<()> {
        self.0.push(name, repository, tag).await
    }
}

fn health_check(config: bollard::models::HealthConfig) -> HealthCheck {
    let times = [config.interval, config.timeout, config.start_period];
    HealthCheck::of_image(config.test.unwrap_or_default(), times, config.retries)
}
