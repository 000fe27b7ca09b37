//! `list`, `glob` and `grep`. Each walks in name order, so a capped answer is the start of the whole one.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder};
use lifeboat_protocol::{
    Code, Observation, Result,
    action::{Glob, Grep, List},
    limits::DEFAULT_OUTPUT_BYTES,
    observation::{Entry, EntryKind},
};
use regex::{Regex, RegexBuilder};

use super::{At, read::stream_text};
use crate::output::Masker;

/// Entries or matching lines. A caller who gets this many needs a narrower question.
const RESULTS: usize = 2000;
/// Shown of one matching line: a minified file is one line.
const SHOWN_LINE_BYTES: usize = 500;
/// A longer line is searched in pieces of about this size.
const SEARCHED_LINE_BYTES: usize = 4 * 1024 * 1024;

pub fn list(folder: &Path, list: &List) -> Result<Observation> {
    if list.depth == Some(0) {
        return Err(Code::InvalidArgument.because("depth must be at least 1"));
    }
    fs::read_dir(folder).at(folder)?;
    Ok(listing(folder, below(walker(folder).hidden(list.skip_hidden).max_depth(list.depth.or(Some(1))))))
}

pub fn glob(folder: &Path, glob: &Glob) -> Result<Observation> {
    fs::read_dir(folder).at(folder)?;
    // The walk starts below the pattern's plain folders, which may also be absolute or go up.
    let plain = glob.pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(glob.pattern.len());
    let (start, pattern) = glob.pattern.split_at(glob.pattern[..plain].rfind('/').map_or(0, |slash| slash + 1));
    let root: PathBuf = folder.join(start).components().collect();
    let matcher = matcher("pattern", pattern)?;
    let depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
    let found = below(walker(&root).max_depth(depth)).filter(|entry| matcher.is_match(relative(entry.path(), &root)));
    Ok(listing(folder, found))
}

pub fn grep(root: &Path, grep: &Grep, masker: &Masker) -> Result<Observation> {
    let regex = RegexBuilder::new(&grep.pattern).case_insensitive(grep.ignore_case).build();
    let regex = regex.map_err(|error| Code::InvalidArgument.because(format!("pattern: {error}")))?;
    // As in a `.gitignore`, a glob with no slash is a name at any depth.
    let anywhere = |glob: &String| if glob.contains('/') { glob.clone() } else { format!("**/{glob}") };
    let only = grep.glob.as_ref().map(|glob| matcher("glob", anywhere(glob).trim_start_matches("./"))).transpose()?;

    let mut results = Results::default();
    if !fs::metadata(root).at(root)?.is_dir() {
        search_file(root, root.file_name().map_or(root, Path::new), &regex, masker, &mut results)?;
        return Ok(results.into_observation());
    }
    fs::read_dir(root).at(root)?;
    let mut walker = walker(root);
    walker.standard_filters(true).hidden(false).require_git(false).git_global(false);
    walker.filter_entry(|entry| entry.file_name() != ".git" && !is_kernel_folder(entry.path()));
    for entry in below(&walker).filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file())) {
        let name = relative(entry.path(), root);
        if only.as_ref().is_none_or(|only| only.is_match(name)) {
            // A binary or unreadable file among many is passed over.
            _ = search_file(entry.path(), name, &regex, masker, &mut results);
        }
        if results.truncated {
            break;
        }
    }
    Ok(results.into_observation())
}

fn search_file(path: &Path, name: &Path, regex: &Regex, masker: &Masker, results: &mut Results) -> Result<()> {
    let mut number = 1_u64;
    let mut search = |line: &str| {
        let text = line.trim_end_matches(['\r', '\n']);
        let more = regex.find(text).is_none_or(|found| {
            results.add(format_args!("{}:{number}:{}", name.display(), excerpt(&masker.mask(text), found.start())))
        });
        number += u64::from(line.ends_with('\n'));
        more
    };
    let (mut unfinished, mut more) = (String::new(), true);
    stream_text(path, |text| {
        more = text.split_inclusive('\n').all(|piece| {
            if unfinished.is_empty() && piece.ends_with('\n') {
                return search(piece);
            }
            unfinished.push_str(piece);
            let whole = piece.ends_with('\n') || unfinished.len() > SEARCHED_LINE_BYTES;
            !whole || search(&std::mem::take(&mut unfinished))
        });
        more
    })?;
    if more && !unfinished.is_empty() {
        search(&unfinished);
    }
    Ok(())
}

fn excerpt(line: &str, match_start: usize) -> String {
    if line.len() <= SHOWN_LINE_BYTES {
        return line.to_owned();
    }
    let start = line.ceil_char_boundary(match_start.saturating_sub(SHOWN_LINE_BYTES / 2));
    let end = line.floor_char_boundary(start + SHOWN_LINE_BYTES);
    let dots = |cut: bool| if cut { "[...]" } else { "" };
    format!("{}{}{}", dots(start > 0), &line[start..end], dots(end < line.len()))
}

#[derive(Default)]
struct Results {
    text: String,
    count: usize,
    truncated: bool,
}

impl Results {
    /// False if there was no room for it.
    fn add(&mut self, line: std::fmt::Arguments) -> bool {
        self.truncated = self.count == RESULTS || self.text.len() >= DEFAULT_OUTPUT_BYTES;
        if !self.truncated {
            self.count += 1;
            _ = writeln!(self.text, "{line}");
        }
        !self.truncated
    }

    fn into_observation(mut self) -> Observation {
        if self.truncated {
            _ = writeln!(self.text, "[... only the first {} results are shown ...]", self.count);
        }
        Observation { output: self.text, truncated: self.truncated, ..Observation::default() }
    }
}

fn listing(folder: &Path, found: impl Iterator<Item = DirEntry>) -> Observation {
    let mut results = Results::default();
    let entries = found.map(|entry| describe(&entry, folder)).take_while(|entry| {
        results.add(format_args!("{}{}", entry.path, if entry.kind == EntryKind::Directory { "/" } else { "" }))
    });
    let entries = Some(entries.collect());
    Observation { entries, ..results.into_observation() }
}

fn describe(entry: &DirEntry, folder: &Path) -> Entry {
    let kind = match entry.file_type() {
        Some(kind) if kind.is_file() => EntryKind::File,
        Some(kind) if kind.is_dir() => EntryKind::Directory,
        Some(kind) if kind.is_symlink() => EntryKind::Symlink,
        _ => EntryKind::Other,
    };
    let size = entry.metadata().ok().filter(|_| kind == EntryKind::File).map_or(0, |metadata| metadata.len());
    Entry { path: relative(entry.path(), folder).to_string_lossy().into_owned(), kind, size }
}

/// Links are not followed, so no walk goes round in circles.
fn walker(root: &Path) -> WalkBuilder {
    let mut walker = WalkBuilder::new(root);
    walker.standard_filters(false).sort_by_file_name(Ord::cmp);
    walker
}

fn below(walker: &WalkBuilder) -> impl Iterator<Item = DirEntry> + use<> {
    walker.build().flatten().filter(|entry| entry.depth() > 0)
}

/// Their files are endless, or reading them has effects.
fn is_kernel_folder(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|folder| path == Path::new(folder))
}

fn relative<'a>(path: &'a Path, folder: &Path) -> &'a Path {
    path.strip_prefix(folder).unwrap_or(path)
}

fn matcher(field: &str, pattern: &str) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern).literal_separator(true).build();
    Ok(glob.map_err(|error| Code::InvalidArgument.because(format!("{field}: {error}")))?.compile_matcher())
}
