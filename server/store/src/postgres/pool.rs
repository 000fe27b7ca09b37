//! A few connections, and statements that are safe to repeat.

use std::time::Duration;

use lifeboat_protocol::{Error, Result};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tokio_postgres::SimpleQueryMessage;

use super::{
    connection::{Attempt, Connection, Fault, in_time, typed},
    url::DatabaseUrl,
};
use crate::{
    error::failed,
    sql::{Cell, FromCells, Value},
};

/// Between tries to reach a database that is away.
pub const RETRY: Duration = Duration::from_millis(100);
/// PostgreSQL does not say when it has room again, so it counts as full for this long after it last said so.
const FULL_FOR: Duration = Duration::from_secs(30);
const DISK_FULL: &str = "53100";
/// Each is a process of PostgreSQL's. Reads are short.
const CONNECTIONS: usize = 4;
/// How often two connections are asked who serves them. A busy pooler may by chance give each its own, but not for long.
const SESSION_PROBES: usize = 8;

pub struct Pool {
    pub url: DatabaseUrl,
    /// How long a database that is away is waited for.
    pub patience: Duration,
    idle: Mutex<Vec<Connection>>,
    turns: Semaphore,
    last_full: Mutex<Option<Instant>>,
}

impl Pool {
    pub fn new(url: DatabaseUrl, patience: Duration) -> Self {
        Self { url, patience, idle: Mutex::default(), turns: Semaphore::new(CONNECTIONS), last_full: Mutex::default() }
    }

    /// Waits through an outage.
    pub async fn cells(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        self.patiently(self.patience, || self.try_cells(sql, values)).await
    }

    /// The same.
    pub async fn rows<T: FromCells>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        typed(self.cells(sql, values).await?).map_err(|fault| self.failed(fault))
    }

    pub async fn patiently<T, F>(&self, patience: Duration, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Attempt<T>>,
    {
        let began = Instant::now();
        loop {
            match attempt().await {
                Err(fault) if fault.is_passing() && began.elapsed() < patience => sleep(RETRY).await,
                result => return result.map_err(|fault| self.failed(fault)),
            }
        }
    }

    pub async fn try_cells(&self, sql: &str, values: &[Value<'_>]) -> Attempt<Vec<Vec<Cell>>> {
        let _turn = in_time(async { Ok(self.turns.acquire().await) }).await?;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open(&self.url).await?,
        };
        let rows = in_time(connection.cells(sql, values)).await;
        match &rows {
            // Whatever ended this connection has most likely ended the others.
            Err(fault) if fault.is_passing() => self.idle.lock().clear(),
            _ => self.idle.lock().extend(connection.is_worth_keeping().then_some(connection)),
        }
        rows
    }

    /// A connection, once it is known to have a session of its own. Commits rely on its settings and its statements.
    pub async fn first_connection(&self) -> Attempt<Connection> {
        let connections = [Connection::open(&self.url).await?, Connection::open(&self.url).await?];
        let mut processes = Vec::new();
        for connection in connections.iter().cycle().take(SESSION_PROBES) {
            let answer =
                in_time(async { Ok(connection.client.simple_query("SELECT pg_backend_pid()").await?) }).await?;
            processes.extend(answer.iter().find_map(|message| match message {
                SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                _ => None,
            }));
        }
        if !processes.windows(3).all(|three| three[0] != three[1] && three[0] == three[2]) {
            return Err(Fault::lasting(
                "this is a pooler in transaction mode, which shares sessions; name the database itself, or a pooler in \
                 session mode",
            ));
        }
        let [first, _] = connections;
        Ok(first)
    }

    /// Remembers a refusal for want of room.
    pub fn note_refusal(&self, fault: &Fault) {
        if fault.has_code(&[DISK_FULL]) {
            *self.last_full.lock() = Some(Instant::now());
        }
    }

    pub fn check_room(&self) -> Result<()> {
        match self.last_full.lock().is_some_and(|at| at.elapsed() < FULL_FOR) {
            true => Err(self.failed("the database's disk is full")),
            false => Ok(()),
        }
    }

    pub fn failed(&self, error: impl std::fmt::Display) -> Error {
        failed(format!("{}: {error}", self.url))
    }
}
