//! What a caller can ask of a runtime besides actions: pipes, a stop, a migration, a checkpoint.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{
    CheckpointId, Error, Result,
    observation::{Cause, Method},
    state::Migration,
};

use super::{Request, Supervisor, connect, recover::Symptom, steps::Files};
use crate::{Checkpoint, News, engine::Order, policy::ladder::Step};

/// How long a stop or a migration lets actions finish before it cuts them off.
const DRAIN: Duration = Duration::from_secs(10);

impl Request {
    pub(super) fn refuse(self, error: Error) {
        match self {
            Self::Pipes(reply) => drop(reply.send(Err(error))),
            Self::Stop(reply) | Self::Migrate(_, reply) => drop(reply.send(Err(error))),
            Self::Checkpoint(_, reply) => drop(reply.send(Err(error))),
        }
    }
}

impl Supervisor {
    /// False if none was waiting, or there is no link to serve it with.
    pub(super) async fn serve_request(&mut self) -> bool {
        let Some(link) = self.link.as_ref().filter(|link| !link.pipes().is_broken()) else { return false };
        loop {
            match self.requests.pop_front() {
                None => return false,
                Some(Request::Pipes(reply)) => {
                    let _ = reply.send(Ok(link.pipes().clone()));
                    continue;
                }
                Some(Request::Stop(reply)) => {
                    self.drain().await;
                    let _ = reply.send(self.fall_asleep().await);
                }
                // Its caller has given up, and has perhaps been told that it failed.
                Some(Request::Migrate(_, reply)) if reply.is_closed() => continue,
                Some(Request::Migrate(to, reply)) => drop(reply.send(self.migrate_on_request(to).await)),
                Some(Request::Checkpoint(id, reply)) => drop(reply.send(self.checkpoint(id).await)),
            }
            return true;
        }
    }

    async fn drain(&mut self) {
        let drained = async {
            while self.has_actions() && self.link.is_some() {
                self.attend().await;
            }
        };
        let _ = tokio::time::timeout(DRAIN, drained).await;
    }

    /// Unlike a recovery, this loses no file that the engine could keep. If it fails, the old settings come back.
    async fn migrate_on_request(&mut self, to: Migration) -> Result<()> {
        let spec = self.record.spec.migrated(to);
        self.world.engine.vet(Order { spec: &spec, ..self.order(&self.record.layout.image, false) }).await?;
        self.drain().await;
        self.notice(Symptom::Asleep);
        let step = Step { method: Method::Migrate, attempt: 0, wait: Duration::ZERO };
        self.announce(Cause::Requested, step).await;
        self.world.engine.kill(&self.record.container).await?;
        let files = match self.world.engine.keeps_containers() {
            true => self.commit().await.map(|()| Files::Kept)?,
            false => Files::FromImage,
        };
        let (image, old_spec) = (self.record.saved_image.clone(), std::mem::replace(&mut self.record.spec, spec));
        let moved = async {
            self.replace_container(image.clone(), files).await?;
            connect::patiently(&self.world, &self.record).await
        };
        match moved.await {
            Ok(greeted) => {
                self.symptom = None;
                self.add_notice(Cause::Requested, step, &greeted, files);
                self.resume(greeted).await;
                Ok(())
            }
            Err(error) => {
                self.record.spec = old_spec;
                self.replace_container(image, files).await?;
                Err(error)
            }
        }
    }

    async fn checkpoint(&mut self, id: CheckpointId) -> Result<Checkpoint> {
        let (engine, record) = (self.world.engine.clone(), self.record.clone());
        let layout = self.meanwhile(engine.checkpoint(id, record.id, &record.container, &record.layout)).await?;
        // The runtime keeps a commit of its own, which deleting the checkpoint does not take away.
        self.commit().await?;
        self.world.ledger.report(record.id, News::Checkpoint(Some(id))).await;
        let (image, spec) = (record.image, record.spec);
        Ok(Checkpoint { id, runtime: record.id, created_at: Timestamp::now(), image, spec, layout })
    }

    pub(super) async fn checkpoint_after_install(&mut self) {
        match self.commit().await {
            Ok(()) => self.world.ledger.report(self.record.id, News::Checkpoint(None)).await,
            Err(error) => tracing::warn!(%error, "could not take a checkpoint after an install"),
        }
    }
}
