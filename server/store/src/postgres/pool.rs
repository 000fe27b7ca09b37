//! Connections, and statements that are safe to repeat. sqlx's pool would hide why a connection failed, and spend a
//! round trip on each one that comes back.

use std::{io, time::Duration};

use lifeboat_protocol::{Error, Result};
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::DatabaseUrl;
use crate::{
    failed,
    sql::{Row, Value, numbered, postgres_arguments},
    writer::RETRY,
};

/// Each is a process of PostgreSQL's. Reads are short.
const CONNECTIONS: usize = 4;
/// A connection that is silent for this long is given up: the network may have dropped it without a word.
const SILENCE: Duration = Duration::from_secs(10);
/// A standby is refused, as its reads may be stale. A wait for a lock ends before we give the connection up: PostgreSQL
/// would not notice that, and each try would leave one more process waiting.
const SESSION: &str = "DO $$ BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE 'this server is read-only; name the primary' USING ERRCODE = '25006';
    END IF;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET synchronous_commit = on;
    END IF;
    SET lock_timeout = '5s';
END $$";

pub struct Pool {
    pub url: DatabaseUrl,
    /// How long a database that is away is waited for.
    pub patience: Duration,
    idle: Mutex<Vec<PgConnection>>,
    turns: Semaphore,
}

impl Pool {
    pub fn new(url: DatabaseUrl, patience: Duration) -> Self {
        Self { url, patience, idle: Mutex::default(), turns: Semaphore::new(CONNECTIONS) }
    }

    /// Waits through an outage.
    pub async fn rows<T: Row>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.patiently(self.patience, || self.try_rows(sql, values)).await
    }

    pub async fn patiently<T, F>(&self, patience: Duration, attempt: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let began = Instant::now();
        loop {
            match attempt().await {
                Err(error) if is_passing(&error) && began.elapsed() < patience => sleep(RETRY).await,
                result => return result.map_err(|error| self.failed(error)),
            }
        }
    }

    pub async fn try_rows<T: Row>(&self, sql: &str, values: &[Value<'_>]) -> sqlx::Result<Vec<T>> {
        let _turn = in_time(async { Ok(self.turns.acquire().await) }).await?;
        let idle = self.idle.lock().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let arguments = postgres_arguments(values).map_err(sqlx::Error::Encode)?;
        let query = sqlx::query_as_with(AssertSqlSafe(numbered(sql)), arguments);
        let rows = in_time(query.fetch_all(&mut connection)).await;
        match &rows {
            // Whatever ended this connection has most likely ended the others.
            Err(error) if is_passing(error) => self.idle.lock().clear(),
            _ => self.idle.lock().push(connection),
        }
        rows
    }

    pub async fn connect(&self) -> sqlx::Result<PgConnection> {
        in_time(async {
            let mut connection = self.url.0.connect().await?;
            sqlx::raw_sql(SESSION).execute(&mut connection).await?;
            Ok(connection)
        })
        .await
    }

    pub fn failed(&self, error: impl std::fmt::Display) -> Error {
        failed(format!("{}: {error}", self.url))
    }
}

pub async fn in_time<T>(work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    let silent = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", SILENCE.as_secs()));
    timeout(SILENCE, work).await.map_err(|_| silent())?
}

pub fn has_code(error: &sqlx::Error, starts: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| starts.iter().any(|start| code.starts_with(start)))
}

/// Whether a new connection may do better. If so, what was sent may or may not have taken effect.
pub fn is_passing(error: &sqlx::Error) -> bool {
    // A broken connection; a standby; a clash of transactions; too many connections; a lock; stopping or starting.
    has_code(error, &["08", "25006", "40", "53300", "55P03", "57P"])
        || matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_))
}
