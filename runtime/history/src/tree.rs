//! What a folder holds. A tree is stored as a byte for its format's version, and its nodes in postcard's format.

use std::sync::Arc;

use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::{Attributes, Digest, Entry, Metadata};
use serde::{Deserialize, Serialize};

use crate::blob::Blob;

const VERSION: u8 = 1;

/// In the order of their names.
pub type Tree = Arc<Vec<Node>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub entry: Entry,
    pub attributes: Attributes,
    /// The image has it, and unless it is a folder it has not been changed.
    pub is_original: bool,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Folder {
        tree: Blob,
        /// Nothing below it can change while it keeps its stamp, and all of that is original.
        is_untouched: bool,
    },
    /// Each with its index. The rest of the file is zeros.
    Chunks(Vec<(u32, Blob)>),
    /// The bytes and the attributes are those at the same path in the image.
    InImage,
    /// It has not been read, or could not be.
    Unread,
    /// A symbolic link, a FIFO, a socket or a device.
    Special,
}

impl Node {
    pub fn is_folder(&self) -> bool {
        self.entry.metadata.kind() == Metadata::FOLDER
    }

    pub fn tree(&self) -> Option<Blob> {
        if let Content::Folder { tree, .. } = self.content { Some(tree) } else { None }
    }

    pub fn is_untouched(&self) -> bool {
        matches!(self.content, Content::Folder { is_untouched: true, .. })
    }

    pub fn chunks(&self) -> &[(u32, Blob)] {
        if let Content::Chunks(chunks) = &self.content { chunks } else { &[] }
    }

    pub fn rights(&self) -> (u32, u32, u32) {
        (self.entry.metadata.mode, self.entry.metadata.uid, self.entry.metadata.gid)
    }

    /// The next save must look at it, whatever its stamp says.
    pub fn is_doubtful(&self) -> bool {
        self.entry.is_unsure || self.content == Content::Unread
    }

    /// Of two nodes that are no folders: whether they are known to be of one kind, and to hold the same.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        let hash = |(index, blob): &(u32, Blob)| (*index, blob.hash);
        let same_bytes = match (&self.content, &other.content) {
            (Content::Chunks(own), Content::Chunks(others)) => own.iter().map(hash).eq(others.iter().map(hash)),
            (Content::InImage, Content::InImage) | (Content::Special, Content::Special) => true,
            _ => false,
        };
        let own = &self.entry;
        let others = &other.entry;
        same_bytes
            && own.metadata.kind() == others.metadata.kind()
            && own.metadata.size == others.metadata.size
            && own.target == others.target
    }
}

pub fn find<'a>(nodes: &'a [Node], name: &[u8]) -> Option<&'a Node> {
    nodes.binary_search_by(|node| node.entry.name[..].cmp(name)).ok().map(|at| &nodes[at])
}

/// What a scanner finds in the folder while nothing has changed. `None` if that would prove nothing.
pub fn digest(nodes: &[Node]) -> Option<Digest> {
    let mut digest = Digest::default();
    nodes.iter().for_each(|Node { entry, .. }| digest.add(&entry.name, &entry.metadata, &entry.stamp));
    nodes.iter().all(|node| !node.is_doubtful()).then_some(digest)
}

pub fn decode(bytes: &[u8]) -> Option<Tree> {
    postcard::from_bytes(bytes.strip_prefix(&[VERSION])?).ok().map(Arc::new)
}

pub fn encode(nodes: &[Node]) -> Result<Vec<u8>> {
    postcard::to_extend(nodes, vec![VERSION]).map_err(|error| Code::Internal.because(error))
}

/// About what it takes in memory.
pub fn weight(nodes: &[Node]) -> usize {
    nodes.iter().map(|node| size_of::<Node>() + node.entry.name.len() + size_of_val(node.chunks())).sum()
}

#[cfg(test)]
mod tests {
    use lifeboat_scanner::wire::Stamp;

    use super::*;

    /// The format has no field names, so a change to any of these types would make stored trees unreadable.
    #[test]
    fn a_tree_has_the_bytes_that_it_was_first_stored_with() {
        let entry = Entry {
            name: b"a".to_vec().into(),
            metadata: Metadata { mode: 1, uid: 2, gid: 3, size: 4, modified: 5, links: 6 },
            stamp: Stamp { changed: 7, inode: 8 },
            target: b"b".to_vec().into(),
            disk_bytes: 9,
            is_unsure: true,
        };
        let attributes = vec![(b"c".to_vec().into(), b"d".to_vec().into())];
        let node = Node { entry, attributes, is_original: false, content: Content::Special };
        let stored = [1, 1, 1, b'a', 1, 2, 3, 4, 10, 6, 14, 8, 1, b'b', 9, 1, 1, 1, b'c', 1, b'd', 0, 4];
        assert_eq!(encode(&[node]).unwrap(), stored);
    }

    #[test]
    fn fuzz_trees() {
        lifeboat_fuzz::bytes(&[encode(&[]).unwrap(), [&[VERSION, 1, 1, b'a'][..], &[0; 40]].concat()], |bytes| {
            if let Some(tree) = decode(bytes) {
                assert_eq!(decode(&encode(&tree).unwrap()).map(|again| digest(&again)), Some(digest(&tree)));
            }
        });
    }
}
