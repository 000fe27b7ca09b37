//! The engine's work for a runtime's first container, and for finding and restarting the one that it has.

use std::fmt::Display;

use lifeboat_protocol::{
    Code, Result,
    message::Readiness,
    observation::{Cause, Loss, Method},
};
use tokio::time::Instant;

use super::{Spare, Supervisor, Vacancy, files::Wanted, is_outage};
use crate::{
    ForkSource, Record,
    connect::{self, Greeted},
    engine::{ContainerState, Owner, Purpose, normal_path},
    ledger::Replacement,
    link::Link,
    policy::{
        account::{self, Files},
        unsaved::Unsaved,
    },
    saver::{Root, bake},
};

const REMOVAL_TRIES: u32 = 3;

impl Supervisor {
    /// Makes the runtime's first container. Nothing is retried, and nothing is stored until it works.
    pub async fn launch(&mut self, fork_of: Option<&ForkSource>) -> Result<()> {
        let greeted = self.start_first(fork_of).await?;
        self.establish(greeted.link).await
    }

    /// In place of `launch`, for a record that names a spare's container.
    pub async fn move_in(&mut self, Vacancy { link, first_copy }: Vacancy) -> Result<()> {
        let Record { image, spec, layout, .. } = &self.record;
        // A fork has the image of its step, and on a cluster the question is one for a registry.
        if spec.checkpoint.is_none()
            && self.world.engine.keeps_containers()
            && self.world.pin_image(image, spec).await? != layout.image
        {
            return Err(Code::Conflict.because("the spare's image no longer has this name"));
        }
        self.first_copy = first_copy;
        self.establish(link).await
    }

    pub async fn into_spare(mut self, fork_of: Option<&ForkSource>) -> Result<Spare> {
        let link = self.start_first(fork_of).await?.link;
        let link = connect::again(&self.world, &self.record, link, Readiness::Spare).await?.healthy()?.link;
        Ok(Spare { record: self.record, link, saver: self.saver, first_copy: self.first_copy })
    }

    /// The guest is left waiting, with its files in place.
    async fn start_first(&mut self, fork_of: Option<&ForkSource>) -> Result<Greeted> {
        let world = self.world.clone();
        let engine = &world.engine;
        let record = &mut self.record;
        let mut source = None;
        record.layout = match fork_of {
            None => engine.prepare(record.id, &record.image, &record.spec).await?,
            Some(ForkSource::Checkpoint(it)) => engine.fork(record.id, it.id, &it.layout, &record.spec).await?,
            Some(ForkSource::Step { step, .. }) => {
                source = Some(step.clone());
                let has_image = match engine.images() {
                    Ok(images) => match images.has_image(&step.image).await {
                        // A cluster's nodes may have what its registry will not show to the server.
                        Err(error) if error.code == Code::ImageUnavailable => true,
                        found => found?.is_some(),
                    },
                    Err(_) => true,
                };
                let image =
                    if has_image { step.image.clone() } else { world.pin_image(&record.image, &record.spec).await? };
                engine.prepare(record.id, &image, &record.spec).await?
            }
        };
        for shared in record.membership.iter().flat_map(|membership| &membership.shared) {
            record.layout.kept_paths.retain(|kept| *kept != normal_path(&shared.path));
        }
        self.saver.cover(record);
        let mut root = if record.has_files_of_first_release() { Root::Used } else { Root::New(Instant::now()) };
        if let Some(step) = source.as_ref().filter(|_| record.has_inherited_root) {
            record.saved_image = Some(bake(&world, record, &record.layout.image, step).await?);
            root = Root::Baked;
        }
        if source.is_some() {
            self.saver.covered_places()?;
        }
        let image = record.saved_image.as_ref().unwrap_or(&record.layout.image);
        record.container = engine.create(record.plan(image, Purpose::First)).await?.container;
        if !world.history.settings.enabled && !engine.has_kept_paths(record.id, &record.layout).await? {
            let why = "this engine has no volumes, so only the history can keep files; turn `[history] enabled` on";
            return Err(Code::Unsupported.because(why));
        }
        engine.start(&record.container).await?;
        let record = record.clone();
        let greeted = connect::patiently(&world, &record, Readiness::Unchecked).await?;
        let wanted = Wanted { is_strict: source.is_some(), first: Some(source), ..Wanted::of(root) };
        let (greeted, files) = self.ready_guest(&record, greeted, wanted).await?;
        let restoration = std::mem::take(&mut self.record.unreported_restoration);
        if let Some(notice) = account::imperfect_fork(files, &record.image, &restoration) {
            self.add_notice(notice);
        }
        Ok(greeted)
    }

    /// The greeting hands the guest this runtime's `env`, and proves that it lives.
    async fn establish(&mut self, link: Link) -> Result<()> {
        let greeted = connect::again(&self.world, &self.record, link, Readiness::Ready).await?.healthy()?;
        self.adopt_guest(&greeted.welcome);
        self.note_use();
        // Before the record, so that no later server finds a fork whose history lacks its parent's files.
        if let Some((facts, step)) = self.first_copy.take() {
            self.saver.store_copy(&facts, &step).await?;
        }
        self.world.ledger.save(&self.record).await?;
        self.world.engine.mark_used(Owner::Runtime(self.record.id)).await?;
        self.view.send_modify(|view| view.stored_notices = self.record.notices.count());
        self.may_be_marked_unused = false;
        self.unsaved = false;
        self.store_checked = true;
        self.may_have_others = false;
        self.link_up(greeted);
        Ok(())
    }

    /// The state of the runtime's container. If the record's is gone and the engine has a later one, which a store
    /// that went back in time knows nothing of, then that is the runtime's.
    pub(super) async fn find_container(&mut self) -> Result<ContainerState> {
        let (mut state, engine) = connect::unless_frozen(self.world.inspect_in_own_engine(&self.record)).await?;
        self.record.engine = Some(engine);
        // A server may have died before it took the mark away. No work may be done under it.
        if self.may_be_marked_unused {
            connect::unless_frozen(self.world.engine.mark_used(Owner::Runtime(self.record.id))).await?;
            self.may_be_marked_unused = false;
        }
        if !state.exists()
            && let Some(current) = connect::unless_frozen(self.world.engine.current(self.record.id)).await?
            && self.record.successor.as_ref() != Some(&current)
        {
            if current != self.record.container {
                self.record.container = current;
                self.note_replacement(Replacement {
                    cause: Cause::Removed,
                    method: Method::Migrate,
                    files: Files::Unknown,
                });
                self.may_have_others = true;
                self.record.unknown_work =
                    self.saver.add_unknown_work("what was done in a container that the records lack");
                self.save_before_going_on().await;
            }
            state = connect::inspect(&self.world, &self.record).await?;
        }
        if state.exists() {
            self.remove_others().await?;
        }
        Ok(state)
    }

    pub(super) async fn restart(&mut self, state: ContainerState) -> Result<Greeted> {
        self.halt(state).await?;
        self.check_kept_paths().await?;
        self.world.engine.start(&self.record.container).await?;
        connect::patiently(&self.world, &self.record, Readiness::Unchecked).await
    }

    /// For one that holds nothing. If it stays, `remove_others` takes it.
    pub(super) async fn discard_container(&mut self, container: &str) {
        if let Err(error) = self.world.engine.remove_container(container).await {
            tracing::warn!(%error, container, "could not remove a container that is not needed");
            self.may_have_others = true;
        }
    }

    /// Fails only if the engine is away. After a few refusals the others stay until the next recovery.
    pub(super) async fn remove_others(&mut self) -> Result<()> {
        for _ in 0..REMOVAL_TRIES {
            if !self.may_have_others {
                break;
            }
            match self.world.engine.keep_only(self.record.id, &self.record.container).await {
                Ok(()) => self.may_have_others = false,
                Err(error) if is_outage(&error) => return Err(error),
                Err(error) => tracing::warn!(%error, "could not remove the runtime's other containers"),
            }
        }
        Ok(())
    }

    /// Call it before any container is made or started, which would hide the loss behind an empty folder.
    pub(super) async fn check_kept_paths(&mut self) -> Result<()> {
        // A shared volume that was lost is filled again by its keeper, before any service may write to it.
        if let Some(shared) = self.record.membership.as_ref().and_then(|membership| membership.shared.first()) {
            let away = |why: &dyn Display| Code::EngineUnavailable.because(format!("its project's volumes: {why}"));
            let keeper = self.world.keepers.lock().get(&shared.keeper).cloned();
            let keeper = keeper.ok_or_else(|| away(&"their runtime is not there"))?;
            self.meanwhile(keeper.confirm_alive()).await.map_err(|error| away(&error))?;
        }
        if !self.world.engine.has_kept_paths(self.record.id, &self.record.layout).await? {
            let is_saving = self.world.history.settings.enabled && self.saver.read(Unsaved::reason).is_none();
            if !(is_saving && self.saver.head().is_some())
                && self.world.engine.is_stranded(self.record.id, &self.record.container).await?
            {
                let why = "its machine is out of reach, and it waits for that because its history lacks its files";
                return Err(Code::EngineUnavailable.because(why));
            }
            self.note_workspace_lost().await;
        }
        Ok(())
    }

    pub(super) async fn note_workspace_lost(&mut self) {
        let has_workspace = !self.record.layout.kept_paths.is_empty();
        if has_workspace && !self.record.unreported_losses.contains(&Loss::Workspace) {
            self.record.unreported_losses.push(Loss::Workspace);
            self.save_before_going_on().await;
        }
    }

    pub(super) fn note_replacement(&mut self, mut replacement: Replacement) {
        if let Some(earlier) = self.record.unreported_replacement {
            replacement.files = replacement.files.max(earlier.files);
        }
        self.record.unreported_replacement = Some(replacement);
    }

    /// Makes this server's engine the runtime's. Recovery then finds no container there, and restores one.
    pub(super) async fn bring_over(&mut self) -> Result<()> {
        let engine = self.world.engine.clone();
        let is_container = |name: &str| name != "local";
        let has_history = self.saver.head().is_some() && self.saver.places().is_some();
        if !has_history
            || !self.record.engine.as_ref().is_some_and(|own| is_container(&own.name) && is_container(engine.name()))
        {
            let why = "only a container that has a history can be brought over, and only to an engine of containers";
            return Err(Code::WrongEngine.because(why));
        }
        let identity = self.world.engine_identity().await?;
        // Without its image it could start in neither engine.
        self.world.pin_image(&self.record.image, &self.record.spec).await?;
        engine.remove(Owner::Runtime(self.record.id)).await?;
        let record = &mut self.record;
        record.former_engines.retain(|former| *former != identity);
        record.former_engines.extend(record.engine.replace(identity));
        self.save_before_going_on().await;
        Ok(())
    }

    pub(super) async fn halt(&self, state: ContainerState) -> Result<()> {
        match state {
            ContainerState::Running | ContainerState::Paused => self.world.engine.kill(&self.record.container).await,
            ContainerState::Stopped(_) | ContainerState::Gone | ContainerState::Ended(_) => Ok(()),
        }
    }
}
