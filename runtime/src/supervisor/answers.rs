//! An action's way out of the supervisor: into the history's account, perhaps a wait for its save, and to its caller.

use std::{path::Path, time::Duration};

use lifeboat_history::{Change, Mark};
use lifeboat_protocol::{Observation, Remark};
use tokio::time::Instant;

use super::{Supervisor, inbox::Waiter};
use crate::{
    Submission,
    policy::{pending::Settled, unsaved::Unsaved},
};

/// The longest that an answer, or the action after a user's message, waits for a save.
const SAVE_WAIT: Duration = Duration::from_secs(60);

/// The same in a runtime that is as Docker's. A harness counts the wait against its agent's time.
const BRIEF_SAVE_WAIT: Duration = Duration::from_secs(1);

/// An outcome that waits until its changes are saved.
pub struct HeldAnswer {
    waiter: Waiter,
    observation: Observation,
    change: Change,
    since: Instant,
}

impl Supervisor {
    /// How long its answer may wait for its save. A conversation's folder that no volume holds must be as safe as if one
    /// did, and a runtime that is as Docker's has no volume at all.
    pub(super) fn save_wait(&self, submission: &Submission) -> Option<Duration> {
        self.saver.places().filter(|places| places.is_container)?;
        let layout = &self.record.layout;
        let folder = Path::new(&layout.working_dir).join(submission.working_dir.as_deref().unwrap_or_default());
        let is_kept = layout.kept_paths.iter().any(|kept| folder.starts_with(kept))
            && folder.components().all(|part| part != std::path::Component::ParentDir);
        if submission.scope.is_some() && !is_kept {
            return Some(SAVE_WAIT);
        }
        self.record.spec.as_docker.then_some(BRIEF_SAVE_WAIT)
    }

    pub(super) fn deliver(&mut self, (waiter, observation): Settled<Waiter>) {
        let id = observation.action_id;
        self.large_actions.forget(id);
        let now = Instant::now();
        // The link may have broken just behind the outcome, and then the answer must bring the notice.
        let is_held = waiter.save_wait.is_some() && self.link.is_some() && self.world.history.settings.enabled;
        let change = self.saver.update(|unsaved| {
            let change = unsaved.end_work(id, observation.attempts > 0, now);
            if change.is_some() || !waiter.unseen {
                unsaved.mark(Mark::Action { id, summary: waiter.summary.clone() }, now);
            }
            if is_held && change.is_some() {
                unsaved.hurry();
            }
            change
        });
        match change.flatten() {
            Some(change) if is_held => {
                self.held_answers.push_back(HeldAnswer { waiter, observation, change, since: now })
            }
            change => self.answer(waiter, observation, change, None),
        }
    }

    /// Without a link they wait on, since the notice of the recovery belongs in them.
    pub(super) fn release_saved_answers(&mut self) {
        let can_save = self.saver.is_at_work();
        while self.link.is_some()
            && let Some(held) = self.held_answers.front()
        {
            let has_tried = self.saver.read(|unsaved| unsaved.has_tried(held.change.number));
            let may_wait = held.waiter.save_wait.is_some_and(|wait| held.since.elapsed() < wait);
            if !has_tried && may_wait && (can_save || self.fallback_for.is_none()) {
                return;
            }
            self.release_first_answer((!has_tried).then(|| "saving them is taking long".to_owned()));
        }
    }

    pub(super) fn release_first_answer(&mut self, why_unsaved: Option<String>) {
        if let Some(HeldAnswer { waiter, observation, change, .. }) = self.held_answers.pop_front() {
            self.answer(waiter, observation, Some(change), why_unsaved);
        }
    }

    /// Whether the next action must wait for the step before a user's message.
    pub(super) fn awaits_message_step(&self) -> bool {
        let since = self.saver.read(Unsaved::message_waits_since);
        since.is_some_and(|since| since.elapsed() < SAVE_WAIT && self.saver.is_at_work())
    }

    fn answer(
        &mut self,
        waiter: Waiter,
        mut observation: Observation,
        change: Option<Change>,
        why_unsaved: Option<String>,
    ) {
        let notices = &mut self.record.notices;
        observation.recoveries = match waiter.unseen {
            true => notices.during(waiter.notices_before),
            false => notices.tell(observation.action_id, waiter.scope, waiter.joined, waiter.notices_before),
        };
        if let Some(reason) = self.saver.read(Unsaved::reason).or(why_unsaved).filter(|_| change.is_some()) {
            observation.remark(Remark::Unsaved { reason });
        }
        self.note_use();
        let _ = waiter.reply.send((observation, change));
    }
}
