use std::{
    fs::{self, File},
    io::Write,
    path::Path,
};

use lifeboat_protocol::observation::Stream;
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;
use crate::logs::Logs;

fn open(state_dir: &Path) -> Journal<RealDisk> {
    Journal::open(RealDisk::new(state_dir.join("journal")), Role::Primary)
}

fn review(journal: &mut Journal<RealDisk>, logs: &Logs) -> (Vec<ActionId>, Vec<Observation>) {
    let claimed = journal.review();
    let outcomes = claimed.iter().filter_map(|&id| journal.outcome(id, |at, outcome| logs.fill(at, outcome))).collect();
    (claimed, outcomes)
}

#[test]
fn a_huge_outcome_of_the_first_release_keeps_all_but_the_ends_of_its_texts() {
    let state = tempfile::tempdir().unwrap();
    let long = "船\"\0\\u{".repeat(100_000);
    let mut written = Observation {
        exit_code: Some(3),
        stdout: Some(long.clone()),
        stderr: Some("} short".into()),
        oom_killed: true,
        ..Observation::new(id(1), Status::Completed)
    };
    let mut journal = open(state.path());
    journal.claim(id(1), 1, None);
    journal.finish(&mut written);
    let (_, mut outcomes) = review(&mut open(state.path()), &Logs::open(state.path()));
    let kept = outcomes[0].stdout.take().unwrap();
    assert!(long.starts_with(&kept) && (500_000..600_000).contains(&kept.len()));
    assert_eq!(outcomes, [Observation { stdout: None, truncated: true, ..written }]);
}

fn id(number: u8) -> ActionId {
    format!("{number:032}").parse().unwrap()
}

#[derive(Debug, Clone)]
enum Step {
    Claim(u8),
    Finish(u8, String),
    /// The guest dies in the middle of writing the outcome.
    Tear(u8, Index),
    Acknowledge(u8),
    Die,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..3_u8).prop_map(Step::Claim),
        2 => (0..3_u8, "[a船\n\0\"}]{0,8}").prop_map(|(number, output)| Step::Finish(number, output)),
        1 => (0..3_u8, any::<Index>()).prop_map(|(number, cut)| Step::Tear(number, cut)),
        1 => (0..3_u8).prop_map(Step::Acknowledge),
        1 => Just(Step::Die),
    ]
}

/// Lines of a file that something else in the sandbox has written to.
const RECORD: &str =
    r#""rerun"|"acknowledged"|\{"follows":\["0{31}1",(0|3|18446744073709551615)\]\}|\{"finished":\{?\}?|.{0,5}"#;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn through_any_deaths_an_action_is_claimed_once_and_keeps_one_outcome(steps in vec(step(), 0..24)) {
        let state = tempfile::tempdir().unwrap();
        let mut journal = open(state.path());
        let epoch = journal.epoch();
        // `None` while it runs.
        let mut claimed = BTreeMap::<ActionId, Option<Observation>>::new();
        let mut ever_claimed = BTreeSet::new();
        for step in steps.into_iter().chain([Step::Die]) {
            let is_running = |number| claimed.get(&id(number)) == Some(&None);
            let dies = matches!(step, Step::Tear(..) | Step::Die);
            match step {
                Step::Claim(number) => {
                    let granted = matches!(journal.claim(id(number), 1, None), Claim::Recorded);
                    prop_assert_eq!(granted, ever_claimed.insert(number));
                    if granted {
                        claimed.insert(id(number), None);
                    }
                }
                Step::Finish(number, output) if is_running(number) => {
                    let mut observation = Observation { output, ..Observation::new(id(number), Status::Completed) };
                    journal.finish(&mut observation);
                    claimed.insert(id(number), Some(observation));
                }
                Step::Tear(number, cut) if is_running(number) => {
                    journal.finish(&mut Observation::new(id(number), Status::Completed));
                    let file = File::options().write(true).open(state.path().join("journal").join(file_name(id(number), 1))).unwrap();
                    file.set_len(cut.index(file.metadata().unwrap().len() as usize) as u64).unwrap();
                }
                Step::Acknowledge(number) => {
                    journal.acknowledge(id(number));
                    claimed.retain(|action, outcome| *action != id(number) || outcome.is_none());
                }
                Step::Finish(..) | Step::Tear(..) | Step::Die => {}
            }
            if dies {
                journal = open(state.path());
                let outcomes = claimed.iter_mut().map(|(id, outcome)| outcome.get_or_insert(cut_off(*id)).clone()).collect();
                let expected = (claimed.keys().copied().collect(), outcomes);
                prop_assert_eq!(review(&mut journal, &Logs::open(state.path())), expected);
                prop_assert_eq!(&journal.epoch(), &epoch);
            }
        }
    }

    #[test]
    fn a_damaged_journal_is_read_and_can_be_cleared(
        files in vec((0..3_u8, "0|1|3|4294967295|-1|x", vec(RECORD, 0..4)), 0..4),
    ) {
        let state = tempfile::tempdir().unwrap();
        open(state.path());
        let mut logs = Logs::open(state.path());
        logs.create(&logs.path(id(1), Stream::Output)).unwrap().write_all("船".as_bytes()).unwrap();
        for (number, attempt, records) in files {
            fs::write(state.path().join(format!("journal/{}.{attempt}", id(number))), records.join("\n")).unwrap();
        }
        let mut journal = open(state.path());
        let (claimed, outcomes) = review(&mut journal, &logs);
        prop_assert_eq!(&claimed, &outcomes.iter().map(|outcome| outcome.action_id).collect::<Vec<_>>());
        prop_assert!(outcomes.iter().all(|outcome| outcome.status == Status::Interrupted));
        claimed.into_iter().for_each(|id| journal.acknowledge(id));
        prop_assert!(journal.entries.is_empty());
    }
}
