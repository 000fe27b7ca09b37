//! What every task shares, and the one way for an action to end.

use std::path::PathBuf;

use lifeboat_protocol::{ActionId, Code, Error, Observation, Status, message::FromGuest};

use crate::{
    cgroup::OomKills,
    delivery::Delivery,
    journal::{Journal, RealDisk, Role},
    link::Link,
    logs::Logs,
    pipes::egress::Proxy,
    processes::Outputs,
    sandbox::Sandbox,
    spools::Spools,
};

pub struct Context {
    pub role: Role,
    /// Until then it only serves the scanner.
    pub has_begun_work: bool,
    pub state_dir: PathBuf,
    pub link: Link,
    pub journal: Journal<RealDisk>,
    pub delivery: Delivery,
    pub spools: Spools,
    pub logs: Logs,
    pub sandbox: Sandbox,
    pub oom_kills: OomKills,
    /// It outlasts every link.
    pub proxy: Proxy,
    pub outputs: Outputs,
}

impl Context {
    /// Journals an outcome, then sends it. Its output and its remarks were masked where they were made. Paths, names and
    /// patterns are never masked, since programs act on them.
    pub fn finish(&mut self, mut observation: Observation) {
        let error = observation.error.iter_mut().map(|error| &mut error.message);
        let commands = observation.jobs.iter_mut().flatten().map(|job| &mut job.command);
        error.chain(commands).for_each(|text| self.mask(text));
        self.journal.finish(&mut observation);
        let id = observation.action_id;
        if self.spools.get(id).is_some() || !self.link.has_room_for_outcome() {
            self.delivery.queue(id);
        } else {
            self.link.send(&FromGuest::Finished(Box::new(observation)));
        }
    }

    /// Sends the outcomes that are waiting, as far as the link has room.
    pub fn deliver(&mut self) {
        self.delivery.send(&mut self.link, |id| {
            let observation = self.journal.outcome(id, |position, outcome| self.logs.fill(position, outcome))?;
            Some((observation, self.spools.get(id).cloned()))
        });
    }

    pub fn fail(&mut self, id: ActionId, error: Error) {
        self.finish(Observation::failed(id, error));
    }

    pub fn mask(&self, text: &mut String) {
        self.sandbox.masker.mask_in_place(text);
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
