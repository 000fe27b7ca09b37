//! A store that is only read, while a server may be using it. Nothing is made, migrated or locked.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use lifeboat_protocol::Result;

use crate::{
    backend::{Backend, Commit, Failure},
    error::failed,
    postgres::{DatabaseUrl, Pool},
    sql::{Cell, Value},
    sqlite,
    store::Store,
};

enum ReadOnly {
    Sqlite(PathBuf),
    Postgres(Box<Pool>),
}

impl Store {
    /// `None` if the directory has no store yet.
    pub async fn read_only(directory: &Path) -> Result<Option<Self>> {
        let Ok(file) = sqlite::existing_file(directory) else { return Ok(None) };
        ReadOnly::Sqlite(file).into_store().await
    }

    /// `None` if the database has no store yet.
    pub async fn read_only_postgres(url: DatabaseUrl) -> Result<Option<Self>> {
        let pool = Pool::new(url, Duration::ZERO);
        if pool.rows::<i64>("SELECT to_regclass('identity') IS NOT NULL", &[]).await? != [1] {
            return Ok(None);
        }
        ReadOnly::Postgres(Box::new(pool)).into_store().await
    }
}

impl ReadOnly {
    async fn into_store(self) -> Result<Option<Store>> {
        let Some(row) = self.rows("SELECT instance, salt FROM identity", &[]).await?.pop() else { return Ok(None) };
        let [Cell::Bytes(instance), Cell::Bytes(salt)] = &row[..] else {
            return Err(failed("the table `identity` cannot be read"));
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(Store::over(Arc::new(self), text(instance), text(salt))))
    }
}

#[async_trait]
impl Backend for ReadOnly {
    async fn transact(&self, _commits: &[Commit]) -> Result<(), Failure> {
        Err(Failure::refused("the store was opened only for reading"))
    }

    async fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        match self {
            Self::Sqlite(file) => sqlite::read_once(file, sql, values).await,
            Self::Postgres(pool) => pool.cells(sql, values).await,
        }
    }
}
