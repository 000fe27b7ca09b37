//! The disk under the store, and the reserve that is kept on it.
//!
//! A deletion must itself be written, so a store on a disk with no room could never be emptied. The reserve is a file
//! that holds some room back until then.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
};

use super::files::{log_file, reserve_file};

/// Twice what the log holds: enough to move it into the database, and then to delete.
const RESERVE_BYTES: u64 = 16 << 20;
/// Of a small disk, the reserve and the log each take at most one part in this many.
const SHARE: u64 = 8;

#[derive(Clone)]
pub struct Disk {
    pub directory: PathBuf,
    share_bytes: u64,
}

impl Disk {
    pub fn under(directory: &Path) -> io::Result<Self> {
        let disk = statvfs(directory)?;
        Ok(Self { directory: directory.to_owned(), share_bytes: disk.f_blocks.saturating_mul(disk.f_frsize) / SHARE })
    }

    pub fn free_bytes(&self) -> u64 {
        statvfs(&self.directory).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// False if the disk has no room for all of the reserve. It then takes what there is, before anything else does.
    pub fn take_reserve(&self) -> bool {
        let wanted = RESERVE_BYTES.min(self.share_bytes);
        // A file system that cannot set room aside goes without a reserve.
        let allocate = |file: &File, bytes| {
            !matches!(fallocate(file, FallocateFlags::empty(), 0, bytes), Err(Errno::NOSPC | Errno::DQUOT))
        };
        let Ok(file) = OpenOptions::new().append(true).create(true).open(reserve_file(&self.directory)) else {
            return self.free_bytes() >= wanted;
        };
        if allocate(&file, wanted) {
            return true;
        }
        let held = file.metadata().map_or(0, |file| file.len());
        allocate(&file, wanted.min(held + self.free_bytes()));
        false
    }

    pub fn release_reserve(&self) {
        let _ = File::create(reserve_file(&self.directory));
    }

    pub fn log_bytes(&self) -> u64 {
        log_file(&self.directory).metadata().map_or(0, |log| log.len())
    }

    /// Overwriting a file syncs in half the time of growing it. SQLite ignores the zeros, which are no valid frames.
    pub fn lengthen_log(&self, bytes: u64) -> io::Result<()> {
        let mut log = OpenOptions::new().append(true).open(log_file(&self.directory))?;
        let missing = bytes.min(self.share_bytes).saturating_sub(log.metadata()?.len());
        io::copy(&mut io::repeat(0).take(missing.min(self.free_bytes() / 2)), &mut log)?;
        log.sync_data()
    }
}
