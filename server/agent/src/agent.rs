//! A conversation that has an agent, and what every part of the agent asks of it.

use std::sync::Arc;

use lifeboat_core::{
    Core,
    conversation::{Change, Conversation, Progress, Setup},
};
use lifeboat_protocol::{Code, Result, state::ExecutionStatus};

use crate::{Agents, spec::Spec};

#[derive(Clone)]
pub struct Agent {
    pub(crate) core: Arc<Core>,
    pub(crate) agents: Arc<Agents>,
    pub conversation: Arc<Conversation>,
}

impl Agent {
    pub(super) async fn begin_if_running(&self) -> Result<Option<Change>> {
        let mut change = self.conversation.begin().await?;
        Ok((change.state.execution_status == ExecutionStatus::Running && !change.progress().interrupted)
            .then_some(change))
    }

    pub(super) fn is_running(&self) -> bool {
        self.conversation.snapshot().state.execution_status == ExecutionStatus::Running
    }

    pub(super) fn progress(&self) -> Progress {
        self.conversation.snapshot().state.agent.clone().unwrap_or_default()
    }

    pub fn setup(&self) -> Result<Arc<Setup>> {
        self.conversation.snapshot().setup.ok_or_else(|| Code::Internal.because("the conversation has lost its agent"))
    }

    pub(super) fn spec(&self) -> Result<Spec> {
        self.open(&*self.setup()?)
    }

    pub(super) fn open(&self, setup: &Setup) -> Result<Spec> {
        (self.agents.read_spec)(&self.core.vault.open_json(&setup.sealed)?, &setup.options)
    }

    /// Absolute.
    pub(super) fn working_dir(&self) -> String {
        let runtime = self.core.runtimes.get(self.conversation.runtime_id);
        let base = runtime.map(|runtime| runtime.record().layout.working_dir.clone()).unwrap_or_default();
        self.conversation.snapshot().state.absolute_working_dir(&base)
    }

    /// Resolves once a person has interrupted.
    pub(super) async fn interrupted(&self) {
        let _ = self.conversation.control.commands().wait_for(|()| self.progress().interrupted).await;
    }
}
