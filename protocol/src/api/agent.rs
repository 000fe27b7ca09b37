//! Steering a conversation's agent.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{event::Fatal, provider::ToolCall, state::ExecutionStatus};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AgentState {
    pub status: ExecutionStatus,
    pub model: String,
    /// Its last words to the user.
    pub answer: String,
    /// In US dollars, with its sub-agents'.
    pub cost: f64,
    /// False if a call of the latest run had no price, so that `cost` is too low.
    pub is_cost_known: bool,
    /// The calls that wait for a verdict.
    pub held: Vec<ToolCall>,
    /// What stopped it, if the status is `error`.
    pub error: Option<Fatal>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentMessage {
    pub text: String,
    /// URLs, which may be `data:` ones.
    #[serde(default)]
    pub images: Vec<String>,
    /// Also start a run, unless one is going. True if absent.
    pub run: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// The `id` of the first call that is held, so that a repeat cannot allow later ones.
    pub call_id: String,
    pub allow: bool,
    /// What the model is told of a refusal.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Never,
    /// Calls that the model rates as a high risk, or does not rate.
    Risky,
    Always,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalChange {
    /// When a call waits for a person.
    pub ask: Approval,
}

/// With no `profile`, what is absent stays as it is. A key stays only with its provider and address.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelChange {
    /// A saved one, to start from.
    pub profile: Option<String>,
    pub model: Option<String>,
    pub api_key: Option<String>,
    /// Empty for the provider's own.
    pub base_url: Option<String>,
}
