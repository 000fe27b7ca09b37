//! The actions that a runtime has accepted, from then until their outcomes are stored.
//!
//!   Queued -> Sent -> Settled -> (acknowledged, and forgotten)
//!
//! An action is settled exactly once. It goes back from `Sent` to `Queued` only if the journal proves that it never
//! started, or if it may be replayed, and then its outcome counts the further attempt.

use std::collections::HashSet;

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Scope, Status,
    action::Replay,
    message::{Start, Welcome},
};

use super::ladder::Rules;

/// `T` is whatever the caller needs to deliver an outcome.
pub struct Pending<T> {
    /// In the order of acceptance.
    entries: Vec<Entry<T>>,
    /// Settled, but perhaps not stored yet, so the journal must keep them.
    settled: HashSet<ActionId>,
    replay: Replay,
    max_replays: u32,
}

struct Entry<T> {
    start: Start,
    /// The journal's epoch at the time that it was, or may have been, sent.
    sent_in: Option<String>,
    cancelled: bool,
    waiter: T,
}

/// Actions in one lane run one at a time, in order.
#[derive(PartialEq, Eq, Hash)]
enum Lane<'a> {
    Shell(Scope, &'a str),
    Python(Scope),
    /// An edit reads, changes and replaces a file, so two at once could lose one.
    FileChanges,
}

pub type Settled<T> = (T, Observation);

impl<T> Entry<T> {
    fn lane(&self) -> Option<Lane<'_>> {
        let Start { scope, action, .. } = &self.start;
        match action {
            Action::Run(_) => action.shell().map(|name| Lane::Shell(*scope, name)),
            Action::Python(_) => Some(Lane::Python(*scope)),
            Action::Write(_) | Action::Edit(_) | Action::Insert(_) | Action::Undo(_) => Some(Lane::FileChanges),
            _ => None,
        }
    }

    /// False for an action that needs something which lives in the first guest's memory.
    fn suits_fallback(&self) -> bool {
        matches!(
            self.start.action,
            Action::Run(_) | Action::Exec(_) | Action::Read(_) | Action::List(_) | Action::Glob(_) | Action::Grep(_)
        ) || self.lane() == Some(Lane::FileChanges)
    }

    fn interrupted(&self, error: Error) -> Observation {
        let attempts = self.start.attempt - u32::from(self.sent_in.is_none());
        Observation { attempts, error: Some(error.into()), ..Observation::new(self.start.id, Status::Interrupted) }
    }
}

impl<T> Pending<T> {
    pub fn new(rules: &Rules) -> Self {
        Self { entries: Vec::new(), settled: HashSet::new(), replay: rules.replay, max_replays: rules.max_attempts }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains(&self, id: ActionId) -> bool {
        self.position(id).is_some()
    }

    /// `sent_in` is for an action that an earlier server accepted, and so may have sent.
    pub fn accept(&mut self, start: Start, sent_in: Option<String>, waiter: T) {
        self.entries.push(Entry { start, sent_in, cancelled: false, waiter });
    }

    pub fn under_way(&self) -> Vec<(Scope, ActionId)> {
        self.heads().map(|(_, entry)| (entry.start.scope, entry.start.id)).collect()
    }

    /// Marks as sent, and returns, the queued actions whose turn it is and that `only` admits.
    pub fn dispatch(&mut self, epoch: &str, only: impl Fn(ActionId) -> bool) -> Vec<Start> {
        let due = self.heads().filter(|(_, entry)| entry.sent_in.is_none() && only(entry.start.id));
        let due: Vec<usize> = due.map(|(at, _)| at).collect();
        let send = |at: usize| {
            self.entries[at].sent_in = Some(epoch.to_owned());
            self.entries[at].start.clone()
        };
        due.into_iter().map(send).collect()
    }

    /// The actions that a fallback guest, which sent `welcome`, could run.
    pub fn unstarted(&self, welcome: &Welcome) -> Vec<ActionId> {
        let unstarted = |entry: &&Entry<T>| {
            entry.sent_in.as_ref().is_none_or(|epoch| *epoch == welcome.epoch)
                && !welcome.claimed.contains(&entry.start.id)
                && !entry.cancelled
                && entry.suits_fallback()
        };
        self.heads().map(|(_, entry)| entry).filter(unstarted).map(|entry| entry.start.id).collect()
    }

    /// Compares what was sent with what a newly linked guest's journal holds. A claimed action is left to `finish`.
    pub fn reconcile(&mut self, welcome: &Welcome) -> Vec<Settled<T>> {
        let mut settled = Vec::new();
        let unclaimed = self.entries.iter().filter(|entry| !welcome.claimed.contains(&entry.start.id));
        let unclaimed: Vec<ActionId> = unclaimed.map(|entry| entry.start.id).collect();
        for id in unclaimed {
            let Some(at) = self.position(id) else { continue };
            let entry = &mut self.entries[at];
            if entry.sent_in.take_if(|epoch| *epoch == welcome.epoch).is_some() && entry.cancelled {
                settled.extend(self.cancel(id));
            } else if entry.sent_in.is_some() {
                let doubt = "the sandbox's journal was lost, so the action may or may not have run; check its effects \
                             before running it again";
                let observation = entry.interrupted(Code::CutOff.because(doubt));
                settled.extend(self.finish(observation));
            }
        }
        settled
    }

    /// Takes a guest's outcome. `None` if the action is to be replayed, or is not waiting for an outcome.
    pub fn finish(&mut self, observation: Observation) -> Option<Settled<T>> {
        let at = self.position(observation.action_id).filter(|&at| self.entries[at].sent_in.is_some())?;
        let entry = &mut self.entries[at];
        let cut_off = observation.error.as_ref().is_some_and(|error| error.code == Code::CutOff);
        let replayable = match entry.start.action.replay().unwrap_or(self.replay) {
            Replay::Always => entry.start.action.shell().is_none() || matches!(entry.start.action, Action::Run(_)),
            Replay::Safe => entry.start.action.only_reads(),
            Replay::Never => false,
        };
        if cut_off && replayable && !entry.cancelled && observation.attempts <= self.max_replays {
            entry.start.attempt = observation.attempts + 1;
            entry.sent_in = None;
            return None;
        }
        Some(self.settle(at, observation))
    }

    /// Settles a queued action. One that was sent is only marked, for the guest to stop.
    pub fn cancel(&mut self, id: ActionId) -> Option<Settled<T>> {
        let at = self.position(id)?;
        let entry = &mut self.entries[at];
        entry.cancelled = true;
        let observation = entry.interrupted(Code::Cancelled.because("cancelled before it started"));
        entry.sent_in.is_none().then(|| self.settle(at, observation))
    }

    /// The actions that a guest has yet to stop.
    pub fn cancelled(&self) -> impl Iterator<Item = ActionId> {
        self.entries.iter().filter(|entry| entry.cancelled).map(|entry| entry.start.id)
    }

    /// Settles every action with `error`.
    pub fn abandon(&mut self, error: &Error) -> Vec<Settled<T>> {
        let mut settled = Vec::new();
        while let Some(first) = self.entries.first() {
            settled.push(self.settle(0, first.interrupted(error.clone())));
        }
        settled
    }

    pub fn acknowledge(&mut self, id: ActionId) {
        self.settled.remove(&id);
    }

    /// True if the journal's entry for `id` is of no more use.
    pub fn may_forget(&self, id: ActionId) -> bool {
        !self.contains(id) && !self.settled.contains(&id)
    }

    fn settle(&mut self, at: usize, observation: Observation) -> Settled<T> {
        self.settled.insert(observation.action_id);
        (self.entries.remove(at).waiter, observation)
    }

    fn position(&self, id: ActionId) -> Option<usize> {
        self.entries.iter().position(|entry| entry.start.id == id)
    }

    /// The entries that wait behind no other.
    fn heads(&self) -> impl Iterator<Item = (usize, &Entry<T>)> {
        let mut taken = HashSet::new();
        self.entries.iter().enumerate().filter(move |(_, entry)| entry.lane().is_none_or(|lane| taken.insert(lane)))
    }
}
