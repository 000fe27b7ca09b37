//! The names of packs, and of the blobs in them.

use std::fmt;

use lifeboat_protocol::{Code, Error, Result};
use lifeboat_scanner::wire::Hash;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A blob of this size gets a pack of its own, so that it can be removed by itself, and is made off the async threads.
pub const LARGE_BYTES: usize = 64 * 1024;

pub type SpaceId = Uuid;

/// It displays as its name among the objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PackId {
    pub space: SpaceId,
    number: u64,
}

impl PackId {
    pub(crate) fn new(space: SpaceId) -> Self {
        Self { space, number: rand::random() }
    }

    /// By the last part of its name.
    pub fn named(space: SpaceId, name: &str) -> Option<Self> {
        Some(Self { space, number: u64::from_str_radix(name, 16).ok()? })
    }
}

impl fmt::Display for PackId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{:016x}", self.space, self.number)
    }
}

/// All that it takes to read one. It is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub pack: PackId,
    pub offset: u32,
    pub length: u32,
    pub hash: Hash,
}

/// Work on many bytes would hold up the actions that share its thread.
pub async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    if bytes < LARGE_BYTES {
        return Ok(work());
    }
    tokio::task::spawn_blocking(work).await.map_err(|panic| Code::Internal.because(panic))
}

pub fn damaged(pack: PackId, how: &str) -> Error {
    Code::HistoryDamaged.because(format!("the history's pack {pack} is {how}"))
}
