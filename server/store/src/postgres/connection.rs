//! One connection to the primary, and what its failures mean.

use std::{collections::HashMap, error::Error as _, fmt, io, time::Duration};

use tokio::time::timeout;
use tokio_postgres::{
    Client, Statement,
    config::SslMode,
    types::{ToSql, Type},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    sql::{cells, numbered, parameter},
    tls,
    url::{DatabaseUrl, Host},
};
use crate::sql::{Cell, FromCells, Value};

/// A connection that is silent for this long is given up: the network may have dropped it without a word.
const SILENCE: Duration = Duration::from_secs(10);
/// A connection's buffers never shrink, so one that has carried more than this at once is not kept.
const KEPT_BUFFER_BYTES: usize = 4 << 20;
const KEPT_STATEMENTS: usize = 100;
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
/// What the server answers when its rules do not let this kind of connection in.
const NOT_AUTHORISED: &str = "28000";

#[derive(Debug)]
pub struct Fault {
    message: String,
    code: Option<String>,
    is_broken: bool,
}

pub type Attempt<T> = Result<T, Fault>;

impl Fault {
    /// One that another try would meet again.
    pub fn lasting(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), code: None, is_broken: false }
    }

    pub fn has_code(&self, starts: &[&str]) -> bool {
        self.code.as_ref().is_some_and(|code| starts.iter().any(|start| code.starts_with(start)))
    }

    /// Whether a new connection may do better. If so, what was sent may or may not have taken effect.
    pub fn is_passing(&self) -> bool {
        // A broken connection; a standby; a clash of transactions; too many connections; a lock; stopping or starting.
        self.is_broken || self.has_code(&["08", "25006", "40", "53300", "55P03", "57P"])
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let message = match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => refusal.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        // With no cause, the connection is closed or has said something out of turn.
        let is_broken = error.source().is_none_or(|cause| cause.is::<io::Error>());
        Self { message, code: error.code().map(|code| code.code().to_owned()), is_broken }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

pub async fn in_time<T>(work: impl Future<Output = Attempt<T>>) -> Attempt<T> {
    within(SILENCE, work).await
}

async fn within<T>(limit: Duration, work: impl Future<Output = Attempt<T>>) -> Attempt<T> {
    let silent = |_| Fault { is_broken: true, ..Fault::lasting(format!("no answer in {} s", limit.as_secs())) };
    timeout(limit, work).await.map_err(silent)?
}

pub struct Connection {
    pub client: Client,
    statements: HashMap<(String, Vec<Type>), Statement>,
    has_grown: bool,
    _socket: AbortOnDropHandle<()>,
}

impl Connection {
    /// To the first of the address's hosts that is the primary.
    pub async fn open(url: &DatabaseUrl) -> Attempt<Self> {
        let mut fault = Fault::lasting("the address names no host");
        for host in &url.hosts {
            match within(url.connect_timeout.unwrap_or(SILENCE), Self::open_at(url, host)).await {
                Err(passing) if passing.is_passing() => fault = passing,
                opened => return opened,
            }
        }
        Err(fault)
    }

    async fn open_at(url: &DatabaseUrl, host: &Host) -> Attempt<Self> {
        let (first, second) = if host.is_socket() { (SslMode::Disable, None) } else { url.tls.mode.tries() };
        let connection = match (Self::connect(url, host, first).await, second) {
            (Err(fault), Some(second)) if fault.has_code(&[NOT_AUTHORISED]) => {
                Self::connect(url, host, second).await.map_err(|_| fault)
            }
            (connected, _) => connected,
        }?;
        connection.client.batch_execute(SESSION).await?;
        Ok(connection)
    }

    async fn connect(url: &DatabaseUrl, host: &Host, mode: SslMode) -> Attempt<Self> {
        let connector = tls::connector(&url.tls, mode).map_err(Fault::lasting)?;
        let (client, socket) = url.config_for(host).ssl_mode(mode).connect(connector).await?;
        // The client learns of the socket's failure at its next statement.
        let _socket = AbortOnDropHandle::new(tokio::spawn(async { drop(socket.await) }));
        Ok(Self { client, statements: HashMap::new(), has_grown: false, _socket })
    }

    pub fn is_worth_keeping(&self) -> bool {
        !self.has_grown
    }

    /// Statements with no values, as one message.
    pub async fn run(&mut self, sql: &str) -> Attempt<()> {
        self.has_grown |= sql.len() > KEPT_BUFFER_BYTES;
        Ok(self.client.batch_execute(sql).await?)
    }

    pub async fn cells(&mut self, sql: &str, values: &[Value<'_>]) -> Attempt<Vec<Vec<Cell>>> {
        let (parameters, types): (Vec<_>, Vec<_>) = values.iter().map(parameter).unzip();
        if self.statements.len() >= KEPT_STATEMENTS {
            self.statements.clear();
        }
        let key = (sql.to_owned(), types);
        if !self.statements.contains_key(&key) {
            let statement = self.client.prepare_typed(&numbered(sql), &key.1).await?;
            self.statements.insert(key.clone(), statement);
        }
        let parameters: Vec<_> = parameters.iter().map(|boxed| &**boxed as &(dyn ToSql + Sync)).collect();
        let rows = self.client.query(&self.statements[&key], &parameters).await?;
        self.has_grown |= rows.iter().any(|row| row.raw_size_bytes() > KEPT_BUFFER_BYTES);
        Ok(rows.into_iter().map(|row| cells(&row)).collect::<Result<_, _>>()?)
    }

    pub async fn rows<T: FromCells>(&mut self, sql: &str, values: &[Value<'_>]) -> Attempt<Vec<T>> {
        typed(self.cells(sql, values).await?)
    }
}

pub fn typed<T: FromCells>(rows: Vec<Vec<Cell>>) -> Attempt<Vec<T>> {
    let typed: Option<_> = rows.into_iter().map(|row| T::from_cells(&mut row.into_iter())).collect();
    typed.ok_or_else(|| Fault::lasting("a row has other columns than were asked for"))
}
