//! Moving from SQLite to PostgreSQL: every table, row for row, in one transaction.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{Stream, TryStreamExt};
use lifeboat_protocol::{Code, Result};

use crate::{
    error::failed,
    postgres::{Connection, DatabaseUrl, Pool, migrated, sql::push_literals},
    sql::{Cell, Value},
    sqlite,
    store::Store,
    write::Write,
};

/// One `INSERT`: few round trips, and little memory.
const INSERT_BYTES: usize = 4 << 20;

/// A SQLite store that is about to be copied. No server can have it meanwhile.
pub struct StoreCopy {
    pub store: Arc<Store>,
    source: rusqlite::Connection,
}

impl StoreCopy {
    pub async fn of(directory: &Path) -> Result<Self> {
        let path = sqlite::existing_file(directory)?;
        let store = Arc::new(Store::open(directory).await?);
        Ok(Self { store, source: rusqlite::Connection::open(path).map_err(failed)? })
    }

    /// Fills a database that holds no store, makes the `changes` there, and counts the rows of each table.
    pub async fn to(&self, url: DatabaseUrl, changes: impl Stream<Item = Result<Write>>) -> Result<Vec<(String, u64)>> {
        let target = Pool::new(url, Duration::ZERO);
        let counts = copy(&self.source, &mut migrated(&target).await?, changes).await;
        let taken = || Code::Conflict.because(format!("{} already holds a store; name an empty database", target.url));
        counts.map_err(|error| failed(format!("cannot copy to {}: {error}", target.url)))?.ok_or_else(taken)
    }
}

/// `None` if the target is not empty.
async fn copy(
    source: &rusqlite::Connection,
    target: &mut Connection,
    changes: impl Stream<Item = Result<Write>>,
) -> anyhow::Result<Option<Vec<(String, u64)>>> {
    target.run("BEGIN").await?;
    if !target.cells("SELECT FROM identity", &[]).await?.is_empty() {
        return Ok(None);
    }
    // In the order of their creation, in which a table follows those that it refers to.
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '_sqlx*' \
                  AND name NOT GLOB 'sqlite_*' ORDER BY rowid";
    let tables: Vec<String> = source.prepare(tables)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut counts = Vec::new();
    for table in tables {
        let count = copy_table(source, target, &table).await?;
        counts.push((table, count));
    }
    let go_on_counting = "SELECT setval(pg_get_serial_sequence('actions', 'position'), max(position)) FROM actions";
    target.run(go_on_counting).await?;
    let mut changes = std::pin::pin!(changes);
    while let Some(change) = changes.try_next().await? {
        let mut values = Vec::new();
        let sql = change.bind(&mut values).context("a number is too large")?;
        target.cells(sql, &values).await?;
    }
    target.run("COMMIT").await?;
    Ok(Some(counts))
}

async fn copy_table(source: &rusqlite::Connection, target: &mut Connection, table: &str) -> anyhow::Result<u64> {
    let mut select = source.prepare(&format!(r#"SELECT * FROM "{table}""#))?;
    let mut rows = select.query_map([], sqlite::cells)?.fuse();
    let mut count = 0;
    loop {
        let mut tuples = String::new();
        while tuples.len() < INSERT_BYTES
            && let Some(row) = rows.next()
        {
            let row: Vec<Cell> = row?;
            count += 1;
            tuples.push(',');
            push_literals(&mut tuples, row.iter().map(Value::from));
        }
        let Some(list) = tuples.strip_prefix(',') else { return Ok(count) };
        target.run(&format!(r#"INSERT INTO "{table}" VALUES {list}"#)).await?;
    }
}
