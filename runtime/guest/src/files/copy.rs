//! Copies a file or a folder with its owners, modes, times, attributes and links.

use std::{
    collections::HashMap,
    fs::{self, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, XattrFlags, utimensat};

use super::durable;

/// For a file's attribute names, and for one value. ext4 keeps them all in one block of this size.
const ATTRIBUTE_BYTES: usize = 4096;

/// `target` must not exist. Sockets and devices are left out. The copy is on disk when this returns.
pub fn copy_tree(source: &Path, target: &Path) -> io::Result<()> {
    let mut copier = Copier::default();
    copier.copy(source, target)?;
    durable::sync_all(&copier.made)
}

/// The same into a folder that exists, and is empty.
pub fn copy_contents(source: &Path, target: &Path) -> io::Result<()> {
    let mut copier = Copier { made: vec![target.to_owned()], ..Copier::default() };
    copier.copy_entries(source, target)?;
    copy_metadata(source, target, &source.metadata()?)?;
    durable::sync_all(&copier.made)
}

#[derive(Default)]
struct Copier {
    made: Vec<PathBuf>,
    /// The first copy of each file that has several names.
    linked: HashMap<(u64, u64), PathBuf>,
}

impl Copier {
    fn copy_entries(&mut self, source: &Path, target: &Path) -> io::Result<()> {
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            self.copy(&source.join(&name), &target.join(name))?;
        }
        Ok(())
    }

    fn copy(&mut self, source: &Path, target: &Path) -> io::Result<()> {
        let metadata = source.symlink_metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if metadata.is_dir() {
            fs::create_dir(target)?;
            self.copy_entries(source, target)?;
        } else if metadata.is_symlink() {
            symlink(source.read_link()?, target)?;
        } else if let Some(first) = self.linked.get(&identity) {
            fs::hard_link(first, target)?;
        } else if metadata.is_file() {
            fs::copy(source, target)?;
            self.linked.extend((metadata.nlink() > 1).then(|| (identity, target.to_owned())));
        } else if metadata.file_type().is_fifo() {
            rustix::fs::mkfifoat(CWD, target, Mode::empty())?;
        } else {
            return Ok(());
        }
        self.made.push(target.to_owned());
        copy_metadata(source, target, &metadata)
    }
}

fn copy_metadata(source: &Path, target: &Path, original: &Metadata) -> io::Result<()> {
    let mode = match lchown(target, Some(original.uid()), Some(original.gid())) {
        Ok(()) => original.mode(),
        // The copy is this user's, who must not get another's set-id bits with it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => original.mode() & !0o6000,
        Err(error) => return Err(error),
    };
    if !original.is_symlink() {
        copy_attributes(source, target);
        fs::set_permissions(target, Permissions::from_mode(mode))?;
    }
    let modified = Timespec { tv_sec: original.mtime(), tv_nsec: original.mtime_nsec() as _ };
    let times = Timestamps { last_access: modified, last_modification: modified };
    Ok(utimensat(CWD, target, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Access control lists are among them. One that this user may not set is left out.
pub fn copy_attributes(source: &Path, target: &Path) {
    let mut names = [0_u8; ATTRIBUTE_BYTES];
    let mut value = [0_u8; ATTRIBUTE_BYTES];
    let length = rustix::fs::listxattr(source, &mut names).unwrap_or_default();
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = rustix::fs::getxattr(source, name, &mut value) {
            _ = rustix::fs::setxattr(target, name, &value[..length], XattrFlags::empty());
        }
    }
}
