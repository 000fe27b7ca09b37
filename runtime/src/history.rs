//! A runtime's file history, as its callers see it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_history::{Mark, PinnedStep, Scope, Step, StoredFile};
use lifeboat_protocol::{
    ActionId, Code, Error, Result,
    api::{FileChange, Rewound},
    state::RuntimeStatus,
};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use crate::{Runtime, policy::unsaved::Unsaved, saver::FromImage, supervisor::Request};

/// For the step of an action that has only just been answered.
const SETTLE_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub struct HistoryStatus {
    pub unsaved_actions: u64,
    pub unsaved_reason: Option<String>,
    pub lag: Duration,
    pub bytes: u64,
}

/// Names a step.
#[derive(Debug, Clone, Copy)]
pub enum Moment {
    Step(u64),
    /// The time is that of its acceptance, by which the nearest step is found if it has none.
    After(ActionId, Timestamp),
    Latest,
}

/// Which changes are asked for.
#[derive(Debug, Clone, Copy)]
pub enum Span {
    /// Those that led to it from the step before.
    Of(Moment),
    Between(Moment, Moment),
    /// From the oldest step that is kept.
    All,
}

/// Says `why` there is none, and names the first step from that time on.
pub fn no_such_step(steps: &[Step], time: Timestamp, why: &str) -> Error {
    let nearest = steps.iter().find(|step| step.at >= time).or(steps.last());
    let action = nearest.and_then(|step| step.all_marks().find_map(Mark::action_id));
    Code::NoSuchStep.because(match (nearest, action) {
        (Some(step), Some(action)) => format!("{why}; the nearest is step {}, after action {action}", step.number),
        (Some(step), None) => format!("{why}; the nearest is step {}", step.number),
        (None, _) => format!("{why}, and the runtime has no steps yet"),
    })
}

impl Moment {
    fn position(self, steps: &[Step]) -> Result<usize> {
        match self {
            Self::Latest => {
                steps.len().checked_sub(1).ok_or_else(|| no_such_step(steps, Timestamp::MAX, "nothing is saved"))
            }
            Self::Step(number) => steps.binary_search_by_key(&number, |step| step.number).map_err(|at| {
                no_such_step(
                    steps,
                    steps.get(at).map_or(Timestamp::MAX, |step| step.at),
                    &format!("there is no step {number}"),
                )
            }),
            Self::After(action, accepted) => steps.iter().position(|step| step.follows(action)).ok_or_else(|| {
                no_such_step(
                    steps,
                    accepted,
                    &format!("the step after action {action} was merged with a later one, or thinned out"),
                )
            }),
        }
    }
}

impl Span {
    fn ends(self, steps: &[Step]) -> Result<[&Step; 2]> {
        let ends = match self {
            Self::All => [0, Moment::Latest.position(steps)?],
            Self::Between(from, to) => [from.position(steps)?, to.position(steps)?],
            Self::Of(moment) => {
                let at = moment.position(steps)?;
                let step = &steps[at];
                let is_later = |action| step.later_marks.iter().any(|mark| mark.action_id() == Some(action));
                match moment {
                    Moment::After(action, _) if is_later(action) => [at, at],
                    _ if at > 0 && !steps[at - 1].is_spared => [at - 1, at],
                    _ if step.number == 1 && step.marks.is_empty() => [at, at],
                    _ => return Err(no_such_step(steps, step.at, "the history has no step before that one")),
                }
            }
        };
        Ok(ends.map(|at| &steps[at]))
    }
}

impl Runtime {
    pub fn history_status(&self) -> HistoryStatus {
        let bytes = self.saver.head().map_or(0, |head| head.bytes);
        self.saver.read(|unsaved| HistoryStatus {
            unsaved_actions: unsaved.count(),
            unsaved_reason: unsaved.reason(),
            lag: unsaved.lag(Instant::now()),
            bytes,
        })
    }

    /// False if nothing can be rewound or forked.
    pub fn has_history(&self) -> bool {
        self.saver.places().is_some()
    }

    /// Has the files as they are now saved as a step, before any further action starts.
    pub fn mark_message(&self, seq: u64, at: Timestamp) {
        if self.saver.world.history.settings.enabled {
            self.saver.update(|unsaved| unsaved.mark(Mark::Message { seq, at }, Instant::now()));
        }
    }

    async fn settle_history(&self) -> Result<()> {
        self.saver.covered_places()?;
        let _ = self.deleted.run_until_cancelled(timeout(SETTLE_WAIT, self.saver.settle())).await;
        self.check_exists()
    }

    /// Waits for a save of all that has been answered, unless the history is off, failing or very slow. False if the
    /// container was lost first.
    pub async fn await_save(&self) -> bool {
        let generation = self.record().generation;
        let change = self.saver.read(Unsaved::latest_change);
        let saved = async {
            loop {
                let ended = self.saver.ended.notified();
                if !self.saver.world.history.settings.enabled || self.saver.read(|unsaved| unsaved.has_tried(change)) {
                    return;
                }
                self.saver.update(Unsaved::hurry);
                ended.await;
            }
        };
        let _ = self.deleted.run_until_cancelled(timeout(SETTLE_WAIT, saved)).await;
        self.record().generation == generation
    }

    /// Oldest first. It waits for those of the actions that have been answered.
    pub async fn steps(&self) -> Result<Vec<Step>> {
        self.settle_history().await?;
        self.saver.world.history.steps(self.record().history_space(), self.id.0).await
    }

    pub async fn pin_step(&self, moment: Moment) -> Result<PinnedStep> {
        self.pin_span(Span::Between(moment, moment)).await.map(|[step, _]| step)
    }

    pub async fn pin_span(&self, span: Span) -> Result<[PinnedStep; 2]> {
        self.settle_history().await?;
        self.saver.world.history.pin(self.record().history_space(), self.id.0, |steps| span.ends(steps)).await
    }

    /// Saves every file as it is at one instant. A runtime that was saved at its stop is not woken.
    pub async fn save_now(&self) -> Result<Arc<PinnedStep>> {
        self.saver.covered_places()?;
        let is_saved = self.saver.read(|unsaved| Unsaved::is_clean(unsaved) && unsaved.count() == 0);
        match self.saver.head().filter(|head| head.omission.is_none()) {
            Some(head) if is_saved && self.record().status == RuntimeStatus::Stopped => Ok(head),
            _ => self.ask(Request::Save).await,
        }
    }

    /// The folder that the history's paths start at, with no final `/`.
    fn history_root(&self) -> Result<&str> {
        Ok(self.saver.covered_places()?.files.trim_end_matches('/'))
    }

    pub async fn changes(&self, span: Span, skip: usize, most: usize) -> Result<Vec<FileChange>> {
        let [old, new] = self.pin_span(span).await?;
        let mut changes = self.saver.world.history.changes(&old, &new, skip, most).await?;
        let root = self.history_root()?;
        changes.iter_mut().for_each(|change| change.path.insert_str(0, root));
        Ok(changes)
    }

    /// An absolute path, as the history names it.
    fn in_history<'a>(&self, path: &'a str) -> Result<&'a str> {
        let root = self.history_root()?;
        let outside = || Code::InvalidRequest.because(format!("path: the history covers only {root}"));
        if path == "/" { Ok("") } else { path.strip_prefix(root).ok_or_else(outside) }
    }

    fn originals(&self, step: &PinnedStep) -> FromImage {
        FromImage::new(&self.saver.world, self.record(), &step.image)
    }

    /// The scope's folder is absolute, here and below. The first step may be of a runtime that this is a fork of.
    pub async fn patch(&self, steps: &[PinnedStep; 2], scope: Scope<'_>) -> Result<String> {
        let scope = Scope { folder: self.in_history(scope.folder)?, ..scope };
        let [mut old, mut new] = steps.each_ref().map(|step| self.originals(step));
        self.saver.world.history.patch(steps, scope, [&mut old, &mut new]).await
    }

    pub async fn changes_in(
        &self,
        steps: &[PinnedStep; 2],
        scope: Scope<'_>,
        most: usize,
    ) -> Result<(Vec<FileChange>, Vec<String>)> {
        let scope = Scope { folder: self.in_history(scope.folder)?, ..scope };
        self.saver.world.history.changes_in(steps, scope, &mut self.originals(&steps[1]), most).await
    }

    pub async fn stored_file(&self, step: &PinnedStep, path: &str, most_bytes: u64) -> Result<StoredFile> {
        self.saver.world.history.file(step, self.in_history(path)?, &mut self.originals(step), most_bytes).await
    }

    /// Ends every process, and makes every file what it was at that step. Later steps stay.
    /// One whose `key` has begun a rewind before only gets that one's answer.
    pub async fn rewind(&self, moment: Moment, key: Option<Uuid>) -> Result<Rewound> {
        let step = Arc::new(self.pin_step(moment).await?);
        self.ask(|reply| Request::Rewind(step, key, reply)).await
    }
}
