//! What every task shares, and the one way for an action to end.

use std::{borrow::Cow, path::PathBuf};

use lifeboat_protocol::{ActionId, Code, Error, Observation, Status, message::FromGuest};

use crate::{cli::Role, journal::Journal, link::Link, logs::Logs, procfs::OomKills, sandbox::Sandbox};

pub struct Context {
    pub role: Role,
    pub state_dir: PathBuf,
    pub link: Link,
    pub journal: Journal,
    pub logs: Logs,
    pub sandbox: Sandbox,
    pub oom_kills: OomKills,
}

impl Context {
    /// Journals an outcome, then sends it. `output`, `stdout` and `stderr` are masked where they are captured.
    pub fn finish(&mut self, mut observation: Observation) {
        let Observation { error, cwd, path, diff, matched, notes, suggestions, entries, jobs, .. } = &mut observation;
        let texts = [cwd, path, diff, matched].into_iter().flatten().chain(notes).chain(suggestions);
        texts
            .chain(error.iter_mut().map(|error| &mut error.message))
            .chain(entries.iter_mut().flatten().map(|entry| &mut entry.path))
            .chain(jobs.iter_mut().flatten().map(|job| &mut job.command))
            .for_each(|text| self.mask(text));
        self.journal.finish(&mut observation);
        self.link.send(&FromGuest::Finished(Box::new(observation)));
    }

    pub fn fail(&mut self, id: ActionId, error: Error) {
        self.finish(Observation::failed(id, error));
    }

    pub fn mask(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.sandbox.masker.mask(text) {
            *text = masked;
        }
    }
}

/// Why the guest stopped an action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stopped {
    TimedOut,
    Cancelled,
}

impl Stopped {
    pub fn observation(self, id: ActionId) -> Observation {
        match self {
            Self::TimedOut => Observation::new(id, Status::TimedOut),
            Self::Cancelled => {
                let error = Code::Cancelled.because("the action was cancelled");
                Observation { status: Status::Interrupted, ..Observation::failed(id, error) }
            }
        }
    }
}
