//! What all timelines share.

pub mod space;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Weak},
};

use lifeboat_protocol::Result;
use lifeboat_scanner::wire::Hash;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};
use serde::Deserialize;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::Instant,
};
use uuid::Uuid;

use crate::{
    Catalog, Change, Objects, PinnedStep, SpaceId, Step,
    blob::{Blob, PackId},
    catalog::{CHANGE, HEAD, MEMBER, Member, SHARED, Shared},
    history::space::Space,
    tree::{self, Tree},
};

const CACHED_TREE_BYTES: u64 = 16 << 20;
/// Chunks that are remembered, of all spaces together, so that a copied or moved file is not stored again.
const KNOWN_CHUNKS: usize = 100_000;
/// Chunks that are being sealed and written at once, for all runtimes together.
const CHUNKS_UNDER_WAY: usize = 8;

/// The `[history]` table.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `false` saves only for a stop, a migration, a checkpoint or a rewind.
    pub enabled: bool,
    /// A folder's absolute path, or `s3://bucket/prefix`. Unset, it is `history/` in the data directory, or with
    /// PostgreSQL the database.
    pub url: Option<String>,
    /// For each runtime, compressed.
    pub max_gb: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { enabled: true, url: None, max_gb: 20.0 }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), &'static str> {
        if (1e-6..=1e6).contains(&self.max_gb) { Ok(()) } else { Err("max_gb must be above 0, at most 1000000") }
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        (self.max_gb * 1e9) as u64
    }
}

#[derive(Clone)]
pub(crate) struct TreeWeight;

impl Weighter<Blob, Tree> for TreeWeight {
    fn weight(&self, _: &Blob, tree: &Tree) -> u64 {
        (size_of::<Blob>() + tree::weight(tree)) as u64
    }
}

/// An owner's head, and its latest changes.
type Inherited = (Option<Step>, Vec<Change>);

pub struct History {
    pub settings: Settings,
    pub(crate) objects: Arc<dyn Objects>,
    pub(crate) catalog: Arc<dyn Catalog>,
    key: OnceCell<[u8; 32]>,
    /// The packs that are only in memory so far.
    pub(crate) held: Mutex<HashMap<PackId, Weak<bytes::Bytes>>>,
    /// The packs that a read has found missing or altered. Nothing new is built on them.
    pub(crate) damaged: Mutex<HashSet<PackId>>,
    /// The spaces that are being removed, and when each was first emptied.
    pub(crate) emptied: Mutex<HashMap<SpaceId, Instant>>,
    pub(crate) trees: Cache<Blob, Tree, TreeWeight>,
    pub(crate) chunks: Cache<(u64, Hash), Blob>,
    pub(crate) chunks_under_way: Arc<Semaphore>,
    spaces: Mutex<HashMap<SpaceId, Weak<Space>>>,
    pub(crate) shared: Mutex<BTreeMap<SpaceId, Shared>>,
    /// For each name of an index, held by whoever is making it.
    pub(crate) making_index: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// What the store had of each owner at the start, until its timeline takes it.
    pub(crate) inherited: Mutex<HashMap<Uuid, Inherited>>,
}

impl History {
    /// It does not touch the objects.
    pub async fn open(settings: Settings, objects: Arc<dyn Objects>, catalog: Arc<dyn Catalog>) -> Result<Arc<Self>> {
        let mut inherited = HashMap::<Uuid, Inherited>::new();
        for head in catalog.read::<Step>(HEAD, "").await? {
            inherited.insert(head.owner, (Some(head), Vec::new()));
        }
        for change in catalog.read::<Change>(CHANGE, "").await? {
            inherited.entry(change.owner).or_default().1.push(change);
        }
        let shared = catalog.read::<Shared>(SHARED, "").await?.into_iter().map(|shared| (shared.space, shared));
        Ok(Arc::new(Self {
            settings,
            objects,
            catalog: catalog.clone(),
            key: OnceCell::new(),
            held: Mutex::default(),
            damaged: Mutex::default(),
            emptied: Mutex::default(),
            trees: Cache::with_weighter(4096, CACHED_TREE_BYTES, TreeWeight),
            chunks: Cache::new(KNOWN_CHUNKS),
            chunks_under_way: Arc::new(Semaphore::new(CHUNKS_UNDER_WAY)),
            spaces: Mutex::default(),
            shared: Mutex::new(shared.collect()),
            making_index: Mutex::default(),
            inherited: Mutex::new(inherited),
        }))
    }

    pub(crate) async fn key(&self) -> Result<[u8; 32]> {
        let read = async || self.catalog.key(self.catalog.list(MEMBER, "").await?.is_empty()).await;
        self.key.get_or_try_init(read).await.copied()
    }

    pub(crate) fn space(self: &Arc<Self>, id: SpaceId) -> Arc<Space> {
        let mut spaces = self.spaces.lock();
        spaces.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let space = Arc::new(Space::new(id, self.clone()));
            spaces.retain(|_, space| space.strong_count() > 0);
            spaces.insert(id, Arc::downgrade(&space));
            space
        })
    }

    pub(crate) fn spaces_in_use(&self) -> Vec<Arc<Space>> {
        self.spaces.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// For a change that has no outcome to be stored with.
    pub async fn record(&self, change: &Change) -> Result<()> {
        self.catalog.commit(vec![crate::Edit::Put(change.document())]).await
    }

    /// Oldest first.
    pub async fn steps(self: &Arc<Self>, space: SpaceId, owner: Uuid) -> Result<Vec<Step>> {
        self.space(space).steps_of(owner).await
    }

    /// Those of the owner's steps that `choose` picks.
    pub async fn pin<const N: usize>(
        self: &Arc<Self>,
        space: SpaceId,
        owner: Uuid,
        choose: impl FnOnce(&[Step]) -> Result<[&Step; N]>,
    ) -> Result<[PinnedStep; N]> {
        let space = self.space(space);
        let _gate = space.gate.read().await;
        let steps = space.steps_of(owner).await?;
        Ok(choose(&steps)?.map(|step| PinnedStep { pin: space.pin(step.root), step: step.clone() }))
    }

    /// Stores a copy of the step as the only one of another owner, which is a checkpoint.
    pub async fn keep_for(&self, owner: Uuid, step: &PinnedStep) -> Result<()> {
        let copy = Step { owner, ..step.step.clone() };
        self.catalog.commit(vec![copy.put(), Member { space: copy.space, owner, index: copy.index }.put()]).await
    }
}
