//! Whether a server could work on a store. Nothing is made, migrated or locked, so one may be using it meanwhile.

use std::path::Path;

use lifeboat_protocol::{Code, Result};
use sqlx::{ConnectOptions, Connection, migrate::Migrator, sqlite::SqliteConnectOptions};

use crate::{DatabaseUrl, failed, postgres::Pool, sqlite::existing_file};

const APPLIED: &str = "SELECT version, checksum FROM _sqlx_migrations";
const NO_STORE_YET: &str = "the store is made at the first start";

/// What it found, in a few words.
pub async fn examine_sqlite(directory: &Path) -> Result<String> {
    let Ok(path) = existing_file(directory) else { return Ok(NO_STORE_YET.to_owned()) };
    let unreadable = |error: sqlx::Error| failed(format!("cannot read {}: {error}", path.display()));
    // Not read-only, as such a connection cannot take away the log files that opening makes.
    let options = SqliteConnectOptions::new().filename(&path).disable_statement_logging();
    let mut connection = options.connect().await.map_err(unreadable)?;
    let found = async {
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
        sqlx::Result::<_>::Ok((verdict, sqlx::query_as(APPLIED).fetch_all(&mut connection).await?))
    };
    let found = found.await;
    let _ = connection.close().await;
    let (verdict, applied): (String, Vec<(i64, Vec<u8>)>) = found.map_err(unreadable)?;
    if verdict != "ok" {
        return Err(failed(format!("{} is damaged: {verdict}", path.display())));
    }
    check_format(&sqlx::migrate!("migrations/sqlite"), &applied)?;
    Ok("the store is sound".to_owned())
}

pub async fn examine_postgres(url: DatabaseUrl) -> Result<String> {
    let pool = Pool::new(url, Default::default());
    let sql = "SELECT current_setting('server_version'), \
               has_schema_privilege(current_schema(), 'CREATE') IS TRUE, to_regclass('_sqlx_migrations') IS NOT NULL";
    let facts = pool.rows::<(String, bool, bool)>(sql, &[]).await?.pop();
    let (version, may_create, has_store) = facts.ok_or_else(|| pool.failed("it gave no answer"))?;
    if !may_create {
        return Err(pool.failed("the user may not create tables in its schema"));
    }
    if !has_store {
        return Ok(format!("PostgreSQL {version} answers; {NO_STORE_YET}"));
    }
    let mut migrator = sqlx::migrate!("migrations/postgres");
    migrator.set_ignore_missing(true);
    check_format(&migrator, &pool.rows(APPLIED, &[]).await?)?;
    Ok(format!("PostgreSQL {version} answers, and has the store"))
}

fn check_format(migrator: &Migrator, applied: &[(i64, Vec<u8>)]) -> Result<()> {
    let fits = |(version, checksum): &(i64, Vec<u8>)| match migrator.iter().find(|known| known.version == *version) {
        Some(known) => *known.checksum == **checksum,
        None => migrator.ignore_missing,
    };
    match applied.iter().all(fits) {
        true => Ok(()),
        false => Err(Code::Conflict.because("the store was written by another release of Lifeboat")),
    }
}
