//! Where packs are kept: a folder, a bucket or the database.

use std::{fmt::Display, ops::Range};

use async_trait::async_trait;
use bytes::Bytes;
use lifeboat_protocol::Result;

use crate::{PackId, SpaceId};

/// Every method answers within a bounded time, and fails with `history_unavailable`. It displays as its address.
#[async_trait]
pub trait Objects: Display + Send + Sync + 'static {
    /// The pack is durable when this returns, and appears whole or not at all.
    async fn put(&self, pack: PackId, bytes: Bytes) -> Result<()>;

    /// All of the pack unless a range is given. `None` if there is no such pack.
    async fn get(&self, pack: PackId, range: Option<Range<u64>>) -> Result<Option<Bytes>>;

    async fn list(&self, space: SpaceId) -> Result<Vec<PackId>>;

    /// One that is already gone is no error.
    async fn delete(&self, pack: PackId) -> Result<()>;

    async fn delete_space(&self, space: SpaceId) -> Result<()> {
        for pack in self.list(space).await? {
            self.delete(pack).await?;
        }
        Ok(())
    }
}
