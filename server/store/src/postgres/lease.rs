//! The one lease on the whole store, timed by the database's clock. Each change of hands begins a new term.
//!
//! Each call is one try, and one statement.

use std::time::Duration;

use lifeboat_protocol::Result;

use super::Database;
use crate::sql::{Row, Value};

/// What a replica says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub replica: String,
    pub url: String,
    /// Tells whether two replicas have the same keys, and gives neither away.
    pub keys: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Live,
    Expired,
    /// Let go of, or never taken.
    Free,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub term: u64,
    pub holder: Claim,
    pub standing: Standing,
}

const EXPIRY: &str = "clock_timestamp() + ? * interval '1 millisecond'";

fn milliseconds(duration: Duration) -> Value<'static> {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX).into()
}

impl Database {
    async fn once<T: Row>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.pool.try_rows(sql, values).await.map_err(|error| self.pool.failed(error))?.pop())
    }

    pub async fn lease(&self) -> Result<Lease> {
        let sql = "SELECT term, replica, url, keys, expires_at > clock_timestamp() FROM lease";
        type Bytes = Vec<u8>;
        let row: Option<(i64, Bytes, Bytes, Bytes, Option<bool>)> = self.once(sql, &[]).await?;
        let (term, replica, url, keys, live) = row.ok_or_else(|| self.pool.failed("the table `lease` is empty"))?;
        let [replica, url, keys] = [replica, url, keys].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let standing = live.map_or(Standing::Free, |live| if live { Standing::Live } else { Standing::Expired });
        Ok(Lease { term: term.cast_unsigned(), holder: Claim { replica, url, keys }, standing })
    }

    /// Begins the term after `term`, unless that has begun already, or another replica's lease is live.
    pub async fn take_lease(&self, term: u64, claim: &Claim, length: Duration) -> Result<Option<u64>> {
        let sql = format!(
            "UPDATE lease SET term = term + 1, replica = ?, url = ?, keys = ?, expires_at = {EXPIRY} \
             WHERE term = ? AND (replica = ? OR (expires_at > clock_timestamp()) IS NOT TRUE) RETURNING term"
        );
        let [replica, url, keys] = [&claim.replica, &claim.url, &claim.keys].map(|text| Value::Text(text));
        let values = [replica, url, keys, milliseconds(length), term.cast_signed().into(), replica];
        Ok(self.once::<(i64,)>(&sql, &values).await?.map(|(term,)| term.cast_unsigned()))
    }

    /// False if the term is over. A lease that expired, and that nobody took, is renewed like any other.
    pub async fn renew_lease(&self, term: u64, length: Duration) -> Result<bool> {
        let sql =
            format!("UPDATE lease SET expires_at = {EXPIRY} WHERE term = ? AND expires_at IS NOT NULL RETURNING term");
        Ok(self.once::<(i64,)>(&sql, &[milliseconds(length), term.cast_signed().into()]).await?.is_some())
    }

    pub async fn release_lease(&self, term: u64) -> Result<()> {
        let sql = "UPDATE lease SET expires_at = NULL WHERE term = ? RETURNING term";
        self.once::<(i64,)>(sql, &[term.cast_signed().into()]).await.map(drop)
    }
}
