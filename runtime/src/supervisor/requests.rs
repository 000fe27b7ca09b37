//! What a caller can ask of a runtime besides actions: pipes, a stop, a migration, a save, a rewind.

use std::{sync::Arc, time::Duration};

use lifeboat_history::PinnedStep;
use lifeboat_protocol::{
    Code, Error, Result,
    api::Rewound,
    message::ToGuest,
    observation::{Cause, Method},
    state::Migration,
};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::{
    Request, Supervisor,
    recover::{OUTAGE_POLL, StepError, Symptom},
    replace::NewContainer,
};
use crate::{
    connect,
    engine::{ContainerPlan, Purpose, can_be_kept, normal_path},
    ledger::KeyedRewind,
    policy::{ladder::Step, unsaved::Unsaved},
};

/// How long a stop or a migration lets actions finish before it cuts them off.
const DRAIN: Duration = Duration::from_secs(10);
const VITALS_WAIT: Duration = Duration::from_secs(1);
/// An answer is stored apart, so these are only for requests that were cut off.
const KEYED_REWINDS: usize = 16;

impl Request {
    pub(super) fn refuse(self, error: Error) {
        match self {
            Self::Pipes(reply) | Self::Download(reply) => drop(reply.send(Err(error))),
            Self::Stop(reply) => drop(reply.send(Err(error))),
            Self::Migrate(_, reply) | Self::StartEntrypoint(reply) => drop(reply.send(Err(error))),
            Self::Save(reply) => drop(reply.send(Err(error))),
            Self::Rewind(.., reply) => drop(reply.send(Err(error))),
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
                Some(Request::Pipes(reply) | Request::Download(reply)) => {
                    let _ = reply.send(Ok(link.pipes().clone()));
                    continue;
                }
                Some(Request::Stop(reply)) => {
                    self.wind_down().await;
                    self.ask_vitals().await;
                    match Box::pin(self.fall_asleep()).await {
                        Err(error) if self.is_cut_short(&error) => self.requests.push_front(Request::Stop(reply)),
                        stopped => drop(reply.send(stopped.map(|()| self.pending.has_sent()))),
                    }
                }
                Some(Request::StartEntrypoint(reply)) => {
                    self.release_entrypoint().await;
                    let _ = reply.send(Ok(()));
                }
                // Its caller has given up, and has perhaps been told that it failed.
                Some(Request::Migrate(_, reply)) if reply.is_closed() => continue,
                Some(Request::Rewind(.., reply)) if reply.is_closed() => continue,
                Some(Request::Migrate(to, reply)) => drop(reply.send(Box::pin(self.migrate_on_request(to)).await)),
                Some(Request::Rewind(step, key, reply)) => drop(reply.send(Box::pin(self.rewind(&step, key)).await)),
                Some(Request::Save(reply)) => match Box::pin(self.save_on_request()).await {
                    Err(error) if self.is_cut_short(&error) => self.requests.push_front(Request::Save(reply)),
                    saved => drop(reply.send(saved)),
                },
            }
            self.release_dispatch();
            return true;
        }
    }

    /// If the link breaks first, the next greeting names the entrypoint.
    async fn release_entrypoint(&mut self) {
        if std::mem::take(&mut self.record.is_entrypoint_held) {
            self.save_before_going_on().await;
        }
        if let (Some(link), Some(entrypoint)) = (&self.link, self.record.entrypoint()) {
            link.send(&ToGuest::StartEntrypoint(entrypoint));
            self.saver.update(Unsaved::look_soon);
        }
    }

    /// The link broke under it, so it is served again after the recovery.
    fn is_cut_short(&self, error: &Error) -> bool {
        error.code == Code::RuntimeDisconnected && self.link.as_ref().is_none_or(|link| link.pipes().is_broken())
    }

    /// Lets actions finish, and saves most files. One that starts during that save gets the rest of the time too, and
    /// later ones wait.
    async fn wind_down(&mut self) {
        let deadline = Instant::now() + DRAIN;
        self.attend_while(deadline, Self::has_actions).await;
        self.save_bulk().await;
        self.is_dispatch_held = true;
        self.attend_while(deadline, |it| it.pending.has_sent() || !it.server_actions.is_empty()).await;
    }

    async fn attend_while(&mut self, deadline: Instant, holds: impl Fn(&Self) -> bool) {
        let attending = async {
            while holds(self) && self.link.is_some() {
                self.attend().await;
            }
        };
        let _ = timeout_at(deadline, attending).await;
    }

    /// So that a record that may rest for long has the journal's latest count of claims.
    async fn ask_vitals(&mut self) {
        let Some(link) = &self.link else { return };
        link.send(&ToGuest::Ping);
        let pongs = self.pongs;
        self.attend_while(Instant::now() + VITALS_WAIT, |it| it.pongs == pongs).await;
    }

    async fn save_on_request(&mut self) -> Result<Arc<PinnedStep>> {
        self.save_bulk().await;
        self.save_whole().await?;
        self.saver.head().ok_or_else(connect::no_answer)
    }

    /// Unlike a recovery, this loses no file. If it fails, the old container is woken.
    async fn migrate_on_request(&mut self, to: Migration) -> Result<()> {
        let world = self.world.clone();
        let spec = self.record.spec.migrated(to.clone());
        let image = match to.image {
            Some(name) => Some((self.meanwhile(world.pin_image(&name, &spec)).await?, name)),
            None => None,
        };
        let plan = self.record.plan(&self.record.layout.image, Purpose::Replace(&self.record.container));
        world.engine.vet(ContainerPlan { spec: &spec, ..plan }).await?;
        if let Some((image, _)) = &image {
            let volumes = self.meanwhile(world.engine.volumes_of(self.record.id, image, &spec)).await?;
            self.refuse_new_volumes(&volumes)?;
        }
        self.wind_down().await;
        let frozen = self.save_whole().await?;
        let link = self.take_link().ok_or_else(connect::no_answer)?;
        self.lose_link(Symptom::Asleep);
        let cause = Cause::Requested;
        let method = Method::Migrate;
        self.announce(cause, Step { method, attempt: 0, wait: Duration::ZERO }).await;
        world.engine.kill(&self.record.container).await?;
        drop((frozen, link));
        let replaced = self.replace(NewContainer { cause, method, spec, image, broken: 0, is_requested: true }).await;
        let greeted = replaced.map_err(|(StepError::Broken(error) | StepError::Other(error))| error)?;
        self.symptom = None;
        self.account_for_new_guest(cause, method, None, &greeted.welcome);
        self.resume(greeted).await;
        Ok(())
    }

    /// The engine would mount one that ends with each container, and that the history does not cover.
    fn refuse_new_volumes(&self, volumes: &[String]) -> Result<()> {
        let mounted = self.record.mount_points();
        let mut paths = volumes.iter().map(|path| normal_path(path));
        match paths.find(|path| can_be_kept(path) && !mounted.contains(path)) {
            Some(path) => Err(Code::Conflict.because(format!(
                "image: it has `VOLUME {path}`, and a runtime's kept paths cannot change; name it in `persist` when you make one"
            ))),
            None => Ok(()),
        }
    }

    /// Once its intent is stored, it is finished as a recovery is, by this server or by the next.
    async fn rewind(&mut self, step: &PinnedStep, key: Option<Uuid>) -> Result<Rewound> {
        if let Some(&KeyedRewind { step, previous_step, .. }) =
            self.record.keyed_rewinds.iter().find(|it| Some(it.key) == key)
        {
            return Ok(Rewound {
                step,
                previous_step,
                message: format!("The sandbox's files have been rewound to step {step}."),
            });
        }
        if self.saver.access().is_some_and(|access| !access.can_freeze()) {
            self.migrate_on_request(Migration::default()).await?;
        }
        if step.image != self.saver.base_image(&self.record).await? {
            let why = format!("step {} is on another image than the runtime is now; fork from it instead", step.number);
            return Err(Code::Conflict.because(why));
        }
        self.wind_down().await;
        let frozen = self.save_whole().await?;
        let previous = self.saver.head().ok_or_else(connect::no_answer)?;
        // The next save stores the sound files anew, so that they are not lost too.
        let look_again = |_: &Error| _ = self.saver.update(Unsaved::look_soon);
        self.world.history.check_readable(&previous, step).await.inspect_err(look_again)?;

        self.release_saved_answers();
        self.lose_link(Symptom::Asleep);
        drop(frozen);
        // The intent names it by its number, and the saves just now may have had it thinned out.
        while self.saver.keep(step).await.is_err() {
            self.meanwhile(tokio::time::sleep(OUTAGE_POLL)).await;
        }
        self.record.rewinding = Some(step.number);
        // From here on the head does not stand for the files that the next action finds.
        self.saver.update(Unsaved::look_soon);
        let keyed = &mut self.record.keyed_rewinds;
        keyed.extend(key.map(|key| KeyedRewind { key, step: step.number, previous_step: previous.number }));
        keyed.drain(..keyed.len().saturating_sub(KEYED_REWINDS));
        self.save_before_going_on().await;
        self.recover(Symptom::Asleep).await;
        match self.record.notices.last().filter(|_| self.link.is_some()) {
            Some(notice) if notice.method == Method::Rewind => {
                Ok(Rewound { step: step.number, previous_step: previous.number, message: notice.message.clone() })
            }
            Some(notice) => Err(Code::HistoryUnavailable.because(&notice.message)),
            None => {
                Err(Code::RuntimeDisconnected
                    .because("the sandbox failed; the rewind is finished before its next action"))
            }
        }
    }
}
