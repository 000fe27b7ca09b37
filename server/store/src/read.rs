//! Queries. Each is one statement, so it sees one committed state.

use jiff::Timestamp;
use lifeboat_protocol::{ActionId, ConversationId, Result, RuntimeId, state::ExecutionStatus};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Readers, Store, decode, failed, sql::Value};

/// A page of events ends once it is this large, however many were asked for.
const PAGE_BYTES: i64 = 8 << 20;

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
#[derive(Debug, Clone, Default)]
pub struct ConversationQuery {
    pub runtime: Option<RuntimeId>,
    /// Only those of any of these.
    pub runtimes: Option<Vec<RuntimeId>>,
    pub status: Option<ExecutionStatus>,
    /// Only those with no event since this time.
    pub quiet_since: Option<Timestamp>,
    /// Only those that come after this one.
    pub after: Option<(Timestamp, ConversationId)>,
    /// Only this one, if it matches, and those that come after it. Nothing, if it does not exist.
    pub from: Option<ConversationId>,
    pub limit: Option<u32>,
    /// In the order of their latest events instead.
    pub by_activity: bool,
    pub newest_first: bool,
}

impl ConversationQuery {
    fn sort_key(&self) -> &'static str {
        if self.by_activity { ACTIVE_AT } else { "created_at" }
    }

    fn select(&self, columns: &str) -> (String, Vec<Value<'_>>) {
        let (mut sql, mut values) = (format!("SELECT {columns} FROM conversations WHERE true"), Vec::<Value>::new());
        let (key, later) = (self.sort_key(), if self.newest_first { '<' } else { '>' });
        if let Some(runtime) = &self.runtime {
            sql += " AND runtime_id = ?";
            values.push((&runtime.0).into());
        }
        if let Some(runtimes) = &self.runtimes {
            sql += &format!(" AND runtime_id IN (NULL{})", ", ?".repeat(runtimes.len()));
            values.extend(runtimes.iter().map(|runtime| Value::from(&runtime.0)));
        }
        if let Some(status) = self.status {
            sql += " AND status = ?";
            values.push(status_name(status).into());
        }
        if let Some(since) = self.quiet_since {
            sql += &format!(" AND {ACTIVE_AT} < ?");
            values.push(since.into());
        }
        if let Some((created_at, id)) = &self.after {
            sql += &format!(" AND (created_at, id) {later} (?, ?)");
            values.extend([Value::from(*created_at), (&id.0).into()]);
        }
        if let Some(id) = &self.from {
            sql += &format!(" AND ({key}, id) {later}= (SELECT {key}, id FROM conversations WHERE id = ?)");
            values.push((&id.0).into());
        }
        (sql, values)
    }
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

impl Store {
    /// For a query of one column of bytes.
    async fn column(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<u8>>> {
        Ok(self.rows(sql, values).await?.into_iter().map(|(bytes,)| bytes).collect())
    }

    async fn records<T: DeserializeOwned>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.column(sql, values).await?.iter().map(|payload| decode(payload)).collect()
    }

    pub async fn runtimes<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records("SELECT record FROM runtimes", &[]).await
    }

    pub async fn conversation(&self, id: ConversationId) -> Result<Option<StoredConversation>> {
        let sql = "SELECT state, seq, logged_at FROM conversations LEFT JOIN events ON conversation_id = id \
                   AND seq = (SELECT max(seq) FROM events WHERE conversation_id = ?) WHERE id = ?";
        let row: Option<(Vec<u8>, Option<i64>, Option<i64>)> = self.rows(sql, &[(&id.0).into(); 2]).await?.pop();
        let Some((state, seq, at)) = row else { return Ok(None) };
        let at = at.map(Timestamp::from_microsecond).transpose().map_err(failed)?;
        Ok(Some(StoredConversation { state, last_event: seq.map(i64::cast_unsigned).zip(at) }))
    }

    pub async fn conversations(&self, query: &ConversationQuery) -> Result<Vec<ConversationId>> {
        let ((mut sql, mut values), way) = (query.select("id"), if query.newest_first { "DESC" } else { "ASC" });
        sql += &format!(" ORDER BY {} {way}, id {way} LIMIT ?", query.sort_key());
        values.push(query.limit.map_or(i64::MAX, i64::from).into());
        self.column(&sql, &values).await?.iter().map(|id| uuid(id).map(ConversationId)).collect()
    }

    pub async fn count_conversations(&self, query: &ConversationQuery) -> Result<u64> {
        let (sql, values) = query.select("count(*)");
        Ok(self.rows::<(i64,)>(&sql, &values).await?.pop().map_or(0, |(count,)| count.cast_unsigned()))
    }

    /// The events from `after + 1` on, with no gaps: `limit` of them, or fewer if they are large or the log ends.
    pub async fn events(&self, conversation: ConversationId, after: u64, limit: u32) -> Result<Vec<Vec<u8>>> {
        // Neither database reads a payload to learn its length.
        let sql = "SELECT payload FROM events WHERE conversation_id = ? AND seq > ? AND seq <= (SELECT max(seq) FROM \
                   (SELECT seq, sum(length(payload)) OVER (ORDER BY seq) - length(payload) AS earlier FROM events \
                   WHERE conversation_id = ? AND seq > ? AND seq <= ?) AS sizes WHERE earlier < ?) ORDER BY seq";
        let (id, after) = (Value::from(&conversation.0), i64::try_from(after).unwrap_or(i64::MAX));
        let last = after.saturating_add(limit.into());
        self.column(sql, &[id, after.into(), id, after.into(), last.into(), PAGE_BYTES.into()]).await
    }

    pub async fn action(&self, id: ActionId) -> Result<Option<StoredAction>> {
        if matches!(&self.readers, Readers::Sqlite { committer, .. } if committer.rules_out(id)) {
            return Ok(None);
        }
        let sql = "SELECT owner, fingerprint, coalesce(outcome, payload) FROM actions \
                   LEFT JOIN events ON conversation_id = owner AND seq = outcome_seq WHERE id = ?";
        type Blob = Option<Vec<u8>>;
        let row: Option<(Vec<u8>, Blob, Blob)> = self.rows(sql, &[(&id.0).into()]).await?.pop();
        let Some((owner, fingerprint, outcome)) = row else { return Ok(None) };
        let fingerprint = fingerprint.as_deref().map(uuid).transpose()?;
        Ok(Some(StoredAction { owner: uuid(&owner)?, fingerprint, outcome }))
    }

    /// The intents that have no outcome, in the order of their acceptance.
    pub async fn unfinished_intents<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records("SELECT intent FROM actions WHERE intent IS NOT NULL ORDER BY position", &[]).await
    }

    pub async fn document<T: DeserializeOwned>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        Ok(self
            .records("SELECT body FROM documents WHERE kind = ? AND key = ?", &[kind.into(), key.into()])
            .await?
            .pop())
    }

    /// All of a kind whose key starts with `prefix`, in the order of their keys.
    pub async fn documents<T: DeserializeOwned>(&self, kind: &str, prefix: &str) -> Result<Vec<T>> {
        let sql = "SELECT body FROM documents WHERE kind = ? AND key >= ? AND key < ? ORDER BY key";
        let end = format!("{prefix}{}", char::MAX);
        self.records(sql, &[kind.into(), prefix.into(), end.as_str().into()]).await
    }
}
