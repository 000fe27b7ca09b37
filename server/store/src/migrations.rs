//! Each database's migrations. Both record them with their checksums, so a file never changes.

use lifeboat_protocol::{Code, Result};
use sha2::{Digest, Sha384};

pub struct Migration {
    pub version: i64,
    pub description: &'static str,
    pub sql: &'static str,
    pub checksum: Vec<u8>,
}

pub const APPLIED: &str = "SELECT version, checksum FROM _sqlx_migrations";

pub fn sqlite() -> Vec<Migration> {
    vec![migration(1, "initial", include_str!("../migrations/sqlite/0001_initial.sql"))]
}

pub fn postgres() -> Vec<Migration> {
    vec![migration(1, "initial", include_str!("../migrations/postgres/0001_initial.sql"))]
}

fn migration(version: i64, description: &'static str, sql: &'static str) -> Migration {
    Migration { version, description, sql, checksum: Sha384::digest(sql).to_vec() }
}

/// Fails unless each of `applied`, a version and its checksum, is one of `known`.
pub fn check(known: &[Migration], applied: &[(i64, Vec<u8>)]) -> Result<()> {
    let is_known = |(version, checksum): &(i64, Vec<u8>)| {
        known.iter().any(|known| known.version == *version && known.checksum == *checksum)
    };
    match applied.iter().all(is_known) {
        true => Ok(()),
        false => Err(Code::Conflict.because("the store was written by another release of Lifeboat")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A released SQLite store is opened by the suite. This stands in for a released PostgreSQL one.
    #[test]
    fn the_first_postgres_migration_has_the_checksum_that_it_was_released_with() {
        let checksum: String = postgres()[0].checksum.iter().map(|byte| format!("{byte:02x}")).collect();
        let released =
            "66a55ccf648c7465669232733eb197b651a737ef1411d34802494c746c249e2668bb05cc4365a25715288737b58e9845";
        assert_eq!(checksum, released);
    }
}
