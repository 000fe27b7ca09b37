//! One request of a dialect, as the actions that it takes.
//!
//! Each action has a name, and takes its origin from the name and the request's own. So a repeat of the request finds
//! every outcome again, in this server or the next, and runs nothing twice.

use std::sync::Arc;

use lifeboat_protocol::{Action, Code, Observation, Result};
use lifeboat_runtime::{Origin, Runtime};

use crate::{
    actions::{self, Call, Target},
    app::App,
    idempotency,
};

/// For a command that a failure cut off: what a shell reports of a process that was killed.
pub const CUT_OFF_EXIT_CODE: i32 = 137;

pub struct Steps {
    pub app: Arc<App>,
    pub runtime: Runtime,
    pub origin: Option<Origin>,
    /// The recovery notices so far. They are given out once, so the answer must carry them.
    pub notice: String,
}

impl Steps {
    pub fn new(app: Arc<App>, runtime: Runtime, origin: Option<Origin>) -> Self {
        Self { app, runtime, origin, notice: String::new() }
    }

    /// For an action whose outcome a model reads.
    pub async fn seen(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let observation = self.perform(step, action, false).await?;
        self.notice += &observation.notice();
        Ok(observation)
    }

    pub async fn unseen(&self, step: &str, action: Action) -> Result<Arc<Observation>> {
        self.perform(step, action, true).await
    }

    /// Whether an earlier copy of this request got as far as `step`.
    pub async fn reached(&self, step: &str) -> Result<bool> {
        let Some(origin) = self.origin_of(step) else { return Ok(false) };
        Ok(self.app.store.action(origin.key.into()).await?.is_some())
    }

    async fn perform(&self, step: &str, action: Action, unseen: bool) -> Result<Arc<Observation>> {
        let target = Target::runtime(self.runtime.clone());
        actions::perform(&self.app, Call { target, action, origin: self.origin_of(step), unseen }).await
    }

    fn origin_of(&self, step: &str) -> Option<Origin> {
        self.origin.map(|origin| Origin { key: idempotency::digest(&(origin.key, step)), ..origin })
    }
}

pub fn failed_with(observation: &Observation, code: Code) -> bool {
    observation.error.as_ref().is_some_and(|error| error.code == code)
}

/// An action's own failure, as an error.
pub fn succeeded(observation: &Observation) -> Result<()> {
    observation.error.as_ref().map_or(Ok(()), |error| Err(error.code.because(&error.message)))
}

/// What a model must know about an outcome besides its output, for a protocol with no field for it: a line each.
pub fn remarks(observation: &Observation) -> String {
    let failure = observation.error.iter().map(|error| format!("The command did not finish: {}.", error.message));
    let memory = observation.oom_killed.then(|| "A process was killed because the sandbox ran out of memory.".into());
    failure.chain(memory).chain(observation.notes.iter().cloned()).map(|remark| format!("[{remark}]\n")).collect()
}
