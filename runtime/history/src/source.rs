//! One folder of a step, seen as git sees a project: its files, and those of their changes that count.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use lifeboat_protocol::{Code, Result, api::FileChange};
use lifeboat_scanner::wire::{CHUNK_BYTES, Metadata, TreePath, is_within, join, split};

use crate::{
    FILES, History, Originals, PinnedStep,
    diff::{Changes, Pair, shown},
    restore::read_original,
    tree::{Content, Node},
};

const IGNORED_NAMED: usize = 20;
const RULES_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// It starts at the root of the area of files, and may also be one file.
    pub folder: &'a str,
    /// Leaves out the new files that a `.gitignore` in the folder or below it ignores.
    pub heeds_gitignore: bool,
}

pub struct StoredFile {
    /// Of a link, its target.
    pub bytes: Vec<u8>,
    /// As git writes it.
    pub mode: &'static str,
}

/// `None` for a kind of file that git does not know.
pub(crate) fn git_mode(node: &Node) -> Option<&'static str> {
    match node.entry.metadata.kind() {
        Metadata::SYMLINK => Some("120000"),
        Metadata::FILE if node.entry.metadata.mode & 0o100 != 0 => Some("100755"),
        Metadata::FILE => Some("100644"),
        _ => None,
    }
}

fn in_tree(path: &str) -> TreePath {
    let names = path.split('/').filter(|name| !name.is_empty());
    [FILES].into_iter().chain(names).collect::<Vec<_>>().join("/").into_bytes().into()
}

/// The changes in a scope. Git's own folders are left out, as it would refuse them.
pub(crate) struct ScopedChanges<'a> {
    history: &'a History,
    changes: Changes<'a>,
    new: &'a PinnedStep,
    folder: TreePath,
    /// By folder. `None` if they are not heeded.
    rules: Option<HashMap<Vec<u8>, Gitignore>>,
    /// The first names that those have matched.
    ignored: BTreeSet<String>,
}

impl<'a> ScopedChanges<'a> {
    pub async fn between(history: &'a History, [old, new]: &'a [PinnedStep; 2], scope: Scope<'_>) -> Result<Self> {
        let changes = Changes::between(history, old, new).await?;
        Ok(Self {
            history,
            changes,
            new,
            folder: in_tree(scope.folder),
            rules: scope.heeds_gitignore.then(HashMap::new),
            ignored: BTreeSet::new(),
        })
    }

    /// With its name, which is relative to the folder. `originals` are the new step's.
    pub async fn next(&mut self, originals: &mut dyn Originals) -> Result<Option<(Vec<u8>, Pair)>> {
        while let Some(Pair { path, old, new }) = self.changes.next().await? {
            tokio::task::consume_budget().await;
            let name = path.get(self.folder.len() + 1..).unwrap_or(split(&path).1).to_vec();
            let is_gits = name.split(|&byte| byte == b'/').any(|part| part.eq_ignore_ascii_case(b".git"));
            let [old, new] = [old, new].map(|node| node.filter(|node| git_mode(node).is_some()));
            if is_gits || !is_within(&path, &self.folder) {
                continue;
            }
            if old.is_some() || new.is_some() && !self.is_ignored(&path, originals).await? {
                return Ok(Some((name, Pair { path, old, new })));
            }
        }
        Ok(None)
    }

    /// The nearest rule decides, and nothing in an ignored folder can be taken back.
    async fn is_ignored(&mut self, path: &[u8], originals: &mut dyn Originals) -> Result<bool> {
        let Some(rules) = &mut self.rules else { return Ok(false) };
        let slashes = Vec::from_iter((self.folder.len()..path.len()).filter(|at| path[*at] == b'/'));
        for (depth, &slash) in slashes.iter().enumerate() {
            let folder = &path[..slash];
            if !rules.contains_key(folder) {
                rules.insert(folder.to_vec(), self.history.rules_in(self.new, folder, originals).await?);
            }
            let end = slashes.get(depth + 1).copied().unwrap_or(path.len());
            let verdict = |&start: &usize| {
                rules[&path[..start]].matched(OsStr::from_bytes(&path[start + 1..end]), end < path.len())
            };
            if slashes[..=depth].iter().rev().map(verdict).find(|it| !it.is_none()).is_some_and(|it| it.is_ignore()) {
                if self.ignored.len() < IGNORED_NAMED {
                    self.ignored.insert(String::from_utf8_lossy(&path[self.folder.len() + 1..end]).into_owned());
                }
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl History {
    /// The first `most`, by their names in the folder, and the first that were ignored. `originals` are the second step's.
    pub async fn changes_in(
        &self,
        steps: &[PinnedStep; 2],
        scope: Scope<'_>,
        originals: &mut dyn Originals,
        most: usize,
    ) -> Result<(Vec<FileChange>, Vec<String>)> {
        let mut changes = ScopedChanges::between(self, steps, scope).await?;
        let mut found = Vec::new();
        while found.len() < most
            && let Some((name, pair)) = changes.next(originals).await?
        {
            found.push(FileChange { path: String::from_utf8_lossy(&name).into_owned(), change: pair.kind() });
        }
        Ok((found, Vec::from_iter(changes.ignored)))
    }

    /// `path` starts at the root of the area of files. No link is followed.
    pub async fn file(
        &self,
        step: &PinnedStep,
        path: &str,
        originals: &mut dyn Originals,
        most_bytes: u64,
    ) -> Result<StoredFile> {
        let path = in_tree(path);
        let node = self.node_at(Some(step.root), &path).await?;
        let Some((node, mode)) = node.and_then(|node| git_mode(&node).map(|mode| (node, mode))) else {
            return Err(Code::FileNotFound.because(format!("step {} has no file {}", step.number, shown(&path))));
        };
        let unread = || Code::FileTooLarge.because(format!("{} is unsaved, or over {most_bytes} bytes", shown(&path)));
        Ok(StoredFile { bytes: self.bytes_of(&path, &node, originals, most_bytes).await?.ok_or_else(unread)?, mode })
    }

    async fn rules_in(&self, step: &PinnedStep, folder: &[u8], originals: &mut dyn Originals) -> Result<Gitignore> {
        let path = join(folder, b".gitignore");
        let Some(node) =
            self.node_at(Some(step.root), &path).await?.filter(|node| node.entry.metadata.kind() == Metadata::FILE)
        else {
            return Ok(Gitignore::empty());
        };
        let bytes = self.bytes_of(&path, &node, originals, RULES_BYTES).await?.unwrap_or_default();
        let mut rules = GitignoreBuilder::new(".");
        for line in String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines() {
            // To git, braces are plain text. It passes over a malformed pattern too.
            let _ = rules
                .add_line(None, &line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}"));
        }
        rules.build().map_err(|error| Code::TooLarge.because(format!("{}: {error}", shown(&path))))
    }

    /// `None` if it is larger than `most_bytes`, or was never read.
    pub(crate) async fn bytes_of(
        &self,
        path: &TreePath,
        node: &Node,
        originals: &mut dyn Originals,
        most_bytes: u64,
    ) -> Result<Option<Vec<u8>>> {
        let metadata = &node.entry.metadata;
        if metadata.size > most_bytes || node.content == Content::Unread {
            return Ok(None);
        }
        let mut bytes =
            if node.content == Content::Special { node.entry.target.to_vec() } else { vec![0; metadata.size as usize] };
        let mut fill = |index: u32, chunk: &[u8]| {
            let place = bytes.iter_mut().skip(index as usize * CHUNK_BYTES);
            place.zip(chunk).for_each(|(byte, read)| *byte = *read);
        };
        for (index, chunk) in node.chunks() {
            fill(*index, &self.read_blob(*chunk).await?);
        }
        if node.content == Content::InImage && metadata.size > 0 {
            let take = |index, chunk: lifeboat_scanner::wire::ByteBuf| {
                fill(index, &chunk);
                std::future::ready(Ok(()))
            };
            read_original(originals, path, metadata, take).await?;
        }
        Ok(Some(bytes))
    }
}
