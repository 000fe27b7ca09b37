//! Moving from SQLite to PostgreSQL: every table, row for row, in one transaction.

use std::{path::Path, time::Duration};

use futures::TryStreamExt;
use lifeboat_protocol::{Code, Result};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqlitePool, TypeInfo, ValueRef, sqlite::SqliteRow};

use super::{DatabaseUrl, Pool, migrated};
use crate::{
    Readers, Store, Write, failed,
    sql::{Value, numbered, postgres_arguments, push_literals},
    sqlite,
};

/// One `INSERT`: few round trips, and little memory.
const INSERT_BYTES: usize = 4 << 20;

/// A SQLite store that is about to be copied. No server can have it meanwhile.
pub struct StoreCopy(pub Store);

impl StoreCopy {
    pub async fn of(directory: &Path) -> Result<Self> {
        sqlite::existing_file(directory)?;
        Store::open(directory).await.map(Self)
    }

    /// Fills a database that holds no store, makes the `changes` there, and counts the rows of each table.
    pub async fn to(&self, url: DatabaseUrl, changes: &[Write]) -> Result<Vec<(String, u64)>> {
        let Readers::Sqlite { pool: source, .. } = &self.0.readers else {
            return Err(Code::Unsupported.because("only a SQLite store can be copied"));
        };
        let target = Pool::new(url, Duration::ZERO);
        let counts = copy(source, &mut migrated(&target).await?, changes).await;
        let taken = || Code::Conflict.because(format!("{} already holds a store; name an empty database", target.url));
        counts.map_err(|error| failed(format!("cannot copy to {}: {error}", target.url)))?.ok_or_else(taken)
    }
}

/// `None` if the target is not empty.
async fn copy(
    source: &SqlitePool,
    target: &mut PgConnection,
    changes: &[Write],
) -> sqlx::Result<Option<Vec<(String, u64)>>> {
    let mut transaction = target.begin().await?;
    if sqlx::query("SELECT FROM identity").fetch_optional(&mut *transaction).await?.is_some() {
        return Ok(None);
    }
    // In the order of their creation, in which a table follows those that it refers to.
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB '_sqlx*' \
                  AND name NOT GLOB 'sqlite_*' ORDER BY rowid";
    let mut counts = Vec::new();
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(source).await? {
        let count = copy_table(source, &mut transaction, &table).await?;
        counts.push((table, count));
    }
    let go_on_counting = "SELECT setval(pg_get_serial_sequence('actions', 'position'), max(position)) FROM actions";
    sqlx::raw_sql(go_on_counting).execute(&mut *transaction).await?;
    for change in changes {
        let mut values = Vec::new();
        let sql = numbered(change.bind(&mut values).map_err(|error| sqlx::Error::Encode(error.into()))?);
        let arguments = postgres_arguments(&values).map_err(sqlx::Error::Encode)?;
        sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    Ok(Some(counts))
}

async fn copy_table(source: &SqlitePool, target: &mut PgConnection, table: &str) -> sqlx::Result<u64> {
    let mut rows = sqlx::query(AssertSqlSafe(format!(r#"SELECT * FROM "{table}""#))).fetch(source);
    let mut count = 0;
    loop {
        let mut tuples = String::new();
        while tuples.len() < INSERT_BYTES
            && let Some(row) = rows.try_next().await?
        {
            tuples.push(',');
            push_literals(&mut tuples, values(&row)?);
        }
        let Some(list) = tuples.strip_prefix(',') else { return Ok(count) };
        let insert = sqlx::raw_sql(AssertSqlSafe(format!(r#"INSERT INTO "{table}" VALUES {list}"#)));
        count += insert.execute(&mut *target).await?.rows_affected();
        if tuples.len() < INSERT_BYTES {
            return Ok(count);
        }
    }
}

fn values(row: &SqliteRow) -> sqlx::Result<Vec<Value<'_>>> {
    let value = |index| {
        let raw = row.try_get_raw(index)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" => Value::Integer(row.try_get(index)?),
            _ => Value::Bytes(row.try_get(index)?),
        })
    };
    (0..row.len()).map(value).collect()
}
