//! The store in PostgreSQL, which replicas share. Only the holder of the lease opens it, and so ends the term of
//! whoever had it before: from then on the database refuses that server's commits.

mod commit;
mod copy;
mod lease;
mod pool;
mod url;

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::Result;
use sqlx::PgConnection;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::{
    copy::StoreCopy,
    lease::{Claim, Lease, Standing},
    pool::Pool,
    url::DatabaseUrl,
};
use crate::{Readers, Store, writer::Writer};

/// At the start: enough for a database that is starting too, and a wrong address is still reported soon.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);

pub struct Database {
    /// For the lease alone, so that no reader delays a renewal.
    pool: Pool,
    pub instance: String,
    pub salt: String,
}

impl Database {
    /// Makes or migrates the tables as need be. Later, a database that is away is waited for as long as `patience`.
    pub async fn connect(url: DatabaseUrl, patience: Duration) -> Result<Self> {
        let pool = Pool::new(url, patience);
        migrated(&pool).await?;
        let sql = "INSERT INTO identity VALUES (1, ?, ?) ON CONFLICT (only_row) DO UPDATE SET only_row = 1 \
                   RETURNING convert_from(instance, 'UTF8'), convert_from(salt, 'UTF8')";
        let (instance, salt) = (Uuid::new_v4().to_string(), Uuid::new_v4().to_string());
        let identity = pool.rows(sql, &[instance.as_str().into(), salt.as_str().into()]).await?.pop();
        let (instance, salt) = identity.ok_or_else(|| pool.failed("the table `identity` is empty"))?;
        Ok(Self { pool, instance, salt })
    }

    /// The store, for the holder of `term`.
    ///
    /// Nothing is committed once `void` is cancelled. The store cancels it on finding that a later term has begun, or
    /// that the database is not as its callers were told; they must then forget all that they know.
    pub async fn open(&self, term: u64, void: CancellationToken) -> Result<Store> {
        let (pool, term) = (Arc::new(Pool::new(self.pool.url.clone(), self.pool.patience)), term.cast_signed());
        let sql = "UPDATE writer SET term = ?, commits = 0 WHERE term <= ? RETURNING term";
        if pool.rows::<(i64,)>(sql, &[term.into(); 2]).await?.is_empty() {
            void.cancel();
            return Err(pool.failed("another replica has taken the store over"));
        }
        let writer = Writer::spawn(commit::Committer::new(pool.clone(), term, void));
        Ok(Store { writer, readers: Readers::Postgres(pool), instance: self.instance.clone(), salt: self.salt.clone() })
    }
}

async fn migrated(pool: &Pool) -> Result<PgConnection> {
    let mut connection = pool.patiently(FIRST_PATIENCE, || pool.connect()).await?;
    // Another replica's migration may be long.
    sqlx::raw_sql("SET lock_timeout = 0").execute(&mut connection).await.map_err(|error| pool.failed(error))?;
    let mut migrator = sqlx::migrate!("migrations/postgres");
    // During an upgrade, a replica of the earlier release may start after one of the later.
    migrator.set_ignore_missing(true);
    migrator.run(&mut connection).await.map_err(|error| pool.failed(error))?;
    Ok(connection)
}
