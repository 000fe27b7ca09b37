//! What all of a server's runtimes share.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use bytes::Bytes;
use lifeboat_protocol::RuntimeId;
use tokio::time::Instant;

use crate::{
    Ledger, Runtime,
    engine::{Engine, Owner, identity::IdentityCache},
    memory::LinkMemory,
    policy::{commands::Timeouts, ladder::Rules},
};

#[derive(Debug, Clone)]
pub struct Settings {
    /// For a runtime that names none. `None` leaves the choice to the engine.
    pub default_image: Option<String>,
    pub recovery: Rules,
    pub timeouts: Timeouts,
    /// For a runtime with no `idle_seconds` of its own.
    pub idle_seconds: Option<f64>,
    pub max_runtimes: usize,
    /// For large outcomes that wait their turn in memory.
    pub spool_dir: PathBuf,
    /// This release's guest, which is run beside one of 0.1.0 to read its files.
    pub guest: Bytes,
    /// Of this server's lease, where there is one; else 0.
    pub term: u64,
}

pub struct World {
    pub engine: Arc<dyn Engine>,
    pub ledger: Arc<dyn Ledger>,
    pub history: Arc<lifeboat_history::History>,
    pub settings: Settings,
    pub identity: IdentityCache,
    /// The ids under which containers run that only show what an image holds.
    pub(crate) helpers: parking_lot::Mutex<BTreeSet<RuntimeId>>,
    /// Held while one of those is started to make an index.
    pub(crate) indexing: tokio::sync::Mutex<()>,
    /// What no caller ever got, and whose deletion the store has refused so far.
    pub(crate) unrecorded_removals: parking_lot::Mutex<Vec<Owner>>,
    /// The runtimes that keep projects' shared volumes.
    pub(crate) keepers: parking_lot::Mutex<BTreeMap<RuntimeId, Runtime>>,
    pub(crate) memory: Arc<LinkMemory>,
    pub started: Instant,
}
