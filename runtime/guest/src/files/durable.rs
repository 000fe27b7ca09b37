//! Puts changes on disk before they are acknowledged, so that a power cut cannot take them back.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

/// Up to this many files are synced one by one. For more, one sync of their file system is quicker.
const SYNCED_SINGLY: usize = 64;
/// A sync of such a file system never reaches the program behind it.
const FUSE_MAGIC: u32 = 0x6573_5546;

pub fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fsync(file) {
        // Nothing of this file system is on a disk, as under `/proc`.
        Ok(()) | Err(Errno::INVAL | Errno::OPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Syncs the folder that holds `path`, and so the fact that the name is there or is gone.
pub fn sync_name(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), sync_path)
}

/// Syncs the files and folders at `paths`, and their names.
pub fn sync_all(paths: &[PathBuf]) -> io::Result<()> {
    let folders = paths.iter().filter_map(|path| path.parent());
    let wanted: BTreeSet<&Path> = paths.iter().map(PathBuf::as_path).chain(folders).collect();
    let mut by_device = BTreeMap::<u64, Vec<&Path>>::new();
    for path in wanted {
        // A link or a FIFO has nothing but its name.
        if let Some(metadata) = path.symlink_metadata().ok().filter(|found| found.is_file() || found.is_dir()) {
            by_device.entry(metadata.dev()).or_default().push(path);
        }
    }
    for paths in by_device.values() {
        let is_fuse = |file: &File| rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type as u32 == FUSE_MAGIC);
        match File::open(paths[0]) {
            Ok(file) if paths.len() > SYNCED_SINGLY && !is_fuse(&file) => rustix::fs::syncfs(file)?,
            _ => paths.iter().try_for_each(|path| sync_path(path))?,
        }
    }
    Ok(())
}

fn sync_path(path: &Path) -> io::Result<()> {
    match File::open(path) {
        Ok(file) => sync(&file),
        // Syncing takes the right to read, which writing does not. A folder further up is on the same disk.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(rustix::fs::syncfs(path.ancestors().find_map(|folder| File::open(folder).ok()).ok_or(error)?)?)
        }
        Err(error) => Err(error),
    }
}
