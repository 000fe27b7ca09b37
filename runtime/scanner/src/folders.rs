//! Finds the folder that a path names, one name at a time. So no link is followed, no path is too long, and nothing
//! outside the areas can be reached, whatever the path holds.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs::{self, DirBuilder},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::DirBuilderExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, RawDir, SeekFrom, openat, seek},
    io::{Errno, Result},
};

use crate::{
    stat,
    wire::{Coverage, Mount, TreePath, is_within, join, split},
};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Folders {
    pub areas: Vec<(TreePath, OwnedFd)>,
    pub volumes: Vec<TreePath>,
    /// For each folder, the names in it that are not covered.
    excluded: HashMap<TreePath, BTreeSet<Vec<u8>>>,
    /// The folders down to the one that was last asked for, since the next is mostly beside it.
    chain: Vec<(Vec<u8>, OwnedFd)>,
}

impl Folders {
    /// An area that is missing is made. One that cannot be made is left out.
    pub fn new(coverage: &Coverage) -> io::Result<Self> {
        let mut folders = Self { areas: Vec::new(), volumes: Vec::new(), excluded: HashMap::new(), chain: Vec::new() };
        let volumes: Vec<_> = coverage.volumes.iter().filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mount_points = mount_points()?;
        for (name, root) in &coverage.areas {
            _ = DirBuilder::new().mode(0o700).create(root);
            let Ok(root) = fs::canonicalize(root) else { continue };
            let in_area = |path: &Path| {
                let below = path.strip_prefix(&root).ok().filter(|below| !below.as_os_str().is_empty())?;
                Some(join(name.as_bytes(), below.as_os_str().as_bytes()))
            };
            let (covered, foreign): (Vec<_>, Vec<_>) = mount_points.iter().partition(|path| volumes.contains(path));
            folders.volumes.extend(covered.into_iter().filter_map(|path| in_area(path)));
            let hidden = coverage.hidden.iter().map(Path::new);
            for path in foreign.into_iter().map(PathBuf::as_path).chain(hidden).filter_map(in_area) {
                let (folder, name) = split(&path);
                folders.excluded.entry(folder.to_vec().into()).or_default().insert(name.to_vec());
            }
            folders.areas.push((name.as_bytes().to_vec().into(), openat(CWD, &root, FOLDER, Mode::empty())?));
        }
        Ok(folders)
    }

    pub fn mounts(&mut self) -> Vec<Mount> {
        let areas = self.areas.iter().map(|(name, _)| name);
        let paths: Vec<TreePath> = areas.chain(&self.volumes).cloned().collect();
        let describe = |path: TreePath| {
            let mut is_empty = true;
            let stop_at_first = |_: BorrowedFd<'_>, _: &[u8], _| {
                is_empty = false;
                Err(Errno::CANCELED)
            };
            _ = self.for_each_name(&path, stop_at_first);
            Some(Mount { mark: stat::mark(self.open(&path).ok()?), is_empty, path })
        };
        paths.into_iter().filter_map(describe).collect()
    }

    /// Whether it is a mount point, or a folder above one. Neither can be removed.
    pub fn holds_mount(&self, path: &[u8]) -> bool {
        split(path).0.is_empty() || self.volumes.iter().chain(self.excluded.keys()).any(|inner| is_within(inner, path))
    }

    fn check_name(&self, folder: &[u8], name: &[u8]) -> Result<()> {
        let is_excluded = self.excluded.get(serde_bytes::Bytes::new(folder)).is_some_and(|names| names.contains(name));
        if is_excluded || matches!(name, b"" | b"." | b"..") { Err(Errno::PERM) } else { Ok(()) }
    }

    pub fn open(&mut self, path: &[u8]) -> Result<BorrowedFd<'_>> {
        let mut names = path.split(|&byte| byte == b'/');
        let mut reached = 0;
        let mut depth = 0;
        for name in &mut names {
            if self.chain.get(depth).is_none_or(|(open, _)| open != name) {
                self.chain.truncate(depth);
                let folder = match self.chain.last() {
                    Some((_, parent)) => {
                        self.check_name(&path[..reached], name)?;
                        openat(parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?
                    }
                    None => {
                        let (_, area) = self.areas.iter().find(|(area, _)| **area == name).ok_or(Errno::NOENT)?;
                        openat(area, ".", FOLDER, Mode::empty())?
                    }
                };
                self.chain.push((name.to_vec(), folder));
            }
            reached += name.len() + usize::from(depth > 0);
            depth += 1;
        }
        // What was below may be about to be removed.
        self.chain.truncate(depth);
        self.chain.last().map(|(_, folder)| folder.as_fd()).ok_or(Errno::NOENT)
    }

    /// The folder that holds `path`, and its name there.
    pub fn parent<'p>(&mut self, path: &'p [u8]) -> Result<(BorrowedFd<'_>, &'p [u8])> {
        let (folder, name) = split(path);
        self.check_name(folder, name)?;
        Ok((self.open(folder)?, name))
    }

    /// `visit` gets the folder, a name in it, and whether that may be a folder too.
    pub fn for_each_name(
        &mut self,
        path: &[u8],
        mut visit: impl FnMut(BorrowedFd<'_>, &[u8], bool) -> Result<()>,
    ) -> Result<()> {
        let excluded = self.excluded.get(serde_bytes::Bytes::new(path)).cloned().unwrap_or_default();
        let folder = self.open(path)?;
        seek(folder, SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut names = RawDir::new(folder, &mut buffer);
        while let Some(found) = names.next().transpose()? {
            let name = found.file_name().to_bytes();
            if !matches!(name, b"." | b"..") && !excluded.contains(name) {
                visit(folder, name, matches!(found.file_type(), FileType::Directory | FileType::Unknown))?;
            }
        }
        Ok(())
    }
}

fn mount_points() -> io::Result<BTreeSet<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let points = table.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(points.map(|point| OsStr::from_bytes(&unescape(point)).into()).collect())
}

/// The kernel writes a space, a tab, a line end and a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Vec<u8> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut plain = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        plain.extend(rest);
    }
    plain
}
