//! The history as a whole, for the commands beside a server.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::{TreePath, join};

use crate::{
    Catalog, History, Objects, PackId, SpaceId, Step,
    catalog::{MEMBER, Member, SHARED, STEP, Shared},
    diff::shown,
};

#[derive(Debug, Default)]
pub struct Verdict {
    pub steps: usize,
    pub blobs: usize,
    /// For each blob that cannot be read: a step and a file that need it, and why.
    pub damage: Vec<String>,
}

async fn spaces(catalog: &Arc<dyn Catalog>) -> Result<BTreeSet<SpaceId>> {
    Ok(catalog.read::<Member>(MEMBER, "").await?.iter().map(|member| member.space).collect())
}

impl History {
    /// Reads every blob of every step. A server may be at work meanwhile.
    pub async fn verify(&self) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        let mut seen = HashSet::new();
        for space in spaces(&self.catalog).await? {
            let prefix = format!("{space}/");
            let mut damage = Vec::new();
            for step in self.catalog.read::<Step>(STEP, &prefix).await?.iter().rev() {
                verdict.steps += 1;
                let mut blobs = vec![(TreePath::new(), step.root, true)];
                while let Some((path, blob, is_tree)) = blobs.pop() {
                    if !seen.insert((blob.pack, blob.hash)) {
                        continue;
                    }
                    let read = match is_tree {
                        true => self.read_stored_tree(blob).await,
                        false => self.read_blob(blob).await.map(|_| Arc::default()),
                    };
                    match read {
                        Err(error) if error.code == Code::HistoryDamaged => {
                            let Step { owner, number, .. } = *step;
                            damage.push((
                                owner,
                                number,
                                format!("{} in step {number} of {owner}: {error}", shown(&path)),
                            ));
                        }
                        nodes => {
                            for node in nodes?.iter() {
                                let path = join(&path, &node.entry.name);
                                blobs.extend(node.chunks().iter().map(|(_, chunk)| (path.clone(), *chunk, false)));
                                blobs.extend(node.tree().map(|tree| (path, tree, true)));
                            }
                        }
                    }
                }
            }
            // A step may have been thinned out since it was read.
            let left: Vec<Step> = if damage.is_empty() { Vec::new() } else { self.catalog.read(STEP, &prefix).await? };
            damage.retain(|(owner, number, _)| left.iter().any(|step| step.owner == *owner && step.number == *number));
            verdict.damage.extend(damage.into_iter().map(|(_, _, words)| words));
        }
        verdict.blobs = seen.len();
        Ok(verdict)
    }
}

/// Those of the catalog's spaces that `objects` has.
pub async fn list_packs(catalog: &Arc<dyn Catalog>, objects: &dyn Objects) -> Result<Vec<PackId>> {
    let shared = catalog.read::<Shared>(SHARED, "").await?;
    let mut packs = Vec::new();
    for space in spaces(catalog).await?.into_iter().chain(shared.iter().map(|shared| shared.space)) {
        packs.extend(objects.list(space).await?);
    }
    Ok(packs)
}

/// Removes a space's packs, unless the catalog has a member of it.
pub async fn remove_unknown_space(catalog: &Arc<dyn Catalog>, objects: &dyn Objects, space: SpaceId) -> Result<()> {
    if spaces(catalog).await?.contains(&space) { Ok(()) } else { objects.delete_space(space).await }
}
