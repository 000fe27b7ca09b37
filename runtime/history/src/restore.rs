//! Makes a container's files what a step says.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_scanner::wire::{Edit, Hash, Metadata, Reply, Request, Stamp, TreePath, is_within, split};

use crate::{
    FILES, History, PinnedStep, Selection, Session,
    blob::Blob,
    diff::{Pair, Visit, Walk, shown},
    session::unexpected,
    tree::{Content, Node},
};

const FAILURES_NAMED: usize = 5;

/// Where the files that a step only names come from.
#[async_trait]
pub trait Originals: Send + Sync {
    /// With a container of the step's image in which nothing has run. It is asked only if such a file is needed.
    async fn session(&mut self) -> Result<Session>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Exact,
    /// For a container of another image: makes again the changes that the step has made to its own.
    Overlay,
    /// For files that may be newer than the step, or damaged: brings back only what is missing, empty or older.
    Repair,
    /// The same where nothing is known to have run since the step, so that any other contents are damage.
    RepairAll,
}

#[derive(Debug, Clone, Default)]
pub struct Restored {
    failure_count: u64,
    failures: Vec<String>,
}

impl Restored {
    /// Names the first few files that could not be restored.
    pub fn failure(&self) -> Option<String> {
        let named = self.failures.join("; ");
        match self.failure_count - self.failures.len() as u64 {
            0 => Some(named).filter(|named| !named.is_empty()),
            more => Some(format!("{named}; and {more} more")),
        }
    }

    fn fail(&mut self, path: &[u8], why: impl std::fmt::Display) {
        self.failure_count += 1;
        if self.failures.len() < FAILURES_NAMED {
            self.failures.push(format!("{:.300}: {:.200}", shown(path), why.to_string()));
        }
    }
}

pub(crate) struct Restore<'a> {
    pub history: &'a History,
    pub session: &'a Session,
    pub step: &'a PinnedStep,
    pub selection: &'a Selection,
    pub manner: Manner,
    pub originals: &'a mut dyn Originals,
}

/// Names one file among those that have several names.
type LinkKey = (Stamp, Option<Hash>);
/// For each such file that has been written: its first name, and how many of its names it still lacks.
type FirstNames = HashMap<LinkKey, (TreePath, u32)>;

fn link_key(node: &Node) -> LinkKey {
    (node.entry.stamp, node.chunks().first().map(|(_, chunk)| chunk.hash))
}

impl Restore<'_> {
    /// `present` is the tree of what is there now.
    pub async fn run(mut self, present: Blob) -> Result<Restored> {
        let mut report = Restored::default();
        let mut first_names = FirstNames::new();
        let mut walk = Walk::new(self.history, Some(present), self.step.root).await?;
        while let Some(visit) = walk.next() {
            let pair = match visit {
                Visit::Found(pair) if self.selection.reaches(&pair.path) => pair,
                Visit::Found(_) => continue,
                Visit::Left(pair) => {
                    self.leave(pair).await?;
                    continue;
                }
            };
            let path = pair.path.clone();
            let decision = match pair.new.is_none() && self.was_removed_from_image(&path).await? {
                true => Decision::Remove,
                false => self.decide(&pair),
            };
            let done = match decision {
                Decision::Keep => Ok(()),
                Decision::Remove => self.session.edit(Edit::Remove(pair.path)).await,
                Decision::Enter => walk.enter(pair).await,
                Decision::MakeFolder => {
                    if pair.old.as_ref().is_some_and(|old| !old.is_folder()) {
                        self.session.edit(Edit::Remove(path.clone())).await?;
                    }
                    self.session.edit(Edit::MakeFolder(path.clone())).await?;
                    walk.enter(pair).await
                }
                Decision::Describe(node) => self.describe(pair.path, node).await,
                Decision::RemoveUnsaved => self.session.edit(Edit::Remove(pair.path)).await.and(Err(never_saved())),
                Decision::Write(node) => self.write(pair.path, node, &mut first_names).await,
            };
            match done {
                Err(error) if error.code == Code::HistoryDamaged => report.fail(&path, error),
                done => done?,
            }
        }
        if self.manner == Manner::Exact && first_names.values().any(|(_, lacking)| *lacking > 0) {
            self.join_other_names(&first_names).await?;
        }
        let Reply::Failures { count, first } = self.session.ask_once(Request::Finish).await? else {
            return Err(unexpected());
        };
        first.iter().for_each(|(path, why)| report.fail(path, why));
        report.failure_count = report.failure_count.saturating_add(count.saturating_sub(first.len() as u64));
        Ok(report)
    }

    /// What the step's own image had at a selected path, where that is not the container's image.
    async fn in_own_image(&self, path: &[u8]) -> Result<Option<Node>> {
        let base = self.step.base.filter(|_| self.manner == Manner::Overlay && self.selection.contains(path));
        match self.history.node_at(base, path).await {
            Err(error) if error.code == Code::HistoryDamaged => Ok(None),
            found => Ok(found?.filter(|node| node.is_original)),
        }
    }

    /// Of a path that the step lacks. A volume is filled only once, so nothing of a later image belongs in it.
    async fn was_removed_from_image(&self, path: &[u8]) -> Result<bool> {
        let mut volumes = self.step.mounts.keys().filter(|mount| *mount != FILES);
        let is_in_volume = volumes.any(|volume| is_within(split(path).0, volume.as_bytes()));
        let is_laid_over = self.manner == Manner::Overlay && self.selection.contains(path);
        Ok(is_laid_over && (is_in_volume || self.in_own_image(path).await?.is_some()))
    }

    /// A name that had not changed still leads to the file that one of its other names was just taken from.
    async fn join_other_names(&self, first_names: &FirstNames) -> Result<()> {
        let mut changed_folders = HashSet::new();
        let mut walk = Walk::new(self.history, None, self.step.root).await?;
        while let Some(visit) = walk.next() {
            match visit {
                Visit::Found(Pair { path, new: Some(node), .. }) if node.entry.metadata.links > 1 => {
                    let first =
                        first_names.get(&link_key(&node)).filter(|(first, lacking)| *lacking > 0 && *first != path);
                    if let Some((first, _)) = first.filter(|_| self.selection.contains(&path)) {
                        changed_folders.insert(split(&path).0.to_vec());
                        self.session.edit(Edit::Link { path, to: first.clone() }).await?;
                    }
                }
                Visit::Found(pair)
                    if pair.new.as_ref().is_some_and(|node| node.is_folder() && !node.is_untouched()) =>
                {
                    walk.enter(pair)
                        .await
                        .or_else(|error| if error.code == Code::HistoryDamaged { Ok(()) } else { Err(error) })?
                }
                Visit::Left(Pair { path, new: Some(folder), .. }) if changed_folders.remove(&*path) => {
                    self.describe(path, folder).await?
                }
                Visit::Found(_) | Visit::Left(_) => {}
            }
        }
        Ok(())
    }

    fn decide(&self, Pair { path, old, new }: &Pair) -> Decision {
        if !self.selection.contains(path) {
            let leads_on = new.as_ref().is_some_and(Node::is_folder) || old.as_ref().is_some_and(Node::is_folder);
            return if leads_on { Decision::Enter } else { Decision::Keep };
        }
        let is_older = |node: &Node| node.entry.stamp.changed < self.step.read_at;
        let Some(new) = new else {
            return match (self.manner, old) {
                (Manner::Exact, _) => Decision::Remove,
                (Manner::Overlay, _) | (_, None) => Decision::Keep,
                // A folder's stamp says nothing of what is further down.
                (Manner::Repair | Manner::RepairAll, Some(old)) if old.is_folder() => Decision::Enter,
                (Manner::Repair | Manner::RepairAll, Some(old)) if is_older(old) => Decision::Remove,
                (Manner::Repair | Manner::RepairAll, Some(_)) => Decision::Keep,
            };
        };
        match (self.manner, old) {
            (Manner::Overlay, _) if new.is_original && (!new.is_folder() || new.is_untouched()) => {
                return Decision::Keep;
            }
            // The step has nothing to mend it with, and its omission says so.
            (Manner::Repair | Manner::RepairAll, _) if new.content == Content::Unread => return Decision::Keep,
            // The new image has a link there, which must stay.
            (Manner::Overlay, Some(old)) if new.is_original && !old.is_folder() => return Decision::Enter,
            (Manner::Repair, Some(old)) if !(old.is_folder() && new.is_folder()) => {
                let is_emptied = old.entry.metadata.kind() == Metadata::FILE && old.entry.metadata.size == 0;
                if old.is_folder() || !(is_older(old) || is_emptied) {
                    return Decision::Keep;
                }
            }
            _ => {}
        }
        match old {
            _ if new.tree().is_some() => Decision::MakeFolder,
            Some(old) if old.is_original && new.is_original && old.has_contents_of(new) => Decision::Keep,
            // What could not be saved is the same file still.
            Some(old) if new.content == Content::Unread && old.entry.stamp == new.entry.stamp => Decision::Keep,
            Some(old) if new.content == Content::Unread && old.content == Content::InImage => Decision::RemoveUnsaved,
            Some(old) if old.has_contents_of(new) => {
                let is_described = old.entry.metadata == new.entry.metadata && old.attributes == new.attributes;
                let has_one_name = old.entry.metadata.links == 1 && new.entry.metadata.links == 1;
                if is_described && (has_one_name || old.entry.stamp == new.entry.stamp) {
                    Decision::Keep
                } else if has_one_name && matches!(new.content, Content::Chunks(_)) {
                    Decision::Describe(new.clone())
                } else {
                    Decision::Write(new.clone())
                }
            }
            Some(_) | None => Decision::Write(new.clone()),
        }
    }

    /// A folder gets its mode and its time last, since writing in it needs the one and changes the other.
    async fn leave(&self, Pair { path, old, new }: Pair) -> Result<()> {
        let Some(new) = new.filter(|new| new.is_folder() && self.selection.contains(&path)) else { return Ok(()) };
        let is_wanted = match (self.manner, old) {
            (_, None) => true,
            (Manner::Repair, Some(_)) => false,
            (Manner::Overlay, Some(_)) => {
                !new.is_original || self.in_own_image(&path).await?.is_some_and(|first| first.rights() != new.rights())
            }
            (Manner::Exact | Manner::RepairAll, Some(old)) => !(old.is_untouched() && new.is_untouched()),
        };
        if is_wanted { self.describe(path, new).await } else { Ok(()) }
    }

    async fn describe(&self, path: TreePath, node: Node) -> Result<()> {
        self.session.edit(Edit::Describe(path, node.entry.metadata, node.attributes)).await
    }

    /// A file with a damaged chunk is begun and never ended, so whatever has its name stays.
    async fn write(&mut self, path: TreePath, node: Node, first_names: &mut FirstNames) -> Result<()> {
        let metadata = node.entry.metadata;
        let key = link_key(&node);
        if let Some((first, lacking)) = first_names.get_mut(&key).filter(|_| metadata.links > 1) {
            *lacking = lacking.saturating_sub(1);
            return self.session.edit(Edit::Link { path, to: first.clone() }).await;
        }
        let begin = Edit::BeginFile { path: path.clone(), is_sparse: node.entry.disk_bytes < metadata.size };
        match node.content {
            Content::Special => self.session.edit(Edit::MakeSpecial(path.clone(), metadata, node.entry.target)).await?,
            Content::Chunks(chunks) => {
                self.session.edit(begin).await?;
                for (index, chunk) in chunks {
                    self.session.edit(Edit::WriteChunk(index, self.history.read_blob(chunk).await?.into())).await?;
                }
                self.session.edit(Edit::EndFile(metadata, node.attributes)).await?;
            }
            Content::InImage => {
                self.session.edit(begin).await?;
                let mut attributes = Vec::new();
                if metadata.size > 0 {
                    let session = self.session;
                    let write = |index, bytes| session.edit(Edit::WriteChunk(index, bytes));
                    attributes = read_original(self.originals, &path, &metadata, write).await?;
                }
                self.session.edit(Edit::EndFile(metadata, attributes)).await?;
            }
            Content::Unread | Content::Folder { .. } => return Err(never_saved()),
        }
        first_names.extend((metadata.links > 1).then(|| (key, (path, metadata.links - 1))));
        Ok(())
    }
}

fn never_saved() -> Error {
    Code::HistoryDamaged.because("it was never saved")
}

enum Decision {
    Keep,
    Remove,
    /// The image's file was removed, and must not pass for a later one of that name.
    RemoveUnsaved,
    /// Looks below it, and leaves it as it is.
    Enter,
    MakeFolder,
    Describe(Node),
    Write(Node),
}

/// Gives each chunk of the image's file to `take`, and returns its attributes.
pub(crate) async fn read_original<F: Future<Output = Result<()>>>(
    originals: &mut dyn Originals,
    path: &TreePath,
    metadata: &Metadata,
    mut take: impl FnMut(u32, lifeboat_scanner::wire::ByteBuf) -> F,
) -> Result<lifeboat_scanner::wire::Attributes> {
    let lacking = |why: &dyn std::fmt::Display| Code::HistoryDamaged.because(format!("it is the image's, and {why}"));
    let session = originals.session().await.map_err(|error: Error| match error.code {
        Code::ImageUnavailable => lacking(&error),
        _ => error,
    })?;
    let mut answer = session.ask(Request::Read { path: path.clone(), known: Vec::new() }).await?;
    let mut found = None;
    let outcome = loop {
        match answer.next().await? {
            Reply::File(entry, attributes) => found = (entry.metadata.size == metadata.size).then_some(attributes),
            Reply::Chunk(index, bytes) if found.is_some() => take(index, bytes).await?,
            Reply::Chunk(..) | Reply::Working => {}
            Reply::End { .. } | Reply::Gone => break found.ok_or_else(|| lacking(&"the image no longer has it")),
            Reply::Failed(why) => break Err(lacking(&why)),
            _ => return Err(unexpected()),
        }
    };
    answer.finish();
    outcome
}
