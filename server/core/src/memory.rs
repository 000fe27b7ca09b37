//! The memory that large payloads take on their way into the store and out of it.

use lifeboat_runtime::memory::Budget;

#[derive(Default)]
pub struct Memory {
    /// From a request's arrival until what it asks for is stored.
    pub requests: Budget,
    /// Stored outcomes and events, while they are read for a caller.
    pub reads: Budget,
}
