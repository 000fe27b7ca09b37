//! How long a command may take, and what to do when an install asks a question.
//!
//! A plan only sets when the caller hears back: no period's end stops a command. So a wrong guess costs a `poll`,
//! and whatever cannot be read gets the default budget.

mod hazards;
mod profiles;
mod program;
mod script;
#[cfg(test)]
mod tests;

use std::iter;

use lifeboat_protocol::{
    Action,
    action::{OnTimeout, Run},
    limits::{MAP_ENTRIES, TIMEOUT_SECONDS},
    message::Plan,
};
use serde::{Deserialize, Serialize};

pub use self::{
    hazards::{Hazard, hazards},
    script::count_statements,
};
use self::{
    profiles::Kind,
    program::{Program, Word},
    script::Script,
};

/// Far more periods than anybody waits through; the plan lists each one.
const MAX_PERIODS: u32 = 100;
/// More reports than this would only crowd out the output.
const MIN_PROGRESS_SECONDS: f64 = 0.01;
/// Builds and test runs start at this many times `initial_seconds`.
const SLOW_FACTOR: f64 = 2.5;
/// Long enough for a server to print its address, or to fail.
const SERVER_SECONDS: f64 = 15.0;

/// The `[timeouts]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// The first period of an ordinary command; up to `max_seconds`.
    pub initial_seconds: f64,
    /// The cap on any one period; up to a week.
    pub max_seconds: f64,
    /// Each period is this many times as long as the one before; 1 or more.
    pub multiplier: f64,
    /// How many periods a working command gets; from 1 to 100.
    pub max_attempts: u32,
    /// The first period of a package manager is at least this long.
    pub package_min_seconds: f64,
    /// Between progress reports; from 0.01, or 0 for none.
    pub progress_seconds: f64,
    /// [Periods for your own commands](timeouts.md#periods), tried in order before the built-in ones.
    pub profiles: Vec<Profile>,
}

/// A user's budget for a kind of command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// Each is a program and its leading words, such as `terraform apply`.
    pub commands: Vec<String>,
    /// The first period.
    pub seconds: f64,
    /// In place of the table's own.
    pub max_attempts: Option<u32>,
    /// Suggested to the caller, should the command be left running.
    pub advice: Option<String>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            initial_seconds: 120.0,
            max_seconds: 900.0,
            multiplier: 1.75,
            max_attempts: 3,
            package_min_seconds: 600.0,
            progress_seconds: 5.0,
            profiles: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
struct Budget<'a> {
    seconds: f64,
    periods: u32,
    advice: Option<&'a str>,
}

impl Timeouts {
    /// The error names the key at fault.
    pub fn validate(&self) -> Result<(), String> {
        let require = |holds: bool, key: &str, rule: &str| holds.then_some(()).ok_or(format!("timeouts.{key}: {rule}"));
        let seconds = |key: &str, value: f64| {
            let rule = format!("must be above 0 and at most {TIMEOUT_SECONDS} seconds");
            require(value > 0.0 && value <= TIMEOUT_SECONDS, key, &rule)
        };
        let periods = |key: &str, value: u32| {
            require((1..=MAX_PERIODS).contains(&value), key, &format!("must be from 1 to {MAX_PERIODS}"))
        };
        seconds("initial_seconds", self.initial_seconds)?;
        seconds("max_seconds", self.max_seconds)?;
        seconds("package_min_seconds", self.package_min_seconds)?;
        require(self.initial_seconds <= self.max_seconds, "initial_seconds", "is more than timeouts.max_seconds")?;
        require(self.multiplier >= 1.0 && self.multiplier.is_finite(), "multiplier", "must be a number from 1 up")?;
        periods("max_attempts", self.max_attempts)?;
        let progress = self.progress_seconds;
        let rule = format!("must be 0 (no reports) or from {MIN_PROGRESS_SECONDS} to {TIMEOUT_SECONDS}");
        let holds = progress == 0.0 || (MIN_PROGRESS_SECONDS..=TIMEOUT_SECONDS).contains(&progress);
        require(holds, "progress_seconds", &rule)?;
        require(self.profiles.len() <= MAP_ENTRIES, "profiles", &format!("has more than {MAP_ENTRIES} entries"))?;
        self.profiles.iter().enumerate().try_for_each(|(index, profile)| {
            let named = !profile.commands.is_empty() && profile.commands.iter().all(|text| !text.trim().is_empty());
            require(named, &format!("profiles[{index}].commands"), "must list commands, none of them empty")?;
            seconds(&format!("profiles[{index}].seconds"), profile.seconds)?;
            periods(&format!("profiles[{index}].max_attempts"), profile.max_attempts.unwrap_or(1))
        })
    }

    pub fn plan(&self, action: &Action) -> Plan {
        let mut plan = Plan { progress_seconds: self.progress_seconds, ..Plan::default() };
        if let Action::Run(run) = action {
            let script = Script::parse(&run.command);
            self.plan_periods(run, &script, &mut plan);
            plan_answers(run, &script, &mut plan);
        }
        plan
    }

    /// The parts of a list run in turn, so their budgets add up; those of a pipeline run together.
    fn plan_periods(&self, run: &Run, script: &Script, plan: &mut Plan) {
        let mut first = 0.0;
        let mut periods = 0;
        for pipeline in &script.pipelines {
            let mut longest: f64 = 0.0;
            for budget in pipeline.iter().filter_map(|program| self.budget(program)) {
                longest = longest.max(budget.seconds);
                periods = periods.max(budget.periods);
                plan.advice
                    .extend(budget.advice.filter(|new| plan.advice.iter().all(|old| old != new)).map(Into::into));
            }
            first += longest;
        }
        if periods == 0 {
            first = self.initial_seconds;
            periods = self.max_attempts;
        }
        if run.timeout.is_none() {
            let lengths = iter::successors(Some(first), |length| Some(length * self.multiplier));
            plan.periods = lengths.map(|length| length.min(self.max_seconds)).take(periods as usize).collect();
        }
    }

    /// `None` for a command that takes no time.
    fn budget(&self, program: &Program) -> Option<Budget<'_>> {
        let names = |profile: &&Profile| profile.commands.iter().any(|pattern| program.matches(pattern).is_some());
        if let Some(profile) = self.profiles.iter().find(names) {
            let periods = profile.max_attempts.unwrap_or(self.max_attempts);
            return Some(Budget { seconds: profile.seconds, periods, advice: profile.advice.as_deref() });
        }
        let kind = profiles::kind(program);
        let (seconds, periods) = match kind {
            Some(Kind::Instant) => return None,
            Some(Kind::Install | Kind::Packages) => {
                (self.initial_seconds.max(self.package_min_seconds), self.max_attempts)
            }
            Some(Kind::Build | Kind::Test) => (self.initial_seconds * SLOW_FACTOR, self.max_attempts),
            Some(Kind::Server) => (self.initial_seconds.min(SERVER_SECONDS), 1),
            None => (self.initial_seconds, self.max_attempts),
        };
        Some(Budget { seconds, periods, advice: kind.and_then(Kind::advice) })
    }
}

/// Names the installers, whose questions the guest judges. Running a command again is safe only if the install is all
/// of it.
fn plan_answers(run: &Run, script: &Script, plan: &mut Plan) {
    let stops_at_prompts = run.timeout.is_none() || run.on_timeout == OnTimeout::Keep;
    if !stops_at_prompts || run.ignore_prompts || !run.expect.is_empty() {
        return;
    }
    for program in script.programs() {
        let Some((Word { end, .. }, flag)) = profiles::missing_flag(program) else { continue };
        if script.lone {
            let at = run.command.char_indices().nth(*end).map_or(run.command.len(), |(at, _)| at);
            plan.rerun = Some(format!("{} {flag}{}", &run.command[..at], &run.command[at..]));
        }
        if !plan.confirm.iter().any(|name| name == program.name()) {
            plan.confirm.push(program.name().to_owned());
        }
    }
}
