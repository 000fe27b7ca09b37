//! What a run does next. A pure function of the log and the state, so a restart changes nothing.

use std::ops::Range;

use lifeboat_protocol::{Code, Error};

use super::{
    Progress,
    history::{Exchange, History, PendingCall},
    settings::Condenser,
    setup::{Options, Thresholds},
};

/// The share of a model's context that is used before it is condensed. The rest is for one result and one reply.
const CONTEXT_PERCENT: u64 = 80;

#[derive(Debug, PartialEq)]
pub enum Step {
    Call(PendingCall),
    /// The reply had already finished the task, so this call of it is not made.
    Skip(PendingCall),
    Finish,
    Stuck,
    Fail(Error),
    Brief,
    Condense(Range<usize>),
    Ask,
}

pub struct Situation<'a> {
    pub history: &'a History,
    pub progress: &'a Progress,
    pub options: &'a Options,
    pub condenser: Option<&'a Condenser>,
    pub context_window: Option<u64>,
    /// The provider's words, if it has refused the history as too long.
    pub overflow: Option<&'a str>,
}

pub fn next(situation: &Situation) -> Step {
    let Situation { history, progress, options, .. } = *situation;
    if let Some(call) = history.pending.front().cloned() {
        return if history.concluded { Step::Skip(call) } else { Step::Call(call) };
    }
    if history.concluded {
        return Step::Finish;
    }
    if options.stuck_detection && is_stuck(history, options.stuck_detection_thresholds) {
        return Step::Stuck;
    }
    if let Some(error) = spent(progress, options) {
        return Step::Fail(error);
    }
    if !progress.briefed {
        return Step::Brief;
    }
    match (situation.overflow, situation.condenser) {
        (None, None) => Step::Ask,
        (None, Some(condenser)) => too_much(situation, condenser).map_or(Step::Ask, Step::Condense),
        (Some(reason), condenser) => match condenser.and_then(|condenser| halve(history, condenser)) {
            Some(range) => Step::Condense(range),
            None => Step::Fail(Code::ModelContextFull.because(reason)),
        },
    }
}

fn spent(progress: &Progress, options: &Options) -> Option<Error> {
    if progress.run.replies >= options.max_iterations.get() {
        let detail = format!("the run reached its maximum of {} iterations", options.max_iterations);
        return Some(Code::MaxIterations.because(detail));
    }
    let budgets = [
        ("max_budget_per_run", options.max_budget_per_run, progress.run.cost),
        ("max_budget_per_task", options.max_budget_per_task, progress.total_cost()),
    ];
    budgets.into_iter().find_map(|(name, budget, cost)| {
        let budget = budget.filter(|budget| cost >= *budget)?;
        Some(Code::MaxBudget.because(format!("${cost:.4} is spent, and {name} is ${budget:.4}")))
    })
}

/// What to forget before the provider has to refuse anything.
fn too_much(situation: &Situation, condenser: &Condenser) -> Option<Range<usize>> {
    let history = situation.history;
    let window = situation.context_window.map(|tokens| tokens.saturating_mul(CONTEXT_PERCENT) / 100);
    let crowded = window.into_iter().chain(condenser.max_tokens).any(|most| history.tokens > most);
    let target = match crowded {
        true => history.size().min(condenser.max_size) / 2,
        false if history.size() > condenser.max_size => condenser.max_size / 2,
        false => return None,
    };
    history.surplus(condenser.keep_first, target)
}

/// What to forget when something must be.
pub fn halve(history: &History, condenser: &Condenser) -> Option<Range<usize>> {
    history.surplus(condenser.keep_first, history.size() / 2).or_else(|| history.last_resort())
}

fn is_stuck(history: &History, limits: Thresholds) -> bool {
    let newest = || history.recent.iter().rev();
    let Some(last) = newest().next() else { return false };
    let repeats = newest().take_while(|exchange| *exchange == last).count();
    let most = match last {
        Exchange::Answered(_) => usize::from(limits.action_observation),
        Exchange::Malformed(_) => usize::from(limits.action_error) + 1,
        Exchange::Silence => usize::from(limits.monologue),
        Exchange::Waiting => return false,
    };
    let echoes = newest().zip(newest().skip(2)).take_while(|(one, other)| one == other && **one != Exchange::Waiting);
    let alternates = repeats == 1 && echoes.count() + 2 >= usize::from(limits.alternating_pattern).max(4);
    repeats >= most.max(1) || alternates
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use lifeboat_protocol::{
        agent::{Answer, ModelReply, ToolKind, ToolOutcome, UserMessage},
        event::{Event, EventBody},
    };
    use lifeboat_provider::{Assistant, Content, Message, ToolCall};
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn log(history: &mut History, body: EventBody) {
        history.apply(Event { seq: history.seq + 1, timestamp: Timestamp::UNIX_EPOCH, body });
    }

    fn say(history: &mut History) {
        let content = vec![Content::Text(format!("message {}", history.seq))];
        log(history, EventBody::Message(UserMessage { content, sender: None, skills: vec![], additions: vec![] }));
    }

    fn reply(history: &mut History, seen: u64, arguments: &[&str]) {
        let call = |(n, arguments): (usize, &&str)| ToolCall {
            id: format!("{}.{n}", history.seq),
            name: "think".into(),
            arguments: arguments.to_string(),
        };
        let tool_calls = arguments.iter().enumerate().map(call).collect();
        let message = Assistant { text: "well".into(), tool_calls, ..Assistant::default() };
        log(history, EventBody::ModelReply(ModelReply { response_id: "r".into(), message, tools: vec![], seen }));
    }

    fn answer(history: &mut History) {
        let outcome = ToolOutcome::Answered { tool: ToolKind::Think, answer: Answer::default() };
        let result = history.pending[0].result(outcome);
        log(history, result);
    }

    fn stuck_after(calls: &str) -> bool {
        let mut history = History::default();
        for call in calls.split(' ') {
            let seen = history.seq;
            match call {
                "say" => say(&mut history),
                call => {
                    reply(&mut history, seen, &[call]);
                    answer(&mut history);
                }
            }
        }
        is_stuck(&history, Thresholds::default())
    }

    #[test]
    fn repeating_or_alternating_is_stuck_until_a_message_comes() {
        for calls in ["1 1 1 1", "2 1 1 1 1", "1 2 1 2 1 2"] {
            assert!(stuck_after(calls), "{calls}");
        }
        for calls in ["1 1 1", "1 1 say 1 1", "1 1 1 1 say", "1 2 1 2 1", "1 2 3 1 2 3 1"] {
            assert!(!stuck_after(calls), "{calls}");
        }
    }

    #[test]
    fn a_message_that_arrives_during_the_last_reply_is_still_answered() {
        let mut history = History::default();
        say(&mut history);
        say(&mut history);
        reply(&mut history, 1, &[]);
        assert!(!history.concluded);
        assert!(matches!(history.messages(), [_, Message::User { .. }, Message::Assistant(_), Message::User { .. }]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_call_is_followed_by_its_result(moves in prop::collection::vec((0..5u8, 0..4usize), 0..80)) {
            let mut history = History::default();
            for (kind, n) in moves {
                let seen = history.seq.saturating_sub(n as u64);
                match kind {
                    0 => say(&mut history),
                    1 => if let Some(range) = history.surplus(n, history.size() / 2).or(history.last_resort()) {
                        let condensation = history.condensation(range, "r".into(), "summary".into());
                        log(&mut history, EventBody::Condensation(condensation));
                    },
                    _ if history.pending.is_empty() => reply(&mut history, seen, &["{}"; 3][..n]),
                    _ => answer(&mut history),
                }
                let mut owed = std::collections::VecDeque::new();
                for message in history.messages() {
                    match message {
                        Message::Tool { call_id, .. } => prop_assert_eq!(owed.pop_front(), Some(call_id)),
                        _ if !owed.is_empty() => prop_assert!(false, "something stands before a result"),
                        Message::Assistant(said) => owed.extend(said.tool_calls.iter().map(|call| &call.id)),
                        _ => {}
                    }
                }
                prop_assert!(owed.into_iter().eq(history.pending.iter().map(|pending| &pending.call.id)));
            }
        }
    }
}
