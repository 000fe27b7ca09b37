//! Walks a tree in name order, in bounded memory however many entries a folder has. Links are not followed, so no walk
//! goes round in circles.

use std::{
    collections::BinaryHeap,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use super::results::PassedOver;

/// Names of one folder that are held at a time. A larger folder is read again for each such batch.
const BATCH: usize = if cfg!(test) { 2 } else { 32 * 1024 };

#[derive(Clone, Copy, Default)]
pub struct Filter {
    /// 1 is the root's own entries.
    pub max_depth: Option<usize>,
    pub skip_hidden: bool,
    pub only_folders: bool,
}

/// Yields all that is below its root, each folder before its contents.
pub struct Walk {
    filter: Filter,
    /// From the root down.
    open: Vec<Folder>,
    pub unreadable: PassedOver,
}

struct Folder {
    path: PathBuf,
    /// Last name first, each with whether it is a folder.
    batch: Vec<(OsString, bool)>,
    /// Where the next batch starts. `None` once there is no other.
    after: Option<OsString>,
}

impl Walk {
    pub fn below(root: &Path, filter: Filter) -> Self {
        Self { filter, open: vec![Folder::new(root.to_owned())], unreadable: PassedOver::default() }
    }
}

impl Iterator for Walk {
    type Item = PathBuf;

    fn next(&mut self) -> Option<PathBuf> {
        loop {
            let folder = self.open.last_mut()?;
            let next = folder.next(self.filter);
            if next.as_ref().is_err_and(|error| !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
            {
                self.unreadable.add(&folder.path);
            }
            let Ok(Some((name, is_folder))) = next else {
                self.open.pop();
                continue;
            };
            let path = folder.path.join(name);
            if is_folder && self.filter.max_depth.is_none_or(|depth| self.open.len() < depth) {
                self.open.push(Folder::new(path.clone()));
            }
            return Some(path);
        }
    }
}

impl Folder {
    fn new(path: PathBuf) -> Self {
        Self { path, batch: Vec::new(), after: Some(OsString::new()) }
    }

    fn next(&mut self, filter: Filter) -> io::Result<Option<(OsString, bool)>> {
        if let Some(after) = self.after.take_if(|_| self.batch.is_empty()) {
            let mut first = BinaryHeap::new();
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                let name = entry.file_name();
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let is_hidden = filter.skip_hidden && name.as_encoded_bytes().starts_with(b".");
                if name > after && !is_hidden && (is_folder || !filter.only_folders) {
                    first.push((name, is_folder));
                }
                if first.len() > BATCH {
                    first.pop();
                }
            }
            self.after = first.peek().filter(|_| first.len() == BATCH).map(|(name, _)| name.clone());
            self.batch = first.into_sorted_vec();
            self.batch.reverse();
        }
        Ok(self.batch.pop())
    }
}
