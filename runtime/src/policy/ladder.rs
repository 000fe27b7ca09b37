//! Which step of recovery to take next.
//!
//!   reconnect -> fallback -> restart -> migrate -> reset
//!
//! The cheapest step that can mend the finding is taken, but never one that has just failed.

use std::time::Duration;

use lifeboat_protocol::{action::Replay, observation::Method};
use serde::Deserialize;

/// The `[recovery]` table.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// A runtime's own `recovery` beats it.
    pub enabled: bool,
    /// Before [recovery gives up](recovery.md#when-recovery-gives-up).
    pub max_attempts: u32,
    /// The longest wait between attempts.
    pub max_wait_seconds: f64,
    /// Which cut-off actions run again. OpenHands' `retry_on_unrecoverable_runtime_error`, flat or under `[sandbox]`,
    /// means `always` if true.
    pub replay: Replay,
    /// How long a caller waits for an engine that is away. Its action stays pending afterwards.
    pub engine_wait_seconds: f64,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            enabled: true,
            max_attempts: 3,
            max_wait_seconds: 10.0,
            replay: Replay::Safe,
            engine_wait_seconds: 120.0,
        }
    }
}

impl Rules {
    pub fn validate(&self) -> Result<(), String> {
        if !(1..=100).contains(&self.max_attempts) {
            return Err("max_attempts must be from 1 to 100; to turn recovery off, set `enabled = false`".into());
        }
        for (key, seconds) in
            [("max_wait_seconds", self.max_wait_seconds), ("engine_wait_seconds", self.engine_wait_seconds)]
        {
            if !(0.0..=3600.0).contains(&seconds) {
                return Err(format!("{key} must be from 0 to 3600"));
            }
        }
        Ok(())
    }
}

/// What is wrong with a runtime that has no working link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// The container runs or is paused, and the guest has not been tried yet.
    Unlinked,
    /// The guest does not answer. `unstarted` if an action waits that has provably not begun.
    Hung {
        unstarted: bool,
    },
    Stopped,
    Gone,
    /// The guest answers, but the container's own files keep it from working.
    Broken,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub method: Method,
    /// From 1; 0 for a reconnect, which uses up none.
    pub attempt: u32,
    pub wait: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Ladder {
    attempts: u32,
    reconnects: u32,
    /// The highest step that was tried since the guest last worked.
    tried: Option<Method>,
}

impl Ladder {
    /// `None` means giving up.
    pub fn climb(&mut self, finding: Finding, rules: &Rules) -> Option<Step> {
        let cheapest = match finding {
            Finding::Unlinked => {
                // Free, but slowed down, so that a link that keeps breaking does not spin.
                self.reconnects += 1;
                let wait = backoff(Duration::from_millis(20), self.reconnects, rules);
                return Some(Step { method: Method::Reconnect, attempt: 0, wait });
            }
            Finding::Hung { unstarted: true } => Method::Fallback,
            Finding::Hung { unstarted: false } | Finding::Stopped => Method::Restart,
            Finding::Gone => Method::Migrate,
            Finding::Broken => Method::Reset,
        };
        if !rules.enabled || self.attempts >= rules.max_attempts {
            return None;
        }
        let untried = match self.tried {
            None | Some(Method::Reconnect) => Method::Fallback,
            Some(Method::Fallback) => Method::Restart,
            Some(Method::Restart) => Method::Migrate,
            Some(Method::Migrate | Method::Reset | Method::Rewind) => Method::Reset,
        };
        let method = cheapest.max(untried);
        self.attempts += 1;
        self.tried = Some(method);
        Some(Step { method, attempt: self.attempts, wait: backoff(Duration::from_millis(250), self.attempts, rules) })
    }

    /// The guest works again, so the next fault starts from the bottom.
    pub fn recovered(&mut self) {
        self.tried = None;
    }

    /// An action succeeded, or the guest stayed healthy for long enough.
    pub fn count_afresh(&mut self) {
        self.attempts = 0;
        self.reconnects = 0;
    }
}

/// The first try is immediate.
fn backoff(unit: Duration, nth: u32, rules: &Rules) -> Duration {
    match nth.checked_sub(2) {
        None => Duration::ZERO,
        Some(doublings) => (unit * (1 << doublings.min(16))).min(Duration::from_secs_f64(rules.max_wait_seconds)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn methods(findings: &[Finding], rules: Rules) -> Vec<Option<Method>> {
        let mut ladder = Ladder::default();
        findings.iter().map(|&finding| ladder.climb(finding, &rules).map(|step| step.method)).collect()
    }

    #[test]
    fn a_container_that_never_starts_gets_each_step_once() {
        let expected = [Some(Method::Restart), Some(Method::Migrate), Some(Method::Reset), None];
        assert_eq!(methods(&[Finding::Stopped; 4], Rules::default()), expected);
    }

    #[test]
    fn a_guest_that_stays_hung_is_restarted_after_one_fallback() {
        let hung = Finding::Hung { unstarted: true };
        assert_eq!(methods(&[hung, hung], Rules::default()), [Some(Method::Fallback), Some(Method::Restart)]);
    }

    #[test]
    fn with_recovery_off_only_a_reconnect_is_tried() {
        let off = Rules { enabled: false, ..Rules::default() };
        assert_eq!(methods(&[Finding::Unlinked, Finding::Stopped], off), [Some(Method::Reconnect), None]);
    }

    #[test]
    fn waits_start_at_nothing_and_stop_growing_at_the_maximum() {
        let mut ladder = Ladder::default();
        let rules = Rules { max_attempts: 100, ..Rules::default() };
        let waits: Vec<_> = std::iter::from_fn(|| ladder.climb(Finding::Gone, &rules)).map(|step| step.wait).collect();
        assert!(waits.is_sorted());
        assert_eq!((waits[0], waits[99]), (Duration::ZERO, Duration::from_secs(10)));
    }
}
