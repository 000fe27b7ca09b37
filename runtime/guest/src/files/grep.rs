//! `grep`. It walks in name order, so a capped answer is the start of the whole one, and it says what it passed over.

use std::{fs, path::Path};

use globset::GlobMatcher;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use lifeboat_protocol::{Code, Observation, Result, action::Grep, limits::DEFAULT_RESULTS};
use regex::{Regex, RegexBuilder};

use super::{
    access::At,
    read::stream_text,
    results::{PassedOver, Results},
    search::{matcher, relative},
    walk::{Filter, Walk},
};
use crate::output::Masker;

/// Shown of one matching line: a minified file is one line.
const SHOWN_LINE_BYTES: usize = 500;
/// A longer line is searched in pieces of about this size.
const SEARCHED_LINE_BYTES: usize = 4 * 1024 * 1024;
/// A later one beats an earlier one.
const IGNORE_FILES: [&str; 3] = [".git/info/exclude", ".gitignore", ".ignore"];
/// Their files are endless, or reading them has effects.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

pub fn grep(root: &Path, grep: &Grep, masker: &Masker) -> Result<Observation> {
    let regex = RegexBuilder::new(&grep.pattern).case_insensitive(grep.ignore_case).build();
    let regex = regex.map_err(|error| Code::InvalidArgument.because(format!("pattern: {error}")))?;
    // As in a `.gitignore`, a glob with no slash is a name at any depth.
    let anywhere = |glob: &String| if glob.contains('/') { glob.clone() } else { format!("**/{glob}") };
    let only = grep.glob.as_ref().map(|glob| matcher("glob", anywhere(glob).trim_start_matches("./"))).transpose()?;

    let mut results = Results::new(DEFAULT_RESULTS);
    if !fs::metadata(root).at(root)?.is_dir() {
        search_file(root, root.file_name().map_or(root, Path::new), &regex, masker, &mut results)?;
        return Ok(results.into_observation());
    }
    fs::read_dir(root).at(root)?;
    let root = &root.canonicalize().at(root)?;
    let rules = IgnoreRules::at(root);
    let mut search = Search { root, regex, only, masker, rules, results, skipped: Skipped::default() };
    search.folder(root);
    let Search { results, skipped, .. } = search;
    let mut observation = results.into_observation();
    skipped.ignored.tell("Ignore files kept these from the search; name one as `path` to search it", &mut observation);
    skipped.binary.tell("Binary files were not searched", &mut observation);
    skipped.unreadable.tell("These could not be read", &mut observation);
    Ok(observation)
}

/// Those of each folder, from the top down.
#[derive(Default)]
struct IgnoreRules(Vec<Gitignore>);

impl IgnoreRules {
    /// `None` if they ignore the folder or all that is in it, since whoever names such a folder wants it searched.
    fn at(root: &Path) -> Option<Self> {
        let mut folders: Vec<&Path> = root.ancestors().collect();
        if let Some(repository) = folders.iter().position(|folder| folder.join(".git").exists()) {
            folders.truncate(repository + 1);
        }
        let mut rules = Self::default();
        for folder in folders.into_iter().rev() {
            if rules.ignore(folder, true) {
                return None;
            }
            rules.enter(folder);
        }
        (!rules.ignore(&root.join("any name"), false)).then_some(rules)
    }

    fn enter(&mut self, folder: &Path) {
        let mut builder = GitignoreBuilder::new(folder);
        for file in IGNORE_FILES.map(|name| folder.join(name)).into_iter().filter(|file| file.is_file()) {
            // As git does, it goes on without a line that it cannot read.
            _ = builder.add(file);
        }
        self.0.push(builder.build().unwrap_or_else(|_| Gitignore::empty()));
    }

    fn leave(&mut self) {
        self.0.pop();
    }

    fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

#[derive(Default)]
struct Skipped {
    ignored: PassedOver,
    binary: PassedOver,
    unreadable: PassedOver,
}

struct Search<'a> {
    root: &'a Path,
    regex: Regex,
    only: Option<GlobMatcher>,
    masker: &'a Masker,
    rules: Option<IgnoreRules>,
    results: Results,
    skipped: Skipped,
}

impl Search<'_> {
    fn folder(&mut self, folder: &Path) {
        for path in Walk::below(folder, Filter { max_depth: Some(1), ..Filter::default() }) {
            if self.results.truncated {
                return;
            }
            if !path.ends_with(".git") && !KERNEL_FOLDERS.iter().any(|kernels| path == Path::new(kernels)) {
                self.entry(&path);
            }
        }
    }

    fn entry(&mut self, path: &Path) {
        let name = relative(path, self.root);
        let Ok(metadata) = path.symlink_metadata() else { return self.skipped.unreadable.add(name) };
        let is_wanted_file = metadata.is_file() && self.only.as_ref().is_none_or(|only| only.is_match(name));
        if !metadata.is_dir() && !is_wanted_file {
            return;
        }
        if self.rules.as_ref().is_some_and(|rules| rules.ignore(path, metadata.is_dir())) {
            self.skipped.ignored.add(name);
        } else if is_wanted_file {
            match search_file(path, name, &self.regex, self.masker, &mut self.results) {
                Err(error) if error.code == Code::BinaryFile => self.skipped.binary.add(name),
                Err(_) => self.skipped.unreadable.add(name),
                Ok(()) => {}
            }
        } else if fs::read_dir(path).is_err() {
            self.skipped.unreadable.add(name);
        } else {
            self.rules.iter_mut().for_each(|rules| rules.enter(path));
            self.folder(path);
            self.rules.iter_mut().for_each(IgnoreRules::leave);
        }
    }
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
    let mut unfinished = String::new();
    let mut more = true;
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
