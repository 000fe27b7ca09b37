//! Commits on PostgreSQL.
//!
//! A transaction is one message of the simple protocol. PostgreSQL starts on it only once it has all of it, and
//! commits without hearing from us again. So a commit takes one round trip, and a frozen server holds no lock.
//!
//! Commits are numbered within a term, and each must follow the last. After a lost answer the number in the database
//! says whether the commit took effect; if it did not, the number is skipped, so that it never will.

use std::sync::Arc;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Attempt, Connection, Fault, in_time},
    pool::{Pool, RETRY},
    sql::{numbered, push_literals},
};
use crate::backend::{Commit, Failure};

/// PostgreSQL hangs up on a message of 1 GiB.
const MESSAGE_BYTES: usize = 1000 << 20;
/// What `begin_commit` raises.
const OUT_OF_TURN: &str = "LB001";

pub struct Committer {
    pool: Arc<Pool>,
    term: i64,
    term_over: CancellationToken,
    session: Option<Session>,
    /// The number of the last commit that is known to be in the database, or to be skipped.
    last: i64,
    /// The next one was sent, and its answer was lost.
    in_doubt: bool,
    away_since: Option<Instant>,
    /// Each is prepared under its index here.
    statements: Vec<&'static str>,
}

struct Session {
    connection: Connection,
    /// How many of the statements it knows.
    prepared: usize,
}

impl Committer {
    pub fn new(pool: Arc<Pool>, term: i64, term_over: CancellationToken) -> Self {
        let statements = vec!["SELECT begin_commit(?, ?)"];
        Self { pool, term, term_over, session: None, last: 0, in_doubt: false, away_since: None, statements }
    }

    /// The message that makes `commits` the next commit.
    fn render(&mut self, commits: &[Commit]) -> Attempt<String> {
        let mut sql = format!("EXECUTE s0({},{});", self.term, self.last + 1);
        let mut values = Vec::new();
        for write in commits.iter().flat_map(|commit| commit.iter()) {
            let statements = write.bind(&mut values).map_err(Fault::lasting)?;
            for statement in statements.split_terminator(';') {
                let index = self.statements.iter().position(|known| *known == statement).unwrap_or_else(|| {
                    self.statements.push(statement);
                    self.statements.len() - 1
                });
                sql += &format!("EXECUTE s{index}");
                push_literals(&mut sql, values.drain(..statement.matches('?').count()));
                sql.push(';');
            }
            if sql.len() > MESSAGE_BYTES {
                return Err(Fault::lasting("the commit is larger than PostgreSQL takes"));
            }
        }
        Ok(sql)
    }

    /// A connection that has every statement prepared. Put it back if it goes on working.
    async fn session(&mut self) -> Attempt<Session> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session { connection: Connection::open(&self.pool.url).await?, prepared: 0 },
        };
        let unprepared = self.statements.iter().enumerate().skip(session.prepared);
        let sql: String = unprepared.map(|(index, sql)| format!("PREPARE s{index} AS {};", numbered(sql))).collect();
        if !sql.is_empty() {
            in_time(session.connection.run(&sql)).await?;
            session.prepared = self.statements.len();
        }
        Ok(session)
    }

    async fn send(&mut self, commits: &[Commit]) -> Attempt<()> {
        let sql = self.render(commits)?;
        let mut session = self.session().await?;
        let result = in_time(session.connection.run(&sql)).await;
        self.in_doubt = result.as_ref().is_err_and(Fault::is_passing);
        if !self.in_doubt {
            self.session = session.connection.is_worth_keeping().then_some(session);
            self.away_since = None;
            self.last += i64::from(result.is_ok());
        }
        result
    }

    /// Whether the commit in doubt took effect. If it is still running, this waits for it, on the row's lock.
    async fn settle(&mut self) -> Attempt<bool> {
        let mut session = self.session().await?;
        let doubted = self.last + 1;
        let sql =
            "UPDATE writer SET commits = CASE commits WHEN ? THEN ? ELSE commits END WHERE term = ? RETURNING commits";
        let values = [doubted - 1, doubted + 1, self.term].map(Into::into);
        let number = in_time(session.connection.rows::<i64>(sql, &values)).await?.pop();
        self.session = Some(session);
        self.in_doubt = false;
        match number {
            Some(number) if number == doubted || number == doubted + 1 => self.last = number,
            _ => self.term_over.cancel(),
        }
        Ok(number == Some(doubted))
    }

    /// Settles a commit whose caller was told that it failed. If it did not, the server's memory is wrong.
    async fn settle_abandoned(&mut self) -> Attempt<()> {
        if self.in_doubt && self.settle().await? {
            tracing::error!("a commit that was given up for lost is in the database after all");
            self.term_over.cancel();
        }
        Ok(())
    }

    /// One step. True once the writes are committed. `sent` is whether a doubt would be about these writes.
    async fn advance(&mut self, commits: &[Commit], sent: &mut bool) -> Attempt<bool> {
        match (self.in_doubt, *sent) {
            (true, true) => self.settle().await,
            (true, false) => self.settle_abandoned().await.map(|()| false),
            (false, _) => {
                *sent = true;
                self.send(commits).await.map(|()| true)
            }
        }
    }

    pub async fn transact(&mut self, commits: &[Commit]) -> Result<(), Failure> {
        let mut sent = false;
        while !self.term_over.is_cancelled() {
            let doubted = self.in_doubt;
            match self.advance(commits, &mut sent).await {
                Ok(true) => {
                    self.away_since = None;
                    return Ok(());
                }
                Ok(false) => {}
                Err(error) if error.has_code(&[OUT_OF_TURN]) => self.term_over.cancel(),
                Err(error) if !error.is_passing() && !doubted => {
                    self.pool.note_refusal(&error);
                    return Err(Failure::Refused(self.pool.failed(error)));
                }
                Err(error) => {
                    let since = *self.away_since.get_or_insert_with(|| {
                        tracing::warn!(%error, "waiting for the database");
                        Instant::now()
                    });
                    if since.elapsed() >= self.pool.patience {
                        return Err(Failure::Unavailable(self.pool.failed(error)));
                    }
                    sleep(RETRY).await;
                }
            }
        }
        Err(Failure::Unavailable(self.pool.failed("this server's term as the store's writer is over")))
    }

    /// One try at what an outage left to do. True once nothing is left.
    pub async fn reconnect(&mut self) -> bool {
        if self.away_since.is_none() || self.term_over.is_cancelled() {
            return true;
        }
        if self.settle_abandoned().await.is_ok() {
            self.session = self.session().await.ok();
        }
        self.away_since.take_if(|_| self.session.is_some()).is_some()
    }
}
