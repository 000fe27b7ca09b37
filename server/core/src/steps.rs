//! One request of a dialect or one call of a tool, as the actions that it takes.
//!
//! Each action has a name, and takes its key from the name and the request's own. So a repeat of the request finds
//! every outcome again, in this server or the next, and runs nothing twice.
//!
//! The outcomes' recovery notices count as told only after [`Steps::take_notice`] and [`Steps::answered`]. Whatever
//! ends the request before that, they come again with the next one.

use std::sync::Arc;

use lifeboat_protocol::{Action, ActionId, Code, Observation, Result, observation::Recovery};
use lifeboat_runtime::{RequestKey, Runtime};

use crate::{Core, actions::Call, conversation::Conversation, idempotency, target::Target};

/// For a command that a failure cut off: what a shell reports of a process that was killed.
pub const CUT_OFF_EXIT_CODE: i32 = 137;

pub struct Steps {
    pub core: Arc<Core>,
    pub runtime: Runtime,
    pub request_key: Option<RequestKey>,
    conversation: Option<Arc<Conversation>>,
    /// The notices that have not been taken, and the actions that brought them.
    recoveries: Vec<Recovery>,
    bringers: Vec<ActionId>,
    /// The actions whose notices the answer has.
    taken: Vec<ActionId>,
    /// Those notices.
    shown: Vec<Recovery>,
}

impl Steps {
    /// For actions of the runtime's own.
    pub fn new(core: Arc<Core>, runtime: Runtime, request_key: Option<RequestKey>) -> Self {
        Self::on(core, Target::runtime(runtime), request_key)
    }

    pub fn on(core: Arc<Core>, Target { runtime, conversation }: Target, request_key: Option<RequestKey>) -> Self {
        Self {
            core,
            runtime,
            request_key,
            conversation,
            recoveries: Vec::new(),
            bringers: Vec::new(),
            taken: Vec::new(),
            shown: Vec::new(),
        }
    }

    pub fn target(&self) -> Target {
        Target { runtime: self.runtime.clone(), conversation: self.conversation.clone() }
    }

    /// For a part of the request that goes its own way, and is brought back with [`Steps::merge`].
    pub fn branch(&self) -> Self {
        Self::on(self.core.clone(), self.target(), self.request_key)
    }

    pub fn merge(&mut self, branch: Self) {
        self.add_notices(&branch.recoveries);
        self.bringers.extend(branch.bringers);
    }

    /// For an action whose outcome a model reads.
    pub async fn seen(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let observation = self.perform(step, action, false).await?;
        self.note_seen(&observation);
        Ok(observation)
    }

    /// The same for one that the caller has started by itself.
    pub fn note_seen(&mut self, observation: &Observation) {
        self.add_notices(&observation.recoveries);
        self.bringers.push(observation.action_id);
    }

    /// For an action whose outcome no model reads. It leaves the notices for one that does.
    pub async fn unseen(&self, step: &str, action: Action) -> Result<Arc<Observation>> {
        self.perform(step, action, true).await
    }

    /// Whether an earlier copy of this request got as far as `step`.
    pub async fn reached(&self, step: &str) -> Result<bool> {
        let Some(request_key) = self.request_key_of(step) else { return Ok(false) };
        self.core.actions.was_accepted(request_key.key.into()).await
    }

    /// The notices so far, a line each, to be put in the answer.
    pub fn take_notice(&mut self) -> String {
        self.taken.append(&mut self.bringers);
        self.shown.extend_from_slice(&self.recoveries);
        Observation { recoveries: std::mem::take(&mut self.recoveries), ..Observation::default() }.notice()
    }

    /// The answer is on its way to a caller who is still there, so nothing may be awaited after this.
    pub fn answered(self) {
        for action in self.taken {
            self.core.notices.mark_told(self.runtime.id(), action);
        }
    }

    /// A step repeats the notices of those before it, which are untold as yet.
    fn add_notices(&mut self, recoveries: &[Recovery]) {
        let is_new = |recovery: &&Recovery| !self.recoveries.contains(recovery) && !self.shown.contains(recovery);
        let new: Vec<_> = recoveries.iter().filter(is_new).cloned().collect();
        self.recoveries.extend(new);
    }

    async fn perform(&self, step: &str, action: Action, unseen: bool) -> Result<Arc<Observation>> {
        self.core
            .actions
            .perform(Call { target: self.target(), action, request_key: self.request_key_of(step), unseen })
            .await
    }

    fn request_key_of(&self, step: &str) -> Option<RequestKey> {
        self.request_key
            .map(|request_key| RequestKey { key: idempotency::digest(&(request_key.key, step)), ..request_key })
    }
}

pub fn failed_with(observation: &Observation, code: Code) -> bool {
    observation.error.as_ref().is_some_and(|error| error.code == code)
}

/// An action's own failure, as an error.
pub fn succeeded(observation: &Observation) -> Result<()> {
    observation.error.as_ref().map_or(Ok(()), |error| Err(error.code.because(&error.message)))
}
