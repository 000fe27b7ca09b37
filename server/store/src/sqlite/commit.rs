//! The one connection that writes.
//!
//! Handing a commit to another thread and back takes longer than a fast disk takes to sync it. So while commits come one
//! at a time and are quick, each is made on the thread that asks. After any that is not, they go to a thread that may
//! block. sqlx has no such way, hence rusqlite.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use lifeboat_protocol::ActionId;
use parking_lot::Mutex;
use rusqlite::{
    Connection, ToSql, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use crate::{
    Write,
    sql::Value,
    writer::{Commit, Failure, Transact},
};

/// Pages, after which SQLite starts its log afresh. That is slow, and so must meet fewer than one action in a hundred.
pub const LOG_PAGES: u64 = 2000;
/// The log is reused, and not cut back, up to this size.
const LOG_KEPT_BYTES: u64 = 64 << 20;
pub const BUSY_WAIT: Duration = Duration::from_secs(2);
/// Other tasks may be kept waiting this long.
const QUICK: Duration = Duration::from_millis(2);
/// Lone, quick commits in a row, after which the next is expected to be one too.
const CALM: u8 = 4;
/// More than there are kinds of statement.
const PREPARED: usize = 32;

#[derive(Clone)]
pub struct Committer(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    calm: AtomicU8,
}

impl Committer {
    pub fn open(path: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_WAIT)?;
        connection.set_prepared_statement_cache_capacity(PREPARED);
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; \
             PRAGMA wal_autocheckpoint = {LOG_PAGES}; PRAGMA journal_size_limit = {LOG_KEPT_BYTES}"
        ))?;
        Ok(Self(Arc::new(Shared { connection: connection.into(), calm: 0.into() })))
    }

    /// A lone thread must stay free, or no other commit could arrive to share a sync.
    fn may_block(&self) -> bool {
        self.0.calm.load(Relaxed) >= CALM && tokio::runtime::Handle::current().metrics().num_workers() > 1
    }

    /// True if it is known at once that there is no such action, as for nearly every idempotency key.
    pub fn rules_out(&self, action: ActionId) -> bool {
        let Some(connection) = self.0.connection.try_lock().filter(|_| self.may_block()) else { return false };
        let statement = connection.prepare_cached("SELECT 1 FROM actions WHERE id = ?");
        statement.and_then(|mut statement| statement.exists([action.0.as_bytes()])) == Ok(false)
    }

    fn commit(&self, commits: &[Arc<[Write]>]) -> Result<(), Failure> {
        let (connection, began) = (self.0.connection.lock(), Instant::now());
        let written = write_all(&connection, commits.iter().flat_map(|writes| writes.iter()));
        // After some errors SQLite has already rolled back.
        if !connection.is_autocommit() {
            let _ = connection.execute_batch("ROLLBACK");
        }
        let is_calm = written.is_ok() && commits.len() == 1 && began.elapsed() < QUICK;
        self.0.calm.store(if is_calm { self.0.calm.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
        written
    }
}

fn write_all<'a>(connection: &Connection, writes: impl Iterator<Item = &'a Write>) -> Result<(), Failure> {
    let run = |sql: &str, values: &mut dyn Iterator<Item = Value>| {
        let mut statement = connection.prepare_cached(sql)?;
        let count = statement.parameter_count();
        statement.execute(params_from_iter(values.take(count)))
    };
    run("BEGIN IMMEDIATE", &mut std::iter::empty()).map_err(Failure::refused)?;
    for write in writes {
        let mut values = Vec::new();
        let sql = write.bind(&mut values).map_err(Failure::refused)?;
        let mut values = values.into_iter();
        for statement in sql.split_terminator(';') {
            run(statement, &mut values).map_err(Failure::refused)?;
        }
    }
    run("COMMIT", &mut std::iter::empty()).map(drop).map_err(Failure::refused)
}

impl Transact for Committer {
    async fn transact(&mut self, commits: &[Commit]) -> Result<(), Failure> {
        let (committer, commits) = (self.clone(), Vec::from_iter(commits.iter().map(|commit| commit.writes.clone())));
        match &commits[..] {
            [lone] if self.may_block() && lone.iter().all(Write::is_light) => self.commit(&commits),
            _ => tokio::task::spawn_blocking(move || committer.commit(&commits)).await.map_err(Failure::refused)?,
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match *self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(number),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}
