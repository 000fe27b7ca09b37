//! The words of a recovery notice, and who has yet to be told. Each scope gets each notice once.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use lifeboat_protocol::{
    Scope,
    observation::{Cause, Job, Loss, Method, Recovery},
};
use serde::{Deserialize, Serialize};

/// A scope that slept through more recoveries than this hears of the latest ones.
const KEPT: usize = 16;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notices {
    count: u64,
    latest: VecDeque<(Timestamp, Recovery)>,
    /// How many notices each scope has had; the runtime's own is under the empty name.
    told: BTreeMap<String, u64>,
}

impl Notices {
    pub fn add(&mut self, now: Timestamp, recovery: Recovery) {
        self.count += 1;
        self.latest.push_back((now, recovery));
        if self.latest.len() > KEPT {
            self.latest.pop_front();
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The notices for an action that was accepted when `count` was `accepted_at`: those that it lived through, and
    /// those that its scope, which has existed since `joined`, has not had.
    pub fn tell(&mut self, scope: Scope, joined: Timestamp, accepted_at: u64) -> Vec<Recovery> {
        if self.count == 0 {
            return Vec::new();
        }
        let told = self.told.insert(name(scope), self.count).unwrap_or(0);
        let untold = self.since(told.min(accepted_at));
        untold.filter(|(at, _)| *at >= joined).map(|(_, recovery)| recovery.clone()).collect()
    }

    /// The notices that an action lived through, without counting its scope as told.
    pub fn during(&self, accepted_at: u64) -> Vec<Recovery> {
        self.since(accepted_at).map(|(_, recovery)| recovery.clone()).collect()
    }

    fn since(&self, count: u64) -> impl Iterator<Item = &(Timestamp, Recovery)> {
        self.latest.iter().skip(self.latest.len().saturating_sub((self.count - count) as usize))
    }

    pub fn forget(&mut self, scope: Scope) {
        self.told.remove(&name(scope));
    }
}

fn name(scope: Scope) -> String {
    scope.map(|id| id.to_string()).unwrap_or_default()
}

/// Completes "The sandbox …".
pub fn describe(cause: Cause) -> &'static str {
    match cause {
        Cause::Oom => "ran out of memory",
        Cause::Killed => "was killed",
        Cause::Removed => "was removed",
        Cause::Unresponsive => "stopped responding",
        Cause::EngineRestart => "lost its container engine",
        Cause::NodeLost => "lost its node",
        Cause::Requested => "was stopped on purpose",
    }
}

/// The facts of one recovery.
pub struct Account<'a> {
    pub cause: Cause,
    pub method: Method,
    pub lost: Vec<Loss>,
    /// This attempt and the maximum, if it used one up.
    pub retry: Option<(u32, u32)>,
    /// Files outside the kept paths went back to a checkpoint, not to the image.
    pub from_checkpoint: bool,
    pub ended_jobs: &'a [Job],
}

impl Account<'_> {
    pub fn into_notice(self) -> Recovery {
        let cause = describe(self.cause);
        let method = match self.method {
            Method::Reconnect => "has been reconnected",
            Method::Fallback => "this action was run in it by a fallback route",
            Method::Restart => "has been restarted",
            Method::Migrate => "has been moved to a new container",
            Method::Reset => "has been reset to its original image",
        };
        let retry = self.retry.map(|(n, of)| format!(" (retry {n} of {of})")).unwrap_or_default();
        let mut sentences = vec![format!("The sandbox {cause} and {method}{retry}.")];
        sentences.extend(self.lost.iter().map(|loss| self.advice(*loss).to_owned()));
        for (restart, label) in [(false, "Jobs that ended"), (true, "Jobs that were started again")] {
            let jobs = self.ended_jobs.iter().filter(|job| job.restart == restart);
            let names: Vec<_> = jobs.map(|job| job.name.as_str()).collect();
            if !names.is_empty() {
                sentences.push(format!("{label}: {}.", names.join(", ")));
            }
        }
        match self.lost.iter().max() {
            None => sentences.push("Nothing was lost.".into()),
            Some(Loss::Processes | Loss::ShellState) => sentences.push("All files are kept.".into()),
            Some(Loss::FilesOutsideWorkspace) => sentences.push("The workspace is kept.".into()),
            Some(Loss::Workspace) => {}
        }
        if self.cause == Cause::Oom {
            sentences.push("Use less memory, for instance with fewer parallel workers.".into());
        }
        Recovery { cause: self.cause, method: self.method, lost: self.lost, message: sentences.join(" ") }
    }

    fn advice(&self, loss: Loss) -> &'static str {
        match loss {
            Loss::Processes => "Running processes were lost: start again those that you need.",
            Loss::ShellState => "Shell or Python variables were lost: set them again.",
            Loss::FilesOutsideWorkspace if self.from_checkpoint => {
                "Changes outside the workspace since the last checkpoint were lost: make them again."
            }
            Loss::FilesOutsideWorkspace => "Changes outside the workspace were lost: install packages again.",
            Loss::Workspace => "The workspace was lost: create its files again.",
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn oom() -> Recovery {
        let (cause, method, lost) = (Cause::Oom, Method::Restart, vec![Loss::Processes]);
        Account { cause, method, lost, retry: Some((1, 3)), from_checkpoint: false, ended_jobs: &[] }.into_notice()
    }

    #[test]
    fn a_notice_gives_the_cause_the_loss_the_count_and_advice() {
        assert_eq!(
            oom().message,
            "The sandbox ran out of memory and has been restarted (retry 1 of 3). Running processes were lost: start \
             again those that you need. All files are kept. Use less memory, for instance with fewer parallel workers."
        );
    }

    #[test]
    fn each_scope_is_told_once_and_a_later_one_not_at_all() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let conversation = |n| Some(Uuid::from_u128(n).into());
        let mut notices = Notices::default();
        notices.add(at(10), oom());
        for scope in [None, conversation(1)] {
            assert_eq!(notices.tell(scope, at(0), 1), [oom()]);
            assert_eq!(notices.tell(scope, at(0), 1), []);
            assert_eq!(notices.tell(scope, at(0), 0), [oom()], "an action that lived through it is told too");
        }
        assert_eq!(notices.tell(conversation(2), at(11), 1), []);
    }
}
