//! The agent: a model, its tools, and the loop between them.
//!
//!   a person's command -> the stored state -> `decide` -> a model call or a tool -> the log -> `decide` ...
//!
//! One task for each running conversation carries the decisions out. It keeps nothing that the log and the state do
//! not hold, so a later server goes on where it stopped. Commands only change the state, and never wait for the task.

mod agent;
mod calls;
mod commands;
mod decide;
mod fork;
mod history;
mod hooks;
mod model_call;
mod options;
mod prompt;
mod rating;
mod reader;
mod report;
mod rewind;
mod run;
mod shared_wait;
mod side_calls;
mod spec;
mod sub_agents;
pub mod tools;

use std::sync::Arc;

use lifeboat_core::{
    Core,
    conversation::{Conversation, ConversationQuery, Progress},
};
use lifeboat_protocol::{Code, Result, state::ExecutionStatus};
use lifeboat_provider::{Client, Policy};

pub use self::{
    agent::Agent,
    commands::NewMessage,
    fork::Fork,
    hooks::{Hook, Hooks},
    options::{check_budget, check_options},
    rating::check_analyzer,
    spec::{Condenser, Discovery, ReadSpec, Role, Spec, SubAgent},
};

/// What all agents share.
pub struct Agents {
    core: Arc<Core>,
    client: Client,
    policy: Policy,
    read_spec: ReadSpec,
    waits: shared_wait::SharedWaits,
}

impl Agents {
    /// Takes up the runs that an earlier server left.
    pub async fn open(core: Arc<Core>, policy: Policy, read_spec: ReadSpec) -> Result<Arc<Self>> {
        let client = Client::new(policy.zone().clone());
        let agents = Arc::new(Self { core, client, policy, read_spec, waits: Default::default() });
        let running = ConversationQuery { status: Some(ExecutionStatus::Running), ..ConversationQuery::default() };
        for id in agents.core.conversations.select(&running).await? {
            agents.of(agents.core.conversations.get(id).await?)?.wake();
        }
        // There may be many, and few have anything left to do, so the start does not wait for them.
        let settling = agents.clone();
        tokio::spawn(async move {
            if let Err(error) = settling.settle_paused_runs().await {
                tracing::warn!(%error, "a paused run's open call will get its result only when the run goes on");
            }
        });
        Ok(agents)
    }

    /// The agent of a conversation that has one.
    pub fn of(self: &Arc<Self>, conversation: Arc<Conversation>) -> Result<Agent> {
        match conversation.snapshot().setup {
            Some(_) => Ok(Agent { core: self.core.clone(), agents: self.clone(), conversation }),
            None => Err(Code::Conflict.because("this conversation has no agent; create one with `agent`")),
        }
    }

    async fn settle_paused_runs(self: &Arc<Self>) -> Result<()> {
        let paused = ConversationQuery { status: Some(ExecutionStatus::Paused), ..ConversationQuery::default() };
        for id in self.core.conversations.select(&paused).await? {
            let Some(conversation) = self.core.conversations.find(id).await? else { continue };
            if conversation.snapshot().state.agent.as_ref().is_some_and(Progress::is_stopping) {
                self.of(conversation)?.wake();
            }
        }
        Ok(())
    }
}
