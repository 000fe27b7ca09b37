//! A conversation with a model, in no provider's terms. These are stored, so fields are only added, with defaults.

pub use lifeboat_protocol::provider::{Assistant, Content, Finish, Repair, Thoughts, Tool, ToolCall, Usage};
use serde::{Deserialize, Serialize};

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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The provider's id for this response, or one of ours.
    pub id: String,
    /// It can be empty.
    pub message: Assistant,
    pub usage: Usage,
    /// In US dollars; `None` where no price is known.
    pub cost: Option<f64>,
    /// What was left out of the history to get it. Make them there too, with [`crate::repair`].
    pub repairs: Vec<Repair>,
}

/// A piece of a reply that is being streamed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The call failed and is being made again: discard the pieces so far.
    Restart,
}
