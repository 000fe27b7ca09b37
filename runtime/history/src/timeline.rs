//! One runtime's steps, and the view of its container that the next one is made from.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::{Activity, Edit as FileEdit, Facts, Mount, Request};
use uuid::Uuid;

use crate::{
    Birth, Change, Edit, FILES, History, Manner, Mark, Originals, PinnedStep, Restored, Scanned, Selection, Session,
    SpaceId, Step,
    blob::Blob,
    catalog::{Member, STEP},
    history::space::Space,
    pack::{NewPack, Packer, Writing},
    restore::Restore,
    scan::{self, Purpose},
    view::View,
};

/// Past the second number of steps, the oldest are thinned out until the first is left.
const STEPS_KEPT: (usize, usize) = (2000, 2200);
/// For one step. Any more begin another.
const LATER_MARKS: usize = 16;
/// A collection is worth its time once this much, and half of all, has been written since steps were first dropped.
const GARBAGE_BYTES: u64 = 64 << 20;
/// A new container that differs from its index in more of the image's folders than this is not of the same layers.
const FOLDERS_THAT_MAY_DIFFER: usize = 200;

pub struct Timeline {
    space: Arc<Space>,
    owner: Uuid,
    head: Option<PinnedStep>,
    view: Option<View>,
    /// The step of a container in which nothing had run, until it is stored.
    first: Option<PinnedStep>,
    new_packs: Vec<NewPack>,
    /// As the catalog is known to have it.
    member: Option<Member>,
    /// Written since a step was first dropped after the last collection.
    maybe_garbage: Option<u64>,
    /// How many packs were known to be damaged when the last save began.
    damage_seen: usize,
}

/// What a new step says besides its files.
#[derive(Debug, Clone, Default)]
pub struct Draft {
    pub life: String,
    pub marks: Vec<Mark>,
    pub covers: u64,
    pub is_partial: bool,
    pub scanned: Scanned,
}

impl History {
    /// Call it once for an owner. Also gives the latest of the changes that its head lacks, oldest first.
    pub fn timeline(self: &Arc<Self>, space: SpaceId, owner: Uuid) -> (Timeline, Vec<Change>) {
        let (head, mut changes) = self.inherited.lock().remove(&owner).unwrap_or_default();
        changes.retain(|change| head.as_ref().is_none_or(|head| change.number > head.covers));
        changes.sort_by_key(|change| change.number);
        (Timeline::new(self.space(space), owner, head), changes)
    }
}

impl Timeline {
    pub(crate) fn new(space: Arc<Space>, owner: Uuid, head: Option<Step>) -> Self {
        let head = head.map(|step| PinnedStep { pin: space.pin(step.root), step });
        Self {
            space,
            owner,
            head,
            view: None,
            first: None,
            new_packs: Vec::new(),
            member: None,
            maybe_garbage: None,
            damage_seen: 0,
        }
    }

    /// The latest that is stored.
    pub fn head(&self) -> Option<&PinnedStep> {
        self.head.as_ref()
    }

    /// Whether there is a view of a container of that image, from memory or from the head. Saving needs one.
    pub async fn load_view(&mut self, image: &str) -> Result<bool> {
        if self.view.is_none()
            && let Some(head) = self.head.clone()
        {
            self.take_view_of(&head).await?;
        }
        Ok(self.view.as_ref().is_some_and(|view| view.image == image))
    }

    /// For a container that is about to be given the step's files.
    pub async fn take_view_of(&mut self, step: &PinnedStep) -> Result<()> {
        self.view = match View::of(&self.space, step.root, step.index, &step.image).await {
            Err(error) if error.code == Code::HistoryDamaged => {
                tracing::warn!(%error, "saving every file anew");
                self.space.forget_chunks();
                None
            }
            view => Some(View { base: step.base.map(|base| self.space.pin(base)), ..view? }),
        };
        Ok(())
    }

    /// For a sandbox that has no image, or whose image cannot be had. Every file is then saved.
    pub fn take_empty_view(&mut self, image: &str) {
        self.view = Some(View { image: image.to_owned(), ..View::default() });
    }

    /// False if no container of this kind has been indexed.
    pub async fn take_index(&mut self, name: &str, image: &str) -> Result<bool> {
        self.view = self.space.history.find_index(&self.space, name, image).await?;
        self.view.iter_mut().for_each(|view| view.base.clone_from(&view.root));
        Ok(self.view.is_some())
    }

    /// Looks at a container in which nothing has run, and takes what is in its root for the image's.
    ///
    /// `index_name` stands for all that makes containers alike. Give it only if the volumes are new, or there are none.
    pub async fn view_new_container(
        &mut self,
        session: &Session,
        image: &str,
        birth: Birth,
        index_name: Option<&str>,
    ) -> Result<()> {
        let history = self.space.history.clone();
        let skips = session.probe(FILES).await?;
        if let Some(name) = index_name.filter(|_| self.view.is_none()) {
            let _turn = history.turn_at_index(name).await;
            let shared = match history.find_index(&self.space, name, image).await {
                Ok(None) => history.make_index(&self.space, name, image, session, birth, skips).await.map(Some),
                found => found,
            };
            self.view =
                shared.inspect_err(|error| tracing::warn!(%error, "the image's index cannot be shared")).ok().flatten();
        }
        let is_new_image = self.view.as_ref().is_some_and(|view| view.image != image);
        let scanned = self.scan(session, Purpose::Birth { birth, skips, is_new_image }, Writing::Later).await;
        // A view that lacks this container's stamps would take the image's files for changed ones.
        let scanned = scanned.inspect_err(|_| self.view = None)?;
        if let Some(view) = &mut self.view {
            image.clone_into(&mut view.image);
            if is_new_image || view.base.is_none() {
                view.base.clone_from(&view.root);
            }
            let is_outdated = index_name.is_some() && scanned.listed_in_image > FOLDERS_THAT_MAY_DIFFER;
            view.index.filter(|_| is_outdated).into_iter().for_each(|index| history.outdate_index(index));
        }
        Ok(())
    }

    /// Makes the view the first step. It is stored with the next, or by `store_first`.
    pub fn begin(&mut self, session: &Session, life: &str) -> Result<()> {
        self.first = Some(self.step_of_view(session, Draft { life: life.to_owned(), ..Draft::default() })?);
        Ok(())
    }

    pub fn has_unstored_first(&self) -> bool {
        self.first.is_some()
    }

    pub async fn store_first(&mut self) -> Result<()> {
        if let Some(first) = self.first.clone() {
            self.join_space().await?;
            self.write_held_packs().await?;
            self.append(first, None).await?;
            self.first = None;
        }
        Ok(())
    }

    /// Call it before a first pack is written. Otherwise that would stay for ever, should the owner never get a step.
    async fn join_space(&mut self) -> Result<()> {
        if self.head.is_none() && self.member.is_none() {
            // A key that cannot be read is replaced only while no space has a member.
            self.space.history.key().await?;
            let index = self.view.as_ref().and_then(|view| view.index);
            let member = Member { space: self.space.id, owner: self.owner, index };
            self.space.history.catalog.commit(vec![member.put()]).await?;
            self.member = Some(member);
        }
        Ok(())
    }

    async fn write_held_packs(&mut self) -> Result<()> {
        for pack in &mut self.new_packs {
            pack.write(&self.space.history).await?;
        }
        Ok(())
    }

    async fn scan(&mut self, session: &Session, purpose: Purpose, writing: Writing) -> Result<Scanned> {
        let space = self.space.clone();
        let _gate = space.gate.read().await;
        let packer = Arc::new(Packer::new(space.clone(), self.owner, writing));
        let scanned = scan::scan(session, &packer, &self.view.clone().unwrap_or_default(), purpose).await;
        let packs = packer.take_packs();
        self.new_packs.extend(packs.into_iter().filter(|pack| scanned.is_ok() || !pack.is_held()));
        let (view, scanned) = scanned.inspect_err(|error| {
            if error.code == Code::HistoryDamaged {
                self.distrust_view();
            }
        })?;
        self.view = Some(view);
        Ok(scanned)
    }

    /// For one that may have been left half made. The next is loaded from the head.
    pub fn forget_view(&mut self) {
        self.view = None;
    }

    /// The next `load_view` finds out what is left of the head.
    fn distrust_view(&mut self) {
        self.view = None;
        self.space.forget_chunks();
        self.space.history.trees.clear();
    }

    /// Reads what has changed. `may_be_changing` has the scanner look again afterwards.
    pub async fn read_changes(&mut self, session: &Session, may_be_changing: bool) -> Result<Scanned> {
        self.join_space().await?;
        let history = self.space.history.clone();
        let before = self.view_root();
        // Every folder is looked at, so that a file whose saved copy is damaged is saved anew.
        let damage = history.damaged.lock().len();
        if let Some(view) = self.view.as_mut().filter(|_| damage != self.damage_seen) {
            Arc::make_mut(&mut view.watched).values_mut().for_each(|digest| *digest = None);
            self.damage_seen = damage;
        }
        let most = history.settings.max_bytes();
        // Older steps give way to a new one, but the latest does not.
        let taken = self.head.as_ref().filter(|head| head.kept == 1).map_or(0, |head| head.bytes);
        let save = Purpose::Save { room: most.saturating_sub(taken), head: self.head.as_ref().map(|head| head.root) };
        let mut scanned = self.scan(session, save, Writing::AtOnce).await?;
        if self.view_root() == before {
            return Ok(scanned);
        }
        // If the objects have been emptied, what was not written just now is missing.
        if let Some(before) = before
            && let Err(error) = history.read_blob(before).await
        {
            if error.code == Code::HistoryDamaged {
                self.distrust_view();
            }
            return Err(error);
        }
        if let Some(view) = self.view.as_ref().filter(|_| may_be_changing && !scanned.is_inexact) {
            scanned.is_inexact = scan::has_moved_on(session, view).await?;
        }
        Ok(scanned)
    }

    fn view_root(&self) -> Option<Blob> {
        Some(self.view.as_ref()?.root.as_ref()?.root())
    }

    fn step_of_view(&self, session: &Session, draft: Draft) -> Result<PinnedStep> {
        let Some(View { root: Some(pin), base, index, image, .. }) = self.view.clone() else {
            return Err(Code::Internal.because("the sandbox's files have not been looked at"));
        };
        let facts = &session.facts;
        let is_still = facts.activity.processes.is_empty() && !draft.scanned.is_inexact;
        let step = Step {
            space: self.space.id,
            owner: self.owner,
            number: 0,
            at: Timestamp::now(),
            root: pin.root(),
            base: base.map(|base| base.root()),
            index,
            image,
            marks: draft.marks,
            later_marks: Vec::new(),
            covers: draft.covers,
            is_partial: draft.is_partial,
            is_inexact: draft.scanned.is_inexact,
            omission: draft.scanned.omission,
            rewound_to: None,
            is_inherited: false,
            is_spared: false,
            life: draft.life,
            read_at: facts.now,
            mounts: marks_of(facts),
            // A process may have written there since.
            empty_mounts: facts.mounts.iter().filter(|mount| mount.is_empty && is_still).map(name_of).collect(),
            host_lines: facts.host_lines.clone(),
            activity: facts.activity.clone(),
            bytes: 0,
            kept: 0,
        };
        Ok(PinnedStep { step, pin })
    }

    /// Stores what `read_changes` has found.
    pub async fn store(&mut self, session: &Session, draft: Draft) -> Result<()> {
        self.store_first().await?;
        self.write_held_packs().await?;
        let mut new = self.step_of_view(session, draft)?;
        // What the last guest left may be all that there is of its work, so no later step takes its place.
        let head = self.head.clone().filter(|head| head.life == new.life);
        let Some(head) = head else { return self.append(new, None).await };
        let has_same_files =
            head.root == new.root && head.host_lines == new.host_lines && head.omission == new.omission;
        let says_the_same =
            head.activity == new.activity && head.covers == new.covers && head.is_partial == new.is_partial;
        if has_same_files && says_the_same && new.marks.is_empty() {
            return Ok(());
        }
        let is_unnamed = head.all_marks().next().is_none() && head.rewound_to.is_none() && head.number > 1;
        if head.is_partial || (is_unnamed && new.marks.is_empty() && !new.is_partial) {
            return self.append(new, Some(&head)).await;
        }
        if has_same_files && head.later_marks.len() + new.marks.len() <= LATER_MARKS {
            let later_marks = [&head.later_marks[..], &new.marks].concat();
            let Step { covers, activity, .. } = new.step;
            new.step = Step { later_marks, covers, activity, ..head.step };
            return self.commit(new, Vec::new()).await;
        }
        self.append(new, None).await
    }

    /// Adds marks to the head, for what is known to have changed nothing.
    pub async fn mark(&mut self, marks: Vec<Mark>) -> Result<()> {
        self.store_first().await?;
        let Some(mut head) = self.head.clone().filter(|_| !marks.is_empty()) else { return Ok(()) };
        if head.later_marks.len() + marks.len() > LATER_MARKS {
            head.step =
                Step { at: Timestamp::now(), marks: Vec::new(), later_marks: marks, rewound_to: None, ..head.step };
            return self.append(head, None).await;
        }
        head.step.later_marks.extend(marks);
        head.step.is_partial = false;
        self.commit(head, Vec::new()).await
    }

    /// Stores a copy of a step whose files the container has just been given. It writes no pack.
    pub async fn store_copy(&mut self, facts: &Facts, source: &PinnedStep) -> Result<()> {
        // What was running before is still to be named in a notice.
        let (life, activity, covers) =
            self.head.as_ref().map(|head| (head.life.clone(), head.activity.clone(), head.covers)).unwrap_or_default();
        let step = Step {
            owner: self.owner,
            at: Timestamp::now(),
            marks: Vec::new(),
            later_marks: Vec::new(),
            is_partial: false,
            rewound_to: (source.owner == self.owner).then_some(source.number),
            is_inherited: source.is_inherited || source.owner != self.owner,
            is_spared: false,
            read_at: facts.now,
            mounts: marks_of(facts),
            activity: Activity { is_broken: source.activity.is_broken, ..activity },
            life,
            covers,
            ..source.step.clone()
        };
        self.append(PinnedStep { step, pin: source.pin.clone() }, None).await
    }

    /// Stores a step of its own again, if that has been dropped since it was pinned.
    pub async fn keep(&mut self, step: &PinnedStep) -> Result<()> {
        let is_dropped = self.space.history.catalog.list(STEP, &step.key()).await?.is_empty();
        let Some(mut head) = self.head.clone().filter(|_| is_dropped) else { return Ok(()) };
        head.step.kept += 1;
        self.commit(head, vec![step.put()]).await
    }

    async fn append(&mut self, mut new: PinnedStep, replaced: Option<&PinnedStep>) -> Result<()> {
        let (number, kept) = self.head.as_ref().map_or((0, 0), |head| (head.number, head.kept));
        new.step.number = number + 1;
        new.step.kept = kept + usize::from(replaced.is_none());
        self.commit(new, replaced.iter().map(|step| step.delete()).collect()).await
    }

    async fn commit(&mut self, mut new: PinnedStep, mut edits: Vec<Edit>) -> Result<()> {
        let space = self.space.clone();
        let drops_steps = !edits.is_empty();
        let _gate = space.gate.read().await;
        let written = self.new_packs.iter().filter(|pack| !pack.is_held());
        let added: u64 = written.clone().map(|pack| pack.record.bytes).sum();
        new.step.bytes = space.bytes_of(self.owner).await? + added;
        let member = Member { space: space.id, owner: self.owner, index: new.index };
        edits.extend(written.map(|pack| pack.record.put()));
        edits.extend((self.member != Some(member)).then(|| member.put()));
        edits.extend([new.put(), new.put_as_head()]);
        space.history.catalog.commit(edits).await?;

        space.bytes.lock().iter_mut().for_each(|sums| *sums.entry(self.owner).or_default() += added);
        self.new_packs.retain(NewPack::is_held);
        self.member = Some(member);
        self.maybe_garbage = self.maybe_garbage.or(drops_steps.then_some(0)).map(|bytes| bytes + added);
        self.head = Some(new);
        Ok(())
    }

    /// Thins out the oldest steps until the rest fit their bounds, and collects when that is worth it.
    pub async fn trim(&mut self) -> Result<()> {
        let most = self.space.history.settings.max_bytes();
        let mut has_collected = false;
        while let Some(mut head) = self.head.clone() {
            let is_too_large = head.bytes > most;
            let has_garbage =
                self.maybe_garbage.is_some_and(|bytes| is_too_large || bytes >= GARBAGE_BYTES.max(head.bytes / 2));
            let mut edits = Vec::new();
            if head.kept > STEPS_KEPT.1 || (is_too_large && head.kept > 1 && (has_collected || !has_garbage)) {
                let steps = self.space.steps_of(self.owner).await?;
                let left = if is_too_large { steps.len() / 2 } else { STEPS_KEPT.0 }.clamp(1, steps.len().max(1));
                let mut oldest = Vec::from_iter(&steps[..steps.len().saturating_sub(left)]);
                // What an agent has changed is measured from its first message, however long it has worked.
                let is_before_message = |step: &&Step| step.all_marks().any(|mark| mark.action_id().is_none());
                if let Some(first) = oldest.iter().position(is_before_message).filter(|_| !is_too_large) {
                    edits.push(Step { is_spared: true, ..oldest.remove(first).clone() }.put());
                }
                edits.extend(oldest.into_iter().map(Step::delete));
                head.step.kept = left;
                self.commit(head.clone(), edits).await?;
            } else if !has_garbage {
                break;
            }
            self.space.collect().await?;
            self.commit(head, Vec::new()).await?;
            self.maybe_garbage = None;
            has_collected = true;
        }
        Ok(())
    }

    /// Looks at the container without reading what has changed, so that this works while nothing can be written.
    pub async fn survey(&mut self, session: &Session) -> Result<()> {
        self.scan(session, Purpose::Survey, Writing::Later).await.map(drop)
    }

    /// Reads every file that is not the image's, whatever its stamp says.
    pub async fn read_all(&mut self, session: &Session) -> Result<()> {
        self.scan(session, Purpose::Verify, Writing::AtOnce).await.map(drop)
    }

    /// The view must be of what is there now, and nothing may be running.
    pub async fn restore(
        &mut self,
        session: &Session,
        step: &PinnedStep,
        selection: &Selection,
        manner: Manner,
        originals: &mut dyn Originals,
    ) -> Result<Restored> {
        let history = self.space.history.clone();
        let present = self.view_root().ok_or_else(|| Code::Internal.because("nothing is known of the container"))?;
        let restored = Restore { history: &history, session, step, selection, manner, originals }.run(present).await?;
        match matches!(manner, Manner::Exact | Manner::Overlay) && restored.failure().is_none() {
            true => self.assume_restored(session, step, selection).await?,
            false => self.survey(session).await?,
        }
        Ok(restored)
    }

    /// Takes the selected files for the step's, without reading them.
    pub async fn assume_restored(&mut self, session: &Session, step: &PinnedStep, selection: &Selection) -> Result<()> {
        self.scan(session, Purpose::Restored(step.root, selection.clone()), Writing::Later).await.map(drop)
    }
}

fn name_of(mount: &Mount) -> String {
    String::from_utf8_lossy(&mount.path).into_owned()
}

fn marks_of(facts: &Facts) -> BTreeMap<String, Option<u64>> {
    facts.mounts.iter().map(|mount| (name_of(mount), mount.mark)).collect()
}

impl Session {
    /// Call it before the container is looked at.
    pub async fn empty_area(&self, area: &str) -> Result<()> {
        self.edit(FileEdit::Remove(area.as_bytes().to_vec().into())).await?;
        self.ask_once(Request::Finish).await.map(drop)
    }

    /// Puts back what users had added to the hosts file. It takes effect before the next request is answered.
    pub async fn restore_host_lines(&self, step: &Step) -> Result<()> {
        if self.facts.host_lines != step.host_lines {
            self.edit(FileEdit::SetHostLines(step.host_lines.clone())).await?;
            self.ask_once(Request::Finish).await?;
        }
        Ok(())
    }
}
