//! Conversations at a glance, and their logs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    ConversationId, RuntimeId,
    event::{Event, ProviderRetry},
    state::ExecutionStatus,
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub total: u64,
    pub running: u64,
    /// Those that wait for confirmation, are stuck or have an error.
    pub needing_attention: u64,
    /// Runs that wait for their model provider.
    pub provider_waits: u64,
    /// Those that wait for confirmation, then the running, the failed, the stuck, and the rest; each newest first.
    pub items: Vec<ConversationSummary>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ConversationSummary {
    pub id: ConversationId,
    pub runtime_id: RuntimeId,
    pub title: Option<String>,
    /// For a sub-agent: the conversation that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_id: Option<ConversationId>,
    pub execution_status: ExecutionStatus,
    /// Null without an agent.
    pub model: Option<String>,
    /// In US dollars, where a price is known.
    pub cost: f64,
    /// As in the conversation itself.
    pub provider_wait: Option<ProviderRetry>,
    pub last_seq: u64,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Timestamp,
}

/// A page of a log.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    pub items: Vec<Event>,
    /// The `after` for the next page; null at the end of the log.
    pub next_after: Option<u64>,
}
