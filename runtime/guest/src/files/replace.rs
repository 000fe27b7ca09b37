//! Gives a file new contents in one step: they are written beside it, then renamed over it.
//!
//! The file keeps its owner, mode, attributes and links. Where a rename would lose one of those or cannot work (a hard
//! link, a mount point, another user's file, a closed folder), the finished contents are copied in place instead.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Seek},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, MemfdFlags};

use super::{
    access::{make_folder, require_regular, require_writable, temporary_name},
    copy::copy_attributes,
    durable,
};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

/// Dropped without `commit`, it leaves the file as it was, and nothing beside it.
pub struct Replacement {
    pub file: File,
    target: PathBuf,
    existing: Option<Metadata>,
    mode: Option<u32>,
    /// The temporary name that `file` has, or gets at the last moment.
    beside: PathBuf,
    named: bool,
}

/// The file that a write to `path` reaches, whether or not it exists.
pub fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

impl Replacement {
    pub fn begin(path: &Path, mode: Option<u32>) -> io::Result<Self> {
        let target = follow_links(path)?;
        let Some(folder) = target.parent().filter(|_| !target.as_os_str().as_encoded_bytes().ends_with(b"/")) else {
            return Err(io::Error::from_raw_os_error(libc::EISDIR));
        };
        let existing = match fs::metadata(&target) {
            Ok(metadata) => {
                require_regular(&metadata)?;
                // A rename asks only the folder, and would go past a read-only file.
                require_writable(&target)?;
                Some(metadata)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => make_folder(folder).map(|()| None)?,
            Err(error) => return Err(error),
        };

        let beside = temporary_name(folder);
        let mut options = File::options();
        options.read(true).write(true).mode(if existing.is_some() || mode.is_some() { 0o600 } else { 0o666 });
        // A file with no name vanishes even if the container is killed, but not every file system has them.
        let unnamed = options.clone().custom_flags(libc::O_TMPFILE).open(folder).map(|file| (file, false));
        let (file, named) = match unnamed.or_else(|_| options.create_new(true).open(&beside).map(|file| (file, true))) {
            Err(error) if existing.is_some() && !is_disk_full(&error) => {
                (rustix::fs::memfd_create("replacement", MemfdFlags::CLOEXEC)?.into(), false)
            }
            opened => opened?,
        };
        Ok(Self { file, target, existing, mode, beside, named })
    }

    /// The new contents are on disk when this returns.
    pub fn commit(mut self) -> io::Result<()> {
        if self.existing.as_ref().is_some_and(|existing| existing.nlink() > 1) {
            return self.copy_in_place();
        }
        // The long wait comes first, while the file has no name that a kill could leave behind.
        durable::sync(&self.file)?;
        match self.rename() {
            Ok(()) => durable::sync_name(&self.target),
            Err(error) if is_disk_full(&error) => Err(error),
            Err(_) => self.copy_in_place(),
        }
    }

    fn rename(&mut self) -> io::Result<()> {
        if !self.named {
            let descriptor = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, descriptor, CWD, &self.beside, AtFlags::SYMLINK_FOLLOW)?;
            self.named = true;
        }
        if let Some(existing) = &self.existing {
            fchown(&self.file, Some(existing.uid()), Some(existing.gid()))?;
            copy_attributes(&self.target, &self.beside);
        }
        set_mode(&self.file, self.mode.or(self.existing.as_ref().map(Metadata::mode)))?;
        durable::sync(&self.file)?;
        fs::rename(&self.beside, &self.target)?;
        self.named = false;
        Ok(())
    }

    fn copy_in_place(&mut self) -> io::Result<()> {
        let mut target = File::options().write(true).create(self.existing.is_none()).open(&self.target)?;
        let length = self.file.metadata()?.len();
        // Room is claimed first, so that a full disk leaves the old contents whole.
        match rustix::fs::fallocate(&target, rustix::fs::FallocateFlags::KEEP_SIZE, 0, length).map_err(Into::into) {
            Err(error) if is_disk_full(&error) => return Err(error),
            _ => {}
        }
        self.file.rewind()?;
        io::copy(&mut self.file, &mut target)?;
        if target.metadata()?.len() > length {
            target.set_len(length)?;
        }
        set_mode(&target, self.mode)?;
        durable::sync(&target)?;
        if self.existing.is_none() { durable::sync_name(&self.target) } else { Ok(()) }
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if self.named {
            _ = fs::remove_file(&self.beside);
        }
    }
}

fn set_mode(file: &File, mode: Option<u32>) -> io::Result<()> {
    mode.map_or(Ok(()), |mode| file.set_permissions(Permissions::from_mode(mode & 0o7777)))
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
