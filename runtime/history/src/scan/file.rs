//! Makes the node of a file that is no folder.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use lifeboat_protocol::{Code, Result};
use lifeboat_scanner::wire::{CHUNK_BYTES, Entry, Metadata, Reply, Request, TreePath};
use tokio::task::JoinSet;

use super::{Outcome, Purpose, Scan, is_unchanged};
use crate::{
    blob::Blob,
    session::{Answer, unexpected},
    tree::{Content, Node},
};

/// Of a file's earlier chunks, this many are named to the scanner. They fit in a frame.
const KNOWN_CHUNKS: usize = 100_000;

/// Room for what has yet to be read of one file. What has been read counts among the packs, and must not count twice.
struct Reservation<'a> {
    all: &'a AtomicU64,
    left: u64,
}

impl Reservation<'_> {
    fn release(&mut self, bytes: u64) {
        let bytes = bytes.min(self.left);
        self.left -= bytes;
        self.all.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.release(self.left);
    }
}

impl Scan {
    /// `None` if it has to be read.
    pub(super) fn file_without_reading(
        &self,
        path: &[u8],
        entry: &Entry,
        earlier: Option<&Node>,
        restored: Option<&Node>,
    ) -> Option<Node> {
        let is_current = |node: &&Node| match self.purpose {
            Purpose::Verify => node.content == Content::InImage,
            _ => !node.is_original || self.trusts_originals(),
        };
        let is_sound = |node: &&Node| {
            let history = &self.packer.space.history;
            !matches!(self.purpose, Purpose::Save { .. })
                || node.chunks().iter().all(|(_, chunk)| history.is_sound(chunk))
        };
        if let Some(node) = earlier.filter(|node| is_unchanged(node, entry)).filter(is_current).filter(is_sound) {
            return Some(node.clone());
        }
        if let Some(node) = restored {
            return Some(Node { entry: entry.clone(), ..node.clone() });
        }
        let is_original = self.is_original(path);
        let content = match self.purpose {
            _ if entry.metadata.kind() != Metadata::FILE => Content::Special,
            _ if is_original => Content::InImage,
            Purpose::Save { .. } | Purpose::Verify => return None,
            Purpose::Survey | Purpose::Birth { .. } | Purpose::Restored(..) => Content::Unread,
        };
        Some(Node { entry: entry.clone(), attributes: Vec::new(), is_original, content })
    }

    /// `None` if it has gone. One that cannot be saved keeps its earlier version.
    pub(super) async fn read_file(
        self: Arc<Self>,
        path: TreePath,
        entry: Entry,
        earlier: Option<Node>,
    ) -> Result<Option<Node>> {
        let earlier = self.saved_version(&path, earlier).await?.filter(|node| !node.is_folder());
        let mut known = earlier.as_ref().map_or(&[][..], Node::chunks).to_vec();
        known.retain(|(_, chunk)| self.packer.space.history.is_sound(chunk));
        // What is still in a cache has no blocks yet, so a small file counts by its length.
        let on_disk = entry.metadata.size.min(entry.disk_bytes.max(CHUNK_BYTES as u64));
        let growth = on_disk.saturating_sub((known.len() * CHUNK_BYTES) as u64);
        let outcome = match self.reserve(growth) {
            Some(reservation) => self.fetch(&path, &entry, &known, reservation).await?,
            None => Outcome::Unreadable(no_room()),
        };
        Ok(match outcome {
            Outcome::Found(node) => Some(node),
            Outcome::Gone => {
                self.is_inexact.store(true, Ordering::Relaxed);
                None
            }
            Outcome::Unreadable(why) => {
                self.omit(&path, &why);
                let unread = Node { entry, attributes: Vec::new(), is_original: false, content: Content::Unread };
                let mut node = earlier.unwrap_or(unread);
                node.entry.is_unsure = true;
                Some(node)
            }
        })
    }

    /// A look at a new container leaves files unread that the head has.
    async fn saved_version(&self, path: &[u8], in_view: Option<Node>) -> Result<Option<Node>> {
        let (Purpose::Save { head, .. }, Some(Node { content: Content::Unread, .. })) = (&self.purpose, &in_view)
        else {
            return Ok(in_view);
        };
        match self.packer.space.history.node_at(*head, path).await {
            Err(error) if error.code == Code::HistoryDamaged => Ok(in_view),
            saved => {
                Ok(saved?.filter(|node| matches!(node.content, Content::Chunks(_) | Content::InImage)).or(in_view))
            }
        }
    }

    fn reserve(&self, bytes: u64) -> Option<Reservation<'_>> {
        let add = |others: u64| Some(others.saturating_add(bytes)).filter(|all| self.has_room_for(*all));
        self.reserved.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).ok()?;
        Some(Reservation { all: &self.reserved, left: bytes })
    }

    /// The chunks that new ones replace give way once the step is stored.
    fn has_room_for(&self, bytes: u64) -> bool {
        let Purpose::Save { room, .. } = self.purpose else { return true };
        bytes.saturating_add(self.packer.bytes()) <= room.saturating_add(self.replaced.load(Ordering::Relaxed))
    }

    async fn fetch(
        &self,
        path: &TreePath,
        listed: &Entry,
        known: &[(u32, Blob)],
        reservation: Reservation<'_>,
    ) -> Result<Outcome<Node>> {
        let hashes = known.iter().take(KNOWN_CHUNKS).map(|(index, blob)| (*index, blob.hash)).collect();
        let mut answer = self.session.ask(Request::Read { path: path.clone(), known: hashes }).await?;
        let mut storing = JoinSet::new();
        let mut outcome = self.receive(&mut answer, known, reservation, &mut storing).await?;
        answer.finish();
        // Even for a file that is given up, as a task may be writing a pack that holds other files too.
        let mut stored = Vec::new();
        while let Some(chunk) = storing.join_next().await {
            stored.push(chunk.map_err(|panic| Code::Internal.because(panic))??);
        }
        if let Outcome::Found(Node { entry, content: Content::Chunks(chunks), .. }) = &mut outcome {
            entry.name.clone_from(&listed.name);
            chunks.extend(stored);
            chunks.sort_by_key(|(index, _)| *index);
        }
        Ok(outcome)
    }

    /// New chunks are left to `storing`.
    async fn receive(
        &self,
        answer: &mut Answer,
        known: &[(u32, Blob)],
        mut reservation: Reservation<'_>,
        storing: &mut JoinSet<Result<(u32, Blob)>>,
    ) -> Result<Outcome<Node>> {
        let (mut entry, attributes) = match answer.next().await? {
            Reply::File(entry, attributes) if entry.metadata.kind() == Metadata::FILE => (entry, attributes),
            Reply::Gone => return Ok(Outcome::Gone),
            Reply::Failed(why) => return Ok(Outcome::Unreadable(format!("{why:.200}"))),
            _ => return Err(unexpected()),
        };
        let mut chunks = Vec::new();
        let mut next_index = 0;
        let mut check_index = |index: u32| {
            let is_next =
                u64::from(index) >= next_index && u64::from(index) * (CHUNK_BYTES as u64) < entry.metadata.size;
            next_index = u64::from(index) + 1;
            if is_next { Ok(()) } else { Err(unexpected()) }
        };
        let mut is_past_room = false;
        let has_changed = loop {
            match answer.next().await? {
                Reply::Chunk(index, bytes) if bytes.len() <= CHUNK_BYTES => {
                    check_index(index)?;
                    match known.binary_search_by_key(&index, |chunk| chunk.0) {
                        Ok(at) => _ = self.replaced.fetch_add(known[at].1.length.into(), Ordering::Relaxed),
                        Err(_) => reservation.release(bytes.len() as u64),
                    }
                    is_past_room |= !self.has_room_for(0);
                    if is_past_room {
                        continue;
                    }
                    let permit = self.packer.space.history.chunks_under_way.clone().acquire_owned().await;
                    let packer = self.packer.clone();
                    storing.spawn(async move {
                        let _permit = permit;
                        Ok((index, packer.add_chunk(bytes.into_vec()).await?))
                    });
                    while let Some(stored) = storing.try_join_next() {
                        chunks.push(stored.map_err(|panic| Code::Internal.because(panic))??);
                    }
                }
                Reply::Known(index) => {
                    check_index(index)?;
                    chunks.push(known[known.binary_search_by_key(&index, |chunk| chunk.0).map_err(|_| unexpected())?]);
                }
                Reply::Working => {}
                Reply::End { has_changed } => break has_changed,
                Reply::Gone => return Ok(Outcome::Gone),
                Reply::Failed(why) => return Ok(Outcome::Unreadable(format!("{why:.200}"))),
                _ => return Err(unexpected()),
            }
        };
        if is_past_room {
            return Ok(Outcome::Unreadable(no_room()));
        }
        self.is_inexact.fetch_or(has_changed, Ordering::Relaxed);
        entry.is_unsure |= has_changed;
        Ok(Outcome::Found(Node { entry, attributes, is_original: false, content: Content::Chunks(chunks) }))
    }
}

fn no_room() -> String {
    "the history would pass its `max_gb`".into()
}
