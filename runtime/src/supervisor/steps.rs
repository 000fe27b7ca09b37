//! The engine's work for each step that starts a container.

use lifeboat_protocol::{Result, observation::Loss};

use super::{
    Supervisor,
    connect::{self, Greeted},
    is_outage,
};
use crate::{
    Checkpoint,
    engine::{ContainerState, Order},
    link::Link,
    pool::Spare,
};

/// Where the files outside the kept paths came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Files {
    Kept,
    FromCheckpoint,
    FromImage,
}

impl Supervisor {
    /// Makes the runtime's first container. Nothing is retried, and nothing is stored until it works.
    pub async fn launch(&mut self, fork_of: Option<&Checkpoint>) -> Result<()> {
        let greeted = self.start_first(fork_of).await?;
        self.establish(greeted).await
    }

    /// In place of `launch`, for a record that names a spare's container. The greeting hands the guest this runtime's
    /// `env`, and proves that it lives.
    pub async fn move_in(&mut self, link: Link) -> Result<()> {
        let greeted = connect::again(&self.world, &self.record, link).await?;
        self.establish(greeted).await
    }

    pub async fn into_spare(mut self) -> Result<Spare> {
        let link = self.start_first(None).await?.healthy()?.link;
        Ok(Spare { id: self.record.id, layout: self.record.layout, container: self.record.container, link })
    }

    async fn start_first(&mut self, fork_of: Option<&Checkpoint>) -> Result<Greeted> {
        let (engine, record) = (&self.world.engine, &self.record);
        self.record.layout = match fork_of {
            Some(checkpoint) => engine.fork(record.id, checkpoint.id, &checkpoint.layout, &record.spec).await?,
            None => engine.prepare(record.id, &record.image, &record.spec).await?,
        };
        self.record.container = engine.create(self.order(&self.record.layout.image, true)).await?.container;
        engine.start(&self.record.container).await?;
        connect::patiently(&self.world, &self.record).await
    }

    async fn establish(&mut self, greeted: Greeted) -> Result<()> {
        let greeted = greeted.healthy()?;
        self.adopt_guest(&greeted);
        self.world.ledger.save(&self.record).await?;
        self.link_up(greeted);
        Ok(())
    }

    pub(super) async fn restart(&mut self, state: ContainerState) -> Result<Files> {
        self.halt(state).await?;
        self.world.engine.start(&self.record.container).await?;
        Ok(Files::Kept)
    }

    pub(super) async fn migrate(&mut self, state: ContainerState) -> Result<Files> {
        self.halt(state).await?;
        let committed = state != ContainerState::Gone
            && self.world.engine.keeps_containers()
            && match self.commit().await {
                Ok(()) => true,
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => {
                    tracing::warn!(%error, "could not commit the old container");
                    false
                }
            };
        let files = match &self.record.saved_image {
            _ if committed => Files::Kept,
            Some(_) => Files::FromCheckpoint,
            None => Files::FromImage,
        };
        self.replace_container(self.record.saved_image.clone(), files).await
    }

    pub(super) async fn reset(&mut self) -> Result<Files> {
        self.replace_container(None, Files::FromImage).await
    }

    /// `image` is a commit, or `None` for the original.
    pub(super) async fn replace_container(&mut self, image: Option<String>, files: Files) -> Result<Files> {
        let image = image.unwrap_or_else(|| self.record.layout.image.clone());
        let created = self.world.engine.create(self.order(&image, false)).await?;
        self.record.container = created.container;
        // A read-only root has no changes to lose.
        let changes_lost = files != Files::Kept && !self.record.spec.read_only;
        self.record.unreported_losses.extend(changes_lost.then_some(Loss::FilesOutsideWorkspace));
        self.record.unreported_losses.extend(created.workspace_lost.then_some(Loss::Workspace));
        self.save().await;
        self.world.engine.start(&self.record.container).await?;
        Ok(files)
    }

    /// Saves the container's files as the image that a later migration starts from.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let (engine, runtime, container) = (self.world.engine.clone(), self.record.id, self.record.container.clone());
        self.record.checkpoint_due = false;
        let image = self.meanwhile(engine.commit(runtime, &container)).await?;
        self.replace_saved_image(Some(image));
        self.save().await;
        Ok(())
    }

    /// Removing an image can take seconds, so nobody waits for it. Deleting the runtime removes any that were missed.
    pub(super) fn replace_saved_image(&mut self, image: Option<String>) {
        let old = std::mem::replace(&mut self.record.saved_image, image);
        let in_use = |old: &String| Some(old) == self.record.saved_image.as_ref() || *old == self.record.layout.image;
        if let Some(old) = old.filter(|old| !in_use(old)) {
            let engine = self.world.engine.clone();
            tokio::spawn(async move {
                if let Err(error) = engine.discard(&old).await {
                    tracing::warn!(%error, image = old, "could not remove an old commit");
                }
            });
        }
    }

    async fn halt(&self, state: ContainerState) -> Result<()> {
        match state {
            ContainerState::Running | ContainerState::Paused => self.world.engine.kill(&self.record.container).await,
            ContainerState::Stopped { .. } | ContainerState::Gone | ContainerState::Ended(_) => Ok(()),
        }
    }

    pub(super) fn order<'a>(&'a self, image: &'a str, first: bool) -> Order<'a> {
        Order { runtime: self.record.id, image, layout: &self.record.layout, spec: &self.record.spec, first }
    }
}
