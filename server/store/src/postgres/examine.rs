//! Whether a server could work on a database. Nothing is made, migrated or locked, so one may be using it meanwhile.

use lifeboat_protocol::Result;

use super::{database::due, pool::Pool, url::DatabaseUrl};
use crate::migrations;

/// What it found, in a few words.
pub async fn examine(url: DatabaseUrl) -> Result<String> {
    let pool = Pool::new(url, Default::default());
    pool.first_connection().await.map_err(|fault| pool.failed(fault))?;
    let sql = "SELECT convert_to(current_setting('server_version'), 'UTF8'), \
               has_schema_privilege(current_schema(), 'CREATE') IS TRUE, to_regclass('_sqlx_migrations') IS NOT NULL";
    let facts = pool.rows::<(Vec<u8>, i64, i64)>(sql, &[]).await?.pop();
    let (version, may_create, has_store) = facts.ok_or_else(|| pool.failed("it gave no answer"))?;
    let version = String::from_utf8_lossy(&version);
    if may_create == 0 {
        return Err(pool.failed("the user may not create tables in its schema"));
    }
    if has_store == 0 {
        return Ok(format!("PostgreSQL {version} answers; the store is made at the first start"));
    }
    due(pool.rows(migrations::APPLIED, &[]).await?)?;
    Ok(format!("PostgreSQL {version} answers, and has the store"))
}
