//! Sandboxes as Docker containers. Only the engine's API is used, never its host's files, so the server may itself be
//! in a container, or on another machine.
//!
//! Two things are tried again: a name that a leftover container of ours holds, and a 404 or 503 just after a start.

mod build;
mod cleanup;
mod cli_config;
mod client;
mod container;
mod flight;
mod host_image;
mod images;
mod limits;
mod names;
mod snapshot;
mod state;
mod volumes;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::stream::BoxStream;
use lifeboat_protocol::{CheckpointId, Code, Result, RuntimeId, state::RuntimeSpec};
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, mpsc},
    time::Instant,
};

use self::{
    client::{Answer, Client, within},
    flight::Flights,
    names::Names,
};
use super::{
    Build, Connection, ContainerState, Created, Engine, ImageInfo, Layout, Options, Order, Owner, guest::Guest,
    layout::ImageSettings,
};

/// A hung engine must not keep the server from stopping.
const SHUTDOWN: Duration = Duration::from_secs(10);

pub struct Docker(Arc<Core>);

struct Core {
    client: Client,
    names: Names,
    guest: Guest,
    /// This process has seen the guest's volume complete.
    guest_installed: tokio::sync::Mutex<bool>,
    machine: OnceCell<limits::Machine>,
    /// Containers that were made or started a moment ago.
    fresh: Mutex<HashMap<String, Instant>>,
    /// Whether an image has a path.
    probed: Mutex<HashMap<(String, String), bool>>,
    /// Set once the default image has failed to pull, so that it is not tried for each runtime.
    default_unavailable: OnceCell<()>,
    flights: Flights,
    /// How far each pull has come.
    pulls: Mutex<HashMap<String, (u64, u64)>>,
}

impl Docker {
    /// Uses the engine that `docker` itself would. It need not be up yet.
    pub fn new(options: Options) -> Result<Self> {
        Self::at(cli_config::chosen_host()?, options)
    }

    pub fn at(host: Option<String>, options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Core {
            client: Client::new(host)?,
            guest: Guest::load(options.guest_binary.as_deref())?,
            names: Names::new(options.instance),
            guest_installed: Default::default(),
            machine: Default::default(),
            fresh: Default::default(),
            probed: Default::default(),
            default_unavailable: Default::default(),
            flights: Default::default(),
            pulls: Default::default(),
        })))
    }
}

#[async_trait]
impl Engine for Docker {
    fn name(&self) -> &'static str {
        "docker"
    }

    async fn version(&self) -> Result<String> {
        let about = self.0.client.api().await?.quick.version().await.to("tell its version")?;
        let [version, api, os, arch] =
            [about.version, about.api_version, about.os, about.arch].map(Option::unwrap_or_default);
        Ok(format!("Docker {version}, API {api}, {os}/{arch}"))
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        let found = self.0.obtain(image).await?;
        let config = found.config.unwrap_or_default();
        let settings = ImageSettings {
            user: config.user.unwrap_or_default(),
            working_dir: config.working_dir.unwrap_or_default(),
            volumes: config.volumes.unwrap_or_default(),
        };
        let mut layout = Layout::plan(found.id.unwrap_or_else(|| image.into()), settings, spec)?;
        let labels = self.0.names.labels(runtime);
        self.0.make_volumes(runtime, &layout.kept_paths, &labels).await?;
        layout.new_paths = self.0.missing_paths(runtime, &layout).await?;
        Ok(layout)
    }

    async fn vet(&self, order: Order<'_>) -> Result<()> {
        self.0.check_limits(order.spec).await
    }

    async fn create(&self, order: Order<'_>) -> Result<Created> {
        self.0.create(order).await
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.0.start(container).await
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        self.0.attach(container).await
    }

    async fn attach_alone(&self, container: &str) -> Result<Connection> {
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
        self.0.commit(Owner::Runtime(runtime), runtime, container).await
    }

    async fn discard(&self, image: &str) -> Result<()> {
        match self.0.names.owner_of_image(image) {
            Some(_) => self.0.drop_name(image).await,
            None => Ok(()),
        }
    }

    async fn checkpoint(
        &self,
        id: CheckpointId,
        runtime: RuntimeId,
        container: &str,
        layout: &Layout,
    ) -> Result<Layout> {
        let (core, container, layout) = (self.0.clone(), container.to_owned(), layout.clone());
        // In a task of its own, so that a caller who leaves does not leave the container paused.
        let saving = tokio::spawn(async move { core.checkpoint(id, runtime, &container, layout).await });
        saving.await.map_err(|fault| Code::Internal.because(fault))?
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

    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        self.0.clone().alarms()
    }

    async fn shutdown(&self) {
        if let Err(error) = within(SHUTDOWN, "remove a volume", self.0.remove_guest_volumes()).await {
            tracing::debug!("the guest's volume stays: {error}");
        }
    }

    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(self.0.find(name).await?.map(|image| ImageInfo {
            size: image.size.and_then(|size| size.try_into().ok()).unwrap_or_default(),
            created: image.created.and_then(|time| time.parse().ok()),
        }))
    }

    async fn pull(&self, name: &str) -> Result<()> {
        self.0.obtain(name).await.map(drop)
    }

    fn pull_progress(&self, name: &str) -> Option<(u64, u64)> {
        self.0.pulls.lock().get(name).copied()
    }

    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        self.0.build(build, progress).await
    }
}
