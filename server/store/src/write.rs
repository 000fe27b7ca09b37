//! The one writer. Commits that wait together share one transaction, and so one sync.

use jiff::Timestamp;
use lifeboat_protocol::{ActionId, ConversationId, Result, RuntimeId, state::ExecutionStatus};
use serde::Serialize;
use sqlx::{Arguments, AssertSqlSafe, SqliteConnection, error::BoxDynError, sqlite::SqliteArguments};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::{encode, failed, read::status_name};

/// Bounds the wait of the first commit in a batch.
const BATCH: usize = 128;
/// Short batches recur, so their SQL is worth keeping prepared.
const PREPARED_WRITES: usize = 4;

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
    /// `owner` is the conversation, or else the runtime.
    Intent {
        id: ActionId,
        owner: Uuid,
        fingerprint: Option<Uuid>,
        at: Timestamp,
        intent: Vec<u8>,
    },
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

    /// Adds this write's values to `arguments`, and returns its SQL.
    fn bind(&self, arguments: &mut SqliteArguments) -> Result<&'static str, BoxDynError> {
        macro_rules! with {
            ($sql:literal $(, $value:expr)*) => {{
                $(arguments.add($value)?;)*
                $sql
            }};
        }
        Ok(match self {
            Self::PutRuntime { id, record } => with!(
                "INSERT INTO runtimes VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record;",
                bytes(&id.0),
                record
            ),
            Self::DeleteRuntime(id) => with!(
                "DELETE FROM runtimes WHERE id = ?; DELETE FROM actions WHERE owner = ?; \
                 DELETE FROM documents WHERE owner = ?;",
                bytes(&id.0),
                bytes(&id.0),
                bytes(&id.0)
            ),
            Self::PutConversation { id, runtime, created_at, status, state } => with!(
                "INSERT INTO conversations VALUES (?, ?, ?, ?, ?) \
                 ON CONFLICT (id) DO UPDATE SET status = excluded.status, state = excluded.state;",
                bytes(&id.0),
                bytes(&runtime.0),
                created_at.as_microsecond(),
                status_name(*status),
                state
            ),
            Self::DeleteConversation(id) => with!(
                "DELETE FROM conversations WHERE id = ?; DELETE FROM actions WHERE owner = ?; \
                 DELETE FROM documents WHERE owner = ?;",
                bytes(&id.0),
                bytes(&id.0),
                bytes(&id.0)
            ),
            Self::Append { conversation, seq, at, payload } => with!(
                "INSERT INTO events VALUES (?, ?, ?, ?);",
                bytes(&conversation.0),
                i64::try_from(*seq)?,
                at.as_microsecond(),
                payload
            ),
            Self::Intent { id, owner, fingerprint, at, intent } => with!(
                "INSERT INTO actions (id, owner, fingerprint, accepted_at, intent) VALUES (?, ?, ?, ?, ?);",
                bytes(&id.0),
                bytes(owner),
                fingerprint.as_ref().map(bytes),
                at.as_microsecond(),
                intent
            ),
            Self::Outcome(id, Outcome::Payload(payload)) => {
                with!("UPDATE actions SET intent = NULL, outcome = ? WHERE id = ?;", payload, bytes(&id.0))
            }
            Self::Outcome(id, Outcome::Event(seq)) => with!(
                "UPDATE actions SET intent = NULL, outcome_seq = ? WHERE id = ?;",
                i64::try_from(*seq)?,
                bytes(&id.0)
            ),
            Self::ExpireActions { before } => with!(
                "DELETE FROM actions WHERE owner IN (SELECT id FROM runtimes) AND accepted_at < ? AND intent IS NULL;",
                before.as_microsecond()
            ),
            Self::PutDocument { kind, key, owner, body } => with!(
                "INSERT INTO documents VALUES (?, ?, ?, ?) \
                 ON CONFLICT (kind, key) DO UPDATE SET owner = excluded.owner, body = excluded.body;",
                *kind,
                key,
                owner.as_ref().map(bytes),
                body
            ),
            Self::DeleteDocument { kind, key } => {
                with!("DELETE FROM documents WHERE kind = ? AND key = ?;", *kind, key)
            }
        })
    }
}

pub(crate) fn bytes(id: &Uuid) -> &[u8] {
    id.as_bytes()
}

struct Commit {
    writes: Vec<Write>,
    done: oneshot::Sender<Result<()>>,
}

pub struct Writer(mpsc::UnboundedSender<Commit>);

impl Writer {
    pub fn spawn(mut connection: SqliteConnection) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Commit>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                let together = transact(&mut connection, &batch).await;
                let blameless = together.is_ok() || batch.len() == 1;
                for commit in batch.drain(..) {
                    // One bad commit must not fail those that shared its transaction.
                    let result = match blameless {
                        true => together.clone(),
                        false => transact(&mut connection, std::slice::from_ref(&commit)).await,
                    };
                    let _ = commit.done.send(result);
                }
            }
        });
        Self(sender)
    }

    pub async fn commit(&self, writes: Vec<Write>) -> Result<()> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Commit { writes, done });
        result.await.map_err(|_| failed("the store is closed"))?
    }
}

/// The whole transaction is one query, as each query costs a round trip to the connection's thread.
async fn transact(connection: &mut SqliteConnection, commits: &[Commit]) -> Result<()> {
    let (mut sql, mut arguments, mut writes) = (String::from("BEGIN IMMEDIATE;"), SqliteArguments::default(), 0);
    for write in commits.iter().flat_map(|commit| &commit.writes) {
        sql += write.bind(&mut arguments).map_err(failed)?;
        writes += 1;
    }
    sql += "COMMIT";
    let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(writes <= PREPARED_WRITES);
    let Err(error) = query.execute(&mut *connection).await else { return Ok(()) };
    // After some errors SQLite has already rolled back, and then this fails harmlessly.
    let _ = sqlx::raw_sql("ROLLBACK").execute(connection).await;
    Err(failed(error))
}
