//! Earlier versions of changed files. Each is one file whose name says all else, so there is no index to go stale.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{access::open_regular, replace::follow_links, text::Text};
use crate::output::Masker;

const VERSIONS_PER_FILE: usize = 10;
/// Every change lists the folder, so it stays small.
const VERSIONS: usize = 500;
/// Twice the largest file that can be edited.
const TOTAL_BYTES: u64 = 64 * 1024 * 1024;

pub struct History {
    folder: PathBuf,
    /// Oldest first.
    versions: Vec<Version>,
    masker: Masker,
    _lock: Option<File>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    serial: u64,
    file: u64,
    /// `None` if the file did not exist.
    size: Option<u64>,
}

impl Version {
    fn name(self) -> String {
        format!("{}-{}-{}", self.serial, self.file, self.size.map_or("absent".into(), |size| size.to_string()))
    }

    fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('-').map(|part| part.parse().ok());
        Some(Self { serial: parts.next()??, file: parts.next()??, size: parts.next()? })
    }
}

impl History {
    /// Changes take turns while this is held, so two edits of one file cannot lose each other's work.
    pub fn lock(folder: &Path, masker: &Masker) -> Self {
        _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let lock = File::open(folder).and_then(|lock| lock.lock().map(|()| lock)).ok();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut versions: Vec<_> = entries.filter_map(|entry| Version::parse(entry.file_name().to_str()?)).collect();
        versions.sort_unstable();
        Self { folder: folder.to_owned(), versions, masker: masker.for_scope(None), _lock: lock }
    }

    /// `None` records that the file did not exist. A secret is refused, as none may reach the state volume.
    pub fn remember(&mut self, path: &Path, contents: Option<&[u8]>) -> io::Result<()> {
        if contents.is_some_and(|bytes| self.holds_secret(path, bytes)) {
            return Err(io::Error::other("they hold a secret"));
        }
        let serial = self.versions.last().map_or(0, |last| last.serial.saturating_add(1));
        let version = Version { serial, file: identity(path), size: contents.map(|bytes| bytes.len() as u64) };
        self.versions.push(version);
        let mut of_file = 0;
        let mut count = 0;
        let mut bytes = 0_u64;
        self.remove_newest_first(|other| {
            of_file += usize::from(other.file == version.file);
            if other.file == version.file && of_file > VERSIONS_PER_FILE {
                return true;
            }
            count += 1;
            bytes = bytes.saturating_add(other.size.unwrap_or_default());
            count > VERSIONS || bytes > TOTAL_BYTES
        });
        // Named only once it is whole, so that a kill cannot leave half a version to be restored.
        let partial = self.folder.join("partial");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        file.write_all(contents.unwrap_or_default()).inspect_err(|_| _ = fs::remove_file(&partial))?;
        fs::rename(partial, self.folder.join(version.name()))
    }

    /// The inner `None` means that the file did not exist.
    pub fn latest(&self, path: &Path) -> io::Result<Option<Option<Vec<u8>>>> {
        let file = identity(path);
        let Some(version) = self.versions.iter().rfind(|version| version.file == file) else { return Ok(None) };
        let mut bytes = Vec::new();
        io::copy(&mut open_regular(&self.folder.join(version.name()))?, &mut bytes)?;
        // Versions are not synced, so a power cut may have left a part of one.
        if version.size.is_some_and(|size| size != bytes.len() as u64) {
            return Ok(None);
        }
        Ok(Some(version.size.map(|_| bytes)))
    }

    pub fn drop_latest(&mut self, path: &Path) {
        let mut file = Some(identity(path));
        self.remove_newest_first(|version| file.take_if(|file| *file == version.file).is_some());
    }

    /// After a change that was not remembered, an `undo` would skip a step.
    pub fn forget(&mut self, path: &Path) {
        let file = identity(path);
        self.remove_newest_first(|version| version.file == file);
    }

    /// For a name that was moved or removed. If it was a link, the versions of its target stay.
    pub fn forget_name(&mut self, path: &Path) {
        if !path.is_symlink() {
            self.forget(path);
        }
    }

    /// A file in UTF-16 spells a secret in other bytes.
    fn holds_secret(&self, path: &Path, bytes: &[u8]) -> bool {
        let in_text = || Text::decode(path, bytes).is_ok_and(|text| self.masker.finds(text.readable().as_bytes()));
        self.masker.hides_anything() && (self.masker.finds(bytes) || in_text())
    }

    fn remove_newest_first(&mut self, mut remove: impl FnMut(Version) -> bool) {
        for at in (0..self.versions.len()).rev() {
            if remove(self.versions[at]) {
                _ = fs::remove_file(self.folder.join(self.versions.remove(at).name()));
            }
        }
    }
}

/// The same for every path that leads to one file, even when the file is gone.
fn identity(path: &Path) -> u64 {
    let path = follow_links(path).unwrap_or_else(|_| path.to_owned());
    let real = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let mut hasher = DefaultHasher::new();
    real().as_ref().unwrap_or(&path).hash(&mut hasher);
    hasher.finish()
}
