//! PostgreSQL as the backend of one term's store.

use std::sync::Arc;

use async_trait::async_trait;
use lifeboat_protocol::Result;
use tokio::sync::Mutex;

use super::{commit::Committer, pool::Pool};
use crate::{
    backend::{Backend, Commit, Failure},
    sql::{Cell, Value},
};

pub struct Postgres {
    pub pool: Arc<Pool>,
    pub committer: Mutex<Committer>,
}

#[async_trait]
impl Backend for Postgres {
    async fn transact(&self, commits: &[Commit]) -> Result<(), Failure> {
        self.committer.lock().await.transact(commits).await
    }

    async fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        self.pool.cells(sql, values).await
    }

    async fn upkeep(&self) -> bool {
        self.committer.lock().await.reconnect().await
    }

    async fn check_room(&self) -> Result<()> {
        self.pool.check_room()
    }
}
