//! What bounds the bytes that the server holds. A large payload is in memory only while something works on it, under a
//! [`Reservation`]. While it waits for a sender, a reader or its turn, it is in a [`Spool`] or in the store.

mod budget;
mod large_action;
mod spool;

use std::{path::PathBuf, sync::Arc};

pub use self::{
    budget::{Budget, LARGE_BYTES, Reservation, SMALL_BYTES},
    large_action::{ActionSource, LargeAction, reduce_to_outline},
    spool::Spool,
};

/// What all links to guests share.
pub(crate) struct LinkMemory {
    /// From reading an action in the store until it has been written to its guest.
    pub actions: Budget,
    /// From putting an outcome together until it is stored.
    pub outcomes: Budget,
    pub spool_dir: PathBuf,
}

impl LinkMemory {
    pub fn new(spool_dir: PathBuf) -> Arc<Self> {
        Self { actions: Budget::default(), outcomes: Budget::default(), spool_dir }.into()
    }
}
