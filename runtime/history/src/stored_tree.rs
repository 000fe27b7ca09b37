//! Trees as blobs, with the ones last used kept in memory.

use std::sync::Arc;

use lifeboat_protocol::Result;

use crate::{
    History,
    blob::{Blob, compute, damaged},
    pack::Packer,
    tree::{self, Node, Tree},
};

impl Packer {
    pub async fn add_tree(&self, nodes: Vec<Node>) -> Result<Blob> {
        let tree = Arc::new(nodes);
        let encoded = tree.clone();
        let blob = self.add(compute(tree::weight(&tree), move || tree::encode(&encoded)).await??).await?;
        self.space.history.trees.insert(blob, tree);
        Ok(blob)
    }
}

impl History {
    /// An absent tree is empty.
    pub(crate) async fn read_tree(&self, blob: Option<Blob>) -> Result<Tree> {
        let Some(blob) = blob else { return Ok(Tree::default()) };
        if let Some(tree) = self.trees.get(&blob) {
            return Ok(tree);
        }
        let tree = self.read_stored_tree(blob).await?;
        self.trees.insert(blob, tree.clone());
        Ok(tree)
    }

    pub(crate) async fn node_at(&self, root: Option<Blob>, path: &[u8]) -> Result<Option<Node>> {
        let mut tree = root;
        let mut node = None;
        for name in path.split(|&byte| byte == b'/') {
            node = tree::find(&self.read_tree(tree).await?, name).cloned();
            tree = node.as_ref().and_then(Node::tree);
        }
        Ok(node)
    }

    pub(crate) async fn read_stored_tree(&self, blob: Blob) -> Result<Tree> {
        let bytes = self.read_blob(blob).await?;
        compute(bytes.len(), move || tree::decode(&bytes))
            .await?
            .ok_or_else(|| damaged(blob.pack, "of a later release"))
    }
}
