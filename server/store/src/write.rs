//! The changes that a commit is made of, and their SQL.

use std::num::TryFromIntError;

use jiff::Timestamp;
use lifeboat_protocol::{ActionId, ConversationId, Result, RuntimeId, state::ExecutionStatus};
use serde::Serialize;
use uuid::Uuid;

use crate::{
    json::encode,
    sql::{Value, status_name},
};

const LIGHT_BYTES: usize = 32 * 1024;

#[derive(Debug)]
pub enum Write {
    PutRuntime {
        id: RuntimeId,
        record: Vec<u8>,
    },
    /// With its own actions and documents. Its conversations stay.
    DeleteRuntime(RuntimeId),
    PutConversation {
        id: ConversationId,
        runtime: RuntimeId,
        created_at: Timestamp,
        status: ExecutionStatus,
        state: Vec<u8>,
    },
    /// With its events, actions and documents.
    DeleteConversation(ConversationId),
    Append {
        conversation: ConversationId,
        seq: u64,
        at: Timestamp,
        payload: Vec<u8>,
    },
    /// Changes an event that is stored already.
    ReplaceEvent {
        conversation: ConversationId,
        seq: u64,
        payload: Vec<u8>,
    },
    /// `owner` is the conversation, or else the runtime.
    Intent {
        id: ActionId,
        owner: Uuid,
        fingerprint: Option<Uuid>,
        at: Timestamp,
        intent: Vec<u8>,
    },
    /// Does nothing to an action that has its outcome.
    ReplaceIntent(ActionId, Vec<u8>),
    Outcome(ActionId, Outcome),
    /// Forgets runtimes' own finished actions. A conversation's go with the conversation.
    ExpireActions {
        before: Timestamp,
    },
    PutDocument {
        kind: &'static str,
        key: String,
        owner: Option<Uuid>,
        body: Vec<u8>,
    },
    DeleteDocument {
        kind: &'static str,
        key: String,
    },
}

#[derive(Debug)]
pub enum Outcome {
    Payload(Vec<u8>),
    /// The number of the event that holds it, in the action's conversation.
    Event(u64),
}

impl Write {
    pub fn document(
        kind: &'static str,
        key: impl ToString,
        owner: Option<Uuid>,
        body: &impl Serialize,
    ) -> Result<Self> {
        Ok(Self::PutDocument { kind, key: key.to_string(), owner, body: encode(body)? })
    }

    /// It touches only a few pages.
    pub(crate) fn is_light(&self) -> bool {
        match self {
            Self::PutRuntime { record: bytes, .. }
            | Self::PutConversation { state: bytes, .. }
            | Self::Append { payload: bytes, .. }
            | Self::ReplaceEvent { payload: bytes, .. }
            | Self::Intent { intent: bytes, .. }
            | Self::ReplaceIntent(_, bytes)
            | Self::Outcome(_, Outcome::Payload(bytes))
            | Self::PutDocument { body: bytes, .. } => bytes.len() <= LIGHT_BYTES,
            Self::Outcome(_, Outcome::Event(_)) | Self::DeleteDocument { .. } => true,
            Self::DeleteRuntime(_) | Self::DeleteConversation(_) | Self::ExpireActions { .. } => false,
        }
    }

    /// Whether `commit` gives room back, and so may be made in a store that is full.
    pub(crate) fn frees_room(commit: &[Self]) -> bool {
        let deletes_much = |write: &Self| {
            matches!(write, Self::DeleteRuntime(_) | Self::DeleteConversation(_) | Self::ExpireActions { .. })
        };
        let is_work = |write: &Self| matches!(write, Self::Append { .. } | Self::Intent { .. } | Self::Outcome(..));
        let deletes_a_document = commit.iter().any(|write| matches!(write, Self::DeleteDocument { .. }));
        commit.iter().any(deletes_much) || (deletes_a_document && !commit.iter().any(is_work))
    }

    /// Adds this write's values to `values`, and returns its SQL.
    pub(crate) fn bind<'a>(&'a self, values: &mut Vec<Value<'a>>) -> Result<&'static str, TryFromIntError> {
        macro_rules! with {
            ($sql:expr $(, $value:expr)*) => {{
                values.extend([$(Value::from($value)),*]);
                $sql
            }};
        }
        macro_rules! delete_with_belongings {
            ($table:literal, $id:expr) => {
                with!(
                    concat!(
                        "DELETE FROM ",
                        $table,
                        " WHERE id = ?; DELETE FROM actions WHERE owner = ?; ",
                        "DELETE FROM documents WHERE owner = ?;"
                    ),
                    $id,
                    $id,
                    $id
                )
            };
        }
        Ok(match self {
            Self::PutRuntime { id, record } => with!(
                "INSERT INTO runtimes VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record;",
                &id.0,
                record
            ),
            Self::DeleteRuntime(id) => delete_with_belongings!("runtimes", &id.0),
            Self::PutConversation { id, runtime, created_at, status, state } => with!(
                "INSERT INTO conversations VALUES (?, ?, ?, ?, ?) \
                 ON CONFLICT (id) DO UPDATE SET status = excluded.status, state = excluded.state;",
                &id.0,
                &runtime.0,
                *created_at,
                status_name(*status),
                state
            ),
            Self::DeleteConversation(id) => delete_with_belongings!("conversations", &id.0),
            Self::Append { conversation, seq, at, payload } => {
                with!("INSERT INTO events VALUES (?, ?, ?, ?);", &conversation.0, i64::try_from(*seq)?, *at, payload)
            }
            Self::ReplaceEvent { conversation, seq, payload } => with!(
                "UPDATE events SET payload = ? WHERE conversation_id = ? AND seq = ?;",
                payload,
                &conversation.0,
                i64::try_from(*seq)?
            ),
            Self::ReplaceIntent(id, intent) => {
                with!("UPDATE actions SET intent = ? WHERE id = ? AND intent IS NOT NULL;", intent, &id.0)
            }
            Self::Intent { id, owner, fingerprint, at, intent } => with!(
                "INSERT INTO actions (id, owner, fingerprint, accepted_at, intent) VALUES (?, ?, ?, ?, ?);",
                &id.0,
                owner,
                fingerprint,
                *at,
                intent
            ),
            Self::Outcome(id, Outcome::Payload(payload)) => {
                with!("UPDATE actions SET intent = NULL, outcome = ? WHERE id = ?;", payload, &id.0)
            }
            Self::Outcome(id, Outcome::Event(seq)) => {
                with!("UPDATE actions SET intent = NULL, outcome_seq = ? WHERE id = ?;", i64::try_from(*seq)?, &id.0)
            }
            Self::ExpireActions { before } => with!(
                "DELETE FROM actions WHERE owner IN (SELECT id FROM runtimes) AND accepted_at < ? AND intent IS NULL;",
                *before
            ),
            Self::PutDocument { kind, key, owner, body } => with!(
                "INSERT INTO documents VALUES (?, ?, ?, ?) \
                 ON CONFLICT (kind, key) DO UPDATE SET owner = excluded.owner, body = excluded.body;",
                *kind,
                key.as_str(),
                owner,
                body
            ),
            Self::DeleteDocument { kind, key } => {
                with!("DELETE FROM documents WHERE kind = ? AND key = ?;", *kind, key.as_str())
            }
        })
    }
}
