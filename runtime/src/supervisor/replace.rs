//! Gives a runtime a new container.
//!
//! The order is: start the successor, restore its files, hear a healthy guest, store the record, remove the old one.
//! Only then does the successor get an action. So whenever the server dies, the record names a container that exists,
//! or else the engine has just one that has worked.

use lifeboat_protocol::{
    Code,
    message::Readiness,
    observation::{Cause, Method},
    state::RuntimeSpec,
};
use tokio::time::{Instant, sleep};

use super::{
    Supervisor,
    files::Wanted,
    recover::{OUTAGE_POLL, StepError},
};
use crate::{
    Record,
    connect::{self, Greeted},
    engine::Purpose,
    ledger::Replacement,
    policy::account::Files,
    saver::{Root, bake},
};

/// What the new container is to be, and why.
pub struct NewContainer {
    pub cause: Cause,
    pub method: Method,
    pub spec: RuntimeSpec,
    /// Another image than the runtime's: pinned, and by its name.
    pub image: Option<(String, String)>,
    /// As in `Wanted`.
    pub broken: u32,
    /// Every file has just been saved for it.
    pub is_requested: bool,
}

type Replaced = Result<Greeted, StepError>;

fn lacks_image(replaced: &Replaced) -> bool {
    matches!(replaced, Err(StepError::Other(error)) if error.code == Code::ImageUnavailable)
}

impl Supervisor {
    /// From the original image or, if that has been pruned, from whichever has its name now. If this fails, the record
    /// and the old container are as they were.
    pub(super) async fn replace(&mut self, asked: NewContainer) -> Replaced {
        if let Some((image, _)) = &asked.image {
            return self.replace_on(image, &asked).await;
        }
        let head = self.saver.settled_head().await;
        let original = match &head {
            Some(_) => self.saver.base_image(&self.record).await?,
            None => self.record.layout.image.clone(),
        };
        let root = if head.is_some() { Root::Baked } else { Root::Used };
        let is_of_use = asked.broken == 0 && (head.is_none() || self.needs_baking());
        if let Some(saved) = self.record.saved_image.clone().filter(|_| is_of_use) {
            let replaced = self.start_successor(&saved, &original, root, &asked).await;
            if !lacks_image(&replaced) {
                return replaced;
            }
        }
        let replaced = self.replace_on(&original, &asked).await;
        if !lacks_image(&replaced) {
            return replaced;
        }
        tracing::warn!(name = self.record.image, "looking the runtime's image up again");
        let world = self.world.clone();
        let name = self.record.image.clone();
        let image = self.meanwhile(world.pin_image(&name, &asked.spec)).await?;
        self.replace_on(&image, &asked).await
    }

    fn needs_baking(&self) -> bool {
        self.record.spec.read_only && self.record.has_own_root()
    }

    async fn replace_on(&mut self, base: &str, asked: &NewContainer) -> Replaced {
        let Some(head) = self.saver.head().filter(|_| self.needs_baking() && asked.broken == 0) else {
            let is_checkpoints = self.record.runs_on_first_releases_checkpoint() && base == self.record.layout.image;
            let root = if is_checkpoints { Root::Used } else { Root::New(Instant::now()) };
            return self.start_successor(base, base, root, asked).await;
        };
        let world = self.world.clone();
        let record = self.record.clone();
        match self.meanwhile(bake(&world, &record, base, &head)).await {
            // No later try would do better, and the runtime would never work again.
            Err(error) if error.code == Code::HistoryDamaged && !asked.is_requested => {
                let facts = &mut self.record.unreported_restoration;
                facts.details.push(format!("Its root is only its image's, as {error}."));
                facts.has_failed = true;
                self.start_successor(base, base, Root::New(Instant::now()), asked).await
            }
            baked => self.start_successor(&baked?, base, Root::Baked, asked).await,
        }
    }

    /// `image` is `base`, or was made from it.
    async fn start_successor(&mut self, image: &str, base: &str, root: Root, asked: &NewContainer) -> Replaced {
        self.check_kept_paths().await?;
        self.may_have_others = true;
        let mut successor = Record { spec: asked.spec.clone(), ..self.record.clone() };
        successor.has_inherited_root = self.needs_baking();
        successor.saved_image = (image != base).then(|| image.to_owned());
        base.clone_into(&mut successor.layout.image);
        asked.image.iter().for_each(|(_, name)| successor.image.clone_from(name));
        let created = self.world.engine.create(successor.plan(image, Purpose::Replace(&self.record.container))).await?;
        self.record.successor = Some(created.container.clone());
        if created.workspace_lost {
            self.note_workspace_lost().await;
        }
        self.save_before_going_on().await;
        successor.container = created.container;
        let wanted = Wanted { broken: asked.broken, is_strict: asked.is_requested, ..Wanted::of(root) };
        let (greeted, restored) = match self.try_out(&successor, wanted).await {
            Ok(ready) => ready,
            Err(error) => {
                self.discard_container(&successor.container).await;
                return Err(error);
            }
        };

        let is_new_image = base != self.record.layout.image && !self.record.runs_on_first_releases_checkpoint();
        let files = match restored {
            Files::FromHistory if asked.is_requested => Files::Kept,
            Files::OverAnotherImage if asked.image.is_some() => Files::OverChosenImage,
            Files::Kept if root == Root::Used && !asked.is_requested => Files::FromCheckpoint,
            Files::FromImage | Files::FromHistory if is_new_image => Files::FromNewerImage,
            files => files,
        };
        let Record { container, spec, layout, image, saved_image, has_inherited_root, .. } = successor;
        self.record = Record {
            container,
            spec,
            layout,
            image,
            saved_image,
            has_inherited_root,
            successor: None,
            ..self.record.clone()
        };
        self.note_replacement(Replacement { cause: asked.cause, method: asked.method, files });
        self.save_before_going_on().await;
        while let Err(outage) = self.remove_others().await {
            self.show_outage(Some(outage));
            self.meanwhile(sleep(OUTAGE_POLL)).await;
        }
        self.show_outage(None);
        Ok(greeted)
    }

    async fn try_out(&mut self, successor: &Record, wanted: Wanted) -> Result<(Greeted, Files), StepError> {
        self.world.engine.start(&successor.container).await?;
        let greeted = connect::patiently(&self.world, successor, Readiness::Unchecked).await?;
        let (greeted, files) = self.ready_guest(successor, greeted, wanted).await?;
        Ok((greeted.healthy().map_err(StepError::Broken)?, files))
    }
}
