//! An action that waits on a command, and what ends its wait.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Action, ActionId, Code, Result,
    action::{Input, OnTimeout, Poll, Run},
    message::Start,
};
use regex::{Regex, RegexBuilder};

use super::activity::{Listening, Work};
use crate::{context::Stopped, poll::seconds};

/// For `input`, `poll` and `interrupt`, as the protocol says.
const DEFAULT_WAIT_SECONDS: f64 = 30.0;
/// Long enough to report a watched command that fails at once.
const WATCH_WAIT: Duration = Duration::from_millis(300);
/// The compiled size of all `expect` patterns, and of their caches: the guest holds them in its own memory.
const PATTERNS_BYTES: usize = 4 * 1024 * 1024;
/// Allowed to each pattern, however many there are: room for a few Unicode classes.
const PATTERN_BYTES: usize = 256 * 1024;

pub struct Waiter {
    pub id: ActionId,
    /// It started the command, so cancelling it stops the command.
    pub is_run: bool,
    pub began: Instant,
    pub deadline: Option<Instant>,
    pub at_deadline: AtDeadline,
    pub idle_timeout: Option<Duration>,
    pub expect: Vec<Regex>,
    pub ignore_prompts: bool,
    pub max_output_bytes: Option<usize>,
    /// Set when it had the command stopped.
    pub stopped: Option<Stopped>,
}

pub enum AtDeadline {
    Stop,
    Leave,
    Adapt(Periods),
}

/// A command gets its next period if it worked in the last three quarters of this one: starting up is no sign of life.
pub struct Periods {
    left: VecDeque<Duration>,
    pub watch_from: Instant,
    /// The counters at `watch_from`.
    pub baseline: Option<Work>,
}

impl Periods {
    /// The end of the next period, if there is one.
    pub fn begin_next(&mut self, now: Instant) -> Option<Instant> {
        let period = self.left.pop_front()?;
        self.watch_from = now + period / 4;
        self.baseline = None;
        Some(now + period)
    }
}

impl Waiter {
    pub fn new(start: &Start) -> Result<Self> {
        let began = Instant::now();
        let after = |timeout: f64| Some(began + seconds(timeout));
        let (idle_timeout, expect, ignore_prompts, max_output_bytes) = match &start.action {
            Action::Run(Run { idle_timeout, expect, ignore_prompts, max_output_bytes, .. })
            | Action::Input(Input { idle_timeout, expect, ignore_prompts, max_output_bytes, .. })
            | Action::Poll(Poll { idle_timeout, expect, ignore_prompts, max_output_bytes, .. })
            | Action::Interrupt(Poll { idle_timeout, expect, ignore_prompts, max_output_bytes, .. }) => {
                (idle_timeout, expect, ignore_prompts, max_output_bytes)
            }
            other => return Err(Code::Internal.because(format!("`{}` waits for no command", other.kind()))),
        };
        let (deadline, at_deadline) = match &start.action {
            Action::Run(Run { watch: true, .. }) => (Some(began + WATCH_WAIT), AtDeadline::Leave),
            Action::Run(Run { timeout: Some(timeout), on_timeout, .. }) => {
                (after(*timeout), if *on_timeout == OnTimeout::Stop { AtDeadline::Stop } else { AtDeadline::Leave })
            }
            Action::Input(Input { timeout, .. })
            | Action::Poll(Poll { timeout, .. })
            | Action::Interrupt(Poll { timeout, .. }) => {
                (after(timeout.unwrap_or(DEFAULT_WAIT_SECONDS)), AtDeadline::Leave)
            }
            _ => {
                let left = start.plan.periods.iter().copied().map(seconds).collect();
                let mut periods = Periods { left, watch_from: began, baseline: None };
                periods
                    .begin_next(began)
                    .map_or((None, AtDeadline::Leave), |end| (Some(end), AtDeadline::Adapt(periods)))
            }
        };
        let share = PATTERNS_BYTES / expect.len().max(1);
        let compile = |pattern: &String| {
            let regex = RegexBuilder::new(pattern).size_limit(share.max(PATTERN_BYTES)).dfa_size_limit(share).build();
            regex.map_err(|error| Code::InvalidArgument.because(format!("expect: {error}")))
        };
        Ok(Self {
            id: start.id,
            is_run: matches!(start.action, Action::Run(_)),
            began,
            deadline,
            ignore_prompts: *ignore_prompts || matches!(at_deadline, AtDeadline::Stop),
            at_deadline,
            idle_timeout: idle_timeout.map(seconds),
            expect: expect.iter().map(compile).collect::<Result<_>>()?,
            max_output_bytes: *max_output_bytes,
            stopped: None,
        })
    }

    /// It waits for the command's end, and for nothing else.
    pub fn wait_for_stop(&mut self, why: Stopped) {
        self.deadline = None;
        self.idle_timeout = None;
        self.at_deadline = AtDeadline::Leave;
        self.expect.clear();
        self.stopped.get_or_insert(why);
    }

    pub fn idle_at(&self, last_output: Instant) -> Option<Instant> {
        self.idle_timeout.map(|timeout| last_output.max(self.began) + timeout)
    }

    pub fn baseline_at(&self) -> Option<Instant> {
        match &self.at_deadline {
            AtDeadline::Adapt(Periods { watch_from, baseline: None, .. }) => Some(*watch_from),
            _ => None,
        }
    }

    /// How long a command must stand still, listening, to count as waiting for input. A new command may only be
    /// passing through a `read -t`; one that is being talked to is expected to ask again.
    pub fn stillness_of_a_prompt(&self, listening: Listening) -> Duration {
        Duration::from_millis(match listening {
            Listening::Reading if !self.is_run => 20,
            Listening::AmongOthers if !self.is_run => 300,
            Listening::Reading => 600,
            Listening::AmongOthers | Listening::Unknown => 1000,
        })
    }
}
