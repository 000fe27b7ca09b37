//! What is said to and by a model, in no provider's terms, and how a provider can fail.
//!
//! These are stored, so fields are only ever added, with defaults.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::action::is_default;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// An allowance is used up, and will refill.
    RateLimit,
    /// An outage, an overload or a broken connection.
    Transient,
    /// The prompt is too large; a condensed one may fit.
    ContextLength,
    /// The credit or the budget is spent.
    Quota,
    /// The key is wrong, or may not use this model.
    Auth,
    /// The same request would be refused again.
    BadRequest,
    /// A filter refused the prompt or the reply.
    ContentPolicy,
}

impl FailureClass {
    /// Whether waiting helps.
    pub fn passes(self) -> bool {
        matches!(self, Self::RateLimit | Self::Transient)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(String),
    /// A `data:` URL in base64, or a URL for the provider to fetch.
    Image(String),
}

/// What a model said. Put it back in the history unchanged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Assistant {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// The model's reasoning, or its summary, for people to read.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thoughts: Option<Thoughts>,
    /// What OpenAI's Responses says that `text` is: `commentary` or `final_answer`. It demands that back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub finish: Finish,
}

/// Why a reply ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Complete,
    /// Cut off at the limit on output, perhaps within its last call.
    Length,
    /// The model has more to say, or the provider gave a reason that is not known to mean an ending.
    Unfinished,
}

/// What a provider refused in a history, and so is left out from then on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    /// The images before the model's last reply.
    SeenImages,
    Images,
    Thoughts,
}

/// Signed or encrypted reasoning, which the provider demands back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Thoughts {
    /// Any other model would refuse them, so it is not sent them.
    pub model: String,
    /// Opaque, except that Anthropic's are its own `thinking` and `redacted_thinking` blocks.
    pub blocks: Vec<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ToolCall {
    /// Unique within the history that was sent.
    pub id: String,
    /// As the model wrote it, so perhaps no tool's name.
    pub name: String,
    /// As the model wrote them, so perhaps not JSON. No arguments at all are `{}`.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON Schema for an object.
    pub parameters: Value,
}

/// Counts of tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    /// Includes `cache_read` and `cache_write`.
    pub prompt: u64,
    /// Includes `reasoning`.
    pub completion: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub reasoning: u64,
}

impl Usage {
    pub fn plus(self, more: Self) -> Self {
        Self {
            prompt: self.prompt.saturating_add(more.prompt),
            completion: self.completion.saturating_add(more.completion),
            cache_read: self.cache_read.saturating_add(more.cache_read),
            cache_write: self.cache_write.saturating_add(more.cache_write),
            reasoning: self.reasoning.saturating_add(more.reasoning),
        }
    }
}
