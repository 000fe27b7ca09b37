//! What lets one text of SQL serve both databases: it marks each value with `?`, and has `?` and `;` in no literal.

use lifeboat_protocol::state::ExecutionStatus;
use uuid::Uuid;

/// What a statement is given.
#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Bytes(&'a [u8]),
    /// Bytes as well, on PostgreSQL.
    Text(&'a str),
}

/// What a query gives. Text comes as bytes.
#[derive(Debug)]
pub enum Cell {
    Null,
    Integer(i64),
    Bytes(Vec<u8>),
}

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
    &'a Cell => |cell: &'a Cell| match cell {
        Cell::Null => Value::Null,
        Cell::Integer(number) => Value::Integer(*number),
        Cell::Bytes(bytes) => Value::Bytes(bytes),
    },
}

/// A value, or a tuple of them, that the next cells of a row hold. `None` if they hold something else.
pub trait FromCells: Sized {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self>;
}

impl FromCells for i64 {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        if let Cell::Integer(number) = cells.next()? { Some(number) } else { None }
    }
}

impl FromCells for usize {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        i64::from_cells(cells)?.try_into().ok()
    }
}

impl FromCells for Vec<u8> {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        if let Cell::Bytes(bytes) = cells.next()? { Some(bytes) } else { None }
    }
}

impl FromCells for Uuid {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        Uuid::from_slice(&Vec::from_cells(cells)?).ok()
    }
}

impl<T: FromCells> FromCells for Option<T> {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        match cells.as_slice().first()? {
            Cell::Null => cells.next().map(|_| None),
            Cell::Integer(_) | Cell::Bytes(_) => T::from_cells(cells).map(Some),
        }
    }
}

impl<A: FromCells, B: FromCells> FromCells for (A, B) {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        Some((A::from_cells(cells)?, B::from_cells(cells)?))
    }
}

impl<A: FromCells, B: FromCells, C: FromCells> FromCells for (A, B, C) {
    fn from_cells(cells: &mut std::vec::IntoIter<Cell>) -> Option<Self> {
        Some((A::from_cells(cells)?, B::from_cells(cells)?, C::from_cells(cells)?))
    }
}

pub fn status_name(status: ExecutionStatus) -> &'static str {
    match status {
        ExecutionStatus::Idle => "idle",
        ExecutionStatus::Running => "running",
        ExecutionStatus::Paused => "paused",
        ExecutionStatus::WaitingForConfirmation => "waiting_for_confirmation",
        ExecutionStatus::Finished => "finished",
        ExecutionStatus::Error => "error",
        ExecutionStatus::Stuck => "stuck",
    }
}
