//! Tickets, and the text frames of a terminal's WebSocket.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Code, ConversationId, RuntimeId};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "scope", rename_all = "snake_case", deny_unknown_fields)]
pub enum Grant {
    /// Following a conversation's log over a WebSocket.
    Log { conversation_id: ConversationId },
    /// Opening terminals.
    Terminal { runtime_id: RuntimeId },
    /// A `GET` of `files` or `archive` with this `path`, as the runtime's user.
    File { runtime_id: RuntimeId, path: String },
    /// Any request to this port of the sandbox.
    Preview {
        runtime_id: RuntimeId,
        #[schema(minimum = 1, maximum = 65535)]
        port: u16,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    pub ticket: String,
    /// Ready to open: `ws:` or `wss:` for a log or a terminal. For a folder, put `archive` in the place of `files`.
    pub url: String,
    /// What is open by then stays open.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// From the client.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TerminalControl {
    Resize { cols: u16, rows: u16 },
}

/// The server's last frame.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TerminalEnd {
    /// The shell has ended.
    Exit {
        exit_code: Option<i32>,
    },
    Error {
        code: Code,
        title: String,
        detail: String,
        remedy: String,
    },
    /// The watched command has ended.
    Ended,
}
