//! The one lease on the whole store, timed by the database's clock. Each change of hands begins a new term.
//!
//! Each call is one try, and one statement.

use std::time::Duration;

use lifeboat_protocol::Result;

use super::{connection::typed, database::Database};
use crate::sql::{FromCells, Value};

/// What a replica says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Replica {
    pub name: String,
    pub url: String,
    /// Tells whether two replicas have the same keys, and gives neither away.
    pub keys: String,
}

type Texts = (Vec<u8>, Vec<u8>, Vec<u8>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeaseState {
    Live,
    Expired,
    /// Let go of, or never taken.
    Free,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub term: u64,
    pub holder: Replica,
    pub state: LeaseState,
}

const EXPIRY: &str = "clock_timestamp() + ? * interval '1 millisecond'";

fn milliseconds(duration: Duration) -> Value<'static> {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX).into()
}

impl Database {
    async fn once<T: FromCells>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.pool.try_cells(sql, values).await.and_then(typed).map_err(|error| self.pool.failed(error))?.pop())
    }

    pub async fn lease(&self) -> Result<Lease> {
        let sql = "SELECT term, replica, url, keys, expires_at > clock_timestamp() FROM lease";
        let row: Option<(i64, Texts, Option<i64>)> = self.once(sql, &[]).await?;
        let (term, (replica, url, keys), live) = row.ok_or_else(|| self.pool.failed("the table `lease` is empty"))?;
        let [replica, url, keys] = [replica, url, keys].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let state =
            live.map_or(LeaseState::Free, |live| if live == 1 { LeaseState::Live } else { LeaseState::Expired });
        Ok(Lease { term: term.cast_unsigned(), holder: Replica { name: replica, url, keys }, state })
    }

    /// Begins a term after `term`, unless one has begun already, or another replica's lease is live.
    ///
    /// Guests ignore earlier terms than they have seen, and a backup or a failover can take the database back to one.
    /// So a term's number is the time at which it begins, in milliseconds.
    pub async fn take_lease(&self, term: u64, candidate: &Replica, length: Duration) -> Result<Option<u64>> {
        let sql = format!(
            "UPDATE lease SET term = greatest(term + 1, (extract(epoch FROM clock_timestamp()) * 1000)::bigint), \
             replica = ?, url = ?, keys = ?, expires_at = {EXPIRY} \
             WHERE term = ? AND (replica = ? OR (expires_at > clock_timestamp()) IS NOT TRUE) RETURNING term"
        );
        let [replica, url, keys] = [&candidate.name, &candidate.url, &candidate.keys].map(|text| Value::Text(text));
        let values = [replica, url, keys, milliseconds(length), term.cast_signed().into(), replica];
        Ok(self.once::<i64>(&sql, &values).await?.map(i64::cast_unsigned))
    }

    /// False if the term is over. A lease that expired, and that nobody took, is renewed like any other.
    pub async fn renew_lease(&self, term: u64, length: Duration) -> Result<bool> {
        let sql =
            format!("UPDATE lease SET expires_at = {EXPIRY} WHERE term = ? AND expires_at IS NOT NULL RETURNING term");
        Ok(self.once::<i64>(&sql, &[milliseconds(length), term.cast_signed().into()]).await?.is_some())
    }

    pub async fn release_lease(&self, term: u64) -> Result<()> {
        let sql = "UPDATE lease SET expires_at = NULL WHERE term = ? RETURNING term";
        self.once::<i64>(sql, &[term.cast_signed().into()]).await.map(drop)
    }
}
