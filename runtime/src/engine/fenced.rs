//! Any engine, behind a [`Fence`]: its calls make progress, and its guests are written to, only under the lease.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use lifeboat_protocol::{CheckpointId, Result, RuntimeId, state::RuntimeSpec};
use tokio::sync::mpsc;

use super::{Build, Connection, ContainerState, Created, Engine, ImageInfo, Layout, Order, Owner};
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

    fn keeps_containers(&self) -> bool {
        self.engine.keeps_containers()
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

    async fn vet(&self, order: Order<'_>) -> Result<()> {
        self.fence.guard(self.engine.vet(order)).await
    }

    async fn create(&self, order: Order<'_>) -> Result<Created> {
        self.fence.guard(self.engine.create(order)).await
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

    async fn discard(&self, image: &str) -> Result<()> {
        self.fence.guard(self.engine.discard(image)).await
    }

    async fn checkpoint(
        &self,
        id: CheckpointId,
        runtime: RuntimeId,
        container: &str,
        layout: &Layout,
    ) -> Result<Layout> {
        self.fence.guard(self.engine.checkpoint(id, runtime, container, layout)).await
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

    async fn shutdown(&self) {
        self.fence.guard(self.engine.shutdown()).await
    }

    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        self.fence.guard(self.engine.has_image(name)).await
    }

    async fn pull(&self, name: &str) -> Result<()> {
        self.fence.guard(self.engine.pull(name)).await
    }

    fn pull_progress(&self, name: &str) -> Option<(u64, u64)> {
        self.engine.pull_progress(name)
    }

    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        self.fence.guard(self.engine.build(build, progress)).await
    }
}
