//! Carries out the edits of a restore. Nothing else runs in the sandbox meanwhile.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileExt,
    },
};

use rustix::{
    fs::{
        AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags, chmodat, chownat, fchmod,
        fremovexattr, fsetxattr, futimens, linkat, mkdirat, mknodat, openat, renameat, symlinkat, unlinkat, utimensat,
    },
    io::{Errno, Result},
};

use crate::{
    folders::Folders,
    hosts,
    read::is_zeros,
    stat,
    wire::{Attributes, CHUNK_BYTES, Edit, Metadata, Reply, TreePath, join, split},
};

/// A file's name until it is whole.
const DRAFT: &[u8] = b".lifeboat-restoring";
const PAGE_BYTES: usize = 4096;
const FAILURES_NAMED: usize = 16;

#[derive(Default)]
pub struct Writer {
    draft: Option<Draft>,
    failure_count: u64,
    failures: Vec<(TreePath, String)>,
}

struct Draft {
    path: TreePath,
    file: File,
    is_sparse: bool,
}

impl Writer {
    pub fn apply(&mut self, folders: &mut Folders, hosts_file: Option<&str>, edit: Edit) {
        if !matches!(edit, Edit::WriteChunk(..) | Edit::EndFile(..)) {
            self.abandon_draft(folders);
        }
        let (path, done) = match edit {
            Edit::Remove(path) => (path.clone(), remove(folders, &path).map_err(io::Error::from)),
            Edit::MakeFolder(path) => (path.clone(), make_folder(folders, &path).map_err(io::Error::from)),
            Edit::Describe(path, metadata, attributes) => {
                (path.clone(), describe_path(folders, &path, &metadata, &attributes).map_err(io::Error::from))
            }
            Edit::BeginFile { path, is_sparse } => (path.clone(), self.begin(folders, path, is_sparse)),
            Edit::WriteChunk(index, bytes) => {
                let Some(draft) = &self.draft else { return };
                (draft.path.clone(), draft.write(index, &bytes))
            }
            Edit::EndFile(metadata, attributes) => {
                let Some(draft) = &self.draft else { return };
                let path = draft.path.clone();
                (path, draft.put_in_place(folders, &metadata, &attributes).map(|()| self.draft = None))
            }
            Edit::MakeSpecial(path, metadata, target) => {
                (path.clone(), make_special(folders, &path, &metadata, &target).map_err(io::Error::from))
            }
            Edit::Link { path, to } => (path.clone(), link(folders, &path, &to)),
            Edit::SetHostLines(lines) => {
                let Some(file) = hosts_file else { return };
                (file.as_bytes().to_vec().into(), hosts::set_added(file, &lines))
            }
        };
        if let Err(error) = done {
            self.abandon_draft(folders);
            self.failure_count += 1;
            self.failures.extend((self.failures.len() < FAILURES_NAMED).then(|| (path, error.to_string())));
        }
    }

    /// Returns once what was written can no longer change and keep its stamp.
    pub fn finish(&mut self, folders: &mut Folders) -> Reply {
        self.abandon_draft(folders);
        stat::wait_until_after(stat::now());
        Reply::Failures { count: std::mem::take(&mut self.failure_count), first: std::mem::take(&mut self.failures) }
    }

    fn begin(&mut self, folders: &mut Folders, path: TreePath, is_sparse: bool) -> io::Result<()> {
        let (folder, _) = folders.parent(&path)?;
        _ = unlinkat(folder, DRAFT, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(folder, DRAFT, flags, Mode::RUSR | Mode::WUSR)?.into();
        self.draft = Some(Draft { path, file, is_sparse });
        Ok(())
    }

    fn abandon_draft(&mut self, folders: &mut Folders) {
        if let Some(draft) = self.draft.take() {
            _ = remove(folders, &join(split(&draft.path).0, DRAFT));
        }
    }
}

impl Draft {
    fn write(&self, index: u32, bytes: &[u8]) -> io::Result<()> {
        let start = u64::from(index) * CHUNK_BYTES as u64;
        if !self.is_sparse {
            return self.file.write_all_at(bytes, start);
        }
        let pages = (start..).step_by(PAGE_BYTES).zip(bytes.chunks(PAGE_BYTES));
        pages.filter(|(_, page)| !is_zeros(page)).try_for_each(|(offset, page)| self.file.write_all_at(page, offset))
    }

    fn put_in_place(&self, folders: &mut Folders, metadata: &Metadata, attributes: &Attributes) -> io::Result<()> {
        self.file.set_len(metadata.size)?;
        // FUSE writes its cache back when a descriptor is closed, which would change the file's time afterwards.
        drop(self.file.try_clone()?);
        describe(self.file.as_fd(), metadata, attributes)?;
        let (folder, name) = folders.parent(&self.path)?;
        if renameat(folder, DRAFT, folder, name).is_err() {
            remove(folders, &self.path)?;
            let (folder, name) = folders.parent(&self.path)?;
            renameat(folder, DRAFT, folder, name)?;
        }
        Ok(())
    }
}

/// With all that is below it. A mount point is emptied, and stays.
fn remove(folders: &mut Folders, path: &[u8]) -> Result<()> {
    if !split(path).0.is_empty() {
        let (folder, name) = folders.parent(path)?;
        match stat::entry(folder, name, false) {
            Err(Errno::NOENT) => return Ok(()),
            Ok(found) if found.metadata.kind() == Metadata::FOLDER => make_writable(folder, name, &found.metadata),
            _ => return unlinkat(folder, name, AtFlags::empty()),
        }
    }
    let mut subfolders = Vec::new();
    folders.for_each_name(path, |folder, name, may_be_folder| {
        if may_be_folder {
            subfolders.push(join(path, name));
            return Ok(());
        }
        unlinkat(folder, name, AtFlags::empty())
    })?;
    subfolders.iter().try_for_each(|subfolder| remove(folders, subfolder))?;
    if folders.holds_mount(path) {
        return Ok(());
    }
    let (folder, name) = folders.parent(path)?;
    unlinkat(folder, name, AtFlags::REMOVEDIR)
}

/// For a guest that is not root. `Edit::Describe` sets the mode afterwards.
fn make_writable(parent: BorrowedFd<'_>, name: &[u8], folder: &Metadata) {
    if folder.mode & 0o700 != 0o700 && !rustix::process::geteuid().is_root() {
        _ = chmodat(parent, name, Mode::from_raw_mode(folder.mode | 0o700), AtFlags::empty());
    }
}

fn make_folder(folders: &mut Folders, path: &[u8]) -> Result<()> {
    if split(path).0.is_empty() {
        return folders.open(path).map(drop);
    }
    let (parent, name) = folders.parent(path)?;
    match stat::entry(parent, name, false) {
        Ok(found) if found.metadata.kind() == Metadata::FOLDER => {
            make_writable(parent, name, &found.metadata);
            Ok(())
        }
        _ => mkdirat(parent, name, Mode::RWXU),
    }
}

fn make_special(folders: &mut Folders, path: &[u8], metadata: &Metadata, target: &[u8]) -> Result<()> {
    remove(folders, path)?;
    let (folder, name) = folders.parent(path)?;
    let is_link = metadata.kind() == Metadata::SYMLINK;
    let mode = Mode::from_raw_mode(metadata.mode);
    if is_link {
        symlinkat(target, folder, name)?;
    } else {
        mknodat(folder, name, FileType::from_raw_mode(metadata.mode), mode, metadata.size)?;
    }
    set_owner(folder, name, metadata)?;
    if !is_link {
        chmodat(folder, name, mode, AtFlags::empty())?;
    }
    utimensat(folder, name, &times(metadata), AtFlags::SYMLINK_NOFOLLOW)
}

fn link(folders: &mut Folders, path: &[u8], to: &[u8]) -> io::Result<()> {
    let (first_folder, first_name) = folders.parent(to)?;
    // Whatever has the name stays, unless there is a file to take its place.
    stat::entry(first_folder, first_name, false)?;
    let first_folder = first_folder.try_clone_to_owned()?;
    remove(folders, path)?;
    let (folder, name) = folders.parent(path)?;
    Ok(linkat(first_folder, first_name, folder, name, AtFlags::empty())?)
}

/// Of a folder or a regular file.
fn describe_path(folders: &mut Folders, path: &[u8], metadata: &Metadata, attributes: &Attributes) -> Result<()> {
    if metadata.kind() == Metadata::FOLDER {
        return describe(folders.open(path)?, metadata, attributes);
    }
    let (folder, name) = folders.parent(path)?;
    let file = openat(folder, name, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty())?;
    describe(file.as_fd(), metadata, attributes)
}

/// The owner goes first, since changing it clears set-id bits and capabilities.
fn describe(file: BorrowedFd<'_>, metadata: &Metadata, attributes: &Attributes) -> Result<()> {
    set_owner(file, b"", metadata)?;
    let present = stat::attributes(file);
    for (name, _) in present.iter().filter(|(name, _)| attributes.iter().all(|(wanted, _)| wanted != name)) {
        fremovexattr(file, &name[..])?;
    }
    for (name, value) in attributes.iter().filter(|attribute| !present.contains(attribute)) {
        fsetxattr(file, &name[..], value, XattrFlags::empty())?;
    }
    fchmod(file, Mode::from_raw_mode(metadata.mode))?;
    futimens(file, &times(metadata))
}

fn set_owner(folder: BorrowedFd<'_>, name: &[u8], metadata: &Metadata) -> Result<()> {
    let present = stat::entry(folder, name, false)?.metadata;
    if (present.uid, present.gid) == (metadata.uid, metadata.gid) {
        return Ok(());
    }
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    chownat(
        folder,
        name,
        Some(Uid::from_raw_unchecked(metadata.uid)),
        Some(Gid::from_raw_unchecked(metadata.gid)),
        flags,
    )
}

fn times(metadata: &Metadata) -> Timestamps {
    let second = 1_000_000_000;
    let modified = Timespec {
        tv_sec: metadata.modified.div_euclid(second) as _,
        tv_nsec: metadata.modified.rem_euclid(second) as _,
    };
    Timestamps { last_access: modified, last_modification: modified }
}
