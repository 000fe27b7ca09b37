//! The entries of a conversation's log. They are stored as written here, so fields are only ever added, with defaults.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Action, ActionId, CheckpointId, Code, Error, Observation,
    agent::{Briefing, Condensation, HookRun, ModelReply, Spend, SubAgentNews, ToolResult, UserMessage},
    observation::{Cause, Method},
    provider::FailureClass,
    state::ExecutionStatus,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// From 1, with no gaps.
    pub seq: u64,
    /// Never earlier than the event before it.
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    #[serde(flatten)]
    pub body: EventBody,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventBody {
    /// An action was accepted.
    Action {
        action_id: ActionId,
        action: Box<Action>,
    },
    /// Its one outcome.
    Observation {
        action_id: ActionId,
        observation: Box<Observation>,
    },
    /// An attempt to bring the container back has started.
    Recovery(RecoveryAttempt),
    /// A checkpoint was taken. Release 0.1.0 also took them after a package install, with no id.
    Checkpoint {
        checkpoint_id: Option<CheckpointId>,
    },
    /// The model's context went back to what it was after the event `to_seq`, and with `files` so did the files.
    Rewind {
        to_seq: u64,
        files: bool,
    },
    /// The runtime's network policy refused a connection.
    EgressDenied(crate::network::Denial),
    /// The conversation stopped on something that only a person can mend.
    Error(Fatal),
    /// A model provider failed, and the wait for it starts.
    RuntimeRecoveryScheduled(ProviderRetry),
    /// The retry is made: by our agent, or typed into a terminal.
    RuntimeRecoveryInjected(ProviderRetry),
    /// The provider failed again, and the budget of attempts is spent.
    RuntimeRecoveryExhausted(ProviderRetry),
    /// What the agent's model is told first, and the tools that it is offered. A later one replaces it.
    SystemPrompt(Briefing),
    /// A person's message to the agent.
    Message(UserMessage),
    ModelReply(ModelReply),
    /// The one result of a call in a `model_reply`.
    ToolResult(ToolResult),
    /// A part of the model's history was replaced by a summary. The log keeps all of it.
    Condensation(Condensation),
    /// One of the agent's hooks has run.
    Hook(HookRun),
    /// The agent has made a sub-agent, or one of those waits for a confirmation.
    SubAgent(SubAgentNews),
    /// What one call to a model cost.
    Usage(Spend),
    /// The `execution_status` of a conversation with an agent changed.
    Status {
        execution_status: ExecutionStatus,
    },
    /// A person paused the agent.
    Pause,
    /// A person stopped the agent, and what it was doing.
    Interrupt,
    /// A setting of the conversation was changed.
    Setting {
        name: String,
        value: serde_json::Value,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProviderRetry {
    pub class: FailureClass,
    /// One line, in the provider's words where it gave any.
    pub reason: String,
    /// Null once the budget is spent.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub retry_at: Option<Timestamp>,
    /// From 1.
    pub attempt: u32,
    pub max_attempts: u32,
    /// The shell whose program is watched; absent for our own agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecoveryAttempt {
    pub cause: Cause,
    pub method: Method,
    /// From 1; 0 for a step that uses up none, such as a reconnect.
    pub attempt: u32,
    pub max_attempts: u32,
    /// This conversation's action that was under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action_id: Option<ActionId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Fatal {
    pub code: Code,
    /// Plain, and the same for every occurrence of the code.
    pub message: String,
    pub detail: String,
    pub retryable: bool,
    /// Where a model provider failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<FailureClass>,
}

impl From<&Error> for Fatal {
    fn from(error: &Error) -> Self {
        let meaning = error.code.meaning();
        Self {
            code: error.code,
            message: meaning.message.to_owned(),
            detail: error.detail.clone(),
            retryable: meaning.retryable,
            class: None,
        }
    }
}

impl EventBody {
    /// Whether any event has this `kind`.
    pub fn has_kind(kind: &str) -> bool {
        let schema = serde_json::json!(<Self as utoipa::PartialSchema>::schema());
        let names_it = |part: &serde_json::Value| part["properties"]["kind"]["enum"][0] == kind;
        let mut variants = schema["oneOf"].as_array().into_iter().flatten();
        variants.any(|variant| names_it(variant) || variant["allOf"].as_array().into_iter().flatten().any(names_it))
    }
}
