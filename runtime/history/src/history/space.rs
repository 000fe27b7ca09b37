//! The packs that a runtime shares with its forks and their checkpoints, and what keeps them from being collected.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use lifeboat_protocol::Result;
use lifeboat_scanner::wire::Hash;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use uuid::Uuid;

use crate::{
    History, SpaceId, Step,
    blob::Blob,
    catalog::{PACK, PackRecord, STEP},
};

pub struct Space {
    pub id: SpaceId,
    pub history: Arc<History>,
    /// Shared by whoever reads trees or makes new ones, and held alone by a collection.
    pub gate: RwLock<()>,
    pins: Mutex<Vec<Weak<Blob>>>,
    /// The shared spaces that its timelines have taken views from.
    pub indexes: Mutex<HashSet<SpaceId>>,
    /// Part of the keys of its known chunks. A new one makes all of those unknown.
    generation: AtomicU64,
    /// What each writer's packs take, once that has been read.
    pub bytes: Mutex<Option<HashMap<Uuid, u64>>>,
}

/// Keeps a tree, and all that it leads to, from being collected.
#[derive(Clone)]
pub struct Pin {
    root: Arc<Blob>,
    _space: Arc<Space>,
}

impl Pin {
    pub fn root(&self) -> Blob {
        *self.root
    }
}

/// A step that can be read for as long as this lives, even if it is thinned out or its owner is deleted.
#[derive(Clone)]
pub struct PinnedStep {
    pub(crate) step: Step,
    pub(crate) pin: Pin,
}

impl Deref for PinnedStep {
    type Target = Step;

    fn deref(&self) -> &Step {
        &self.step
    }
}

impl Space {
    pub fn new(id: SpaceId, history: Arc<History>) -> Self {
        let generation = AtomicU64::new(rand::random());
        Self {
            id,
            history,
            gate: RwLock::default(),
            pins: Mutex::default(),
            indexes: Mutex::default(),
            generation,
            bytes: Mutex::default(),
        }
    }

    /// Call it under the gate, or for a tree that something else still keeps.
    pub fn pin(self: &Arc<Self>, root: Blob) -> Pin {
        let root = Arc::new(root);
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&root));
        Pin { root, _space: self.clone() }
    }

    pub fn pinned(&self) -> Vec<Blob> {
        self.pins.lock().iter().filter_map(|pin| Some(*pin.upgrade()?)).collect()
    }

    pub fn find_chunk(&self, hash: Hash) -> Option<Blob> {
        let known = self.history.chunks.get(&(self.generation.load(Ordering::Relaxed), hash));
        known.filter(|chunk| self.history.is_sound(chunk))
    }

    pub fn note_chunk(&self, chunk: Blob) {
        self.history.chunks.insert((self.generation.load(Ordering::Relaxed), chunk.hash), chunk);
    }

    pub fn forget_chunks(&self) {
        self.generation.store(rand::random(), Ordering::Relaxed);
    }

    /// Oldest first.
    pub async fn steps_of(&self, owner: Uuid) -> Result<Vec<Step>> {
        self.history.catalog.read(STEP, &format!("{}/{owner}/", self.id)).await
    }

    pub async fn packs(&self) -> Result<Vec<PackRecord>> {
        self.history.catalog.read(PACK, &format!("{}/", self.id)).await
    }

    pub async fn bytes_of(&self, writer: Uuid) -> Result<u64> {
        if self.bytes.lock().is_none() {
            let sums = sum_by_writer(&self.packs().await?);
            self.bytes.lock().get_or_insert(sums);
        }
        Ok(self.bytes.lock().as_ref().and_then(|sums| sums.get(&writer).copied()).unwrap_or(0))
    }
}

pub fn sum_by_writer(packs: &[PackRecord]) -> HashMap<Uuid, u64> {
    let mut sums = HashMap::new();
    packs.iter().for_each(|pack| *sums.entry(pack.writer).or_default() += pack.bytes);
    sums
}
