//! The shared SQL and its values, in PostgreSQL's forms.

use std::fmt::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio_postgres::{
    Row,
    types::{ToSql, Type},
};

use crate::sql::{Cell, Value};

const QUOTED_FROM_BYTES: usize = 1 << 20;

pub fn parameter<'a>(value: &'a Value<'_>) -> (Box<dyn ToSql + Send + Sync + 'a>, Type) {
    match *value {
        Value::Null => (Box::new(None::<&[u8]>), Type::BYTEA),
        Value::Integer(number) => (Box::new(number), Type::INT8),
        Value::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
        Value::Text(text) => (Box::new(text.as_bytes()), Type::BYTEA),
    }
}

/// With `$1`, `$2`, … for the marks.
pub fn numbered(sql: &str) -> String {
    let piece = |(number, piece): (usize, &str)| if number == 0 { piece.into() } else { format!("${number}{piece}") };
    sql.split('?').enumerate().map(piece).collect()
}

/// Appends `(a, b, …)`.
pub fn push_literals<'a>(sql: &mut String, values: impl IntoIterator<Item = Value<'a>>) {
    sql.push('(');
    for (index, value) in values.into_iter().enumerate() {
        if index > 0 {
            sql.push(',');
        }
        match value {
            Value::Null => sql.push_str("NULL"),
            Value::Integer(number) => _ = write!(sql, "{number}"),
            Value::Bytes(bytes) => push_bytes(sql, bytes),
            Value::Text(text) => push_bytes(sql, text.as_bytes()),
        }
    }
    sql.push(')');
}

/// Bytes become base64, so nothing in them can be read as SQL. A large text in printable ASCII, which every encoding
/// reads alike, is quoted instead: the message is held twice over, and base64 would add a third to it.
fn push_bytes(sql: &mut String, bytes: &[u8]) {
    let is_plain = bytes.len() > QUOTED_FROM_BYTES && bytes.iter().all(|byte| (b' '..=b'~').contains(byte));
    match is_plain.then(|| str::from_utf8(bytes).ok()).flatten() {
        Some(text) => {
            sql.push_str("convert_to(E'");
            for piece in text.split_inclusive(['\\', '\'']) {
                sql.push_str(piece);
                sql.extend(piece.chars().next_back().filter(|last| matches!(last, '\\' | '\'')));
            }
            sql.push_str("','UTF8')");
        }
        None => {
            sql.push_str("decode('");
            BASE64_STANDARD.encode_string(bytes, sql);
            sql.push_str("','base64')");
        }
    }
}

/// A truth comes as 0 or 1.
pub fn cells(row: &Row) -> Result<Vec<Cell>, tokio_postgres::Error> {
    let cell = |index: usize| {
        let cell = match *row.columns()[index].type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Cell::Integer),
            Type::INT4 => row.try_get::<_, Option<i32>>(index)?.map(|number| Cell::Integer(number.into())),
            Type::BOOL => row.try_get::<_, Option<bool>>(index)?.map(|truth| Cell::Integer(truth.into())),
            _ => row.try_get::<_, Option<Vec<u8>>>(index)?.map(Cell::Bytes),
        };
        Ok(cell.unwrap_or(Cell::Null))
    };
    (0..row.len()).map(cell).collect()
}
