//! A conversation with a model, in no provider's terms. These are stored, so fields are only added, with defaults.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    System {
        text: String,
    },
    User {
        content: Vec<Content>,
    },
    Assistant(Assistant),
    /// A call's result. The results of one reply's calls follow it directly, one for each.
    Tool {
        call_id: String,
        content: Vec<Content>,
    },
}

impl Message {
    pub fn system(text: impl Into<String>) -> Self {
        Self::System { text: text.into() }
    }

    pub fn user(text: impl Into<String>) -> Self {
        Self::User { content: vec![Content::Text(text.into())] }
    }

    pub fn tool(call_id: impl Into<String>, text: impl Into<String>) -> Self {
        Self::Tool { call_id: call_id.into(), content: vec![Content::Text(text.into())] }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Text(String),
    /// A `data:` URL in base64, or a URL for the provider to fetch.
    Image(String),
}

/// What a model said. Put it back in the history unchanged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
}

/// Signed or encrypted reasoning, which the provider demands back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Thoughts {
    /// Any other model would refuse them, so it is not sent them.
    pub model: String,
    /// Opaque, except that Anthropic's are its own `thinking` and `redacted_thinking` blocks.
    pub blocks: Vec<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Unique within the history that was sent.
    pub id: String,
    /// As the model wrote it, so perhaps no tool's name.
    pub name: String,
    /// As the model wrote them, so perhaps not JSON. No arguments at all are `{}`.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON Schema for an object.
    pub parameters: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The provider's id for this response, or one of ours.
    pub id: String,
    /// It can be empty.
    pub message: Assistant,
    pub finish: Finish,
    pub usage: Usage,
    /// In US dollars; `None` where no price is known.
    pub cost: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Complete,
    /// Cut off at the limit on output, perhaps within a call's arguments.
    Length,
}

/// Counts of tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// A piece of a reply that is being streamed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The call failed and is being made again: discard the pieces so far.
    Restart,
}
