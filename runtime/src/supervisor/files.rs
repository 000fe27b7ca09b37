//! The supervisor's part in the file history: what a new guest needs before it may work, and the last save before a stop.

use std::{sync::Arc, time::Duration};

use lifeboat_history::{Manner, Mark, PinnedStep, Session, Step};
use lifeboat_protocol::{Code, Error, Result, message::Readiness, observation::Loss};
use tokio::time::sleep;

use super::{Supervisor, conclude::boot};
use crate::{
    Record,
    connect::{self, Greeted},
    policy::account::Files,
    saver::{self, Access, Processes, Restore, Root},
};

/// For a history that cannot be read. After the last, work goes on without its files, and the notice says so.
const RESTORE_PAUSES: [Duration; 4] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(6)];

/// What is asked of the files of a new guest's container.
#[derive(Clone)]
pub struct Wanted {
    pub root: Root,
    /// For a runtime's first container: the step that it is a fork of, if any.
    pub first: Option<Option<Arc<PinnedStep>>>,
    /// How many guests have been found broken by their files in this recovery.
    pub broken: u32,
    /// Somebody asked for this container, and gets an error in place of a loss.
    pub is_strict: bool,
}

impl Wanted {
    pub fn of(root: Root) -> Self {
        Self { root, first: None, broken: 0, is_strict: false }
    }
}

/// Recovery deals with these itself, and asks again.
fn is_for_recovery(error: &Error) -> bool {
    matches!(error.code, Code::RuntimeDisconnected | Code::EngineUnavailable | Code::StoreFailed)
}

impl Supervisor {
    /// Restores what the container of `record` lacks, finishes a rewind, and lets its guest begin work unless it is the
    /// runtime's first. Also says where the files in a new root came from.
    pub(super) async fn ready_guest(
        &mut self,
        record: &Record,
        mut greeted: Greeted,
        wanted: Wanted,
    ) -> Result<(Greeted, Files)> {
        if wanted.first.is_none() {
            self.check_store_is_current(&greeted.welcome).await?;
        }
        if self.record.rewinding.is_some() && !greeted.welcome.is_waiting {
            greeted = self.end_processes(record, greeted).await?;
        }
        let is_new_first_guest = greeted.welcome.revision == 0 && greeted.welcome.life != self.record.life;
        let mut files = Files::Kept;
        if self.saver.places().is_some() && (greeted.welcome.is_waiting || is_new_first_guest) {
            files = self.restore_or_note_loss(record, &greeted, &wanted).await?;
        }
        if greeted.welcome.is_waiting && wanted.first.is_none() {
            greeted = connect::again(&self.world, record, greeted.link, Readiness::Ready).await?;
        }
        Ok((greeted, files))
    }

    async fn end_processes(&mut self, record: &Record, greeted: Greeted) -> Result<Greeted> {
        if self.pending.unstarted_ids(&greeted.welcome).len() == self.pending.len() {
            return connect::again(&self.world, record, greeted.link, Readiness::Outdated).await;
        }
        // Only a new guest can tell that an action was cut off.
        self.world.engine.kill(&record.container).await?;
        Err(connect::no_answer())
    }

    async fn restore_or_note_loss(&mut self, record: &Record, greeted: &Greeted, wanted: &Wanted) -> Result<Files> {
        let mut pauses = RESTORE_PAUSES.into_iter();
        let error = loop {
            let error = match self.restore(record, greeted, wanted).await {
                Err(error) if !is_for_recovery(&error) && !wanted.is_strict => error,
                outcome => return outcome,
            };
            // The image's own files come from a second container.
            if error.code == Code::EngineRefused {
                self.check_engine_starts().await?;
            }
            match pauses.next().filter(|_| wanted.first.is_none() && error.code != Code::HistoryDamaged) {
                Some(pause) => self.meanwhile(sleep(pause)).await,
                None => break error,
            }
        };
        tracing::warn!(%error, "going on without the history's files");
        if wanted.first.is_some() {
            return Ok(Files::Kept);
        }
        // A repeat of its request may try again.
        let unfinished = self.record.rewinding;
        self.record.keyed_rewinds.pop_if(|last| Some(last.step) == unfinished);
        let step = self.record.rewinding.take().or(self.saver.head().map(|head| head.number));
        let facts = &mut self.record.unreported_restoration;
        if let Some(step) = step {
            facts.details.push(format!(
                "Its files could not all be restored: {error}. Once that is mended, a rewind to step {step} brings them back."
            ));
        }
        facts.has_failed = true;
        // A rewind may have got half-way through the volumes.
        facts.has_workspace |= unfinished.is_some();
        self.record.unreported_losses.extend(unfinished.map(|_| Loss::ShellState));
        Ok(if wanted.root == Root::Used { Files::Kept } else { Files::FromImage })
    }

    async fn restore(&mut self, record: &Record, greeted: &Greeted, wanted: &Wanted) -> Result<Files> {
        let saver = self.saver.clone();
        let head = saver.settled_head().await;
        let access = Access::new(record, greeted);
        let session = saver.open_session(&access, Processes::Running).await?;
        let places = saver.covered_places()?;

        let engine_says_so = self.record.unreported_losses.contains(&Loss::Workspace);
        let find = |head: &Arc<PinnedStep>| saver::Loss::find(&session, places, &access, head, engine_says_so);
        let mut loss = head.as_ref().map(find).unwrap_or_default();
        // Beside the same journal, their folder is empty only because the shells were closed.
        loss.shells.take_if(|_| greeted.welcome.epoch == self.record.epoch);
        let has_lost_volumes = !loss.volumes.is_empty();
        if has_lost_volumes {
            // From here on they are no longer empty, so a later server must be told.
            self.note_workspace_lost().await;
        }
        // Filling them again may be what ends the guest, for want of memory.
        let drops_memory = std::mem::replace(&mut self.is_restoring, true) && self.is_short_of_memory;
        let is_memory_dropped = drops_memory && !std::mem::take(&mut loss.in_memory).is_empty();

        let target = match (&wanted.first, self.record.rewinding) {
            (Some(source), _) => source.clone(),
            (None, Some(number)) => Some(Arc::new(self.pin_step(|step| step.number == number).await?)),
            (None, None) => None,
        };
        let is_new_root = matches!(wanted.root, Root::New(_));
        let for_root =
            if is_new_root && target.is_none() { self.step_for_root(head.clone(), wanted.broken).await? } else { None };
        let unstarted = self.pending.unstarted_ids(&greeted.welcome);
        let is_quiet = saver.read(|unsaved| unsaved.at_risk(|id| unstarted.contains(&id)).0.is_empty())
            && head.as_ref().is_some_and(|head| head.activity.processes.is_empty());
        let has_rebooted = boot(&greeted.welcome.epoch) != boot(&self.record.epoch) && head.is_some();
        let restore = Restore {
            access,
            session,
            root: wanted.root,
            target,
            for_root,
            volumes_may_be_newer: self.is_store_behind,
            check: (has_rebooted && self.world.engine.keeps_containers()).then_some(if is_quiet {
                Manner::RepairAll
            } else {
                Manner::Repair
            }),
            is_first: wanted.first.is_some(),
            loss,
        };
        let failure = self.meanwhile(saver.restore(&restore)).await?;
        self.is_restoring = false;
        if let Some(failure) = failure.as_ref().filter(|_| wanted.is_strict) {
            return Err(Code::HistoryDamaged.because(format!("these files could not be restored: {failure}")));
        }

        let image = saver.base_image(record).await?;
        let facts = &mut self.record.unreported_restoration;
        facts.details.extend(failure.as_ref().map(|failure| format!("These files could not be restored: {failure}.")));
        facts.has_failed |= failure.is_some();
        facts.has_shells |= restore.loss.shells.is_some();
        facts.is_checked |= restore.check == Some(Manner::RepairAll);
        facts.is_memory_dropped |= is_memory_dropped;
        facts.has_workspace |= has_lost_volumes;
        let source =
            restore.target.as_ref().or(restore.for_root.as_ref()).or(head.as_ref().filter(|_| has_lost_volumes));
        facts.is_inexact |= source.is_some_and(|step| step.is_inexact);
        if let Some(omission) = source.and_then(|step| step.omission.as_ref()) {
            facts.details.push(format!("In the history, {omission}."));
        }
        if has_lost_volumes && head.as_ref().is_some_and(|head| head.image == image) {
            self.record.unreported_losses.retain(|loss| *loss != Loss::Workspace);
        }
        match (&restore.target, &wanted.first) {
            (Some(source), Some(_)) => self.first_copy = Some((restore.session.facts.clone(), source.clone())),
            (Some(target), None) => self.finish_rewind(&restore.session, target).await?,
            (None, _) if has_lost_volumes => self.save_before_going_on().await,
            (None, _) => {}
        }

        let source = restore.target.as_ref().or(restore.for_root.as_ref()).or(head.as_ref().filter(|_| !is_new_root));
        Ok(match (source, &head) {
            _ if wanted.root == Root::Used => Files::Kept,
            (Some(step), _) if step.image != image => Files::OverAnotherImage,
            (Some(step), Some(head)) if restore.target.is_none() && step.number != head.number => Files::FromSoundStep,
            (Some(_), _) => Files::FromHistory,
            (None, None) if !record.has_files_of_first_release() => Files::FromHistory,
            (None, _) => Files::FromImage,
        })
    }

    /// The head, unless its files break the guest. Should the last sound step's do so too, none.
    async fn step_for_root(&self, head: Option<Arc<PinnedStep>>, broken: u32) -> Result<Option<Arc<PinnedStep>>> {
        match head {
            _ if broken > 1 => Ok(None),
            Some(head) if head.activity.is_broken => match self.pin_step(|step| !step.activity.is_broken).await {
                Err(error) if error.code == Code::NoSuchStep => Ok(None),
                pinned => pinned.map(|step| Some(Arc::new(step))),
            },
            head => Ok(head),
        }
    }

    /// The latest of those that are wanted.
    async fn pin_step(&self, is_wanted: impl Fn(&Step) -> bool) -> Result<PinnedStep> {
        let missing = || Code::NoSuchStep.because("that step has been thinned out");
        let history = &self.world.history;
        let pinned = history.pin(self.record.history_space(), self.record.id.0, |steps| {
            steps.iter().rfind(|step| is_wanted(step)).map(|step| [step]).ok_or_else(missing)
        });
        pinned.await.map(|[step]| step)
    }

    /// The head is stored before the intent goes, so that no later restore takes the rewind back.
    async fn finish_rewind(&mut self, session: &Session, target: &PinnedStep) -> Result<()> {
        self.saver.store_copy(&session.facts, target).await?;
        self.record.rewinding = None;
        self.record.unreported_losses.retain(|loss| *loss != Loss::Workspace);
        self.record.unreported_restoration.rewound_to = Some(describe(target));
        self.save_before_going_on().await;
        Ok(())
    }

    /// Saves with every process frozen, which lasts until the session is dropped. No action starts until
    /// `is_dispatch_held` is cleared. `None` if no history covers the runtime.
    pub(super) async fn save_frozen(&mut self) -> Result<Option<Session>> {
        self.is_dispatch_held = true;
        let saver = self.saver.clone();
        if saver.places().is_none() {
            return Ok(None);
        }
        let access = saver.access().ok_or_else(connect::no_answer)?;
        self.meanwhile(saver.save(&access, Processes::Frozen)).await.map(Some)
    }

    /// Saves while work goes on, so that little is left for a frozen save to do.
    pub(super) async fn save_bulk(&mut self) {
        let saver = self.saver.clone();
        if let Some(access) = saver.access().filter(|_| !saver.read(|unsaved| unsaved.is_clean())) {
            // The frozen save meets the same error.
            let _ = self.meanwhile(saver.save(&access, Processes::Running)).await;
        }
    }

    /// Like `save_frozen`, but it fails unless the head has every file.
    pub(super) async fn save_whole(&mut self) -> Result<Option<Session>> {
        let session = self.save_frozen().await?;
        match self.saver.head().and_then(|head| head.omission.clone()) {
            Some(omission) => {
                Err(Code::Conflict.because(format!("{omission}; it would be lost, so remove it or make room")))
            }
            None => Ok(session),
        }
    }
}

/// In words for a model or a person.
fn describe(step: &Step) -> String {
    match step.marks.first().or(step.later_marks.first()) {
        Some(Mark::Action { summary, .. }) => format!("step {}, after {summary}", step.number),
        Some(Mark::Message { .. }) | None => format!("step {}", step.number),
    }
}
