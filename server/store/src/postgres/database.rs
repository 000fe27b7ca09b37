//! Connecting to the database, and opening the store for a term.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::Result;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    backend::Postgres,
    commit::Committer,
    connection::{Attempt, Connection},
    pool::Pool,
    url::DatabaseUrl,
};
use crate::{
    migrations::{self, Migration},
    store::Store,
};

/// At the start: enough for a database that is starting too, and a wrong address is still reported soon.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
/// Only one server migrates at a time, and another's migration may be long. The number spells `lifeboat`.
const BEGIN_MIGRATING: &str = "BEGIN; SET lock_timeout = 0; SELECT pg_advisory_xact_lock(7811887614280032628);
CREATE TABLE IF NOT EXISTS _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMPTZ NOT NULL DEFAULT now(),
    success BOOLEAN NOT NULL,
    checksum BYTEA NOT NULL,
    execution_time BIGINT NOT NULL
)";

pub struct Database {
    /// For the lease alone, so that no reader delays a renewal.
    pub(super) pool: Pool,
    pub instance: String,
    pub salt: String,
}

impl Database {
    /// Makes or migrates the tables as need be. Later, a database that is away is waited for as long as `patience`.
    pub async fn connect(url: DatabaseUrl, patience: Duration) -> Result<Self> {
        let pool = Pool::new(url, patience);
        migrated(&pool).await?;
        let sql = "INSERT INTO identity VALUES (1, ?, ?) ON CONFLICT (only_row) DO UPDATE SET only_row = 1 \
                   RETURNING instance, salt";
        let instance = Uuid::new_v4().to_string();
        let salt = Uuid::new_v4().to_string();
        let identity =
            pool.rows::<(Vec<u8>, Vec<u8>)>(sql, &[instance.as_str().into(), salt.as_str().into()]).await?.pop();
        let (instance, salt) = identity.ok_or_else(|| pool.failed("the table `identity` is empty"))?;
        let [instance, salt] = [instance, salt].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Self { pool, instance, salt })
    }

    /// The store, for the holder of `term`.
    ///
    /// Nothing is committed once `term_over` is cancelled. The store cancels it on finding that a later term has begun, or
    /// that the database is not as its callers were told; they must then forget all that they know.
    pub async fn open(&self, term: u64, term_over: CancellationToken) -> Result<Store> {
        let pool = Arc::new(Pool::new(self.pool.url.clone(), self.pool.patience));
        let term = term.cast_signed();
        let sql = "UPDATE writer SET term = ?, commits = 0 WHERE term <= ? RETURNING term";
        if pool.rows::<i64>(sql, &[term.into(); 2]).await?.is_empty() {
            term_over.cancel();
            return Err(pool.failed("another replica has taken the store over"));
        }
        let committer = Committer::new(pool.clone(), term, term_over).into();
        Ok(Store::over(Arc::new(Postgres { pool, committer }), self.instance.clone(), self.salt.clone()))
    }
}

pub async fn migrated(pool: &Pool) -> Result<Connection> {
    let mut connection = pool.patiently(FIRST_PATIENCE, || pool.first_connection()).await?;
    let failed = |fault| pool.failed(fault);
    connection.run(BEGIN_MIGRATING).await.map_err(failed)?;
    let applied = connection.rows(migrations::APPLIED, &[]).await.map_err(failed)?;
    for migration in due(applied)? {
        apply(&mut connection, &migration).await.map_err(failed)?;
    }
    connection.run("COMMIT").await.map_err(failed)?;
    Ok(connection)
}

/// `applied` are versions and their checksums.
pub(super) fn due(mut applied: Vec<(i64, Vec<u8>)>) -> Result<Vec<Migration>> {
    let mut known = migrations::postgres();
    // During an upgrade, a replica of the earlier release may start after one of the later.
    applied.retain(|(version, _)| known.iter().any(|known| known.version == *version));
    migrations::check(&known, &applied)?;
    known.retain(|known| applied.iter().all(|(version, _)| *version != known.version));
    Ok(known)
}

async fn apply(connection: &mut Connection, migration: &Migration) -> Attempt<()> {
    connection.run(migration.sql).await?;
    let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
               VALUES (?, convert_from(?, 'UTF8'), true, ?, 0)";
    let values = [migration.version.into(), migration.description.into(), (&migration.checksum).into()];
    connection.cells(sql, &values).await.map(drop)
}
