//! What a store needs of a database.

use std::sync::Arc;

use async_trait::async_trait;
use lifeboat_protocol::{ActionId, Code, Error, Result};

use crate::{
    sql::{Cell, Value},
    write::Write,
};

/// The writes of one call of `Store::commit`.
pub type Commit = Arc<[Write]>;

pub enum Failure {
    /// Nothing took effect, and one of the writes may be to blame.
    Refused(Error),
    Unavailable(Error),
}

impl Failure {
    pub fn refused(error: impl std::fmt::Display) -> Self {
        Self::Refused(Code::StoreFailed.because(error))
    }

    pub fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Unavailable(error)) = self;
        error
    }
}

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Makes all of `commits` in one transaction. Neither this nor `upkeep` is called while one of them is under way.
    async fn transact(&self, commits: &[Commit]) -> Result<(), Failure>;

    async fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>>;

    /// One step of what is done while no commit waits. True once nothing is left.
    async fn upkeep(&self) -> bool {
        true
    }

    /// True if it is known at once that there is no such action, as for nearly every idempotency key.
    fn rules_out(&self, _action: ActionId) -> bool {
        false
    }

    /// Fails while the database has no room.
    async fn check_room(&self) -> Result<()> {
        Ok(())
    }

    /// Leaves no bytes of what was deleted or replaced in the database's files, where that can be done.
    async fn erase_freed(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
