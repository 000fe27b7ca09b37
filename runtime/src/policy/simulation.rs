//! Plays the policy against a model of the guest and the store, under any order of faults.

use std::collections::{BTreeMap, VecDeque};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Status,
    action::{Exec, Replay, Run},
    message::{Plan, Start, Welcome},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use uuid::Uuid;

use super::{
    ladder::{Finding, Ladder, Rules},
    pending::{Pending, Settled},
};

#[derive(Debug, Clone, Copy)]
enum Turn {
    Submit { in_shell: bool, always: bool },
    Cancel(usize),
    GuestReads,
    GuestFinishes,
    ServerReads,
    StoreCommits,
    LinkBreaks,
    ContainerDies { journal_lost: bool },
    ServerDies,
}

fn turn() -> impl Strategy<Value = Turn> {
    prop_oneof![
        3 => any::<(bool, bool)>().prop_map(|(in_shell, always)| Turn::Submit { in_shell, always }),
        1 => (0..8usize).prop_map(Turn::Cancel),
        4 => Just(Turn::GuestReads),
        3 => Just(Turn::GuestFinishes),
        3 => Just(Turn::ServerReads),
        3 => Just(Turn::StoreCommits),
        1 => Just(Turn::LinkBreaks),
        2 => any::<bool>().prop_map(|journal_lost| Turn::ContainerDies { journal_lost }),
        1 => Just(Turn::ServerDies),
    ]
}

struct World {
    /// The store: each intent with its epoch, and the outcomes.
    intents: Vec<(Start, String)>,
    outcomes: BTreeMap<ActionId, Observation>,
    /// The server's memory.
    pending: Pending<()>,
    ladder: Ladder,
    uncommitted: VecDeque<Observation>,
    /// The link.
    to_guest: VecDeque<Start>,
    to_server: VecDeque<Observation>,
    /// The guest's journal: an attempt, and its outcome once it has one.
    epoch: u32,
    journal: BTreeMap<ActionId, (u32, Option<Observation>)>,
    /// What really happened.
    starts: BTreeMap<ActionId, u32>,
}

impl World {
    fn new() -> Self {
        Self {
            intents: Vec::new(),
            outcomes: BTreeMap::new(),
            pending: Pending::new(&Rules::default()),
            ladder: Ladder::default(),
            uncommitted: VecDeque::new(),
            to_guest: VecDeque::new(),
            to_server: VecDeque::new(),
            epoch: 0,
            journal: BTreeMap::new(),
            starts: BTreeMap::new(),
        }
    }

    fn play(&mut self, turn: Turn) {
        match turn {
            Turn::Submit { in_shell, always } => {
                let replay = always.then_some(Replay::Always);
                let action = match in_shell {
                    true => Action::Run(Run { replay, ..Run::default() }),
                    false => Action::Exec(Exec { replay, ..Exec::default() }),
                };
                let id = Uuid::from_u128(self.intents.len() as u128).into();
                let start = Start { id, attempt: 1, term: 0, scope: None, action, plan: Plan::default() };
                self.intents.push((start.clone(), self.epoch.to_string()));
                self.pending.accept(start, None, ());
            }
            Turn::Cancel(nth) => {
                let settled = self.pending.cancel(Uuid::from_u128(nth as u128).into());
                self.settle(settled);
            }
            Turn::GuestReads => {
                if let Some(start) = self.to_guest.pop_front()
                    && self.journal.get(&start.id).is_none_or(|(attempt, _)| *attempt < start.attempt)
                {
                    self.journal.insert(start.id, (start.attempt, None));
                    *self.starts.entry(start.id).or_default() += 1;
                }
            }
            Turn::GuestFinishes => {
                if let Some((id, (attempts, outcome))) = self.journal.iter_mut().find(|(_, entry)| entry.1.is_none()) {
                    let completed = Observation { attempts: *attempts, ..Observation::new(*id, Status::Completed) };
                    self.to_server.push_back(outcome.insert(completed).clone());
                }
            }
            Turn::ServerReads => {
                let settled = self.to_server.pop_front().and_then(|observation| self.pending.finish(observation));
                self.settle(settled);
            }
            Turn::StoreCommits => {
                if let Some(observation) = self.uncommitted.pop_front() {
                    let id = observation.action_id;
                    assert!(self.outcomes.insert(id, observation).is_none(), "a second outcome");
                    self.pending.acknowledge(id);
                }
                self.journal.retain(|id, _| !self.pending.may_forget(*id));
            }
            Turn::LinkBreaks => self.relink(),
            Turn::ContainerDies { journal_lost } => {
                for (id, (attempts, outcome)) in &mut self.journal {
                    let error = Some(Code::CutOff.because("").into());
                    outcome.get_or_insert(Observation {
                        attempts: *attempts,
                        error,
                        ..Observation::new(*id, Status::Interrupted)
                    });
                }
                if journal_lost {
                    self.epoch += 1;
                    self.journal.clear();
                }
                if self.ladder.climb(Finding::Stopped, &Rules::default()).is_none() {
                    let abandoned = self.pending.abandon(&Code::RuntimeDisconnected.because(""));
                    self.settle(abandoned);
                    self.ladder.count_afresh();
                }
                self.ladder.recovered();
                self.relink();
            }
            Turn::ServerDies => {
                self.uncommitted.clear();
                self.pending = Pending::new(&Rules::default());
                for (start, epoch) in self.intents.iter().filter(|(start, _)| !self.outcomes.contains_key(&start.id)) {
                    self.pending.accept(start.clone(), Some(epoch.clone()), ());
                }
                self.relink();
            }
        }
        self.to_guest.extend(self.pending.dispatch(&self.epoch.to_string(), |_| true));
    }

    fn relink(&mut self) {
        self.to_guest.clear();
        self.to_server = self.journal.values().filter_map(|(_, outcome)| outcome.clone()).collect();
        let claimed = self.journal.keys().copied().collect();
        let settled = self.pending.reconcile(&Welcome { epoch: self.epoch.to_string(), claimed, ..Welcome::default() });
        self.settle(settled);
    }

    fn settle(&mut self, settled: impl IntoIterator<Item = Settled<()>>) {
        self.uncommitted.extend(settled.into_iter().map(|((), observation)| observation));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn every_action_gets_one_outcome_and_none_silently_starts_twice(turns in vec(turn(), 0..80)) {
        let mut world = World::new();
        turns.into_iter().for_each(|turn| world.play(turn));
        for _ in 0..4 * world.intents.len() {
            let calm = [Turn::GuestReads, Turn::GuestFinishes, Turn::ServerReads, Turn::StoreCommits];
            calm.into_iter().for_each(|turn| world.play(turn));
        }
        prop_assert_eq!(world.outcomes.len(), world.intents.len());
        for (start, _) in &world.intents {
            let (outcome, starts) = (&world.outcomes[&start.id], world.starts.get(&start.id).copied().unwrap_or(0));
            prop_assert!(starts <= 1 || (start.action.replay() == Some(Replay::Always) && outcome.attempts > 1)
                || outcome.status == Status::Interrupted && start.action.replay() == Some(Replay::Always));
            prop_assert!(outcome.status != Status::Completed || starts >= 1);
            prop_assert!(outcome.attempts > 0 || starts == 0);
        }
    }
}
