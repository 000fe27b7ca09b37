//! Gives a new guest's container the files that it lacks, before anything runs in it.

use std::sync::Arc;

use lifeboat_history::{
    Birth, FILES, Manner, PinnedStep, SHARED_MEMORY, Selection, Session, Step, Timeline,
    wire::{Facts, Mount},
};
use lifeboat_protocol::Result;
use tokio::time::Instant;

use super::{Access, FromImage, Saver, access::SHELLS, base::outside_volumes};
use crate::engine::Places;

/// What is in the container's own root.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    /// Only its image. It was made no earlier than this.
    New(Instant),
    /// Its image, into which the step's files were baked.
    Baked,
    /// Whatever has been done in it.
    Used,
}

/// The mounts that are no longer those that the history was read from.
#[derive(Debug, Default)]
pub struct Loss {
    pub volumes: Vec<Mount>,
    /// They were in memory, and so end with every guest.
    pub in_memory: Vec<Mount>,
    pub shells: Option<Mount>,
    /// No volume is left.
    is_total: bool,
}

impl Loss {
    /// A volume that is another, and is not empty, may be a copy with later work. So that takes the engine's word.
    pub fn find(session: &Session, places: &Places, access: &Access, head: &Step, engine_says_so: bool) -> Self {
        let record = &access.record;
        let in_memory = Vec::from_iter(record.folders_in_memory().iter().map(|path| format!("{FILES}{path}")));
        let mut loss = Self { is_total: true, ..Self::default() };
        for mount in
            session.facts.mounts.iter().filter(|mount| !(places.is_container && *mount.path == FILES.as_bytes()))
        {
            let is_another = !head.was_read_from(mount);
            if *mount.path == SHELLS.as_bytes() {
                loss.shells = (is_another && mount.is_empty).then(|| mount.clone());
            } else if *mount.path == SHARED_MEMORY.as_bytes()
                || in_memory.iter().any(|path| *mount.path == path.as_bytes())
            {
                // If its guest has waited, whatever is there is half of an earlier restore.
                loss.in_memory.extend((mount.is_empty || access.can_freeze()).then(|| mount.clone()));
            } else if is_another && (engine_says_so || (mount.is_empty && mount.mark.is_some())) {
                loss.volumes.push(mount.clone());
            } else {
                loss.is_total = false;
            }
        }
        loss
    }
}

pub struct Restore {
    pub access: Access,
    pub session: Session,
    pub root: Root,
    /// The step that the whole container is to be like: a rewind's or a fork's.
    pub target: Option<Arc<PinnedStep>>,
    /// Otherwise, the step for a new root, and the head for what is in `loss`.
    pub for_root: Option<Arc<PinnedStep>>,
    pub loss: Loss,
    /// Whether those volumes may hold later work than the head.
    pub volumes_may_be_newer: bool,
    /// After a reboot, how the files that are left are checked against the head.
    pub check: Option<Manner>,
    /// It is the runtime's first container.
    pub is_first: bool,
}

impl Saver {
    /// Waits for a save that is still being stored.
    pub async fn settled_head(&self) -> Option<Arc<PinnedStep>> {
        let _timeline = self.timeline.lock().await;
        self.head()
    }

    /// Returns words for the files that could not be restored, if any.
    pub async fn restore(&self, restore: &Restore) -> Result<Option<String>> {
        let mut timeline = self.timeline.lock().await;
        let restored = self.restore_in(&mut timeline, restore).await;
        if restored.is_err() {
            timeline.forget_view();
        }
        restored
    }

    async fn restore_in(&self, timeline: &mut Timeline, restore: &Restore) -> Result<Option<String>> {
        let Restore { access, session, root, target, loss, .. } = restore;
        let record = &access.record;
        let head = self.head();
        let passes = restore.passes(head.clone(), self.covered_places()?);
        if let Some(step) =
            target.as_ref().or(head.as_ref()).filter(|_| self.places().is_some_and(|it| it.is_container))
        {
            session.restore_host_lines(step).await?;
        }
        // That step's shells are a parent's. The fork had none then.
        if target.as_ref().is_some_and(|step| step.is_inherited) && !restore.is_first {
            session.empty_area(SHELLS).await?;
        }
        if *root == Root::Used && passes.is_empty() && restore.check.is_none() {
            return Ok(None);
        }

        let image = &self.base_image(record).await?;
        if let Some(step) = target.as_ref().filter(|_| restore.is_first) {
            timeline.take_view_of(step).await?;
        }
        match root {
            Root::New(made) if self.covered_places()?.is_container => {
                timeline.load_view(image).await?;
                let is_same_image = head.as_ref().is_some_and(|head| head.image == *image);
                let is_refilled = loss.is_total && is_same_image && !restore.volumes_may_be_newer;
                let birth = Birth { made_at: session.time_of(*made), has_new_volumes: restore.is_first || is_refilled };
                let is_blank = restore.is_first && target.is_none();
                let name = match is_blank {
                    true => Some(self.world.index_name(record, image, &record.mount_points()).await?),
                    false => None,
                };
                timeline.view_new_container(session, image, birth, name.as_deref()).await?;
            }
            Root::Baked => {
                self.ensure_view(timeline, record).await?;
                match target.as_ref().or(head.as_ref()).filter(|step| step.image == *image) {
                    Some(step) => timeline.assume_restored(session, step, &outside_volumes(step)).await?,
                    None => timeline.survey(session).await?,
                }
            }
            Root::New(_) | Root::Used => {
                self.ensure_view(timeline, record).await?;
                timeline.survey(session).await?;
            }
        }
        if restore.is_first && target.is_none() {
            timeline.begin(session, &access.life)?;
        }

        let mut originals = FromImage::new(&self.world, record.clone(), image);
        let mut failures = Vec::new();
        let mut unchecked = Selection::everything();
        for (step, selection, manner) in &passes {
            let rewinds_volumes = target.is_some() && !restore.is_first && !selection.contains(FILES.as_bytes());
            let (manner, originals) = match () {
                () if step.image == *image => (*manner, &mut originals),
                () if rewinds_volumes => (*manner, &mut FromImage::new(&self.world, record.clone(), &step.image)),
                () => (Manner::Overlay, &mut originals),
            };
            failures.extend(timeline.restore(session, step, selection, manner, originals).await?.failure());
        }
        if let (Some(manner), Some(head), None) = (restore.check, &head, target) {
            for mount in &session.facts.mounts {
                let is_root = *mount.path == FILES.as_bytes() && self.covered_places()?.is_container;
                let is_kept = !is_root || (*root == Root::Used && !record.spec.read_only);
                unchecked.set(&mount.path, is_kept && !is_parents_shells(head, mount));
            }
            timeline.read_all(session).await?;
            let manner = if head.image == *image { manner } else { Manner::Overlay };
            failures.extend(timeline.restore(session, head, &unchecked, manner, &mut originals).await?.failure());
        }
        Ok(Some(failures.join("; ")).filter(|failures| !failures.is_empty()))
    }

    /// Has the step among those that are stored. It stays there for as long as the saver has no access.
    pub async fn keep(&self, step: &PinnedStep) -> Result<()> {
        let mut timeline = self.timeline.lock().await;
        timeline.keep(step).await?;
        self.show(&timeline);
        Ok(())
    }

    /// Makes a copy of the step, whose files the container has been given, the head.
    pub async fn store_copy(&self, facts: &Facts, step: &PinnedStep) -> Result<()> {
        let mut timeline = self.timeline.lock().await;
        timeline.store_copy(facts, step).await?;
        self.show(&timeline);
        Ok(())
    }
}

fn is_parents_shells(step: &Step, mount: &Mount) -> bool {
    step.is_inherited && *mount.path == SHELLS.as_bytes()
}

impl Restore {
    /// Which files come from which step, and how.
    fn passes(&self, head: Option<Arc<PinnedStep>>, places: &Places) -> Vec<(Arc<PinnedStep>, Selection, Manner)> {
        let mounts = &self.session.facts.mounts;
        let has_writable_root = !self.access.record.spec.read_only;
        let select = |is_selected: &dyn Fn(&Mount) -> bool| {
            let mut selection = Selection::default();
            mounts.iter().for_each(|mount| selection.set(&mount.path, is_selected(mount)));
            selection
        };
        let is_root = |mount: &Mount| places.is_container && *mount.path == FILES.as_bytes();
        if let Some(target) = &self.target {
            // A fork has no conversation of its parent's.
            let is_parents = |mount: &Mount| (self.is_first || target.is_inherited) && *mount.path == SHELLS.as_bytes();
            let selection = select(&|mount| !is_parents(mount) && (has_writable_root || !is_root(mount)));
            if self.is_first || target.image == self.access.record.layout.image {
                return vec![(target.clone(), selection, Manner::Exact)];
            }
            // Its root can only be laid over the new image. That keeps what was added later, which will not do for the volumes.
            let volumes = select(&|mount| !is_parents(mount) && !is_root(mount));
            let root = has_writable_root.then(|| select(&is_root));
            return root.into_iter().chain([volumes]).map(|part| (target.clone(), part, Manner::Exact)).collect();
        }
        let mut passes = Vec::new();
        if let Some(step) = self.for_root.clone().filter(|_| has_writable_root && places.is_container) {
            passes.push((step, select(&is_root), Manner::Exact));
        }
        let Some(head) = head else { return passes };
        let is_among = |mount: &Mount, among: &[Mount]| among.iter().any(|other| other.path == mount.path);
        if !self.loss.volumes.is_empty() {
            let manner = if self.volumes_may_be_newer { Manner::Repair } else { Manner::Exact };
            passes.push((head.clone(), select(&|mount| is_among(mount, &self.loss.volumes)), manner));
        }
        let mut small = [&self.loss.in_memory[..], self.loss.shells.as_slice()].concat();
        small.retain(|mount| !(head.was_empty(mount) || is_parents_shells(&head, mount)));
        if !small.is_empty() {
            passes.push((head, select(&|mount| is_among(mount, &small)), Manner::Exact));
        }
        passes
    }
}
