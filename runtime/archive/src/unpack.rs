//! The archive is not trusted: it writes nothing outside its folder, and sets neither owners nor set-id bits.

use std::{
    collections::BTreeSet,
    fmt,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use tar::{Archive, Entry, EntryType};

use crate::sparse::SparseFile;

#[derive(Debug)]
pub enum Failure {
    /// The archive is at fault.
    Refused(String),
    Write(PathBuf, io::Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(why) => out.write_str(why),
            Self::Write(path, error) => write!(out, "{}: {error}", path.display()),
        }
    }
}

impl std::error::Error for Failure {}

fn malformed(error: io::Error) -> Failure {
    // The reader quotes the bytes that it could not make sense of.
    Failure::Refused(format!("not a whole, uncompressed tar archive: {}", error.to_string().escape_debug()))
}

fn at(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::Write(path.to_owned(), error)
}

/// Lays the archive over `folder`, which must exist. Returns every path that it wrote.
pub fn unpack(input: impl Read, folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let folder = &folder.canonicalize().map_err(at(folder))?;
    let mut archive = Archive::new(input);
    let mut closed_folders = Vec::new();
    let mut written = BTreeSet::new();
    for entry in archive.entries().map_err(malformed)? {
        let mut entry = entry.map_err(malformed)?;
        let kind = entry.header().entry_type();
        if matches!(kind, EntryType::Fifo | EntryType::Char | EntryType::Block | EntryType::XGlobalHeader) {
            continue;
        }
        let sparse = SparseFile::of(&mut entry).map_err(malformed)?;
        let stored_name = entry.path().map_err(malformed)?.into_owned();
        let name = sparse.as_ref().map_or(&stored_name, |sparse| &sparse.name);
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(Failure::Refused(format!("the entry {} leaves the folder", name.display())));
        }
        let path = folder.join(name.strip_prefix("/").unwrap_or(name));
        unpack_entry(&mut entry, sparse, &path, folder).map_err(at(&path))?;
        // The entry may have brought folders above it that have no entry of their own.
        written.extend(path.ancestors().take_while(|made| made != folder).map(Path::to_owned));
        // A read-only folder is closed only once its contents are in.
        let mode = mode_of(&entry);
        if kind.is_dir() && mode & 0o700 != 0o700 && path != *folder {
            set_folder_mode(&path, mode | 0o700, folder).map_err(at(&path))?;
            closed_folders.push((path, mode));
        }
    }
    closed_folders.iter().rev().try_for_each(|(path, mode)| set_folder_mode(path, *mode, folder).map_err(at(path)))?;
    Ok(Vec::from_iter(written))
}

fn mode_of(entry: &Entry<'_, impl Read>) -> u32 {
    entry.header().mode().unwrap_or(0o700) & 0o777
}

fn unpack_entry(
    entry: &mut Entry<'_, impl Read>,
    sparse: Option<SparseFile>,
    path: &Path,
    folder: &Path,
) -> io::Result<()> {
    if let Some(sparse) = sparse {
        make_room(path, folder)?;
        let file = File::create_new(path)?;
        file.set_permissions(Permissions::from_mode(mode_of(entry)))?;
        sparse.write(entry, &file)?;
        let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?));
        return modified.map_or(Ok(()), |time| file.set_modified(time));
    }
    if entry.header().entry_type().is_hard_link() {
        // GNU tar writes a link to itself for a file that it was given twice.
        let source = folder.join(entry.link_name()?.unwrap_or_default());
        if source == path {
            return Ok(());
        }
        source.symlink_metadata().and_then(|_| make_room(path, folder))?;
    }
    // This refuses a path or a hard link that leads out through a symbolic link.
    entry.unpack_in(folder).map(drop)
}

/// Makes the folders above `path`, and removes the file that is there.
fn make_room(path: &Path, folder: &Path) -> io::Result<()> {
    let nearest = path.ancestors().skip(1).find(|above| above.symlink_metadata().is_ok()).unwrap_or(path);
    if !nearest.canonicalize()?.starts_with(folder) {
        return Err(io::Error::other("it leads out of the folder through a link"));
    }
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn set_folder_mode(path: &Path, mode: u32, within: &Path) -> io::Result<()> {
    if path.canonicalize()?.starts_with(within) {
        fs::set_permissions(path, Permissions::from_mode(mode))
    } else {
        Ok(())
    }
}
