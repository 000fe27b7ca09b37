//! Walks two trees side by side, past whatever they share.

use std::cmp::Ordering;

use lifeboat_protocol::{
    Error, Result,
    api::{ChangeKind, FileChange},
};
use lifeboat_scanner::wire::{TreePath, is_within, join};

use crate::{
    FILES, History, PinnedStep,
    blob::Blob,
    tree::{Content, Node, Tree},
};

/// Some of a tree's paths. The longest listed path that holds another decides for it.
#[derive(Debug, Clone, Default)]
pub struct Selection(Vec<(TreePath, bool)>);

impl Selection {
    pub fn everything() -> Self {
        Self(vec![(TreePath::new(), true)])
    }

    pub fn set(&mut self, path: &[u8], is_selected: bool) {
        self.0.retain(|(listed, _)| **listed != path);
        self.0.push((path.to_vec().into(), is_selected));
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        let holding = self.0.iter().filter(|(listed, _)| is_within(path, listed));
        holding.max_by_key(|(listed, _)| listed.len()).is_some_and(|(_, is_selected)| *is_selected)
    }

    /// Whether the path, or anything below it, is selected.
    pub fn reaches(&self, path: &[u8]) -> bool {
        self.contains(path) || self.0.iter().any(|(listed, is_selected)| *is_selected && is_within(listed, path))
    }
}

/// As a user knows it.
pub fn shown(path: &[u8]) -> String {
    let in_files = path.strip_prefix(FILES.as_bytes()).filter(|rest| rest.starts_with(b"/"));
    String::from_utf8_lossy(in_files.unwrap_or(path)).into_owned()
}

/// What two trees have at one path.
#[derive(Clone)]
pub struct Pair {
    pub path: TreePath,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

impl Pair {
    pub fn kind(&self) -> ChangeKind {
        match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            _ => ChangeKind::Modified,
        }
    }
}

pub enum Visit {
    /// The nodes are not the same. They may still differ only in their stamps.
    Found(Pair),
    /// All that is below a pair that was entered has been visited.
    Left(Pair),
}

pub struct Walk<'a> {
    history: &'a History,
    levels: Vec<Level>,
}

struct Level {
    pair: Pair,
    old: Tree,
    new: Tree,
    next_old: usize,
    next_new: usize,
}

impl<'a> Walk<'a> {
    pub async fn new(history: &'a History, old: Option<Blob>, new: Blob) -> Result<Self> {
        let mut walk = Self { history, levels: Vec::new() };
        walk.push(Pair { path: TreePath::new(), old: None, new: None }, old, Some(new)).await?;
        Ok(walk)
    }

    /// Goes on below the pair. A node that is no folder counts as an empty one.
    pub async fn enter(&mut self, pair: Pair) -> Result<()> {
        let [old, new] = [&pair.old, &pair.new].map(|node| node.as_ref().and_then(Node::tree));
        let is_untouched = |node: &Option<Node>| node.as_ref().is_some_and(Node::is_untouched);
        if old == new || (is_untouched(&pair.old) && is_untouched(&pair.new)) {
            return self.push(pair, None, None).await;
        }
        self.push(pair, old, new).await
    }

    async fn push(&mut self, pair: Pair, old: Option<Blob>, new: Option<Blob>) -> Result<()> {
        let old = self.history.read_tree(old).await?;
        let new = self.history.read_tree(new).await?;
        self.levels.push(Level { pair, old, new, next_old: 0, next_new: 0 });
        Ok(())
    }
}

impl Iterator for Walk<'_> {
    type Item = Visit;

    /// In the order of the names.
    fn next(&mut self) -> Option<Visit> {
        loop {
            let level = self.levels.last_mut()?;
            let (old, new) = match (level.old.get(level.next_old), level.new.get(level.next_new)) {
                (None, None) => {
                    return self.levels.pop().map(|level| level.pair).filter(|it| !it.path.is_empty()).map(Visit::Left);
                }
                (Some(old), Some(new)) => match old.entry.name.cmp(&new.entry.name) {
                    Ordering::Less => (Some(old), None),
                    Ordering::Equal => (Some(old), Some(new)),
                    Ordering::Greater => (None, Some(new)),
                },
                one => one,
            };
            level.next_old += usize::from(old.is_some());
            level.next_new += usize::from(new.is_some());
            if old != new {
                let path = join(&level.pair.path, &old.or(new)?.entry.name);
                return Some(Visit::Found(Pair { path, old: old.cloned(), new: new.cloned() }));
            }
        }
    }
}

/// The files that a user would call changed: no folders, none of Lifeboat's own, and none that only has a new time.
pub struct Changes<'a>(Walk<'a>);

impl<'a> Changes<'a> {
    pub async fn between(history: &'a History, old: &PinnedStep, new: &PinnedStep) -> Result<Self> {
        Walk::new(history, Some(old.root), new.root).await.map(Self)
    }

    pub async fn next(&mut self) -> Result<Option<Pair>> {
        while let Some(visit) = self.0.next() {
            let Visit::Found(pair) = visit else { continue };
            if !is_within(&pair.path, FILES.as_bytes()) {
                continue;
            }
            let [old, new] = [&pair.old, &pair.new].map(|node| node.clone().filter(|node| !node.is_folder()));
            let path = pair.path.clone();
            if pair.old.iter().chain(&pair.new).any(Node::is_folder) {
                self.0.enter(pair).await?;
            }
            let has_changed = match (&old, &new) {
                (Some(old), Some(new)) => !is_same_file(old, new),
                (old, new) => old.is_some() || new.is_some(),
            };
            if has_changed {
                return Ok(Some(Pair { path, old, new }));
            }
        }
        Ok(None)
    }
}

fn is_same_file(old: &Node, new: &Node) -> bool {
    let is_unread = old.content == Content::Unread && old.entry.stamp == new.entry.stamp;
    is_unread || (old.has_contents_of(new) && old.rights() == new.rights() && old.attributes == new.attributes)
}

impl History {
    /// Reads every chunk that it would take to make the files of `old` those of `new`, and fails if one is damaged.
    pub async fn check_readable(&self, old: &PinnedStep, new: &PinnedStep) -> Result<()> {
        let mut walk = Walk::new(self, Some(old.root), new.root).await?;
        while let Some(visit) = walk.next() {
            let Visit::Found(pair) = visit else { continue };
            let Some(new) = &pair.new else { continue };
            if !pair.old.as_ref().is_some_and(|old| old.has_contents_of(new)) {
                for (_, chunk) in new.chunks() {
                    let name_file = |error: Error| error.code.because(format!("{}: {error}", shown(&pair.path)));
                    self.read_blob(*chunk).await.map_err(name_file)?;
                }
            }
            walk.enter(pair).await?;
        }
        Ok(())
    }

    /// In a fixed order, from the one after the first `skip`. Paths start at the root of the area of files.
    pub async fn changes(
        &self,
        old: &PinnedStep,
        new: &PinnedStep,
        skip: usize,
        most: usize,
    ) -> Result<Vec<FileChange>> {
        let mut changes = Changes::between(self, old, new).await?;
        let mut found = Vec::new();
        for number in 0..skip.saturating_add(most) {
            let Some(pair) = changes.next().await? else { break };
            found.extend((number >= skip).then(|| FileChange { path: shown(&pair.path), change: pair.kind() }));
            tokio::task::consume_budget().await;
        }
        Ok(found)
    }
}
