//! What a container's files were when they were last looked at.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use lifeboat_protocol::Result;
use lifeboat_scanner::wire::{Digest, TreePath, join};

use crate::{
    SpaceId,
    blob::{Blob, damaged},
    history::space::{Pin, Space},
    tree,
};

/// Every folder that is not untouched, with its digest. Each save has the scanner check them all.
pub type Watched = BTreeMap<TreePath, Option<Digest>>;

/// Any view makes for a right scan of any container of its image. The nearer it is, the less has to be read.
#[derive(Clone, Default)]
pub struct View {
    pub root: Option<Pin>,
    /// The tree of a container of the image in which nothing had run.
    pub base: Option<Pin>,
    pub index: Option<SpaceId>,
    pub image: String,
    pub watched: Arc<Watched>,
}

impl View {
    /// `history_damaged` if a pack that the tree needs is missing, so that nothing new is built on it.
    pub async fn of(space: &Arc<Space>, root: Blob, index: Option<SpaceId>, image: &str) -> Result<Self> {
        let history = &space.history;
        let mut packs = HashSet::new();
        for space in HashSet::<SpaceId>::from_iter([root.pack.space].into_iter().chain(index)) {
            packs.extend(history.objects.list(space).await?);
        }
        let mut watched = Watched::new();
        let mut folders = vec![(TreePath::new(), root)];
        while let Some((path, blob)) = folders.pop() {
            let nodes = history.read_tree(Some(blob)).await?;
            for node in nodes.iter() {
                let chunks = node.chunks().iter().map(|(_, chunk)| *chunk);
                if let Some(lost) = chunks.clone().chain(node.tree()).find(|blob| !packs.contains(&blob.pack)) {
                    return Err(damaged(lost.pack, "missing"));
                }
                chunks.for_each(|chunk| space.note_chunk(chunk));
                let subfolder = node.tree().filter(|_| !node.is_untouched());
                folders.extend(subfolder.map(|tree| (join(&path, &node.entry.name), tree)));
            }
            watched.insert(path, tree::digest(&nodes));
        }
        Ok(Self { root: Some(space.pin(root)), base: None, index, image: image.to_owned(), watched: Arc::new(watched) })
    }
}
