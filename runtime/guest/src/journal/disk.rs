//! All that the journal asks of the machine, so that a simulation can stand in for it.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use rustix::{
    fs::{FallocateFlags, FlockOperation, fallocate, flock},
    io::Errno,
};

use crate::sys;

/// One folder of files, as one guest sees it. Two guests may share the folder. A full disk is
/// [`io::ErrorKind::StorageFull`], and may leave a part of what was being written.
pub trait Disk {
    /// Makes the folder, if it is missing.
    fn make_folder(&mut self) -> io::Result<()>;

    fn names(&self) -> Vec<String>;

    fn read(&self, name: &str) -> io::Result<impl Read>;

    /// Makes an empty file, or fails with [`io::ErrorKind::AlreadyExists`]. Of two guests, only one can succeed.
    fn create(&mut self, name: &str) -> io::Result<()>;

    /// Fails if there is no such file.
    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// Makes a file, or replaces its contents.
    fn write(&mut self, name: &str, bytes: &[u8]) -> io::Result<()>;

    /// Makes a file that takes up this much room.
    fn reserve(&mut self, name: &str, bytes: u64) -> io::Result<()>;

    fn remove(&mut self, name: &str) -> io::Result<()>;

    /// Locks a file until `unlock`, or until this guest ends.
    fn lock(&mut self, name: &str);

    fn unlock(&mut self, name: &str);

    fn is_locked(&self, name: &str) -> bool;

    /// Changes at a reboot, which may have lost anything that was written before it.
    fn boot_id(&self) -> String;

    /// One that was never given before, with no dot in it.
    fn new_id(&mut self) -> String;
}

/// A folder of the state volume.
pub struct RealDisk {
    folder: PathBuf,
    locks: BTreeMap<String, File>,
}

impl RealDisk {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, locks: BTreeMap::new() }
    }
}

impl Disk for RealDisk {
    fn make_folder(&mut self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    fn read(&self, name: &str) -> io::Result<impl Read> {
        File::open(self.folder.join(name))
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        File::create_new(self.folder.join(name)).map(drop)
    }

    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        File::options().append(true).open(self.folder.join(name))?.write_all(bytes)
    }

    fn write(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        fs::write(self.folder.join(name), bytes)
    }

    fn reserve(&mut self, name: &str, bytes: u64) -> io::Result<()> {
        let file = File::options().write(true).create(true).truncate(false).open(self.folder.join(name))?;
        match fallocate(file, FallocateFlags::empty(), 0, bytes) {
            // Trying again would not help.
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        fs::remove_file(self.folder.join(name))
    }

    fn lock(&mut self, name: &str) {
        // Network file systems lock only a file that is open for writing.
        if let Ok(file) = File::options().append(true).open(self.folder.join(name)) {
            _ = flock(&file, FlockOperation::NonBlockingLockExclusive);
            self.locks.insert(name.to_owned(), file);
        }
    }

    fn unlock(&mut self, name: &str) {
        self.locks.remove(name);
    }

    fn is_locked(&self, name: &str) -> bool {
        let file = File::open(self.folder.join(name));
        file.is_ok_and(|file| flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK))
    }

    fn boot_id(&self) -> String {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
    }

    fn new_id(&mut self) -> String {
        sys::random_id()
    }
}
