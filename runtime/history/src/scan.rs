//! Makes the tree of a container's files, from an earlier view and what the scanner says has changed.
//!
//! The scanner is not trusted. Its names are checked, its bytes are hashed here, and it can refer only to the chunks
//! that the same file had before.

mod file;
mod listing;

use std::{
    collections::{BTreeSet, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::{Attributes, Entry, Metadata, TreePath, is_within, join, split};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use self::listing::{Listing, differing};
use crate::{
    FILES, SHARED_MEMORY, Selection, Session,
    blob::Blob,
    diff::shown,
    pack::Packer,
    tree::{self, Content, Node},
    view::{View, Watched},
};

/// Folders that are being scanned beside their parents. It hides the time of a round trip.
const FOLDERS_AT_ONCE: usize = 16;
/// The same for the files of one folder.
const FILES_AT_ONCE: usize = 32;
/// A scanner keeps a descriptor open for each level.
const DEEPEST: usize = 512;

/// About a container in which nothing has run.
#[derive(Debug, Clone, Copy)]
pub struct Birth {
    /// On the sandbox's clock. A folder that is older has not been copied up.
    pub made_at: i64,
    /// Its volumes are new too, and so hold what the image has there.
    pub has_new_volumes: bool,
}

/// What to make of a file that has changed.
#[derive(Clone)]
pub enum Purpose {
    /// Read it, if it fits in this many bytes with the others. `head` is the latest stored tree.
    Save { room: u64, head: Option<Blob> },
    /// Read it even if its stamp is the same.
    Verify,
    /// Leave it unread.
    Survey,
    /// Take it for the image's. `skips` is the scanner's answer to the probe.
    Birth { birth: Birth, skips: bool, is_new_image: bool },
    /// It has just been restored from this tree, if it is among these.
    Restored(Blob, Selection),
}

/// What a scan has to say besides its tree.
#[derive(Debug, Clone, Default)]
pub struct Scanned {
    pub is_inexact: bool,
    /// Names a file that could not be saved.
    pub omission: Option<String>,
    /// How many of the image's folders had to be listed.
    pub(crate) listed_in_image: usize,
}

struct Scan {
    session: Session,
    packer: Arc<Packer>,
    purpose: Purpose,
    /// The folders whose names or stamps have changed.
    differing: HashSet<TreePath>,
    /// Those, and the folders above them.
    visited: BTreeSet<TreePath>,
    helpers: Arc<Semaphore>,
    /// Changes to the watched folders.
    forgotten: Mutex<Vec<TreePath>>,
    watched: Mutex<Watched>,
    /// What the files that are being read may take at most.
    reserved: AtomicU64,
    /// What the earlier versions of the chunks that were read take.
    replaced: AtomicU64,
    is_inexact: AtomicBool,
    listed_in_image: AtomicUsize,
    omitted: Mutex<Option<(String, usize)>>,
}

/// A folder to scan.
struct Job {
    path: TreePath,
    earlier: Option<Blob>,
    /// Its tree in the step that was restored.
    restored: Option<Blob>,
    has_changed: bool,
}

struct ScannedFolder {
    tree: Blob,
    /// `None` if it did not have to be listed.
    attributes: Option<Attributes>,
    is_untouched: bool,
}

enum Outcome<T> {
    Found(T),
    Gone,
    Unreadable(String),
}

/// The packs that it made are left in `packer`, even if it fails.
pub async fn scan(session: &Session, packer: &Arc<Packer>, view: &View, purpose: Purpose) -> Result<(View, Scanned)> {
    let mut differing: HashSet<TreePath> = match purpose {
        Purpose::Verify | Purpose::Birth { is_new_image: true, .. } => view.watched.keys().cloned().collect(),
        _ => differing(session, &view.watched).await?,
    };
    let mounts = session.facts.mounts.iter().map(|mount| &mount.path);
    // A new container may have a volume below a folder that was untouched in the last.
    let forced = mounts.filter(|path| !view.watched.contains_key(*path));
    differing.extend(forced.flat_map(|path| ancestry(path)));
    let visited: BTreeSet<_> = differing.iter().flat_map(|path| ancestry(path)).collect();
    let earlier = view.root.as_ref().map(|pin| pin.root());
    let is_birth = matches!(purpose, Purpose::Birth { .. });
    if earlier.is_some() && visited.is_empty() && !is_birth {
        return Ok((view.clone(), Scanned::default()));
    }

    let restored = if let Purpose::Restored(tree, _) = purpose { Some(tree) } else { None };
    let scan = Arc::new(Scan {
        session: session.clone(),
        packer: packer.clone(),
        purpose,
        differing,
        visited,
        helpers: Arc::new(Semaphore::new(FOLDERS_AT_ONCE)),
        forgotten: Mutex::default(),
        watched: Mutex::default(),
        reserved: AtomicU64::default(),
        replaced: AtomicU64::default(),
        is_inexact: AtomicBool::default(),
        listed_in_image: AtomicUsize::default(),
        omitted: Mutex::default(),
    });
    let job = Job { path: TreePath::new(), earlier, restored, has_changed: earlier.is_none() };
    let Outcome::Found(top) = scan.clone().folder(job).await? else { return Err(crate::session::unexpected()) };
    packer.finish().await?;

    let mut watched = Watched::clone(&view.watched);
    for path in scan.forgotten.lock().iter() {
        let below = watched.range(path.clone()..).map(|(inner, _)| inner).take_while(|inner| inner.starts_with(path));
        let below: Vec<_> = below.filter(|inner| is_within(inner, path)).cloned().collect();
        below.iter().for_each(|inner| _ = watched.remove(inner));
    }
    watched.append(&mut scan.watched.lock());
    let omission = scan.omitted.lock().take().map(|(first, count)| match count {
        1 => first,
        _ => format!("{first}; and {} more", count - 1),
    });
    let scanned = Scanned {
        is_inexact: scan.is_inexact.load(Ordering::Relaxed),
        omission,
        listed_in_image: scan.listed_in_image.load(Ordering::Relaxed),
    };
    Ok((View { root: Some(packer.space.pin(top.tree)), watched: Arc::new(watched), ..view.clone() }, scanned))
}

/// Whether a folder that was sure to be as the view says no longer is.
pub async fn has_moved_on(session: &Session, view: &View) -> Result<bool> {
    let sure = view.watched.iter().filter(|(_, digest)| digest.is_some());
    Ok(!differing(session, &sure.map(|(path, digest)| (path.clone(), *digest)).collect()).await?.is_empty())
}

/// The path, and those of all folders above it.
fn ancestry(path: &[u8]) -> impl Iterator<Item = TreePath> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| split(path).0)).map(TreePath::from)
}

impl Scan {
    /// In the container's own root, and not in a volume.
    fn is_in_root(&self, path: &[u8]) -> bool {
        let mut volumes = self.session.facts.mounts.iter().filter(|mount| *mount.path != FILES.as_bytes());
        is_within(path, FILES.as_bytes()) && !volumes.any(|volume| is_within(path, &volume.path))
    }

    /// Whether what is there now is known to be the image's.
    fn is_original(&self, path: &[u8]) -> bool {
        let Purpose::Birth { birth, .. } = self.purpose else { return false };
        self.is_in_root(path) || (birth.has_new_volumes && is_within(path, FILES.as_bytes()))
    }

    /// Whether the view's word that a file is the image's still holds.
    fn trusts_originals(&self) -> bool {
        !matches!(self.purpose, Purpose::Birth { is_new_image: true, .. })
    }

    fn omit(&self, path: &[u8], why: &str) {
        self.omitted.lock().get_or_insert_with(|| (format!("{} is not saved: {why}", shown(path)), 0)).1 += 1;
    }

    /// The node that the path has in the step that has just been restored.
    fn restored<'a>(&self, path: &[u8], entry: &Entry, nodes: &'a [Node]) -> Option<&'a Node> {
        let Purpose::Restored(_, selection) = &self.purpose else { return None };
        let is_alike = |node: &&Node| {
            let saved = &node.entry.metadata;
            saved.kind() == entry.metadata.kind() && saved.size == entry.metadata.size
        };
        tree::find(nodes, &entry.name).filter(is_alike).filter(|node| node.is_folder() || selection.contains(path))
    }

    fn folder(self: Arc<Self>, job: Job) -> BoxFuture<'static, Result<Outcome<ScannedFolder>>> {
        async move { self.scan_folder(job).await }.boxed()
    }

    async fn scan_folder(self: &Arc<Self>, job: Job) -> Result<Outcome<ScannedFolder>> {
        let Job { path, .. } = &job;
        let history = &self.packer.space.history;
        let earlier = history.read_tree(job.earlier).await?;
        let restored = history.read_tree(job.restored).await?;
        let (attributes, entries) = if job.has_changed || self.differing.contains(path) {
            self.listed_in_image.fetch_add(self.is_in_root(path).into(), Ordering::Relaxed);
            match listing::list(&self.session, path).await? {
                Outcome::Found(Listing { attributes, entries }) => (Some(attributes), entries),
                Outcome::Gone => return Ok(Outcome::Gone),
                Outcome::Unreadable(why) => return Ok(Outcome::Unreadable(why)),
            }
        } else {
            (None, earlier.iter().map(|node| node.entry.clone()).collect())
        };

        let (folders, files): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(|entry| entry.metadata.kind() == Metadata::FOLDER);
        let mut nodes = Vec::with_capacity(folders.len() + files.len());
        let mut unread = Vec::new();
        for entry in files {
            let path = join(path, &entry.name);
            let earlier = tree::find(&earlier, &entry.name);
            match self.file_without_reading(&path, &entry, earlier, self.restored(&path, &entry, &restored)) {
                Some(node) => nodes.push(node),
                None => unread.push((path, entry)),
            }
        }
        let read = |(path, entry): (TreePath, Entry)| {
            let earlier = tree::find(&earlier, &entry.name).cloned();
            self.clone().read_file(path, entry, earlier)
        };
        let read: Vec<_> = stream::iter(unread).map(read).buffered(FILES_AT_ONCE).try_collect().await?;
        nodes.extend(read.into_iter().flatten());
        nodes.extend(self.subfolders(path, folders, &earlier, &restored).await?);
        nodes.sort_by(|one, other| one.entry.name.cmp(&other.entry.name));
        // In memory, a write through a mapping that has since ended may have left no stamp.
        if is_within(path, SHARED_MEMORY.as_bytes()) {
            nodes.iter_mut().for_each(|node| node.entry.is_unsure |= node.entry.metadata.kind() == Metadata::FILE);
        }

        let is_gone = |node: &&Node| tree::find(&nodes, &node.entry.name).is_none_or(|now| now.tree().is_none());
        let gone = earlier.iter().filter(|node| node.tree().is_some()).filter(is_gone);
        self.forgotten.lock().extend(gone.map(|node| join(path, &node.entry.name)));
        let digest = tree::digest(&nodes);
        let is_untouched = digest.is_some() && nodes.iter().all(|node| !node.is_folder() || node.is_untouched());
        self.watched.lock().insert(path.clone(), digest);
        let tree = match job.earlier.filter(|tree| nodes == *earlier && history.is_sound(tree)) {
            Some(same) => same,
            None => self.packer.add_tree(nodes).await?,
        };
        Ok(Outcome::Found(ScannedFolder { tree, attributes, is_untouched }))
    }

    /// Each is scanned in a task of its own, so that a deep tree takes no deep stack.
    async fn subfolders(
        self: &Arc<Self>,
        parent: &[u8],
        entries: Vec<Entry>,
        earlier: &[Node],
        restored: &[Node],
    ) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let mut tasks = Vec::new();
        for entry in entries {
            let path = join(parent, &entry.name);
            let earlier = tree::find(earlier, &entry.name).filter(|node| node.tree().is_some());
            let has_changed = !earlier.is_some_and(|node| is_unchanged(node, &entry));
            let distrusts_skipping = matches!(self.purpose, Purpose::Birth { skips: false, .. });
            if let Some(node) = earlier.filter(|_| !has_changed && !self.visited.contains(&path) && !distrusts_skipping)
            {
                nodes.push(node.clone());
                continue;
            }
            let restored = self.restored(&path, &entry, restored);
            let is_original = self.is_original(&path)
                || restored.or(earlier).is_some_and(|node| node.is_original && self.trusts_originals());
            let node = Node {
                entry,
                attributes: earlier.map(|node| node.attributes.clone()).unwrap_or_default(),
                is_original,
                content: earlier.map_or(Content::Unread, |node| node.content.clone()),
            };
            let job = Job {
                path,
                earlier: node.tree(),
                restored: restored.and_then(Node::tree),
                has_changed: has_changed || node.is_untouched(),
            };
            let permit = self.helpers.clone().try_acquire_owned().ok();
            let is_beside = permit.is_some();
            let scan = self.clone();
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let _permit = permit;
                scan.subfolder(job, node).await
            }));
            if is_beside {
                tasks.push(task);
            } else {
                nodes.extend(task.await.map_err(|panic| Code::Internal.because(panic))??);
            }
        }
        for task in tasks {
            nodes.extend(task.await.map_err(|panic| Code::Internal.because(panic))??);
        }
        Ok(nodes)
    }

    /// Completes `node`, which has the folder's new entry and its earlier content.
    async fn subfolder(self: Arc<Self>, job: Job, mut node: Node) -> Result<Option<Node>> {
        let path = job.path.clone();
        let outcome = match path.iter().filter(|&&byte| byte == b'/').count() {
            0..DEEPEST => self.clone().folder(job).await?,
            _ => Outcome::Unreadable(format!("it is over {DEEPEST} folders deep")),
        };
        match outcome {
            Outcome::Found(ScannedFolder { tree, attributes, is_untouched }) => {
                let is_untouched = is_untouched && self.is_not_copied_up(&path, &node.entry);
                if is_untouched {
                    self.watched.lock().remove(&path);
                    self.forgotten.lock().push(path);
                }
                node.attributes = attributes.unwrap_or(node.attributes);
                node.content = Content::Folder { tree, is_untouched };
            }
            Outcome::Gone => {
                self.is_inexact.store(true, Ordering::Relaxed);
                return Ok(None);
            }
            Outcome::Unreadable(why) => {
                self.omit(&path, &why);
                node.entry.is_unsure = true;
            }
        }
        Ok(Some(node))
    }

    fn is_not_copied_up(&self, path: &[u8], folder: &Entry) -> bool {
        let Purpose::Birth { birth, skips: true, .. } = self.purpose else { return false };
        let holds_mount = self.session.facts.mounts.iter().any(|mount| is_within(&mount.path, path));
        folder.stamp.changed < birth.made_at && self.is_in_root(path) && !holds_mount
    }
}

fn is_unchanged(node: &Node, entry: &Entry) -> bool {
    node.entry.stamp == entry.stamp && node.entry.metadata == entry.metadata && !node.is_doubtful() && !entry.is_unsure
}
