//! Keeps one runtime's history up with its files, in a task beside its supervisor's.
//!
//! It saves only while the supervisor has given it a working guest. The supervisor itself restores, and has the last
//! save before a stop made.

mod access;
mod base;
mod restore;
mod upload;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
};

use futures::{FutureExt, future::OptionFuture};
use lifeboat_history::{Change, Draft, PinnedStep, Session, Timeline};
use lifeboat_protocol::{Code, Result};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

pub use self::{
    access::Access,
    base::{FromImage, bake},
    restore::{Loss, Restore, Root},
    upload::Upload,
};
use crate::{
    Record,
    engine::Places,
    policy::unsaved::{Begun, Unsaved, Work},
    world::World,
};

pub struct Saver {
    pub world: Arc<World>,
    /// Never set for a runtime whose files no history covers.
    places: OnceLock<Places>,
    unsaved: Mutex<Unsaved>,
    access: Mutex<Option<Access>>,
    timeline: tokio::sync::Mutex<Timeline>,
    /// The timeline's, for those who must not wait for a save.
    head: Mutex<Option<Arc<PinnedStep>>>,
    /// When the task will look again by itself.
    alarm: Mutex<Option<Instant>>,
    wake: Notify,
    /// A save has ended. One is for the supervisor, and one for everybody else.
    pub ended_for_supervisor: Notify,
    pub ended: Notify,
}

/// Whether other processes go on during a save.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Processes {
    Running,
    /// Until its session is dropped.
    Frozen,
}

impl Saver {
    pub fn new(world: Arc<World>, record: &Record) -> Arc<Self> {
        let (timeline, mut changes) = world.history.timeline(record.history_space(), record.id.0);
        let head = timeline.head().cloned().map(Arc::new);
        let saved = head.as_ref().map_or(0, |head| head.covers);
        changes.extend(record.unknown_work.clone().filter(|change| change.number > saved));
        changes.sort_by_key(|change| change.number);
        // Even those of an earlier guest may have written since.
        let has_processes = head.as_ref().is_some_and(|head| !head.activity.processes.is_empty());
        let unsaved = Unsaved::new(record.id.0, saved, changes, has_processes);
        let saver = Arc::new(Self {
            world,
            places: OnceLock::new(),
            unsaved: Mutex::new(unsaved),
            access: Mutex::default(),
            timeline: timeline.into(),
            head: Mutex::new(head),
            alarm: Mutex::default(),
            wake: Notify::new(),
            ended_for_supervisor: Notify::new(),
            ended: Notify::new(),
        });
        if !record.container.is_empty() {
            saver.cover(record);
        }
        if record.rewinding.is_some() || record.unreported_restoration.rewound_to.is_some() {
            saver.update(Unsaved::look_soon);
        }
        saver
    }

    /// Call it once the record has its layout.
    pub fn cover(&self, record: &Record) {
        let Some(places) = self.world.engine.places(record.id, &record.layout) else { return };
        if self.places.set(places).is_ok() && self.head().is_none() && record.has_files_of_first_release() {
            self.add_unknown_work("all that was done before it had a history");
        }
    }

    pub fn add_unknown_work(&self, summary: &str) -> Option<Change> {
        self.update(|unsaved| {
            unsaved.add_change(Work { summary: summary.into(), starts_processes: true }, Instant::now())
        })
    }

    pub fn places(&self) -> Option<&Places> {
        self.places.get()
    }

    pub fn head(&self) -> Option<Arc<PinnedStep>> {
        self.head.lock().clone()
    }

    pub fn read<T>(&self, look: impl FnOnce(&Unsaved) -> T) -> T {
        look(&self.unsaved.lock())
    }

    /// `None` if no history covers the runtime.
    pub fn update<T>(&self, change: impl FnOnce(&mut Unsaved) -> T) -> Option<T> {
        self.places()?;
        let changed = change(&mut self.unsaved.lock());
        self.wake_if_due_sooner();
        Some(changed)
    }

    pub fn set_access(&self, access: Option<Access>) {
        *self.access.lock() = access.filter(|_| self.places().is_some());
        self.wake_if_due_sooner();
    }

    pub fn access(&self) -> Option<Access> {
        self.access.lock().clone().filter(|access| !access.is_broken())
    }

    /// Whether what is answered now will be saved without being asked for.
    pub fn is_at_work(&self) -> bool {
        self.world.history.settings.enabled && self.access().is_some()
    }

    /// The times for a save, and for storing marks alone.
    fn due(&self) -> [Option<Instant>; 2] {
        let is_at_work = self.is_at_work();
        self.read(|unsaved| [unsaved.save_due().filter(|_| is_at_work), unsaved.later_marks_due()])
    }

    fn wake_if_due_sooner(&self) {
        let Some(due) = self.due().into_iter().flatten().min() else { return };
        let mut alarm = self.alarm.lock();
        if alarm.is_none_or(|alarm| due < alarm) {
            *alarm = Some(due);
            self.wake.notify_one();
        }
    }

    /// Ends only by being dropped.
    pub async fn run(self: Arc<Self>) {
        if self.timeline.lock().await.has_unstored_first() {
            self.store_marks().await;
        }
        loop {
            // Cleared first, so that whatever changes from here on wakes this task.
            *self.alarm.lock() = None;
            let [save, marks] = self.due().map(|due| due.map(|due| (due, due <= Instant::now())));
            if let (Some((_, true)), Some(access)) = (save, self.access()) {
                let _ = Box::pin(self.save(&access, Processes::Running)).await;
                self.trim().await;
            } else if let Some((_, true)) = marks {
                self.store_marks().await;
            } else {
                let alarm = save.into_iter().chain(marks).map(|(due, _)| due).min();
                *self.alarm.lock() = alarm;
                tokio::select! {
                    biased;
                    () = self.wake.notified() => {}
                    Some(()) = OptionFuture::from(alarm.map(sleep_until)) => {}
                }
            }
        }
    }

    fn show(&self, timeline: &Timeline) {
        *self.head.lock() = timeline.head().cloned().map(Arc::new);
        self.ended_for_supervisor.notify_one();
        self.ended.notify_waiters();
    }

    /// Marks that cannot be stored are dropped: their actions then count as merged with the next step.
    async fn store_marks(&self) {
        let mut timeline = self.timeline.lock().await;
        let marks = self.unsaved.lock().take_later_marks();
        if let Err(error) = timeline.mark(marks).await {
            tracing::debug!(%error, "could not store a step");
        }
        self.show(&timeline);
    }

    async fn trim(&self) {
        let mut timeline = self.timeline.lock().await;
        // A rewind may be about to need any step.
        if self.access().is_none() {
            return;
        }
        if let Err(error) = timeline.trim().await {
            tracing::warn!(%error, "could not thin out the history");
        }
        self.show(&timeline);
    }

    /// Waits until no mark is left unstored, or nothing more can be done for it.
    pub async fn settle(&self) {
        loop {
            let ended = self.ended.notified();
            let is_at_work = self.is_at_work();
            let has_marks = |unsaved: &Unsaved| {
                unsaved.later_marks_due().is_some()
                    || (is_at_work && unsaved.has_unstored_marks() && !unsaved.is_failing())
            };
            if !self.read(has_marks) {
                // The last of them may be on their way to the store.
                return drop(self.timeline.lock().await);
            }
            self.update(Unsaved::hurry);
            ended.await;
        }
    }

    /// Returns once the head is as the files were after this was called. Do not cancel it.
    pub async fn save(&self, access: &Access, processes: Processes) -> Result<Session> {
        let mut timeline = self.timeline.lock().await;
        let (later_marks, begun) = {
            let mut unsaved = self.unsaved.lock();
            (unsaved.take_later_marks(), unsaved.begin_save(Instant::now()))
        };
        let save = async {
            if !later_marks.is_empty() {
                timeline.mark(later_marks).await?;
            }
            self.read_and_store(&mut timeline, access, processes, &begun).await
        };
        let panicked = |_| Code::Internal.because("a fault in the server stopped a save");
        let saved = AssertUnwindSafe(save).catch_unwind().await.map_err(panicked).flatten();
        if let Err(error) = &saved {
            let mut unsaved = self.unsaved.lock();
            if !unsaved.is_failing() && !access.is_broken() {
                tracing::warn!(%error, "could not save the runtime's files, and will keep trying");
            }
            unsaved.fail_save((!access.is_broken()).then(|| error.clone()), Instant::now());
        }
        self.show(&timeline);
        self.wake_if_due_sooner();
        saved
    }

    async fn read_and_store(
        &self,
        timeline: &mut Timeline,
        access: &Access,
        processes: Processes,
        begun: &Begun,
    ) -> Result<Session> {
        self.ensure_view(timeline, &access.record).await?;
        let session = self.open_session(access, processes).await?;
        let has_processes = !session.facts.activity.processes.is_empty();
        // Other runtimes write to a keeper's volumes at any time.
        let may_change = has_processes || access.record.keeps_shared_volumes();
        let is_frozen = processes == Processes::Frozen && access.can_freeze();
        let mut scanned = timeline.read_changes(&session, has_processes && !is_frozen).await?;
        let omission = scanned.omission.clone();
        let (marks, covers, is_overlapped) = self.read(|unsaved| {
            let (marks, covers) = unsaved.marks_of(begun, omission.is_none());
            (marks, covers, unsaved.has_begun_work_since(begun))
        });
        scanned.is_inexact |= is_overlapped;
        let is_partial = marks.is_empty() && (is_overlapped || begun.is_busy) && processes == Processes::Running;
        timeline.store(&session, Draft { life: access.life.clone(), marks, covers, is_partial, scanned }).await?;
        self.unsaved.lock().end_save(begun, may_change, omission, Instant::now());
        Ok(session)
    }
}
