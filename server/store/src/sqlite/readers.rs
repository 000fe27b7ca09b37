//! The connections that read. In WAL mode they never wait for the writer.

use std::{path::PathBuf, sync::Arc};

use lifeboat_protocol::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, types};
use tokio::sync::Semaphore;

use super::{database::BUSY_WAIT, statements::query};
use crate::{
    error::failed,
    sql::{Cell, Value},
};

/// Each takes a thread while it reads. Reads are short.
const CONNECTIONS: u32 = 4;

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    turns: Arc<Semaphore>,
}

impl Readers {
    pub fn new(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, idle: Mutex::default(), turns: Arc::new(Semaphore::new(CONNECTIONS as usize)) })
    }

    pub async fn rows(self: &Arc<Self>, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| failed("the store is closed"))?;
        let readers = self.clone();
        let sql = sql.to_owned();
        let values: Vec<types::Value> = values.iter().map(owned).collect();
        let read = move || {
            let _turn = turn;
            let connection = readers.take()?;
            let rows = query(&connection, &sql, &values);
            readers.idle.lock().push(connection);
            rows
        };
        tokio::task::spawn_blocking(read).await.map_err(failed)?.map_err(failed)
    }

    fn take(&self) -> rusqlite::Result<Connection> {
        if let Some(connection) = self.idle.lock().pop() {
            return Ok(connection);
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_WAIT)?;
        Ok(connection)
    }

    /// Waits for the reads under way.
    pub async fn close(&self) {
        let _all = self.turns.acquire_many(CONNECTIONS).await;
        self.turns.close();
        self.idle.lock().clear();
    }
}

pub fn owned(value: &Value<'_>) -> types::Value {
    match *value {
        Value::Null => types::Value::Null,
        Value::Integer(number) => types::Value::Integer(number),
        Value::Bytes(bytes) => types::Value::Blob(bytes.to_vec()),
        Value::Text(text) => types::Value::Text(text.to_owned()),
    }
}
