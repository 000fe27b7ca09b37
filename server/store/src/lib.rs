//! Lifeboat's durable state, in SQLite.
//!
//! A commit is all or nothing, and is on disk when it returns. Payloads are the callers' JSON, kept as bytes.

mod read;
mod write;

use std::{
    fs::{File, TryLockError},
    path::Path,
    time::Duration,
};

use lifeboat_protocol::{Code, Error, Result};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    ConnectOptions, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use uuid::Uuid;

pub use crate::{
    read::{ConversationQuery, StoredAction, StoredConversation},
    write::{Outcome, Write},
};

/// Each is a thread. Reads are short, and in WAL mode never wait for the writer.
const READERS: u32 = 4;

pub struct Store {
    writer: write::Writer,
    readers: SqlitePool,
    instance: String,
    salt: String,
    /// Held for as long as the process lives, however it ends.
    _lock: File,
}

impl Store {
    /// Opens the store in an existing directory, making or migrating it as need be.
    pub async fn open(directory: &Path) -> Result<Self> {
        let lock = lock(directory)?;
        let path = directory.join("lifeboat.db");
        let cannot_open = |error: &dyn std::fmt::Display| failed(format!("cannot open {}: {error}", path.display()));
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // The log is reused, not cut back, up to this size: overwriting a file syncs faster than growing it.
            .pragma("journal_size_limit", (64 << 20).to_string())
            .busy_timeout(Duration::from_secs(2))
            .disable_statement_logging();
        let mut connection = options.connect().await.map_err(|error| cannot_open(&error))?;
        sqlx::migrate!().run(&mut connection).await.map_err(|error| cannot_open(&error))?;
        let (instance, salt) =
            sqlx::query_as("INSERT OR IGNORE INTO identity VALUES (1, ?, ?); SELECT instance, salt FROM identity")
                .bind(Uuid::new_v4().to_string())
                .bind(Uuid::new_v4().to_string())
                .fetch_one(&mut connection)
                .await
                .map_err(|error| cannot_open(&error))?;
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .test_before_acquire(false)
            .connect_lazy_with(options.read_only(true));
        Ok(Self { writer: write::Writer::spawn(connection), readers, instance, salt, _lock: lock })
    }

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
}

fn lock(directory: &Path) -> Result<File> {
    let shown = directory.display();
    let unusable = |error| failed(format!("cannot use the data directory {shown}: {error}"));
    let file = File::create(directory.join("lock")).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Code::Conflict.because(format!(
            "the data directory {shown} is in use by another Lifeboat server; stop that one, or pass another --data-dir"
        ))),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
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
