//! What the engine holds under a store's name, and the store knows nothing of. Only a person may have it removed.

use std::collections::BTreeSet;

use lifeboat_protocol::Result;
use lifeboat_runtime::{
    Checkpoint, Record, Removal, RemovalReason,
    engine::{Engine, Owner},
};
use lifeboat_store::Store;

use crate::{
    checkpoints,
    ledger::REMOVALS,
    projects::{PROJECTS, Project},
};

/// A server may be using both meanwhile. It notes a thing in the store before it makes it, and forgets that note only
/// once the thing has its record. So in this order of reading, nothing that it is making passes for an orphan.
pub async fn find(store: &Store, engine: &dyn Engine) -> Result<BTreeSet<Owner>> {
    let mut orphans = BTreeSet::from_iter(engine.owners().await?);
    let unused = engine.unused().await?;
    for removal in store.documents::<Removal>(REMOVALS, "").await? {
        if removal.reason == RemovalReason::Deleted || unused.contains(&removal.owner) {
            orphans.remove(&removal.owner);
        }
    }
    for record in store.runtimes::<Record>().await? {
        orphans.remove(&Owner::Runtime(record.id));
    }
    for checkpoint in store.documents::<Checkpoint>(checkpoints::KIND, "").await? {
        orphans.remove(&Owner::Checkpoint(checkpoint.id));
    }
    for project in store.documents::<Project>(PROJECTS.name(), "").await? {
        orphans.remove(&Owner::Project(project.id));
    }
    Ok(orphans)
}
