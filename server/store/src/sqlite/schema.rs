//! Making and migrating the tables.

use lifeboat_protocol::Result;
use rusqlite::Connection;

use crate::{
    error::failed,
    migrations::{self, Migration},
};

const MIGRATIONS_TABLE: &str = "CREATE TABLE IF NOT EXISTS _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
)";

/// Makes or migrates the tables, as need be.
pub fn prepare(connection: &Connection) -> Result<()> {
    connection.execute_batch(&format!("PRAGMA foreign_keys = ON; {MIGRATIONS_TABLE}")).map_err(failed)?;
    let known = migrations::sqlite();
    let applied = applied(connection).map_err(failed)?;
    migrations::check(&known, &applied)?;
    let mut due = known.iter().filter(|known| applied.iter().all(|(version, _)| *version != known.version));
    due.try_for_each(|migration| apply(connection, migration)).map_err(failed)
}

/// Each migration's version and checksum.
pub fn applied(connection: &Connection) -> rusqlite::Result<Vec<(i64, Vec<u8>)>> {
    connection.prepare(migrations::APPLIED)?.query_map([], |row| row.try_into())?.collect()
}

fn apply(connection: &Connection, migration: &Migration) -> rusqlite::Result<()> {
    let transaction = connection.unchecked_transaction()?;
    transaction.execute_batch(migration.sql)?;
    transaction.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (?, ?, 1, ?, 0)",
        (migration.version, migration.description, &migration.checksum),
    )?;
    transaction.commit()
}

/// The store's instance and salt, which are made at the first call.
pub fn identity(connection: &Connection) -> rusqlite::Result<(String, String)> {
    let fresh = [uuid::Uuid::new_v4().to_string(), uuid::Uuid::new_v4().to_string()];
    connection.execute("INSERT OR IGNORE INTO identity VALUES (1, ?, ?)", fresh)?;
    connection.query_row("SELECT instance, salt FROM identity", [], |row| row.try_into())
}
