//! What can be done to a store from outside, while a server may be using it. Nothing is made, migrated or locked.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path};

use lifeboat_protocol::Result;
use rusqlite::{Connection, OpenFlags};

use super::{database::BUSY_WAIT, files::existing_file, readers::owned, schema, statements::query};
use crate::{
    error::failed,
    migrations,
    sql::{Cell, Value},
};

/// Not read-only, as such a connection cannot take away the log files that opening makes.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(Path::new(".").join(path), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(BUSY_WAIT)?;
    Ok(connection)
}

/// Whether a server could work on the store in `directory`: what it found, in a few words.
pub async fn examine(directory: &Path) -> Result<String> {
    let Ok(path) = existing_file(directory) else { return Ok("the store is made at the first start".to_owned()) };
    let examine = move || {
        let unreadable = |error| failed(format!("cannot read {}: {error}", path.display()));
        let connection = connect(&path).map_err(unreadable)?;
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(unreadable)?;
        if verdict != "ok" {
            return Err(failed(format!("{} is damaged: {verdict}", path.display())));
        }
        migrations::check(&migrations::sqlite(), &schema::applied(&connection).map_err(unreadable)?)
    };
    tokio::task::spawn_blocking(examine).await.map_err(failed)??;
    Ok("the store is sound".to_owned())
}

/// One query, on a connection of its own.
pub async fn read_once(file: &Path, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
    let file = file.to_owned();
    let sql = sql.to_owned();
    let values: Vec<_> = values.iter().map(owned).collect();
    tokio::task::spawn_blocking(move || query(&connect(&file)?, &sql, &values)).await.map_err(failed)?.map_err(failed)
}

/// Writes one committed state of the store in `directory` to a new file.
pub async fn backup(directory: &Path, target: &Path) -> Result<()> {
    let source = existing_file(directory)?;
    let cannot = |error: &dyn std::fmt::Display| failed(format!("cannot back up to {}: {error}", target.display()));
    // SQLite would take a relative name that starts with `file:` for a URI.
    let absolute = std::path::absolute(target).map_err(|error| cannot(&error))?;
    let name = absolute.to_str().ok_or_else(|| cannot(&"the path is not UTF-8"))?.to_owned();
    let made = OpenOptions::new().write(true).create_new(true).mode(0o600).open(target);
    let made = made.map_err(|error| cannot(&error))?;
    let fill = move || {
        connect(&source)?.execute("VACUUM INTO ?", [name])?;
        anyhow::Ok(made.sync_all()?)
    };
    tokio::task::spawn_blocking(fill).await.map_err(failed)?.map_err(|error| {
        let _ = std::fs::remove_file(target);
        cannot(&error)
    })
}
