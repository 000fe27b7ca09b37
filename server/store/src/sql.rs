//! What lets one text of SQL serve both databases: it marks each value with `?`, and has `?` and `;` in no literal.

use std::fmt::Write;

use sqlx::{
    Arguments, FromRow,
    error::BoxDynError,
    postgres::{PgArguments, PgRow},
    sqlite::{SqliteArguments, SqliteRow},
};
use uuid::Uuid;

#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Bytes(&'a [u8]),
    /// Bytes as well, on PostgreSQL.
    Text(&'a str),
}

/// A tuple of `i64`, `Vec<u8>` and options of them.
pub trait Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

macro_rules! conversions {
    ($($source:ty => $convert:expr,)*) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(source: $source) -> Self {
                ($convert)(source)
            }
        }
    )*};
}

conversions! {
    i64 => Value::Integer,
    jiff::Timestamp => |time: jiff::Timestamp| Value::Integer(time.as_microsecond()),
    &'a Vec<u8> => |bytes: &'a Vec<u8>| Value::Bytes(bytes),
    &'a Uuid => |id: &'a Uuid| Value::Bytes(id.as_bytes()),
    &'a Option<Uuid> => |id: &'a Option<Uuid>| id.as_ref().map_or(Value::Null, Value::from),
    &'a str => Value::Text,
}

pub fn sqlite_arguments(values: &[Value<'_>]) -> Result<SqliteArguments, BoxDynError> {
    let mut arguments = SqliteArguments::default();
    for value in values {
        match *value {
            Value::Null => arguments.add(None::<&[u8]>),
            Value::Integer(number) => arguments.add(number),
            Value::Bytes(bytes) => arguments.add(bytes),
            Value::Text(text) => arguments.add(text),
        }?;
    }
    Ok(arguments)
}

pub fn postgres_arguments(values: &[Value<'_>]) -> Result<PgArguments, BoxDynError> {
    let mut arguments = PgArguments::default();
    for value in values {
        match *value {
            Value::Null => arguments.add(None::<&[u8]>),
            Value::Integer(number) => arguments.add(number),
            Value::Bytes(bytes) => arguments.add(bytes),
            Value::Text(text) => arguments.add(text.as_bytes()),
        }?;
    }
    Ok(arguments)
}

/// With PostgreSQL's `$1`, `$2`, … for the marks.
pub fn numbered(sql: &str) -> String {
    let piece = |(number, piece): (usize, &str)| if number == 0 { piece.into() } else { format!("${number}{piece}") };
    sql.split('?').enumerate().map(piece).collect()
}

/// Appends `(a, b, …)` for PostgreSQL. Bytes and text become hex digits, so nothing in them can be read as SQL.
pub fn push_literals<'a>(sql: &mut String, values: impl IntoIterator<Item = Value<'a>>) {
    sql.push('(');
    for (index, value) in values.into_iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        let _ = match value {
            Value::Null => write!(sql, "{comma}NULL"),
            Value::Integer(number) => write!(sql, "{comma}{number}"),
            Value::Bytes(bytes) => write!(sql, r"{comma}E'\\x{}'", hex::encode(bytes)),
            Value::Text(text) => write!(sql, r"{comma}E'\\x{}'", hex::encode(text)),
        };
    }
    sql.push(')');
}
