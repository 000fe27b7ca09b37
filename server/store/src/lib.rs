//! Lifeboat's durable state, in SQLite or in PostgreSQL.
//!
//! A commit is all or nothing, and is on disk when it returns. Payloads are the callers' JSON, kept as bytes.
//! `read` and `write` hold the SQL, which both databases share; a new table needs a migration for each.

mod examine;
mod postgres;
mod read;
mod sql;
mod sqlite;
mod write;
mod writer;

use std::{fs::File, sync::Arc};

use lifeboat_protocol::{Code, Error, Result};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::SqlitePool;

pub use crate::{
    examine::{examine_postgres, examine_sqlite},
    postgres::{Claim, Database, DatabaseUrl, Lease, Standing, StoreCopy},
    read::{ConversationQuery, StoredAction, StoredConversation},
    sqlite::{backup, lock_directory},
    write::{Outcome, Write},
    writer::CommitTotals,
};

pub struct Store {
    writer: writer::Writer,
    readers: Readers,
    instance: String,
    salt: String,
}

enum Readers {
    Sqlite { pool: SqlitePool, committer: sqlite::Committer, _lock: File },
    Postgres(Arc<postgres::Pool>),
}

impl Store {
    /// Labels everything that this store's server makes in an engine.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// A random value that never leaves the server.
    pub fn salt(&self) -> &str {
        &self.salt
    }

    /// Once called, it takes effect even if the caller stops waiting.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<()> {
        self.writer.commit(writes).await
    }

    pub fn commit_totals(&self) -> CommitTotals {
        self.writer.totals()
    }

    async fn rows<T: sql::Row>(&self, sql: &str, values: &[sql::Value<'_>]) -> Result<Vec<T>> {
        match &self.readers {
            Readers::Sqlite { pool, .. } => sqlite::rows(pool, sql, values).await,
            Readers::Postgres(pool) => pool.rows(sql, values).await,
        }
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::StoreFailed.because(error)
}

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Code::Internal.because(error))
}

pub fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    serde_json::from_slice(payload).map_err(|error| failed(format!("a stored record cannot be read: {error}")))
}
