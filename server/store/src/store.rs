//! The store, over any database.

use std::sync::Arc;

use lifeboat_protocol::Result;

use crate::{
    backend::Backend,
    write::Write,
    writer::{CommitTotals, Writer},
};

pub struct Store {
    pub(crate) backend: Arc<dyn Backend>,
    writer: Writer,
    instance: String,
    salt: String,
}

impl Store {
    pub fn over(backend: Arc<dyn Backend>, instance: String, salt: String) -> Self {
        Self { writer: Writer::spawn(Arc::downgrade(&backend)), backend, instance, salt }
    }

    /// Labels everything that this store's server makes in an engine.
    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// A random value that never leaves the server.
    pub fn salt(&self) -> &str {
        &self.salt
    }

    /// Once called, it takes effect even if the caller stops waiting.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<()> {
        self.writer.commit(writes).await
    }

    pub fn commit_totals(&self) -> CommitTotals {
        self.writer.totals()
    }

    /// Fails while the store is full. A full SQLite store still takes deletions.
    pub async fn check_room(&self) -> Result<()> {
        self.backend.check_room().await
    }

    /// Leaves no bytes of what was deleted or replaced in a SQLite store's files. It rewrites the whole database.
    pub async fn erase_freed(&self) -> Result<()> {
        self.backend.erase_freed().await
    }

    /// Leaves all of a SQLite store in its one file. Nothing can be committed afterwards.
    pub async fn close(&self) -> Result<()> {
        self.backend.close().await
    }
}
