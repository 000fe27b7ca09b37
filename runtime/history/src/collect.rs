//! Removes the packs that no step needs.
//!
//! A pack goes by itself only if the catalog has recorded it, and a space goes whole only once all its recorded members
//! have been deleted. So a server on an old backup removes no pack that was written since. A pack is removed before its
//! record, so a crash leaves only work to do again.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use tokio::time::Instant;
use uuid::Uuid;

use crate::{
    Edit, History, PackId, SpaceId, Step,
    catalog::{CHANGE, Change, HEAD, MEMBER, Member, PackRecord, SHARED, STEP, SharedContent},
    history::space::{Space, sum_by_writer},
};

/// What belongs to an image is kept for this long even if nothing uses it, since its next runtime may come soon.
const SHARED_LIFETIME: Duration = Duration::from_secs(7 * 86_400);

impl Space {
    pub async fn collect(&self) -> Result<()> {
        let _alone = self.gate.write().await;
        let needed = self.needed_packs().await?;
        let (kept, dead): (Vec<_>, Vec<_>) =
            self.packs().await?.into_iter().partition(|pack| needed.contains(&pack.id));
        if !dead.is_empty() {
            self.forget_chunks();
            for pack in &dead {
                self.history.objects.delete(pack.id).await?;
            }
            self.history.catalog.commit(dead.iter().map(PackRecord::delete).collect()).await?;
        }
        *self.bytes.lock() = Some(sum_by_writer(&kept));
        Ok(())
    }

    async fn needed_packs(&self) -> Result<HashSet<PackId>> {
        // The pins first: a step is stored before the pin that kept its tree is dropped.
        let mut trees = self.pinned();
        let steps: Vec<Step> = self.history.catalog.read(STEP, &format!("{}/", self.id)).await?;
        trees.extend(steps.iter().flat_map(|step| step.base.into_iter().chain([step.root])));
        let mut seen = HashSet::new();
        let mut needed = HashSet::new();
        while let Some(tree) = trees.pop() {
            if tree.pack.space != self.id || !seen.insert((tree.pack, tree.hash)) {
                continue;
            }
            needed.insert(tree.pack);
            let nodes = match self.history.read_tree(Some(tree)).await {
                // Nothing can be read through it any more.
                Err(error) if error.code == Code::HistoryDamaged => continue,
                nodes => nodes?,
            };
            trees.extend(nodes.iter().filter_map(|node| node.tree()));
            needed.extend(nodes.iter().flat_map(|node| node.chunks()).map(|(_, chunk)| chunk.pack));
            tokio::task::consume_budget().await;
        }
        Ok(needed)
    }

    /// Does nothing while a step of it is being read. A write that was cut off may still arrive, so the space is emptied
    /// twice, `patience` apart, before its members are forgotten.
    async fn remove(&self, patience: Duration) -> Result<()> {
        let emptied = self.history.emptied.lock().get(&self.id).copied();
        if emptied.is_some_and(|at| at.elapsed() < patience) {
            return Ok(());
        }
        let _alone = self.gate.write().await;
        if !self.pinned().is_empty() {
            return Ok(());
        }
        let members: Vec<Member> = self.history.catalog.read(MEMBER, &format!("{}/", self.id)).await?;
        let steps: Vec<Step> = self.history.catalog.read(STEP, &format!("{}/", self.id)).await?;
        if !steps.is_empty() {
            return Ok(());
        }
        self.history.objects.delete_space(self.id).await?;
        let packs = self.packs().await?;
        let forgotten = members.iter().filter(|_| emptied.is_some());
        let edits = Vec::from_iter(packs.iter().map(PackRecord::delete).chain(forgotten.map(Member::delete)));
        if !edits.is_empty() {
            self.history.catalog.commit(edits).await?;
        }
        match emptied {
            Some(_) => self.history.emptied.lock().remove(&self.id),
            None => self.history.emptied.lock().insert(self.id, Instant::now()),
        };
        Ok(())
    }
}

impl History {
    /// Removes what deleted runtimes and checkpoints have left, and what belongs to images that are long unused. It is
    /// called at least once in each `period`.
    pub async fn sweep(
        self: &Arc<Self>,
        exists: impl Fn(Uuid) -> bool,
        uses_image: impl Fn(&str) -> bool,
        period: Duration,
    ) -> Result<()> {
        let mut spaces = BTreeMap::<SpaceId, Vec<Member>>::new();
        for member in self.catalog.read::<Member>(MEMBER, "").await? {
            spaces.entry(member.space).or_default().push(member);
        }
        for (id, members) in &spaces {
            let deleted: Vec<&Member> = members.iter().filter(|member| !exists(member.owner)).collect();
            if deleted.is_empty() {
                continue;
            }
            let space = self.space(*id);
            self.forget_steps(&space, &deleted).await?;
            if deleted.len() == members.len() {
                space.remove(period).await?;
            } else {
                space.collect().await?;
                self.catalog.commit(deleted.iter().map(|member| member.delete()).collect()).await?;
            }
        }
        self.forget_changes(exists).await?;
        self.sweep_shared(uses_image).await
    }

    /// An outcome may bring one after its runtime's deletion, and that runtime may never have been a member.
    async fn forget_changes(&self, exists: impl Fn(Uuid) -> bool) -> Result<()> {
        let changes = self.catalog.read::<Change>(CHANGE, "").await?;
        let left = changes.iter().filter(|change| !exists(change.owner));
        let edits = Vec::from_iter(left.map(|change| Edit::Delete { kind: CHANGE, key: change.document().key }));
        if edits.is_empty() { Ok(()) } else { self.catalog.commit(edits).await }
    }

    /// A runtime's documents go with it, but for those that were being stored just then.
    async fn forget_steps(&self, space: &Space, deleted: &[&Member]) -> Result<()> {
        let mut edits = Vec::new();
        for Member { owner, .. } in deleted {
            let steps = space.steps_of(*owner).await?;
            edits.extend(steps.iter().map(Step::delete));
            edits.extend(steps.first().map(|_| Edit::Delete { kind: HEAD, key: owner.to_string() }));
        }
        if edits.is_empty() { Ok(()) } else { self.catalog.commit(edits).await }
    }

    async fn sweep_shared(&self, uses_image: impl Fn(&str) -> bool) -> Result<()> {
        let old = Timestamp::now() - SHARED_LIFETIME;
        if self.shared.lock().values().all(|shared| shared.made_at > old) {
            return Ok(());
        }
        let members = self.catalog.read::<Member>(MEMBER, "").await?;
        let mut used: HashSet<SpaceId> = members.iter().filter_map(|member| member.index).collect();
        let unused: Vec<_> = {
            let mut shared = self.shared.lock();
            used.extend(self.indexes_in_use());
            let is_unused = |content: &SharedContent| match content {
                SharedContent::Index { .. } => true,
                SharedContent::Context { image, .. } => !uses_image(image),
            };
            shared.extract_if(.., |id, it| it.made_at <= old && !used.contains(id) && is_unused(&it.content)).collect()
        };
        for (id, _) in unused {
            self.objects.delete_space(id).await?;
            self.catalog.commit(vec![Edit::Delete { kind: SHARED, key: id.to_string() }]).await?;
        }
        Ok(())
    }

    /// Those that timelines in memory have taken, and may not have stored a step with yet.
    fn indexes_in_use(&self) -> Vec<SpaceId> {
        self.spaces_in_use().iter().flat_map(|space| space.indexes.lock().clone()).collect()
    }
}
