//! What a run does next. A pure function of the log and the state, so a restart changes nothing.

use std::{collections::HashSet, ops::Range};

use lifeboat_core::conversation::{Options, Progress, Thresholds};
use lifeboat_protocol::{
    Code, Error,
    agent::{HookPoint, Place, ToolKind},
};

use super::{
    history::{Exchange, History, PendingCall},
    options::unpriced,
    spec::{Condenser, Spec},
    tools,
};

/// The share of a model's context that is used before it is condensed. The rest is for one result and one reply.
const CONTEXT_PERCENT: u64 = 80;

const SUB_AGENTS_AT_ONCE: usize = 8;

const AFTER_FINISH: &str = "This call was not made, because it came after `finish`.";
const AFTER_FAILURE: &str = "This call was not made, because the sandbox failed under an earlier one that it may depend \
                             on. Make it again if it is still right.";
const CUT_OFF: &str = "This call was not made, because your reply was cut off at the limit on its length. Make it \
                       again, in smaller parts if it was long.";

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Side by side.
    Call(Vec<PendingCall>),
    /// The call is not made, and the model reads why.
    Skip(PendingCall, &'static str),
    Hooks(HookPoint, Option<Place>),
    Finish,
    Stuck,
    Fail(Error),
    /// The system prompt still lacks what the sandbox adds to it.
    CompletePrompt,
    Condense(Range<usize>),
    Ask,
}

pub struct Situation<'a> {
    pub history: &'a History,
    pub progress: &'a Progress,
    pub options: &'a Options,
    pub spec: &'a Spec,
    /// The provider's words, if it has refused the history as too long.
    pub overflow: Option<&'a str>,
}

pub fn next(situation: &Situation) -> Step {
    let Situation { history, progress, options, spec, .. } = *situation;
    if let Some(call) = history.pending.front().cloned() {
        return match () {
            () if history.concluded => Step::Skip(call, AFTER_FINISH),
            () if history.skips_rest => Step::Skip(call, AFTER_FAILURE),
            () if call.is_cut_off => Step::Skip(call, CUT_OFF),
            () => Step::Call(together(history, spec.calls_at_once)),
        };
    }
    let occasions = [
        (HookPoint::SessionStart, (!history.has_started && history.last_message.is_some()).then_some(None)),
        (HookPoint::UserPromptSubmit, history.unchecked_messages.first().map(|place| Some(*place))),
        (HookPoint::Stop, history.unchecked_stop.filter(|_| history.concluded).map(Some)),
    ];
    if let Some((point, Some(about))) =
        occasions.into_iter().find(|(point, due)| due.is_some() && spec.hooks.has(*point))
    {
        return Step::Hooks(point, about);
    }
    if history.concluded {
        return Step::Finish;
    }
    if options.stuck_detection && is_stuck(history, options.stuck_detection_thresholds) {
        return Step::Stuck;
    }
    if let Some(error) = exhausted_limit(progress, options) {
        return Step::Fail(error);
    }
    if !progress.briefed {
        return Step::CompletePrompt;
    }
    match (situation.overflow, spec.condenser.as_ref()) {
        (None, None) => Step::Ask,
        (None, Some(condenser)) => range_to_condense(situation, condenser).map_or(Step::Ask, Step::Condense),
        (Some(reason), condenser) => match condenser.and_then(|condenser| halve(history, condenser)) {
            Some(range) => Step::Condense(range),
            None => Step::Fail(Code::ModelContextFull.because(reason)),
        },
    }
}

/// The first open call, and those after it that cannot get in each other's way.
fn together(history: &History, at_once: usize) -> Vec<PendingCall> {
    let mut resumed = HashSet::new();
    // One sub-agent does its tasks one after another.
    let is_task = |call: &&PendingCall| {
        call.tool == Some(ToolKind::Task) && tools::resumed_by(&call.call.arguments).is_none_or(|id| resumed.insert(id))
    };
    let is_independent =
        |call: &&PendingCall| call.tool.as_ref().is_some_and(|tool| tools::is_independent(tool, &call.call.arguments));
    let tasks = history.pending.iter().take_while(is_task).take(SUB_AGENTS_AT_ONCE).count();
    let independent = history.pending.iter().take_while(is_independent).take(at_once).count();
    history.pending.iter().take(tasks.max(independent).max(1)).cloned().collect()
}

fn exhausted_limit(progress: &Progress, options: &Options) -> Option<Error> {
    if progress.run.replies >= options.max_iterations.get() {
        let detail = format!("the run reached its maximum of {} iterations", options.max_iterations);
        return Some(Code::MaxIterations.because(detail));
    }
    exhausted_budget(progress, options)
}

pub fn exhausted_budget(progress: &Progress, options: &Options) -> Option<Error> {
    if let (Some(model), Some(_)) = (&progress.run.unpriced, options.max_budget_per_run.or(options.max_budget_per_task))
    {
        return Some(Code::MaxBudget.because(unpriced(model)));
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
fn range_to_condense(situation: &Situation, condenser: &Condenser) -> Option<Range<usize>> {
    let history = situation.history;
    let window = situation.spec.llm.context_window().map(|tokens| tokens.saturating_mul(CONTEXT_PERCENT) / 100);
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
        agent::{Answer, ModelReply, ToolOutcome, UserMessage},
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
        log(
            history,
            EventBody::ModelReply(ModelReply {
                response_id: "r".into(),
                message,
                tools: vec![],
                seen,
                repairs: vec![],
            }),
        );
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
