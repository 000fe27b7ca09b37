//! The store as a file in the data directory, which one server has at a time.

mod commit;

use std::{
    fs::{File, OpenOptions, TryLockError},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{Code, Result};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

pub use self::commit::Committer;
use self::commit::{BUSY_WAIT, LOG_PAGES};
use crate::{
    Readers, Store, failed,
    sql::{Row, Value, sqlite_arguments},
    writer::Writer,
};

/// Each is a thread. Reads are short, and in WAL mode never wait for the writer.
const READERS: u32 = 4;
/// Each page comes with a header.
const LOG_BYTES: u64 = LOG_PAGES * 4200;

impl Store {
    /// Opens the SQLite store in an existing directory, making or migrating it as need be.
    pub async fn open(directory: &Path) -> Result<Self> {
        let lock = lock_directory(directory)?;
        let path = file(directory);
        let cannot_open = |error: &dyn std::fmt::Display| failed(format!("cannot open {}: {error}", path.display()));
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_WAIT)
            .disable_statement_logging();
        let mut connection = options.connect().await.map_err(|error| cannot_open(&error))?;
        sqlx::migrate!("migrations/sqlite").run(&mut connection).await.map_err(|error| cannot_open(&error))?;
        let (instance, salt) =
            sqlx::query_as("INSERT OR IGNORE INTO identity VALUES (1, ?, ?); SELECT instance, salt FROM identity")
                .bind(uuid::Uuid::new_v4().to_string())
                .bind(uuid::Uuid::new_v4().to_string())
                .fetch_one(&mut connection)
                .await
                .map_err(|error| cannot_open(&error))?;
        // First, as the last connection to close would take the log away.
        let committer = Committer::open(&path).map_err(|error| cannot_open(&error))?;
        connection.close().await.map_err(|error| cannot_open(&error))?;
        // A full disk costs only speed here.
        let _ = lengthen_log(&path);
        let pool = SqlitePoolOptions::new()
            .max_connections(READERS)
            .test_before_acquire(false)
            .connect_lazy_with(options.read_only(true));
        let writer = Writer::spawn(committer.clone());
        Ok(Self { writer, readers: Readers::Sqlite { pool, committer, _lock: lock }, instance, salt })
    }
}

/// Overwriting a file syncs in half the time of growing it. SQLite ignores the zeros, which are no valid frames.
fn lengthen_log(database: &Path) -> io::Result<()> {
    let mut log = OpenOptions::new().append(true).open(database.with_extension("db-wal"))?;
    let missing = LOG_BYTES.saturating_sub(log.metadata()?.len());
    io::copy(&mut io::repeat(0).take(missing), &mut log)?;
    log.sync_data()
}

fn file(directory: &Path) -> PathBuf {
    directory.join("lifeboat.db")
}

pub fn existing_file(directory: &Path) -> Result<PathBuf> {
    let missing = || Code::NotFound.because(format!("there is no store in {}; check --data-dir", directory.display()));
    Some(file(directory)).filter(|path| path.is_file()).ok_or_else(missing)
}

/// Keeps other servers out of a data directory for as long as the answer is kept, however the process ends.
pub fn lock_directory(directory: &Path) -> Result<File> {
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

/// Writes one committed state of the store in `directory` to a new file. A server may be using the store meanwhile.
pub async fn backup(directory: &Path, target: &Path) -> Result<()> {
    let cannot = |error: &dyn std::fmt::Display| failed(format!("cannot back up to {}: {error}", target.display()));
    let source = SqliteConnectOptions::new().filename(existing_file(directory)?).disable_statement_logging();
    // SQLite would take a relative name that starts with `file:` for a URI.
    let absolute = std::path::absolute(target).map_err(|error| cannot(&error))?;
    let name = absolute.to_str().ok_or_else(|| cannot(&"the path is not UTF-8"))?;
    let made = OpenOptions::new().write(true).create_new(true).mode(0o600).open(target);
    let made = made.map_err(|error| cannot(&error))?;
    let fill = async {
        sqlx::query("VACUUM INTO ?").bind(name).execute(&mut source.connect().await?).await?;
        sqlx::Result::<()>::Ok(made.sync_all()?)
    };
    fill.await.map_err(|error| {
        let _ = std::fs::remove_file(target);
        cannot(&error)
    })
}

pub async fn rows<T: Row>(pool: &SqlitePool, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
    let arguments = sqlite_arguments(values).map_err(failed)?;
    sqlx::query_as_with(AssertSqlSafe(sql), arguments).fetch_all(pool).await.map_err(failed)
}
