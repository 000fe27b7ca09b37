//! The place of the history's packs. It can fail, stall, be full, or store a pack and lose its answer.

use std::{collections::BTreeMap, fmt, ops::Range};

use async_trait::async_trait;
use bytes::Bytes;
use lifeboat_history::{Objects, PackId, SpaceId};
use lifeboat_protocol::{Code, Result};

use crate::{
    containers::Fact,
    world::{Chance, Millis, Shared, World},
};

/// A restore tries for at least this long before it goes on without its files.
const RESTORE_PATIENCE: Millis = 10_000;

pub struct Bucket {
    /// Their names are random, so nothing may depend on their order.
    packs: BTreeMap<PackId, Bytes>,
    /// In some episodes, room for only a few steps.
    pub max_gb: Option<f64>,
    pub fails_until: Millis,
    pub busy_until: Millis,
    pub full_until: Millis,
    pub loses_next_answer: bool,
    first_refusal: Option<Millis>,
}

impl Bucket {
    pub fn new(chance: &mut Chance) -> Self {
        Self {
            packs: BTreeMap::new(),
            max_gb: chance.percent(25).then(|| chance.between(16_000..=100_000) as f64 / 1e9),
            fails_until: 0,
            busy_until: 0,
            full_until: 0,
            loses_next_answer: false,
            first_refusal: None,
        }
    }

    pub fn spaces(&self) -> impl Iterator<Item = SpaceId> {
        self.packs.keys().map(|pack| pack.space)
    }
}

impl World {
    fn bucket_delay(&mut self) -> Millis {
        self.bucket.busy_until.saturating_sub(self.now) + self.chance.between(0..=3)
    }

    fn refuse_until(&mut self, until: Millis, why: &str) -> Result<()> {
        if self.now >= until {
            return Ok(());
        }
        if self.now >= *self.bucket.first_refusal.get_or_insert(self.now) + RESTORE_PATIENCE {
            self.engine.facts.insert(Fact::HistoryAway);
        }
        self.log(format_args!("objects: {why}"));
        Err(Code::HistoryUnavailable.because(why))
    }

    fn reach_bucket(&mut self) -> Result<&mut BTreeMap<PackId, Bytes>> {
        self.refuse_until(self.bucket.fails_until, "the bucket is away")?;
        Ok(&mut self.bucket.packs)
    }

    fn put_pack(&mut self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.refuse_until(self.bucket.full_until, "the bucket is full")?;
        self.reach_bucket()?.insert(pack, bytes);
        self.log("objects: a pack");
        let is_lost = std::mem::take(&mut self.bucket.loses_next_answer);
        self.refuse_until(if is_lost { Millis::MAX } else { 0 }, "the answer was lost")
    }
}

pub struct FakeObjects(pub Shared);

impl fmt::Display for FakeObjects {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a simulated bucket")
    }
}

#[async_trait]
impl Objects for FakeObjects {
    async fn put(&self, pack: PackId, bytes: Bytes) -> Result<()> {
        self.0.ask(World::bucket_delay, move |world| world.put_pack(pack, bytes)).await
    }

    async fn get(&self, pack: PackId, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let whole = self.0.ask(World::bucket_delay, move |world| Ok(world.reach_bucket()?.get(&pack).cloned()));
        let whole: Result<Option<Bytes>> = whole.await;
        Ok(whole?.map(|bytes| match range {
            Some(range) => bytes.slice(range.start as usize..range.end as usize),
            None => bytes,
        }))
    }

    async fn list(&self, space: SpaceId) -> Result<Vec<PackId>> {
        let list = move |world: &mut World| {
            Ok(world.reach_bucket()?.keys().copied().filter(|pack| pack.space == space).collect())
        };
        self.0.ask(World::bucket_delay, list).await
    }

    /// It takes no time. Packs go in the order of their names, so a fault between two would leave a random one.
    async fn delete(&self, pack: PackId) -> Result<()> {
        let mut world = self.0.lock();
        world.reach_bucket()?.remove(&pack);
        world.log("objects: the end of a pack");
        Ok(())
    }
}
