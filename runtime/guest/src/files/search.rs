//! `list` and `glob`. Each walks in name order, so a capped answer is the start of the whole one.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use lifeboat_protocol::{
    Code, Observation, Result,
    action::{Glob, List},
    limits::DEFAULT_RESULTS,
    observation::{Entry, EntryKind},
};

use super::{
    access::{At, Folders},
    names::facts,
    results::Results,
    walk::{Filter, Walk},
};
use crate::users::Names;

pub fn list(folder: &Path, list: &List) -> Result<Observation> {
    if list.depth == Some(0) {
        return Err(Code::InvalidArgument.because("depth must be at least 1"));
    }
    fs::read_dir(folder).at(folder)?;
    let filter =
        Filter { max_depth: list.depth.or(Some(1)), skip_hidden: list.skip_hidden, only_folders: list.only_folders };
    let mut listed = listing(folder, Walk::below(folder, filter), |_| true, list.limit.unwrap_or(DEFAULT_RESULTS));
    if list.with_facts {
        let names = Names::read();
        for entry in listed.entries.iter_mut().flatten() {
            entry.facts = facts(&folder.join(&entry.path), &names).ok().map(Box::new);
        }
    }
    Ok(listed)
}

pub fn glob(folder: &Path, glob: &Glob, home: &Path) -> Result<Observation> {
    fs::read_dir(folder).at(folder)?;
    // The walk starts below the pattern's plain folders, which may also be absolute or go up.
    let plain = glob.pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.pattern.len());
    let (start, pattern) = glob.pattern.split_at(glob.pattern[..plain].rfind('/').map_or(0, |slash| slash + 1));
    let root: PathBuf = Folders { working: folder.into(), home: home.into() }.resolve(start).components().collect();
    let matcher = matcher("pattern", pattern)?;
    let max_depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
    let walk = Walk::below(&root, Filter { max_depth, ..Filter::default() });
    Ok(listing(folder, walk, |path| matcher.is_match(relative(path, &root)), DEFAULT_RESULTS))
}

fn listing(folder: &Path, mut walk: Walk, is_wanted: impl Fn(&Path) -> bool, limit: usize) -> Observation {
    let mut results = Results::new(limit);
    let entries =
        walk.by_ref().filter(|path| is_wanted(path)).map(|path| describe(&path, folder)).take_while(|entry| {
            results.add(format_args!("{}{}", entry.path, if entry.kind == EntryKind::Directory { "/" } else { "" }))
        });
    let entries = Some(entries.collect());
    let mut observation = Observation { entries, ..results.into_observation() };
    walk.unreadable.tell("These folders could not be read", &mut observation);
    observation
}

fn describe(path: &Path, folder: &Path) -> Entry {
    let metadata = path.symlink_metadata().ok();
    let kind = metadata.as_ref().map_or(EntryKind::Other, |metadata| EntryKind::of_mode(metadata.mode()));
    let size = metadata.filter(|_| kind == EntryKind::File).map_or(0, |metadata| metadata.len());
    Entry { path: relative(path, folder).to_string_lossy().into_owned(), kind, size, facts: None }
}

pub fn relative<'a>(path: &'a Path, folder: &Path) -> &'a Path {
    path.strip_prefix(folder).unwrap_or(path)
}

pub fn matcher(field: &str, pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| Code::InvalidArgument.because(format!("{field}: {error}")))?.compile_matcher())
}
