//! Any engine, behind a [`Fence`]: its calls make progress, and its guests are written to, only under the lease.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use lifeboat_protocol::{CheckpointId, Result, RuntimeId, state::RuntimeSpec};
use tokio::sync::mpsc;

use super::{
    Build, Connection, ContainerPlan, ContainerState, Created, Engine, ImageInfo, Images, Layout, Owner, Places,
};
use crate::Fence;

pub struct Fenced {
    pub engine: Arc<dyn Engine>,
    pub fence: Fence,
}

impl Fenced {
    /// Reading goes on, as an unread stream would block the engine.
    async fn connect(&self, connection: impl Future<Output = Result<Connection>>) -> Result<Connection> {
        let Connection { reader, writer } = self.fence.guard(connection).await?;
        Ok(Connection { reader, writer: Box::pin(self.fence.guard_writer(writer)) })
    }
}

// A method that was left to its default would never reach the real engine.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl Engine for Fenced {
    fn name(&self) -> &'static str {
        self.engine.name()
    }

    fn closes_networks(&self) -> bool {
        self.engine.closes_networks()
    }

    fn runs_projects(&self) -> bool {
        self.engine.runs_projects()
    }

    fn has_option(&self, name: &str) -> bool {
        self.engine.has_option(name)
    }

    fn keeps_addresses(&self) -> bool {
        self.engine.keeps_addresses()
    }

    fn keeps_containers(&self) -> bool {
        self.engine.keeps_containers()
    }

    fn places(&self, runtime: RuntimeId, layout: &Layout) -> Option<Places> {
        self.engine.places(runtime, layout)
    }

    async fn version(&self) -> Result<String> {
        self.engine.version().await
    }

    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        self.engine.alarms()
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        self.attach_alone(container).await
    }

    async fn attach_alone(&self, container: &str) -> Result<Connection> {
        self.connect(self.engine.attach_alone(container)).await
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.connect(self.engine.attach_fallback(container)).await
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        self.fence.guard(self.engine.prepare(runtime, image, spec)).await
    }

    async fn vet(&self, plan: ContainerPlan<'_>) -> Result<()> {
        self.fence.guard(self.engine.vet(plan)).await
    }

    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        self.fence.guard(self.engine.create(plan)).await
    }

    async fn has_kept_paths(&self, runtime: RuntimeId, layout: &Layout) -> Result<bool> {
        self.fence.guard(self.engine.has_kept_paths(runtime, layout)).await
    }

    async fn is_stranded(&self, runtime: RuntimeId, container: &str) -> Result<bool> {
        self.fence.guard(self.engine.is_stranded(runtime, container)).await
    }

    async fn machine_of(&self, container: &str) -> Result<Option<String>> {
        self.fence.guard(self.engine.machine_of(container)).await
    }

    async fn volumes_of(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Vec<String>> {
        self.fence.guard(self.engine.volumes_of(runtime, image, spec)).await
    }

    async fn pin_image(&self, name: &str, platform: Option<&str>) -> Result<String> {
        self.fence.guard(self.engine.pin_image(name, platform)).await
    }

    async fn bare_image(&self, runtime: RuntimeId, configured: Option<&str>) -> Result<Option<String>> {
        self.fence.guard(self.engine.bare_image(runtime, configured)).await
    }

    async fn keep_only(&self, runtime: RuntimeId, container: &str) -> Result<()> {
        self.fence.guard(self.engine.keep_only(runtime, container)).await
    }

    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        self.fence.guard(self.engine.current(runtime)).await
    }

    async fn start(&self, container: &str) -> Result<()> {
        self.fence.guard(self.engine.start(container)).await
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        self.fence.guard(self.engine.inspect(container)).await
    }

    async fn unpause(&self, container: &str) -> Result<()> {
        self.fence.guard(self.engine.unpause(container)).await
    }

    async fn kill(&self, container: &str) -> Result<()> {
        self.fence.guard(self.engine.kill(container)).await
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        self.fence.guard(self.engine.remove_container(container)).await
    }

    async fn commit(&self, runtime: RuntimeId, container: &str) -> Result<String> {
        self.fence.guard(self.engine.commit(runtime, container)).await
    }

    async fn fork(&self, runtime: RuntimeId, id: CheckpointId, saved: &Layout, spec: &RuntimeSpec) -> Result<Layout> {
        self.fence.guard(self.engine.fork(runtime, id, saved, spec)).await
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        self.fence.guard(self.engine.remove(owner)).await
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        self.fence.guard(self.engine.owners()).await
    }

    async fn identity(&self) -> Result<String> {
        self.engine.identity().await
    }

    async fn holds(&self, runtime: RuntimeId, container: &str) -> Result<bool> {
        self.fence.guard(self.engine.holds(runtime, container)).await
    }

    async fn default_image(&self, configured: Option<&str>) -> Result<String> {
        self.fence.guard(self.engine.default_image(configured)).await
    }

    async fn isolate(&self, plan: ContainerPlan<'_>, container: &str) -> Result<()> {
        self.fence.guard(self.engine.isolate(plan, container)).await
    }

    async fn mark_unused(&self, owner: Owner) -> Result<()> {
        self.fence.guard(self.engine.mark_unused(owner)).await
    }

    async fn mark_used(&self, owner: Owner) -> Result<()> {
        self.fence.guard(self.engine.mark_used(owner)).await
    }

    async fn unused(&self) -> Result<Vec<Owner>> {
        self.fence.guard(self.engine.unused()).await
    }

    async fn shutdown(&self) {
        self.fence.guard(self.engine.shutdown()).await
    }

    fn images(&self) -> Result<&dyn Images> {
        self.engine.images()?;
        Ok(self)
    }
}

#[async_trait]
impl Images for Fenced {
    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        self.fence.guard(self.engine.images()?.has_image(name)).await
    }

    async fn pull(&self, name: &str) -> Result<()> {
        self.fence.guard(self.engine.images()?.pull(name)).await
    }

    fn pull_progress(&self, name: &str) -> Option<(u64, u64)> {
        self.engine.images().ok()?.pull_progress(name)
    }

    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        self.fence.guard(self.engine.images()?.build(build, progress)).await
    }

    async fn vet_dockerfile(&self, text: &str) -> Result<()> {
        self.fence.guard(self.engine.images()?.vet_dockerfile(text)).await
    }

    async fn remove_built(&self, name: &str) -> Result<()> {
        self.fence.guard(self.engine.images()?.remove_built(name)).await
    }
}
