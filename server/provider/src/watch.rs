//! Minds a coding CLI in a terminal: the screen and the clock go in, and the next step comes out.
//!
//!   Idle -> Waiting -> Typed -> Idle, or Waiting again, or Exhausted
//!
//! A message that stays on screen keeps its first deadline. Text is typed only while the program is still stopped
//! on a failure. Each step is reported once.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Decision, Failure, Policy, Reset, Wait,
    classify::screen::{self, Menu, ShownFailure},
};

/// How long a program gets to react to the typed text, before an unchanged screen counts as a new failure.
const REACTION_TIME: SignedDuration = SignedDuration::from_secs(10);
/// A countdown in whole minutes names an instant that wanders by up to a minute. That is no new deadline.
const COUNTDOWN_DRIFT: SignedDuration = SignedDuration::from_secs(90);

/// The watch over one run of one program. Store it whenever it has changed, and before acting on a step.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    attempts: u32,
    phase: Phase,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    #[default]
    Idle,
    Waiting(Plan),
    /// The message has left the screen. If that was only a redraw, it comes back and keeps its deadline.
    Cancelled(Plan),
    Typed {
        plan: Plan,
        at: Timestamp,
        /// The screen has since been without a failure, so the next one is new.
        reacted: bool,
    },
    Exhausted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Plan {
    wait: Wait,
    reset: Option<Reset>,
    text: String,
    line: usize,
    #[serde(default)]
    has_closed_menu: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// A wait starts, or replaces the one before it.
    Schedule(Wait),
    /// Press Escape, and then Enter, to close a menu that stands in the way of the retry.
    CloseMenu,
    /// Type [`Policy::retry_text`] now, and then Enter.
    Inject(Wait),
    /// The program went on, or stopped on something that waiting cannot mend. The wait is off.
    Cancel,
    /// The budget is spent. No step follows.
    Exhausted(Failure),
}

impl Watch {
    /// Call this when the screen has changed and settled, and at [`Watch::wake_at`]. More calls do no harm.
    pub fn observe(&mut self, screen: &str, now: Timestamp, policy: &Policy) -> Option<Step> {
        let shown = screen::shown_failure(screen, now, policy.zone()).filter(|shown| shown.failure.class.passes());
        let (phase, step) = match (std::mem::take(&mut self.phase), shown) {
            (phase @ Phase::Exhausted, _) | (phase @ (Phase::Idle | Phase::Cancelled(_)), None) => (phase, None),
            (Phase::Waiting(plan), None) => (Phase::Cancelled(plan), Some(Step::Cancel)),
            (Phase::Typed { plan, at, .. }, None) => (Phase::Typed { plan, at, reacted: true }, None),
            (Phase::Waiting(plan), Some(shown)) if plan.holds_for(&shown) => self.when_due(plan, shown, now, policy),
            (Phase::Cancelled(plan), Some(shown)) if plan.is_for(&shown) && now < plan.wait.retry_at => {
                (Phase::Waiting(plan.clone()), Some(Step::Schedule(plan.wait)))
            }
            (Phase::Typed { plan, at, reacted: false }, Some(shown))
                if plan.is_for(&shown) && at.duration_until(now) < REACTION_TIME =>
            {
                (Phase::Typed { plan, at, reacted: false }, None)
            }
            (Phase::Typed { plan, .. }, Some(mut shown)) => {
                // "Resets 3pm", repeated just after we waited for 3pm, does not mean tomorrow.
                let just_waited = plan.wait.retry_at.duration_until(now) < SignedDuration::from_hours(1);
                if just_waited && plan.text == shown.text && matches!(plan.reset, Some(Reset::At(_))) {
                    shown.failure.reset = plan.reset;
                }
                self.plan(shown, now, policy)
            }
            (Phase::Idle | Phase::Waiting(_) | Phase::Cancelled(_), Some(shown)) => self.plan(shown, now, policy),
        };
        self.phase = phase;
        step
    }

    /// When to call [`Watch::observe`] again even if the screen has not changed.
    pub fn wake_at(&self) -> Option<Timestamp> {
        match &self.phase {
            Phase::Waiting(plan) => Some(plan.wait.retry_at),
            Phase::Typed { at, reacted: false, .. } => at.checked_add(REACTION_TIME).ok(),
            Phase::Idle | Phase::Cancelled(_) | Phase::Typed { .. } | Phase::Exhausted => None,
        }
    }

    fn plan(&self, shown: ShownFailure, now: Timestamp, policy: &Policy) -> (Phase, Option<Step>) {
        match policy.decide(&shown.failure, self.attempts, now) {
            Decision::Wait(wait) => {
                let ShownFailure { failure, text, line, .. } = shown;
                let plan = Plan { wait: wait.clone(), reset: failure.reset, text, line, has_closed_menu: false };
                (Phase::Waiting(plan), Some(Step::Schedule(wait)))
            }
            Decision::Exhausted => (Phase::Exhausted, Some(Step::Exhausted(shown.failure))),
            Decision::Stop => (Phase::Idle, None),
        }
    }

    fn when_due(
        &mut self,
        mut plan: Plan,
        shown: ShownFailure,
        now: Timestamp,
        policy: &Policy,
    ) -> (Phase, Option<Step>) {
        plan.text.clone_from(&shown.text);
        plan.line = shown.line;
        if now < plan.wait.retry_at {
            return (Phase::Waiting(plan), None);
        }
        // The server may have been down at the planned time, and be back inside a quiet window or with other settings.
        if policy.decide(&shown.failure, self.attempts, now) == Decision::Stop {
            return (Phase::Idle, Some(Step::Cancel));
        }
        let allowed = policy.next_allowed(now);
        if allowed > now {
            plan.wait.retry_at = allowed;
            return (Phase::Waiting(plan.clone()), Some(Step::Schedule(plan.wait)));
        }
        if shown.menu != Menu::Closed {
            let closes = shown.menu == Menu::CanBeClosed && !std::mem::replace(&mut plan.has_closed_menu, true);
            return (Phase::Waiting(plan), closes.then_some(Step::CloseMenu));
        }
        self.attempts = plan.wait.attempt;
        let step = Step::Inject(plan.wait.clone());
        (Phase::Typed { plan, at: now, reacted: false }, Some(step))
    }
}

impl Plan {
    /// Whether this is the very message that was planned for, in the same place.
    fn is_for(&self, shown: &ShownFailure) -> bool {
        self.text == shown.text && self.line == shown.line
    }

    /// Whether the deadline stands: the message is the same, or says nothing new.
    fn holds_for(&self, shown: &ShownFailure) -> bool {
        let same_time = match (self.reset, shown.failure.reset) {
            (Some(Reset::After(old)), Some(Reset::After(new))) => old.duration_until(new).abs() <= COUNTDOWN_DRIFT,
            (old, new) => old == new,
        };
        self.text == shown.text || (self.wait.class == shown.failure.class && same_time)
    }
}
