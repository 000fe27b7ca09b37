//! A container's files: a few tiny ones, in volumes that are mounted in one tree. Paths are as a scanner names them.

use std::{collections::BTreeMap, sync::Arc};

use lifeboat_history::{
    FILES,
    wire::{Entry, Metadata, Mount, Stamp},
};
use parking_lot::Mutex;

use crate::world::Chance;

pub const WORKSPACE: &str = "files/workspace";
pub const TMP: &str = "files/tmp";
pub const SHELLS: &str = "shells";
pub const SHARED_MEMORY: &str = "shm";
/// The one file that an image has.
pub const ORIGINAL: &str = "files/etc/original";
/// While it exists, a guest cannot work.
pub const BREAKAGE: &str = "files/etc/breakage";

/// A time on the clock of stamps. No two are the same, so one serves as an inode too.
pub type Tick = i64;

#[derive(Clone)]
struct Node {
    metadata: Metadata,
    stamp: Stamp,
    bytes: Vec<u8>,
}

impl Node {
    fn new(kind: u32, bytes: Vec<u8>, now: Tick) -> Self {
        let size = bytes.len() as u64;
        let metadata = Metadata { mode: kind | 0o755, size, modified: now.into(), links: 1, ..Metadata::default() };
        Self { metadata, stamp: Stamp { changed: now, inode: now as u64 }, bytes }
    }

    fn entry(&self, path: &str) -> Entry {
        let name = path.rsplit('/').next().unwrap_or(path).as_bytes().to_vec().into();
        Entry { name, metadata: self.metadata, stamp: self.stamp, disk_bytes: self.metadata.size, ..Entry::default() }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn is_within(path: &str, folder: &str) -> bool {
    lifeboat_history::wire::is_within(path.as_bytes(), folder.as_bytes())
}

#[derive(Clone)]
pub struct Volume {
    path: &'static str,
    made_at: Tick,
    /// The first change below one of its image's folders renews that folder's stamp.
    is_overlay: bool,
    is_read_only: bool,
    nodes: BTreeMap<String, Node>,
}

pub type SharedVolume = Arc<Mutex<Volume>>;

impl Volume {
    pub fn empty(path: &'static str, now: Tick) -> Self {
        let nodes = [(path.to_owned(), Node::new(Metadata::FOLDER, Vec::new(), now))].into();
        Self { path, made_at: now, is_overlay: false, is_read_only: false, nodes }
    }

    pub fn shared(self) -> SharedVolume {
        Arc::new(Mutex::new(self))
    }

    /// As it is after a pull at `now`. Only its stamps differ from those of an earlier pull.
    pub fn image(id: &str, now: Tick) -> Self {
        let mut image = Self::empty(FILES, now);
        image.write(ORIGINAL, format!("of {id}").into_bytes(), now);
        image.nodes.values_mut().for_each(|node| node.metadata.modified = 0);
        image
    }

    /// The root of a new container of this image.
    pub fn to_root(&self, is_overlay: bool, is_read_only: bool, now: Tick) -> Self {
        let mut root = Self { made_at: now, is_overlay, is_read_only, ..self.clone() };
        for (_, node) in root.nodes.iter_mut().filter(|(path, _)| !is_overlay || *path == FILES) {
            node.stamp = Stamp { changed: now, inode: now as u64 };
        }
        root
    }

    /// Makes the folders above it too. A file that exists is written in place.
    pub fn write(&mut self, path: &str, bytes: Vec<u8>, now: Tick) {
        if !self.nodes.contains_key(parent(path)) {
            self.insert(parent(path), Node::new(Metadata::FOLDER, Vec::new(), now), now);
        }
        let mut new = Node::new(Metadata::FILE, bytes, now);
        let Some(old) = self.nodes.get_mut(path) else { return self.insert(path, new, now) };
        new.stamp.inode = old.stamp.inode;
        *old = new;
        self.copy_up(path, now);
    }

    fn insert(&mut self, path: &str, node: Node, now: Tick) {
        self.nodes.insert(path.to_owned(), node);
        self.touch_parent(path, now);
    }

    /// With all that is below it. The volume's own folder stays.
    fn remove(&mut self, path: &str, now: Tick) {
        let before = self.nodes.len();
        self.nodes.retain(|other, _| other == self.path || !is_within(other, path));
        if self.nodes.len() < before {
            self.touch_parent(path, now);
        }
    }

    fn touch_parent(&mut self, path: &str, now: Tick) {
        if let Some(folder) = self.nodes.get_mut(parent(path)) {
            folder.stamp.changed = now;
            folder.metadata.modified = now.into();
        }
        self.copy_up(path, now);
    }

    fn copy_up(&mut self, path: &str, now: Tick) {
        for (folder, node) in &mut self.nodes {
            if self.is_overlay && node.stamp.changed < self.made_at && is_within(path, folder) {
                node.stamp.changed = now;
            }
        }
    }

    /// After a power cut, a file that was written since that time may be missing, or empty with the same stamp.
    pub fn lose_unsynced(&mut self, since: Tick, chance: &mut Chance) {
        let since = since.max(self.made_at + 1);
        self.nodes.retain(|_, node| {
            if node.metadata.kind() == Metadata::FOLDER || node.stamp.changed < since || chance.percent(70) {
                return true;
            }
            node.bytes.clear();
            node.metadata.size = 0;
            chance.percent(50)
        });
    }
}

/// The volumes of one container. Of two that hold a path, the later one has it.
#[derive(Clone)]
pub struct FileSystem(Vec<SharedVolume>);

impl FileSystem {
    pub fn new(root: Volume, others: impl IntoIterator<Item = SharedVolume>) -> Self {
        Self([root.shared()].into_iter().chain(others).collect())
    }

    pub fn root(&self) -> &SharedVolume {
        &self.0[0]
    }

    pub fn is_read_only(&self) -> bool {
        self.root().lock().is_read_only
    }

    pub fn is_overlay(&self) -> bool {
        self.root().lock().is_overlay
    }

    pub fn is_broken(&self) -> bool {
        self.root().lock().nodes.contains_key(BREAKAGE)
    }

    /// Those that are in memory are new at each start.
    pub fn mount_memory(&mut self, now: Tick) {
        self.0.retain(|volume| ![TMP, SHARED_MEMORY].contains(&volume.lock().path));
        let paths = [SHARED_MEMORY].into_iter().chain(self.is_read_only().then_some(TMP));
        self.0.extend(paths.map(|path| Volume::empty(path, now).shared()));
    }

    fn holder(&self, path: &str) -> &SharedVolume {
        self.0.iter().rfind(|volume| is_within(path, volume.lock().path)).unwrap_or(self.root())
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let paths = Vec::from_iter(self.0.iter().map(|volume| volume.lock().path));
        let describe = |(volume, path): (&SharedVolume, &str)| {
            let is_empty = self.list(path).is_none_or(|entries| entries.is_empty());
            Mount { path: path.as_bytes().to_vec().into(), mark: Some(volume.lock().made_at as u64), is_empty }
        };
        self.0.iter().zip(paths).map(describe).collect()
    }

    /// `None` if there is no such folder.
    pub fn list(&self, folder: &str) -> Option<Vec<Entry>> {
        let holder = self.holder(folder);
        if !folder.is_empty() && holder.lock().nodes.get(folder)?.metadata.kind() != Metadata::FOLDER {
            return None;
        }
        let mut entries = Vec::new();
        for shared in &self.0 {
            let volume = shared.lock();
            if parent(volume.path) == folder {
                entries.push(volume.nodes[volume.path].entry(volume.path));
            } else if Arc::ptr_eq(shared, holder) {
                let inside = volume.nodes.iter().filter(|(path, _)| parent(path) == folder);
                entries.extend(inside.map(|(path, node)| node.entry(path)));
            }
        }
        Some(entries)
    }

    pub fn read(&self, path: &str) -> Option<(Entry, Vec<u8>)> {
        let volume = self.holder(path).lock();
        let file = volume.nodes.get(path).filter(|node| node.metadata.kind() == Metadata::FILE)?;
        Some((file.entry(path), file.bytes.clone()))
    }

    /// For a process, which is given only paths that it may write. `None` removes the file.
    pub fn write(&self, path: &str, bytes: Option<Vec<u8>>, now: Tick) {
        let mut volume = self.holder(path).lock();
        match bytes {
            Some(bytes) => volume.write(path, bytes, now),
            None => volume.remove(path, now),
        }
    }

    /// For a scanner, which makes no folder unasked.
    pub fn edit(&self, path: &str, edit: Change, now: Tick) -> Result<(), &'static str> {
        let mut volume = self.holder(path).lock();
        let exists = volume.nodes.contains_key(path);
        match edit {
            Change::MakeFolder if exists => {}
            _ if volume.is_read_only => return Err("read-only file system"),
            Change::Remove => volume.remove(path, now),
            Change::Describe(metadata) => {
                let node = volume.nodes.get_mut(path).ok_or("no such file")?;
                node.metadata = Metadata { size: node.metadata.size, ..metadata };
                node.stamp.changed = now;
                volume.copy_up(path, now);
            }
            _ if !volume.nodes.contains_key(parent(path)) => return Err("no such folder"),
            Change::MakeFolder => volume.insert(path, Node::new(Metadata::FOLDER, Vec::new(), now), now),
            Change::Replace(metadata, bytes) => {
                volume.insert(path, Node { metadata, ..Node::new(Metadata::FILE, bytes, now) }, now);
            }
        }
        Ok(())
    }
}

pub enum Change {
    Remove,
    MakeFolder,
    Describe(Metadata),
    Replace(Metadata, Vec<u8>),
}
