//! The actions that a runtime has accepted, from then until their outcomes are stored.
//!
//!   Queued -> Sent -> Settled -> (acknowledged, and forgotten)
//!
//! An action is settled exactly once. It goes back from `Sent` to `Queued` only if the journal proves that it never
//! started, or if it may be replayed, and then its outcome counts the further attempt.
//!
//! A store that has gone back in time shows actions as unfinished that the journal has long acknowledged. The guest
//! refuses those by its log of claims, so an inherited action is sent only if that log reaches back far enough.

use std::collections::HashSet;

use lifeboat_protocol::{
    Action, ActionId, Code, Error, Observation, Remark, Scope, Status,
    action::Replay,
    message::{Start, Welcome},
    nature::{self, Effect},
};

use super::{folders::LastFolders, ladder::Rules};

/// The journal as the server knew it when it accepted an action. Any claim of that action comes later.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JournalMark {
    pub epoch: String,
    /// At most `ClaimLog::count`; `None` if the guest kept no such log.
    pub claims: Option<u64>,
}

/// What is known of an action's starts under earlier servers.
#[derive(Debug, Clone, PartialEq, Eq)]
enum EarlierStarts {
    Counted,
    /// No journal has been heard yet.
    Unchecked(JournalMark),
    /// The journal of this epoch knows, and says so with the outcome.
    InJournal(String),
    Unknown,
}

/// `T` is whatever the caller needs to deliver an outcome.
pub struct Pending<T> {
    /// In the order of acceptance.
    entries: Vec<Entry<T>>,
    /// Settled, but perhaps not stored yet, so the journal must keep them.
    settled: HashSet<ActionId>,
    /// Those that were settled as never started before any journal had been heard. `None` once one has.
    settled_unheard: Option<HashSet<ActionId>>,
    replay: Replay,
    max_replays: u32,
    folders: LastFolders,
}

struct Entry<T> {
    start: Start,
    /// The journal's epoch at the time that it was, or may have been, sent.
    sent_in: Option<String>,
    earlier_starts: EarlierStarts,
    /// The last attempt that was sent to a journal which has since lost claims, and so may know only of earlier ones.
    unrecorded_attempt: u32,
    cancelled: bool,
    /// It was queued behind a command that did not get to the folder that it was to leave the shell in.
    is_misplaced: bool,
    waiter: T,
}

/// Actions in one lane run one at a time, in order.
#[derive(PartialEq, Eq, Hash)]
enum Lane<'a> {
    Shell(Scope, &'a str),
    Python(Scope, &'a str),
    FileChanges,
}

pub type Settled<T> = (T, Observation);

impl<T> Entry<T> {
    fn lane(&self) -> Option<Lane<'_>> {
        let Start { scope, action, .. } = &self.start;
        match action.nature().lane {
            nature::Lane::Free => None,
            nature::Lane::Shell => action.shell().map(|name| Lane::Shell(*scope, name)),
            nature::Lane::Python => action.interpreter().map(|name| Lane::Python(*scope, name)),
            nature::Lane::FileChanges => Some(Lane::FileChanges),
        }
    }

    /// Whether its current attempt may have started.
    fn may_have_started(&self) -> bool {
        self.sent_in.is_some() || matches!(self.earlier_starts, EarlierStarts::InJournal(_))
    }

    fn is_replayable(&self, default: Replay) -> bool {
        let action = &self.start.action;
        match action.replay().unwrap_or(default) {
            Replay::Always => action.nature().effect != Effect::Steers,
            Replay::Safe => action.nature().is_safe_to_repeat(),
            Replay::Never => false,
        }
    }

    /// What the journal that sent `welcome` adds to `earlier_starts`.
    fn earlier_starts_by(&self, welcome: &Welcome, waits_behind_claim: bool) -> EarlierStarts {
        let id = self.start.id;
        let mark = match &self.earlier_starts {
            EarlierStarts::Unchecked(mark) if mark.epoch == welcome.epoch => mark,
            EarlierStarts::Unchecked(_) => return EarlierStarts::Unknown,
            EarlierStarts::InJournal(epoch) if *epoch != welcome.epoch => return EarlierStarts::Unknown,
            settled => return settled.clone(),
        };
        let in_journal = EarlierStarts::InJournal(mark.epoch.clone());
        if welcome.claimed.contains(&id) {
            return in_journal;
        }
        match welcome.claim_log.as_ref().zip(mark.claims).filter(|(log, claims)| log.oldest <= *claims) {
            Some((log, claims)) => {
                let later = log.since(claims);
                let all_shown = later.len() as u64 == log.count.saturating_sub(claims);
                if all_shown && later.iter().all(|(_, other)| *other != id) {
                    EarlierStarts::Counted
                } else {
                    in_journal
                }
            }
            // Its turn comes only once the action before it has an outcome, and that is acknowledged at once.
            None if waits_behind_claim => EarlierStarts::Counted,
            None => EarlierStarts::Unknown,
        }
    }

    /// Whether it can be sent to the guest that sent `welcome` with no risk of a second start.
    fn is_safe_to_send(&self, welcome: &Welcome, earlier_starts: &EarlierStarts) -> bool {
        let became_unknown = *earlier_starts == EarlierStarts::Unknown && self.earlier_starts != EarlierStarts::Unknown;
        !became_unknown && self.sent_in.as_ref().is_none_or(|epoch| *epoch == welcome.epoch)
    }

    fn interrupted(&self, error: Error) -> Observation {
        let attempts = self.start.attempt - u32::from(!self.may_have_started());
        Observation { attempts, error: Some(error.into()), ..Observation::new(self.start.id, Status::Interrupted) }
    }
}

fn may_change_folder(action: &Action) -> bool {
    let Action::Run(run) = action else { return false };
    run.command.split(|letter: char| !letter.is_alphanumeric()).any(|word| matches!(word, "cd" | "pushd" | "popd"))
}

impl<T> Pending<T> {
    pub fn new(rules: &Rules) -> Self {
        Self {
            entries: Vec::new(),
            settled: HashSet::new(),
            settled_unheard: Some(HashSet::new()),
            replay: rules.replay,
            max_replays: rules.max_attempts,
            folders: LastFolders::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_sent(&self) -> bool {
        self.entries.iter().any(|entry| entry.sent_in.is_some())
    }

    pub fn waiter(&self, id: ActionId) -> Option<&T> {
        self.position(id).map(|at| &self.entries[at].waiter)
    }

    /// The actions that the journal which sent `welcome` proves never to have started.
    pub fn unstarted_ids(&self, welcome: &Welcome) -> Vec<ActionId> {
        let is_unstarted = |entry: &&Entry<T>| {
            let earlier_starts = entry.earlier_starts_by(welcome, false);
            earlier_starts == EarlierStarts::Counted
                && entry.is_safe_to_send(welcome, &earlier_starts)
                && entry.start.attempt == 1
                && !welcome.claimed.contains(&entry.start.id)
        };
        self.entries.iter().filter(is_unstarted).map(|entry| entry.start.id).collect()
    }

    pub fn contains(&self, id: ActionId) -> bool {
        self.position(id).is_some()
    }

    /// `inherited` is for an action that an earlier server accepted, and so may have sent.
    pub fn accept(&mut self, start: Start, inherited: Option<JournalMark>, waiter: T) {
        let sent_in = inherited.as_ref().map(|mark| mark.epoch.clone());
        let earlier_starts = inherited.map_or(EarlierStarts::Counted, EarlierStarts::Unchecked);
        self.entries.push(Entry {
            start,
            sent_in,
            earlier_starts,
            unrecorded_attempt: 0,
            cancelled: false,
            is_misplaced: false,
            waiter,
        });
    }

    pub fn under_way(&self) -> Vec<(Scope, ActionId)> {
        self.heads().map(|(_, entry)| (entry.start.scope, entry.start.id)).collect()
    }

    /// Marks as sent, and returns, the queued actions whose turn it is and that `only` admits.
    pub fn dispatch(&mut self, epoch: &str, mut only: impl FnMut(ActionId) -> bool) -> Vec<Start> {
        let due = self.heads().filter(|(_, entry)| entry.sent_in.is_none() && only(entry.start.id));
        let due: Vec<usize> = due.map(|(at, _)| at).collect();
        let send = |at: usize| {
            self.entries[at].sent_in = Some(epoch.to_owned());
            self.folders.fill_in(&mut self.entries[at].start);
            self.entries[at].start.clone()
        };
        due.into_iter().map(send).collect()
    }

    /// The actions that a fallback guest, which sent `welcome`, could run.
    pub fn unstarted(&self, welcome: &Welcome) -> Vec<ActionId> {
        let unstarted = |entry: &&Entry<T>| {
            entry.is_safe_to_send(welcome, &entry.earlier_starts_by(welcome, false))
                && !welcome.claimed.contains(&entry.start.id)
                && !entry.cancelled
                && entry.start.action.nature().suits_fallback_guest()
        };
        self.heads().map(|(_, entry)| entry).filter(unstarted).map(|entry| entry.start.id).collect()
    }

    /// Compares what was sent with what a newly linked guest's journal holds. A claimed action is left to `finish`.
    ///
    /// A hung guest may yet start what it was sent. So beside one, only the actions that the fallback is for count as
    /// unsent again: its claims keep the other guest from starting those.
    pub fn reconcile(&mut self, welcome: &Welcome, fallback_for: Option<&[ActionId]>) -> Vec<Settled<T>> {
        self.settled_unheard = None;
        let is_claimed = |entry: &Entry<T>| welcome.claimed.contains(&entry.start.id);
        let mut claimed_lanes = HashSet::new();
        let mut findings = Vec::new();
        for entry in &self.entries {
            let waits_behind_claim = entry.lane().is_some_and(|lane| claimed_lanes.contains(&lane));
            findings.push((entry.start.id, entry.earlier_starts_by(welcome, waits_behind_claim)));
            claimed_lanes.extend(entry.lane().filter(|_| is_claimed(entry)));
        }

        let mut settled = Vec::new();
        for (id, earlier_starts) in findings {
            let Some(at) = self.position(id) else { continue };
            let entry = &mut self.entries[at];
            let is_safe_to_send = entry.is_safe_to_send(welcome, &earlier_starts);
            entry.earlier_starts = earlier_starts;
            if is_claimed(entry) {
                if !is_safe_to_send {
                    entry.unrecorded_attempt = entry.start.attempt;
                }
                entry.sent_in.get_or_insert_with(|| welcome.epoch.clone());
            } else if is_safe_to_send {
                if fallback_for.is_some_and(|ids| !ids.contains(&id)) {
                    continue;
                }
                entry.sent_in = None;
                if entry.cancelled {
                    settled.extend(self.cancel(id));
                }
            } else {
                entry.sent_in = Some(welcome.epoch.clone());
                let doubt = "the sandbox's journal cannot tell whether the action ran, so it may or may not have; \
                             check its effects before running it again";
                let observation = entry.interrupted(Code::CutOff.because(doubt));
                settled.extend(self.finish(observation));
            }
        }
        settled
    }

    /// Takes a guest's outcome. `None` if the action is to be replayed, or is not waiting for an outcome.
    ///
    /// A first attempt that is still queued takes it too: its request was repeated after the store had lost it.
    pub fn finish(&mut self, mut observation: Observation) -> Option<Settled<T>> {
        let at = self.position(observation.action_id)?;
        let entry = &mut self.entries[at];
        if entry.sent_in.is_none() && entry.start.attempt > 1 {
            return None;
        }
        if matches!(entry.earlier_starts, EarlierStarts::InJournal(_)) {
            entry.earlier_starts = EarlierStarts::Counted;
        }
        observation.attempts = observation.attempts.max(entry.unrecorded_attempt);
        let cut_off = observation.error.as_ref().is_some_and(|error| error.code == Code::CutOff);
        let replayable = entry.is_replayable(self.replay);
        if cut_off && replayable && !entry.cancelled && observation.attempts <= self.max_replays {
            entry.start.attempt = observation.attempts + 1;
            entry.sent_in = None;
            return None;
        }
        let has_lost_folder = observation.error.as_ref().is_some_and(|error| error.code == Code::FolderLost);
        if has_lost_folder || (cut_off && may_change_folder(&entry.start.action)) {
            let lane = self.entries[at].lane();
            let behind: Vec<_> = (at + 1..self.entries.len())
                .filter(|later| lane.is_some() && self.entries[*later].lane() == lane)
                .collect();
            behind.into_iter().for_each(|later| self.entries[later].is_misplaced = true);
        }
        Some(self.settle(at, observation))
    }

    /// Settles the commands that would run in another folder than they were meant for.
    pub fn withhold_misplaced(&mut self) -> Vec<Settled<T>> {
        let is_withheld = |entry: &Entry<T>| {
            entry.is_misplaced
                && !entry.may_have_started()
                && matches!(entry.start.action, Action::Run(_) | Action::Python(_))
        };
        let why = "this was not run: it was queued behind a command that a failure kept from reaching its folder";
        let mut settled = Vec::new();
        while let Some(at) = self.entries.iter().position(is_withheld) {
            let refusal = Observation::failed(self.entries[at].start.id, Code::FolderLost.because(why));
            settled.push(self.settle(at, Observation { attempts: 0, ..refusal }));
        }
        settled
    }

    /// Whether it was accepted by this server, and has not been sent.
    pub fn is_new(&self, id: ActionId) -> bool {
        let is_unsent = |at: usize| !self.entries[at].may_have_started() && self.entries[at].start.attempt == 1;
        self.position(id).is_some_and(is_unsent) || self.settled_unheard.as_ref().is_some_and(|ids| ids.contains(&id))
    }

    /// Settles a queued action. One that was sent is only marked, for the guest to stop.
    pub fn cancel(&mut self, id: ActionId) -> Option<Settled<T>> {
        let at = self.position(id)?;
        let entry = &mut self.entries[at];
        entry.cancelled = true;
        let words = match entry.may_have_started() {
            true => "cancelled, but an earlier server may have started it; check its effects",
            false => "cancelled before it started",
        };
        let observation = entry.interrupted(Code::Cancelled.because(words));
        entry.sent_in.is_none().then(|| self.settle(at, observation))
    }

    /// Settles the chosen ones among the queued actions that change something and have not been started.
    pub fn withhold_changes(&mut self, chosen: impl Fn(&T) -> bool, why: impl Fn() -> Error) -> Vec<Settled<T>> {
        let is_withheld = |entry: &Entry<T>| {
            let is_new = !entry.may_have_started() && entry.start.attempt == 1;
            is_new && !entry.start.action.nature().is_safe_to_repeat() && chosen(&entry.waiter)
        };
        let mut settled = Vec::new();
        while let Some(at) = self.entries.iter().position(is_withheld) {
            settled.push(self.settle(at, self.entries[at].interrupted(why())));
        }
        settled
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

    fn settle(&mut self, at: usize, mut observation: Observation) -> Settled<T> {
        let entry = self.entries.remove(at);
        if entry.earlier_starts != EarlierStarts::Counted && entry.is_replayable(self.replay) {
            observation.remark(Remark::StartsUncounted);
        }
        if let Some(ids) = self.settled_unheard.as_mut().filter(|_| observation.attempts == 0) {
            ids.insert(observation.action_id);
        }
        self.folders.learn(&entry.start, &observation);
        self.settled.insert(observation.action_id);
        (entry.waiter, observation)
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

#[cfg(test)]
mod tests {
    use lifeboat_protocol::{
        action::Run,
        message::{ClaimLog, Plan},
    };
    use uuid::Uuid;

    use super::*;

    const EPOCH: &str = "journal.boot";

    fn id(number: u128) -> ActionId {
        Uuid::from_u128(number).into()
    }

    /// Actions 1 and 2 of one shell, which an earlier server accepted when the journal had made `claims`.
    fn inherited(claims: Option<u64>) -> Pending<()> {
        let mut pending = Pending::new(&Rules::default());
        for id in [id(1), id(2)] {
            let action = Action::Run(Run::default());
            let start = Start { id, attempt: 1, term: 0, scope: None, action, plan: Plan::default() };
            pending.accept(start, Some(JournalMark { epoch: EPOCH.into(), claims }), ());
        }
        pending
    }

    fn in_doubt(pending: &mut Pending<()>, claimed: &[ActionId], claim_log: Option<ClaimLog>) -> Vec<ActionId> {
        let welcome = Welcome { epoch: EPOCH.into(), claimed: claimed.to_vec(), claim_log, ..Welcome::default() };
        pending.reconcile(&welcome, None).into_iter().map(|((), outcome)| outcome.action_id).collect()
    }

    #[test]
    fn an_inherited_action_is_sent_only_if_the_log_of_claims_reaches_back_to_it() {
        let log = |oldest| Some(ClaimLog { count: 30_000, oldest, latest: Vec::new() });
        assert_eq!(in_doubt(&mut inherited(Some(4096)), &[], log(4096)), []);
        assert_eq!(in_doubt(&mut inherited(Some(4095)), &[], log(4096)), [id(1), id(2)]);
        assert_eq!(in_doubt(&mut inherited(None), &[], log(0)), [id(1), id(2)]);
    }

    #[test]
    fn a_guest_with_no_such_log_gets_only_what_waits_behind_an_action_that_it_still_has() {
        assert_eq!(in_doubt(&mut inherited(None), &[], None), [id(1), id(2)]);

        let mut pending = inherited(None);
        assert_eq!(in_doubt(&mut pending, &[id(1)], None), []);
        assert!(pending.finish(Observation::new(id(1), Status::Completed)).is_some());
        assert_eq!(Vec::from_iter(pending.dispatch(EPOCH, |_| true).iter().map(|start| start.id)), [id(2)]);
        assert_eq!(in_doubt(&mut pending, &[], None), [], "this server knows what it has acknowledged");
    }

    #[test]
    fn a_cancelled_action_is_said_not_to_have_started_only_if_that_is_known() {
        for (latest, attempts) in [(id(9), 0), (id(2), 1)] {
            let mut pending = inherited(Some(0));
            in_doubt(&mut pending, &[], Some(ClaimLog { count: 1, oldest: 0, latest: vec![(None, latest)] }));
            assert_eq!(pending.cancel(id(2)).unwrap().1.attempts, attempts);
        }
    }
}
