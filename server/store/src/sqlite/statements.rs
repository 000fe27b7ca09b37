//! The shared SQL, on one connection.

use rusqlite::{
    Connection, Row, ToSql, params_from_iter,
    types::{ToSqlOutput, ValueRef},
};

use crate::{
    backend::Commit,
    sql::{Cell, Value},
    write::Write,
};

/// Makes all of `commits` in one transaction, or none.
pub fn write_all(connection: &Connection, commits: &[Commit]) -> rusqlite::Result<()> {
    let run = |sql| connection.prepare_cached(sql)?.execute([]).map(drop);
    let mut writes = commits.iter().flat_map(|commit| commit.iter());
    let written = run("BEGIN IMMEDIATE")
        .and_then(|()| writes.try_for_each(|write| write_one(connection, write)))
        .and_then(|()| run("COMMIT"));
    // After some errors SQLite has already rolled back.
    if !connection.is_autocommit() {
        let _ = run("ROLLBACK");
    }
    written
}

fn write_one(connection: &Connection, write: &Write) -> rusqlite::Result<()> {
    let mut values = Vec::new();
    let sql = write.bind(&mut values).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    let mut values = values.into_iter();
    for statement in sql.split_terminator(';') {
        let mut statement = connection.prepare_cached(statement)?;
        let count = statement.parameter_count();
        statement.execute(params_from_iter(values.by_ref().take(count)))?;
    }
    Ok(())
}

pub fn query(connection: &Connection, sql: &str, values: &[impl ToSql]) -> rusqlite::Result<Vec<Vec<Cell>>> {
    connection.prepare_cached(sql)?.query_map(params_from_iter(values), cells)?.collect()
}

pub fn cells(row: &Row<'_>) -> rusqlite::Result<Vec<Cell>> {
    let cell = |index| match row.get_ref(index)? {
        ValueRef::Null => Ok(Cell::Null),
        ValueRef::Blob(bytes) | ValueRef::Text(bytes) => Ok(Cell::Bytes(bytes.to_vec())),
        ValueRef::Integer(_) | ValueRef::Real(_) => row.get(index).map(Cell::Integer),
    };
    (0..row.as_ref().column_count()).map(cell).collect()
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
