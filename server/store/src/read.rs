//! Queries. Each is one statement, so it sees one committed state.

use futures::TryStreamExt;
use jiff::Timestamp;
use lifeboat_protocol::{ActionId, ConversationId, Result, RuntimeId, state::ExecutionStatus};
use serde::de::DeserializeOwned;
use sqlx::QueryBuilder;
use uuid::Uuid;

use crate::{Store, decode, failed, write::bytes};

/// A page of events ends once it is this large, however many were asked for.
const PAGE_BYTES: usize = 8 << 20;

const ACTIVE_AT: &str =
    "coalesce((SELECT logged_at FROM events WHERE conversation_id = id ORDER BY seq DESC LIMIT 1), created_at)";

pub struct StoredConversation {
    pub state: Vec<u8>,
    /// The number and the time of its latest event.
    pub last_event: Option<(u64, Timestamp)>,
}

pub struct StoredAction {
    pub owner: Uuid,
    pub fingerprint: Option<Uuid>,
    /// For a conversation's action, its whole `observation` event.
    pub outcome: Option<Vec<u8>>,
}

/// Conversations in the order of their creation.
#[derive(Debug, Default)]
pub struct ConversationQuery {
    pub runtime: Option<RuntimeId>,
    pub status: Option<ExecutionStatus>,
    /// Only those with no event since this time.
    pub quiet_since: Option<Timestamp>,
    /// Only those that come after this one.
    pub after: Option<(Timestamp, ConversationId)>,
    pub limit: Option<u32>,
    /// In the order of their latest events instead.
    pub by_activity: bool,
}

pub(crate) fn status_name(status: ExecutionStatus) -> &'static str {
    match status {
        ExecutionStatus::Idle => "idle",
        ExecutionStatus::Running => "running",
        ExecutionStatus::Paused => "paused",
        ExecutionStatus::WaitingForConfirmation => "waiting_for_confirmation",
        ExecutionStatus::Finished => "finished",
        ExecutionStatus::Error => "error",
        ExecutionStatus::Stuck => "stuck",
    }
}

fn uuid(column: &[u8]) -> Result<Uuid> {
    Uuid::from_slice(column).map_err(failed)
}

fn decode_all<T: DeserializeOwned>(rows: sqlx::Result<Vec<Vec<u8>>>) -> Result<Vec<T>> {
    rows.map_err(failed)?.iter().map(|payload| decode(payload)).collect()
}

impl Store {
    pub async fn runtimes<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        decode_all(sqlx::query_scalar("SELECT record FROM runtimes").fetch_all(&self.readers).await)
    }

    pub async fn conversation(&self, id: ConversationId) -> Result<Option<StoredConversation>> {
        let sql = "SELECT state, seq, logged_at FROM conversations LEFT JOIN events ON conversation_id = id \
                   AND seq = (SELECT max(seq) FROM events WHERE conversation_id = id) WHERE id = ?";
        let row: Option<(Vec<u8>, Option<u64>, Option<i64>)> =
            sqlx::query_as(sql).bind(bytes(&id.0)).fetch_optional(&self.readers).await.map_err(failed)?;
        let Some((state, seq, at)) = row else { return Ok(None) };
        let at = at.map(Timestamp::from_microsecond).transpose().map_err(failed)?;
        Ok(Some(StoredConversation { state, last_event: seq.zip(at) }))
    }

    pub async fn conversations(&self, query: &ConversationQuery) -> Result<Vec<ConversationId>> {
        let mut sql = QueryBuilder::new("SELECT id FROM conversations WHERE true");
        if let Some(runtime) = &query.runtime {
            sql.push(" AND runtime_id = ").push_bind(bytes(&runtime.0));
        }
        if let Some(status) = query.status {
            sql.push(" AND status = ").push_bind(status_name(status));
        }
        if let Some(since) = query.quiet_since {
            sql.push(" AND ").push(ACTIVE_AT).push(" < ").push_bind(since.as_microsecond());
        }
        if let Some((created_at, id)) = &query.after {
            sql.push(" AND (created_at, id) > (").push_bind(created_at.as_microsecond());
            sql.push(", ").push_bind(bytes(&id.0)).push(")");
        }
        sql.push(" ORDER BY ").push(if query.by_activity { ACTIVE_AT } else { "created_at" });
        sql.push(", id LIMIT ").push_bind(query.limit.map_or(i64::MAX, i64::from));
        let ids: Vec<Vec<u8>> = sql.build_query_scalar().fetch_all(&self.readers).await.map_err(failed)?;
        ids.iter().map(|id| uuid(id).map(ConversationId)).collect()
    }

    /// The events from `after + 1` on, with no gaps: `limit` of them, or fewer if they are large or the log ends.
    pub async fn events(&self, conversation: ConversationId, after: u64, limit: u32) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT payload FROM events WHERE conversation_id = ? AND seq > ? ORDER BY seq LIMIT ?";
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        let query = sqlx::query_scalar::<_, Vec<u8>>(sql).bind(bytes(&conversation.0)).bind(after).bind(limit);
        let (mut rows, mut page, mut size) = (query.fetch(&self.readers), Vec::new(), 0);
        while size < PAGE_BYTES
            && let Some(payload) = rows.try_next().await.map_err(failed)?
        {
            size += payload.len();
            page.push(payload);
        }
        Ok(page)
    }

    pub async fn action(&self, id: ActionId) -> Result<Option<StoredAction>> {
        let sql = "SELECT owner, fingerprint, coalesce(outcome, payload) FROM actions \
                   LEFT JOIN events ON conversation_id = owner AND seq = outcome_seq WHERE id = ?";
        type Blob = Option<Vec<u8>>;
        let row: Option<(Vec<u8>, Blob, Blob)> =
            sqlx::query_as(sql).bind(bytes(&id.0)).fetch_optional(&self.readers).await.map_err(failed)?;
        let Some((owner, fingerprint, outcome)) = row else { return Ok(None) };
        let fingerprint = fingerprint.as_deref().map(uuid).transpose()?;
        Ok(Some(StoredAction { owner: uuid(&owner)?, fingerprint, outcome }))
    }

    /// The intents that have no outcome, in the order of their acceptance.
    pub async fn unfinished_intents<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let sql = "SELECT intent FROM actions WHERE intent IS NOT NULL ORDER BY position";
        decode_all(sqlx::query_scalar(sql).fetch_all(&self.readers).await)
    }

    pub async fn document<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let query = sqlx::query_scalar("SELECT body FROM documents WHERE kind = ? AND key = ?").bind(kind).bind(key);
        Ok(decode_all(query.fetch_all(&self.readers).await)?.pop())
    }

    /// All of a kind whose key starts with `prefix`, in the order of their keys.
    pub async fn documents<T: DeserializeOwned>(&self, kind: &str, prefix: &str) -> Result<Vec<T>> {
        let sql = "SELECT body FROM documents WHERE kind = ? AND key >= ? AND key < ? ORDER BY key";
        let query = sqlx::query_scalar(sql).bind(kind).bind(prefix).bind(format!("{prefix}{}", char::MAX));
        decode_all(query.fetch_all(&self.readers).await)
    }
}
