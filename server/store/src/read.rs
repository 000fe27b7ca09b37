//! Queries. Each is one statement, so it sees one committed state.

use std::ops::Range;

use jiff::Timestamp;
use lifeboat_protocol::{ActionId, ConversationId, Result, RuntimeId, state::ExecutionStatus};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{
    error::failed,
    json::decode,
    sql::{FromCells, Value, status_name},
    store::Store,
};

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
    /// `None` while it has no outcome.
    pub outcome_bytes: Option<usize>,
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
        let mut sql = format!("SELECT {columns} FROM conversations WHERE true");
        let mut values = Vec::<Value>::new();
        let key = self.sort_key();
        let later = if self.newest_first { '<' } else { '>' };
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

impl Store {
    async fn rows<T: FromCells>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        let rows = self.backend.rows(sql, values).await?;
        let typed = rows.into_iter().map(|row| T::from_cells(&mut row.into_iter())).collect::<Option<_>>();
        typed.ok_or_else(|| failed("a stored row has a value of the wrong type"))
    }

    async fn records<T: DeserializeOwned>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.rows::<Vec<u8>>(sql, values).await?.into_iter().map(|payload| decode(&payload)).collect()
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
        let (mut sql, mut values) = query.select("id");
        let way = if query.newest_first { "DESC" } else { "ASC" };
        sql += &format!(" ORDER BY {} {way}, id {way} LIMIT ?", query.sort_key());
        values.push(query.limit.map_or(i64::MAX, i64::from).into());
        Ok(self.rows(&sql, &values).await?.into_iter().map(ConversationId).collect())
    }

    pub async fn count_conversations(&self, query: &ConversationQuery) -> Result<u64> {
        let (sql, values) = query.select("count(*)");
        Ok(self.rows(&sql, &values).await?.pop().map_or(0, i64::cast_unsigned))
    }

    /// The events from `after + 1` on, with no gaps: `limit` of them, or fewer if they are large or the log ends.
    pub async fn events(&self, conversation: ConversationId, after: u64, limit: u32) -> Result<Vec<Vec<u8>>> {
        self.page_of_events("payload", conversation, after, limit).await
    }

    async fn page_of_events<T: FromCells>(
        &self,
        column: &str,
        conversation: ConversationId,
        after: u64,
        limit: u32,
    ) -> Result<Vec<T>> {
        // Neither database reads a payload to learn its length.
        let source = "FROM events WHERE conversation_id = ? AND seq > ? AND seq <= (SELECT max(seq) FROM \
                   (SELECT seq, sum(length(payload)) OVER (ORDER BY seq) - length(payload) AS earlier FROM events \
                   WHERE conversation_id = ? AND seq > ? AND seq <= ?) AS sizes WHERE earlier < ?) ORDER BY seq";
        let id = Value::from(&conversation.0);
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        let last = after.saturating_add(limit.into());
        self.rows(
            &format!("SELECT {column} {source}"),
            &[id, after.into(), id, after.into(), last.into(), PAGE_BYTES.into()],
        )
        .await
    }

    /// How many bytes `events` would give.
    pub async fn events_bytes(&self, conversation: ConversationId, after: u64, limit: u32) -> Result<usize> {
        let sizes: Vec<usize> = self.page_of_events("length(payload)", conversation, after, limit).await?;
        Ok(sizes.into_iter().sum())
    }

    pub async fn action(&self, id: ActionId) -> Result<Option<StoredAction>> {
        if self.backend.rules_out(id) {
            return Ok(None);
        }
        let sql = "SELECT owner, fingerprint, coalesce(length(outcome), length(payload)) FROM actions \
                   LEFT JOIN events ON conversation_id = owner AND seq = outcome_seq WHERE id = ?";
        let row = self.rows(sql, &[(&id.0).into()]).await?.pop();
        Ok(row.map(|(owner, fingerprint, outcome_bytes)| StoredAction { owner, fingerprint, outcome_bytes }))
    }

    /// Its owner, and when it was accepted.
    pub async fn acceptance(&self, id: ActionId) -> Result<Option<(Uuid, Timestamp)>> {
        let sql = "SELECT owner, accepted_at FROM actions WHERE id = ?";
        let row: Option<(Uuid, i64)> = self.rows(sql, &[(&id.0).into()]).await?.pop();
        row.map(|(owner, at)| Ok((owner, Timestamp::from_microsecond(at).map_err(failed)?))).transpose()
    }

    /// For a conversation's action, its whole `observation` event.
    pub async fn outcome(&self, id: ActionId) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT coalesce(outcome, payload) FROM actions \
                   LEFT JOIN events ON conversation_id = owner AND seq = outcome_seq WHERE id = ?";
        Ok(self.rows(sql, &[(&id.0).into()]).await?.pop().flatten())
    }

    /// The actions that have no outcome, in the order of their acceptance.
    pub async fn unfinished_actions(&self) -> Result<Vec<ActionId>> {
        let ids = self.rows("SELECT id FROM actions WHERE intent IS NOT NULL ORDER BY position", &[]).await?;
        Ok(ids.into_iter().map(ActionId).collect())
    }

    /// `None` once the action has its outcome.
    pub async fn intent(&self, id: ActionId) -> Result<Option<Vec<u8>>> {
        Ok(self.rows("SELECT intent FROM actions WHERE id = ?", &[(&id.0).into()]).await?.pop().flatten())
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

    /// Of a kind, those that start with `prefix`.
    pub async fn document_keys(&self, kind: &str, prefix: &str) -> Result<Vec<String>> {
        let sql = "SELECT key FROM documents WHERE kind = ? AND key >= ? AND key < ?";
        let end = format!("{prefix}{}", char::MAX);
        let keys: Vec<Vec<u8>> = self.rows(sql, &[kind.into(), prefix.into(), end.as_str().into()]).await?;
        keys.into_iter().map(|key| String::from_utf8(key).map_err(failed)).collect()
    }

    /// A part of a document that is not JSON.
    pub async fn document_bytes(&self, kind: &str, key: &str, range: Range<u32>) -> Result<Option<Vec<u8>>> {
        let sql =
            "SELECT substr(body, CAST(? AS INTEGER), CAST(? AS INTEGER)) FROM documents WHERE kind = ? AND key = ?";
        let first = i64::from(range.start) + 1;
        let length = i64::from(range.end - range.start);
        Ok(self.rows(sql, &[first.into(), length.into(), kind.into(), key.into()]).await?.pop())
    }
}
