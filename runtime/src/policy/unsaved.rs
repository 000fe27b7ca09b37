//! What a runtime's history lacks, and when to save it.
//!
//! A save starts as an answer leaves. Actions that follow each other more quickly than they can be saved share a step,
//! and whatever is still at work is saved every few seconds.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use lifeboat_history::{Change, Mark};
use lifeboat_protocol::{ActionId, Error};
use tokio::time::Instant;
use uuid::Uuid;

/// In a burst of actions, a save waits for a gap this long.
const BURST_GAP: Duration = Duration::from_millis(50);
/// Between saves under work that goes on. It grows with the time that a save takes, up to the second figure.
const PERIOD: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(60));
/// Such saves take at most one part in this many of the time.
const SHARE: u32 = 4;
/// After failures in a row, the wait doubles from the first figure to the second.
const RETRY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(15));
/// Marks that need no save wait this long, so that several share a commit.
const MARK_DELAY: Duration = Duration::from_millis(500);
/// In a burst of reads, only the latest have a step.
const WAITING_MARKS: usize = 16;

/// Something that may change files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Work {
    /// With no secret.
    pub summary: String,
    pub starts_processes: bool,
}

pub struct Unsaved {
    owner: Uuid,
    /// The numbers of the last change that was answered, that a save has ended for, and that is in the history.
    answered: u64,
    attempted: u64,
    saved: u64,
    /// No later than the first of those after `saved` was answered.
    behind_since: Instant,
    /// The latest of those.
    latest: VecDeque<Change>,
    under_way: BTreeMap<ActionId, Work>,
    /// Counts the starts of work, so that a save can tell whether any began beside it.
    starts: u64,
    /// For the next step.
    marks: Vec<Mark>,
    /// The same for users' messages, which hold actions up until then, with the time of the first.
    messages: Option<(Instant, Vec<Mark>)>,
    /// For the head, as nothing had changed since.
    later_marks: Vec<Mark>,
    has_processes: bool,
    needs_look: bool,
    is_saving: bool,
    is_urgent: bool,
    is_burst: bool,
    last_answer: Instant,
    /// When the last save ended, or work began after a rest.
    period_began: Instant,
    period: Duration,
    /// With the wait before the next try.
    failure: Option<(Error, Duration)>,
    omission: Option<String>,
}

/// What a save that has begun will be able to say.
#[derive(Debug, Clone)]
pub struct Begun {
    at: Instant,
    answered: u64,
    starts: u64,
    marks: usize,
    messages: usize,
    pub is_busy: bool,
}

impl Unsaved {
    pub fn new(owner: Uuid, saved: u64, latest: Vec<Change>, has_processes: bool) -> Self {
        let now = Instant::now();
        Self {
            owner,
            answered: latest.last().map_or(saved, |change| change.number),
            attempted: saved,
            saved,
            behind_since: now,
            latest: latest.into(),
            under_way: BTreeMap::new(),
            starts: 0,
            marks: Vec::new(),
            messages: None,
            later_marks: Vec::new(),
            has_processes,
            needs_look: false,
            is_saving: false,
            is_urgent: false,
            is_burst: false,
            last_answer: now,
            period_began: now,
            period: PERIOD.0,
            failure: None,
            omission: None,
        }
    }

    pub fn count(&self) -> u64 {
        self.answered - self.saved
    }

    pub fn latest_change(&self) -> u64 {
        self.answered
    }

    /// How long the oldest of them has been waiting.
    pub fn lag(&self, now: Instant) -> Duration {
        if self.count() > 0 { now - self.behind_since } else { Duration::ZERO }
    }

    /// Why some of it cannot be saved.
    pub fn reason(&self) -> Option<String> {
        self.failure.as_ref().map(|(error, _)| error.detail.clone()).or_else(|| self.omission.clone())
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// Whether a save has ended, well or not, that began after this change.
    pub fn has_tried(&self, change: u64) -> bool {
        self.attempted >= change || self.is_failing()
    }

    /// The head is known to be as the files are.
    pub fn is_clean(&self) -> bool {
        let is_at_work = !self.under_way.is_empty() || self.has_processes || self.needs_look || self.is_saving;
        self.attempted == self.answered && !is_at_work && !self.is_failing()
    }

    pub fn has_unstored_marks(&self) -> bool {
        !self.marks.is_empty() || self.messages.is_some() || !self.later_marks.is_empty()
    }

    /// Since when a user's message has been waiting for its step.
    pub fn message_waits_since(&self) -> Option<Instant> {
        self.messages.as_ref().filter(|_| !self.is_failing()).map(|(since, _)| *since)
    }

    /// What a loss of the container's files would lose, oldest first, and how much earlier work is not listed.
    pub fn at_risk(&self, is_unstarted: impl Fn(ActionId) -> bool) -> (Vec<Work>, u64) {
        let answered = self
            .latest
            .iter()
            .map(|change| Work { summary: change.summary.clone(), starts_processes: change.starts_processes });
        let started = self.under_way.iter().filter(|(id, _)| !is_unstarted(**id)).map(|(_, work)| work.clone());
        (answered.chain(started).collect(), self.count().saturating_sub(self.latest.len() as u64))
    }

    pub fn begin_work(&mut self, id: ActionId, work: Work, now: Instant) {
        if self.is_clean() {
            self.period_began = now;
        }
        self.is_burst = self.attempted < self.answered;
        self.starts += 1;
        self.marks.clear();
        self.under_way.insert(id, work);
    }

    /// `None` unless it had begun, and so may have changed something. It is to be stored with the answer.
    pub fn end_work(&mut self, id: ActionId, has_run: bool, now: Instant) -> Option<Change> {
        let work = self.under_way.remove(&id).filter(|_| has_run)?;
        Some(self.add_change(work, now))
    }

    pub fn add_change(&mut self, Work { summary, starts_processes }: Work, now: Instant) -> Change {
        if self.count() == 0 {
            self.behind_since = now;
        }
        self.answered += 1;
        self.last_answer = now;
        let change = Change { owner: self.owner, number: self.answered, summary, starts_processes };
        self.latest.push_back(change.clone());
        self.latest.drain(..self.latest.len().saturating_sub(Change::KEPT as usize));
        change
    }

    /// Asks for a step that shows the files as they are now.
    pub fn mark(&mut self, mark: Mark, now: Instant) {
        let marks = match mark {
            _ if self.is_clean() => &mut self.later_marks,
            Mark::Action { .. } => &mut self.marks,
            Mark::Message { .. } => &mut self.messages.get_or_insert((now, Vec::new())).1,
        };
        marks.push(mark);
        self.last_answer = now;
        // A save under way has counted them, so none may go then.
        if marks.len() > WAITING_MARKS && !self.is_saving {
            marks.remove(marks.iter().position(|mark| mark.action_id().is_some()).unwrap_or(0));
        }
    }

    /// Something other than an action may be changing files.
    pub fn look_soon(&mut self) {
        self.needs_look = true;
    }

    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Every process has ended, and the files may no longer be what the waiting marks stood for.
    pub fn begin_life(&mut self) {
        self.starts += 1;
        self.marks.clear();
        self.latest.iter_mut().for_each(|change| change.starts_processes = false);
        self.needs_look = true;
    }

    pub fn end_life(&mut self) {
        self.has_processes = false;
    }

    pub fn save_due(&self) -> Option<Instant> {
        let periodic = self.period_began + self.period;
        let is_wanted = self.attempted < self.answered || self.needs_look || !self.marks.is_empty();
        if let Some((_, wait)) = self.failure {
            Some(self.period_began + wait)
        } else if self.is_urgent || self.messages.is_some() {
            Some(self.last_answer)
        } else if is_wanted && (self.under_way.is_empty() || !self.marks.is_empty()) {
            Some(periodic.min(self.last_answer + if self.is_burst { BURST_GAP } else { Duration::ZERO }))
        } else {
            (is_wanted || self.has_processes || !self.under_way.is_empty()).then_some(periodic)
        }
    }

    pub fn later_marks_due(&self) -> Option<Instant> {
        let wait = if self.is_urgent { Duration::ZERO } else { MARK_DELAY };
        (!self.later_marks.is_empty()).then(|| self.last_answer + wait)
    }

    pub fn take_later_marks(&mut self) -> Vec<Mark> {
        self.is_urgent &= !self.is_clean();
        std::mem::take(&mut self.later_marks)
    }

    pub fn begin_save(&mut self, now: Instant) -> Begun {
        self.is_saving = true;
        self.is_urgent = false;
        self.needs_look = false;
        Begun {
            at: now,
            answered: self.answered,
            starts: self.starts,
            marks: self.marks.len(),
            messages: self.messages.as_ref().map_or(0, |(_, marks)| marks.len()),
            is_busy: !self.under_way.is_empty(),
        }
    }

    /// Once the files have been read: the marks that they are true to, and the last change that they hold.
    pub fn marks_of(&self, begun: &Begun, is_whole: bool) -> (Vec<Mark>, u64) {
        let actions = self.marks.iter().take(if self.starts == begun.starts { begun.marks } else { 0 });
        let messages = self.messages.iter().flat_map(|(_, marks)| marks).take(begun.messages);
        (actions.chain(messages).cloned().collect(), if is_whole { begun.answered } else { self.saved })
    }

    pub fn has_begun_work_since(&self, begun: &Begun) -> bool {
        self.starts != begun.starts
    }

    pub fn end_save(&mut self, begun: &Begun, has_processes: bool, omission: Option<String>, now: Instant) {
        if self.starts == begun.starts {
            self.marks.drain(..begun.marks.min(self.marks.len()));
        }
        if let Some((_, marks)) = &mut self.messages {
            marks.drain(..begun.messages.min(marks.len()));
        }
        self.messages.take_if(|(_, marks)| marks.is_empty());
        self.attempted = begun.answered;
        if omission.is_none() {
            self.saved = begun.answered;
            self.behind_since = begun.at;
            self.latest.retain(|change| change.number > begun.answered);
        }
        self.omission = omission;
        self.has_processes = has_processes;
        self.failure = None;
        self.is_saving = false;
        self.period_began = now;
        self.period = ((now - begun.at) * (SHARE - 1)).clamp(PERIOD.0, PERIOD.1);
        if self.is_clean() {
            self.is_urgent = false;
            self.later_marks.append(&mut self.marks);
            self.later_marks.extend(self.messages.take().into_iter().flat_map(|(_, marks)| marks));
        }
    }

    /// `None` if only the link broke, which is for recovery to deal with.
    pub fn fail_save(&mut self, error: Option<Error>, now: Instant) {
        self.is_saving = false;
        self.needs_look = true;
        self.period_began = now;
        if let Some(error) = error {
            let wait = self.failure.as_ref().map_or(RETRY.0, |(_, wait)| RETRY.1.min(*wait * 2));
            self.failure = Some((error, wait));
        }
    }

    /// For when actions no longer wait for them: a later step would not show the files as they were.
    pub fn give_up_messages(&mut self) {
        self.messages = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(number: u128) -> ActionId {
        Uuid::from_u128(number).into()
    }

    fn run(unsaved: &mut Unsaved, number: u128, now: Instant) {
        unsaved.begin_work(id(number), Work { summary: number.to_string(), starts_processes: true }, now);
        unsaved.end_work(id(number), true, now);
        unsaved.mark(Mark::Action { id: id(number), summary: String::new() }, now);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lone_action_is_saved_at_once_and_a_burst_at_its_end() {
        let now = Instant::now();
        let mut unsaved = Unsaved::new(Uuid::nil(), 0, Vec::new(), false);
        assert_eq!(unsaved.save_due(), None);
        run(&mut unsaved, 1, now);
        assert_eq!(unsaved.save_due(), Some(now));
        run(&mut unsaved, 2, now);
        assert_eq!((unsaved.save_due(), unsaved.count()), (Some(now + BURST_GAP), 2));
        run(&mut unsaved, 3, now + 2 * PERIOD.0);
        assert_eq!(unsaved.save_due(), Some(now + PERIOD.0), "a burst that never ends is still saved");
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_is_not_named_after_an_action_if_the_next_began_while_it_was_read() {
        let now = Instant::now();
        let mut unsaved = Unsaved::new(Uuid::nil(), 0, Vec::new(), false);
        run(&mut unsaved, 1, now);
        let begun = unsaved.begin_save(now);
        assert_eq!(unsaved.marks_of(&begun, true).0[0].action_id(), Some(id(1)));
        run(&mut unsaved, 2, now);
        assert_eq!(unsaved.marks_of(&begun, true), (Vec::new(), 1));
        unsaved.end_save(&begun, false, None, now);
        let (at_risk, unlisted) = unsaved.at_risk(|_| false);
        assert_eq!((at_risk.len(), at_risk[0].summary.as_str(), unlisted), (1, "2", 0));
    }
}
