//! Containers with nothing of the runtime's image, user or limits in them. One shows whether the engine can start
//! anything at all, and one serves downloads from the kept paths when recovery has given up.

use std::time::Duration;

use lifeboat_protocol::{Code, Result, message::Readiness, observation::Loss, state::RuntimeSpec};
use tokio::time::{Instant, sleep_until};

use super::{Request, Supervisor};
use crate::{
    Record, connect,
    engine::{Layout, Purpose},
    link::Link,
};

/// A bare container that serves downloads is removed once none has moved for this long.
const RESCUE_IDLE: Duration = Duration::from_secs(120);

/// A bare container on the kept paths of a failed runtime.
pub struct Rescue {
    container: String,
    link: Link,
    next_look: Instant,
}

impl Supervisor {
    /// `engine_unavailable` if the engine cannot start even a bare container.
    pub(super) async fn check_engine_starts(&mut self) -> Result<()> {
        match self.start_bare(Layout::default()).await {
            Ok(Some(bare)) => self.discard_container(&bare.container).await,
            Ok(None) => {}
            // With no image to try, nothing can be shown.
            Err(error) if error.code == Code::ImageUnavailable => {}
            Err(error) => {
                return Err(Code::EngineUnavailable.because(format!("the engine can start no container: {error}")));
            }
        }
        Ok(())
    }

    /// Answers the downloads that wait, if a bare container can be had. The others stay in the queue.
    pub(super) async fn rescue_downloads(&mut self) {
        if !self.requests.iter().any(|request| matches!(request, Request::Download(_))) {
            return;
        }
        match self.start_rescue().await {
            Ok(rescue) => self.rescue = rescue,
            Err(error) => tracing::warn!(%error, "could not start a container for downloads"),
        }
        self.handle_backlog();
        self.serve_downloads();
    }

    pub(super) fn serve_downloads(&mut self) {
        let Some(rescue) = self.rescue.as_ref().filter(|rescue| !rescue.link.is_broken()) else { return };
        for request in std::mem::take(&mut self.requests) {
            match request {
                Request::Download(reply) => drop(reply.send(Ok(rescue.link.pipes().clone()))),
                other => self.requests.push_back(other),
            }
        }
    }

    /// Like `attend`, for a runtime that has no link. It also ends a rescue that has fallen idle.
    pub(super) async fn attend_at_rest(&mut self) {
        let Some(next_look) = self.rescue.as_ref().map(|rescue| rescue.next_look) else { return self.attend().await };
        tokio::select! {
            biased;
            () = sleep_until(next_look) => match self.rescue.as_mut().filter(|rescue| rescue.link.pipes().take_used()) {
                Some(rescue) => rescue.next_look = Instant::now() + RESCUE_IDLE,
                None => self.end_rescue().await,
            },
            () = self.attend() => {}
        }
    }

    pub(super) async fn end_rescue(&mut self) {
        if let Some(Rescue { container, link, .. }) = self.rescue.take() {
            drop(link);
            self.discard_container(&container).await;
        }
    }

    async fn start_rescue(&mut self) -> Result<Option<Rescue>> {
        self.check_kept_paths().await?;
        // A pod has one volume, and an empty one must not pass for the workspace.
        if !self.world.engine.keeps_containers() && self.record.unreported_losses.contains(&Loss::Workspace) {
            return Ok(None);
        }
        let layout = Layout { user: None, new_paths: Vec::new(), entrypoint: Vec::new(), ..self.record.layout.clone() };
        let Some(bare) = self.start_bare(layout).await? else { return Ok(None) };
        // Its guest reports that it has no shell, which a download does not need.
        match connect::patiently(&self.world, &bare, Readiness::Ready).await {
            Ok(greeted) => Ok(Some(Rescue {
                container: bare.container,
                link: greeted.link,
                next_look: Instant::now() + RESCUE_IDLE,
            })),
            Err(error) => {
                self.discard_container(&bare.container).await;
                Err(error)
            }
        }
    }

    /// A record that describes the running container. `None` if the engine has no images.
    async fn start_bare(&mut self, layout: Layout) -> Result<Option<Record>> {
        let engine = self.world.engine.clone();
        let configured = self.world.settings.default_image.as_deref();
        let Some(image) = engine.bare_image(self.record.id, configured).await? else { return Ok(None) };
        let spec = RuntimeSpec { network: self.record.spec.network.without_policy(), ..RuntimeSpec::default() };
        let mut bare = Record { layout, spec, membership: None, ..self.record.clone() };
        self.may_have_others = true;
        bare.container = engine.create(bare.plan(&image, Purpose::Bare)).await?.container;
        if let Err(error) = engine.start(&bare.container).await {
            self.discard_container(&bare.container).await;
            return Err(error);
        }
        Ok(Some(bare))
    }
}
