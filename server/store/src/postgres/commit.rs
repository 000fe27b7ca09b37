//! Commits on PostgreSQL.
//!
//! A transaction is one message of the simple protocol. PostgreSQL starts on it only once it has all of it, and
//! commits without hearing from us again. So a commit takes one round trip, and a frozen server holds no lock.
//!
//! Commits are numbered within a term, and each must follow the last. After a lost answer the number in the database
//! says whether the commit took effect; if it did not, the number is skipped, so that it never will.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, PgConnection};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::pool::{Pool, has_code, in_time, is_passing};
use crate::{
    sql::{numbered, push_literals},
    writer::{Commit, Failure, RETRY, Transact},
};

/// PostgreSQL hangs up on a message of 1 GiB.
const MESSAGE_BYTES: usize = 1000 << 20;
/// What `begin_commit` raises.
const OUT_OF_TURN: &str = "LB001";

pub struct Committer {
    pool: Arc<Pool>,
    term: i64,
    void: CancellationToken,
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
    connection: PgConnection,
    /// How many of the statements it knows.
    prepared: usize,
}

impl Committer {
    pub fn new(pool: Arc<Pool>, term: i64, void: CancellationToken) -> Self {
        let statements = vec!["SELECT begin_commit(?, ?)"];
        Self { pool, term, void, session: None, last: 0, in_doubt: false, away_since: None, statements }
    }

    fn render(&mut self, commits: &[Commit]) -> Result<String, Failure> {
        let (mut sql, mut values) = (String::new(), Vec::new());
        for write in commits.iter().flat_map(|commit| commit.writes.iter()) {
            let statements = write.bind(&mut values).map_err(Failure::refused)?;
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
                return Err(Failure::refused("the commit is larger than PostgreSQL takes"));
            }
        }
        Ok(sql)
    }

    /// A connection that has every statement prepared. Put it back if it goes on working.
    async fn session(&mut self) -> sqlx::Result<Session> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session { connection: self.pool.connect().await?, prepared: 0 },
        };
        let unprepared = self.statements.iter().enumerate().skip(session.prepared);
        let sql: String = unprepared.map(|(index, sql)| format!("PREPARE s{index} AS {};", numbered(sql))).collect();
        if !sql.is_empty() {
            in_time(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut session.connection)).await?;
            session.prepared = self.statements.len();
        }
        Ok(session)
    }

    async fn send(&mut self, writes: &str) -> sqlx::Result<()> {
        let mut session = self.session().await?;
        let sql = format!("EXECUTE s0({},{});{writes}", self.term, self.last + 1);
        let result = in_time(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut session.connection)).await;
        self.in_doubt = result.as_ref().is_err_and(is_passing);
        if !self.in_doubt {
            (self.session, self.away_since) = (Some(session), None);
            self.last += i64::from(result.is_ok());
        }
        result.map(drop)
    }

    /// Whether the commit in doubt took effect. If it is still running, this waits for it, on the row's lock.
    async fn settle(&mut self) -> sqlx::Result<bool> {
        let (mut session, doubted) = (self.session().await?, self.last + 1);
        let sql = "UPDATE writer SET commits = CASE commits WHEN $2 - 1 THEN $2 + 1 ELSE commits END \
                   WHERE term = $1 RETURNING commits";
        let query = sqlx::query_scalar::<_, i64>(sql).bind(self.term).bind(doubted);
        let number = in_time(query.fetch_optional(&mut session.connection)).await?;
        (self.session, self.in_doubt) = (Some(session), false);
        match number {
            Some(number) if number == doubted || number == doubted + 1 => self.last = number,
            _ => self.void.cancel(),
        }
        Ok(number == Some(doubted))
    }

    /// Settles a commit whose caller was told that it failed. If it did not, the server's memory is wrong.
    async fn settle_abandoned(&mut self) -> sqlx::Result<()> {
        if self.in_doubt && self.settle().await? {
            tracing::error!("a commit that was given up for lost is in the database after all");
            self.void.cancel();
        }
        Ok(())
    }

    /// One step. True once the writes are committed. `sent` is whether a doubt would be about these writes.
    async fn advance(&mut self, writes: &str, sent: &mut bool) -> sqlx::Result<bool> {
        match (self.in_doubt, *sent) {
            (true, true) => self.settle().await,
            (true, false) => self.settle_abandoned().await.map(|()| false),
            (false, _) => {
                *sent = true;
                self.send(writes).await.map(|()| true)
            }
        }
    }
}

impl Transact for Committer {
    async fn transact(&mut self, commits: &[Commit]) -> Result<(), Failure> {
        let (writes, mut sent) = (self.render(commits)?, false);
        while !self.void.is_cancelled() {
            let doubted = self.in_doubt;
            match self.advance(&writes, &mut sent).await {
                Ok(true) => {
                    self.away_since = None;
                    return Ok(());
                }
                Ok(false) => {}
                Err(error) if has_code(&error, &[OUT_OF_TURN]) => self.void.cancel(),
                Err(error) if !is_passing(&error) && !doubted => return Err(Failure::Refused(self.pool.failed(error))),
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

    async fn mend(&mut self) -> bool {
        if self.away_since.is_none() || self.void.is_cancelled() {
            return true;
        }
        if self.settle_abandoned().await.is_ok() {
            self.session = self.session().await.ok();
        }
        self.away_since.take_if(|_| self.session.is_some()).is_some()
    }
}
