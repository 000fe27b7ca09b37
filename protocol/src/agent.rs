//! What an agent adds to a conversation's log. Its model's history follows from these events alone.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{
    action::is_default,
    provider::{Assistant, Content, Tool, Usage},
};

/// Points at an event, or at one call in a reply. A fork keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Place {
    pub seq: u64,
    #[schema(value_type = String, format = DateTime)]
    pub timestamp: Timestamp,
    /// Which call, from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Briefing {
    pub text: String,
    pub tools: Vec<OfferedTool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferedTool {
    pub kind: ToolKind,
    pub definition: Tool,
}

/// What a tool's name stands for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Terminal,
    FileEditor,
    TaskTracker,
    Glob,
    Grep,
    Think,
    Finish,
    InvokeSkill,
    /// With `own_summary`, the argument `summary` is the tool's own, and not a note about the call.
    Mcp {
        server: String,
        tool: String,
        own_summary: bool,
    },
    /// Carried out by a client that follows the events.
    Client {
        own_summary: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UserMessage {
    pub content: Vec<Content>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sender: Option<String>,
    /// The skills that it triggered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skills: Vec<String>,
    /// What the model reads after it: those skills, and the suffix for users' messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub additions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelReply {
    pub response_id: String,
    pub message: Assistant,
    /// For each call, its tool; null for a call that cannot be made as it stands.
    pub tools: Vec<Option<ToolKind>>,
    /// The model had read the log up to this `seq`. A message that came while it was thinking follows this reply.
    pub seen: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ToolResult {
    pub call: Place,
    pub call_id: String,
    pub name: String,
    pub outcome: ToolOutcome,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum ToolOutcome {
    /// The tool answered, perhaps with an error of its own.
    Answered { tool: ToolKind, answer: Answer },
    /// The call was malformed, or was cut short.
    Failed { error: String },
    /// A person did not allow it.
    Rejected { reason: String },
}

/// The model reads `notice`, `content` and `epilogue`, in that order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Answer {
    /// What happened to the container.
    #[serde(skip_serializing_if = "is_default")]
    pub notice: String,
    pub content: Vec<Content>,
    /// How it ended, and what to do next.
    #[serde(skip_serializing_if = "is_default")]
    pub epilogue: String,
    pub is_error: bool,
    /// The tool's own fields, such as `exit_code`.
    #[schema(value_type = Object)]
    pub details: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Condensation {
    pub response_id: String,
    pub summary: String,
    pub forgotten: Vec<Place>,
    /// How many events stay before the summary, the system prompt included.
    pub kept_before: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spend {
    pub call: ModelCall,
    /// The conversation's so far, this call included.
    pub totals: Totals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ModelCall {
    pub usage_id: String,
    pub model: String,
    pub response_id: String,
    pub tokens: Usage,
    /// In US dollars; null where no price is known.
    pub cost: Option<f64>,
    pub seconds: f64,
    pub context_window: Option<u64>,
}

/// By the `usage_id` of each model.
pub type Totals = BTreeMap<String, Total>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Total {
    pub model: String,
    pub cost: f64,
    pub tokens: Usage,
    pub context_window: Option<u64>,
    /// The prompt and the reply of the latest call.
    pub latest_tokens: u64,
}
