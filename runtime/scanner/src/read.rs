//! Checks and lists folders, and reads files. Anything may change meanwhile.

use std::{
    collections::HashSet,
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
};

use rustix::{
    fs::{Mode, OFlags, SeekFrom, fchmod, openat, readlinkat, seek},
    io::Errno,
};

use crate::{
    folders::Folders,
    stat,
    wire::{CHUNK_BYTES, Digest, Entry, Hash, Metadata, Reply, TreePath, join},
};

/// In one frame. With the longest names and targets they still fit.
const ENTRIES_AT_ONCE: usize = 512;
/// The server hears from a scanner at least once for this many chunks.
const SILENT_CHUNKS: u32 = 256;

pub type Send<'a> = &'a mut dyn FnMut(Reply) -> io::Result<()>;

pub struct Reader<'a> {
    pub folders: &'a mut Folders,
    /// The inodes that a process can write through memory, which changes no stamp.
    pub mapped: &'a HashSet<u64>,
}

impl Reader<'_> {
    fn areas(&self) -> impl Iterator<Item = Entry> {
        self.folders.areas.iter().filter_map(|(name, area)| {
            let entry = stat::entry(area, b"", true).ok()?;
            Some(Entry { name: name.clone(), is_unsure: stat::is_recent(entry.stamp, stat::now()), ..entry })
        })
    }

    pub fn differs(&mut self, path: &[u8], expected: Digest) -> bool {
        let mut digest = Digest::default();
        if path.is_empty() {
            self.areas().for_each(|area| digest.add(&area.name, &area.metadata, &area.stamp));
            return digest != expected;
        }
        let listed = self.folders.for_each_name(path, |folder, name, may_be_folder| {
            let Entry { metadata, stamp, .. } = stat::entry(folder, name, may_be_folder)?;
            digest.add(name, &metadata, &stamp);
            if self.mapped.contains(&stamp.inode) { Err(Errno::BUSY) } else { Ok(()) }
        });
        listed.is_err() || digest != expected
    }

    pub fn list(&mut self, path: &[u8], send: Send<'_>) -> io::Result<()> {
        let mut entries = Vec::new();
        if path.is_empty() {
            send(Reply::Folder(Vec::new()))?;
            entries.extend(self.areas());
        } else {
            send(Reply::Folder(stat::attributes(self.folders.open(path)?)))?;
            self.folders.for_each_name(path, |folder, name, may_be_folder| {
                let now = stat::now();
                let mut entry = match stat::entry(folder, name, may_be_folder) {
                    Err(Errno::NOENT) => return Ok(()),
                    found => found?,
                };
                entry.name = name.to_vec().into();
                entry.is_unsure = stat::is_recent(entry.stamp, now) || self.mapped.contains(&entry.stamp.inode);
                if entry.metadata.kind() == Metadata::SYMLINK {
                    let Ok(target) = readlinkat(folder, name, Vec::new()) else { return Ok(()) };
                    entry.target = target.into_bytes().into();
                }
                entries.push(entry);
                if entries.len() == ENTRIES_AT_ONCE {
                    send(Reply::Entries(std::mem::take(&mut entries))).map_err(|_| Errno::PIPE)?;
                }
                Ok(())
            })?;
        }
        send(Reply::Entries(entries))?;
        send(Reply::End { has_changed: false })
    }

    /// Up to the length that the file had at the start, so that one which grows for ever still ends.
    pub fn read(&mut self, path: &[u8], known: &[(u32, Hash)], send: Send<'_>) -> io::Result<()> {
        let (folder, name) = self.folders.parent(path)?;
        // A FIFO may have taken the name.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = openat(folder, name, flags | OFlags::NOATIME, Mode::empty());
        let file = File::from(opened.or_else(|_| openat(folder, name, flags, Mode::empty()))?);
        let mut entry = stat::entry(&file, b"", false)?;
        if entry.metadata.kind() != Metadata::FILE {
            return Err(Errno::NOENT.into());
        }
        if stat::is_recent(entry.stamp, stat::now()) {
            stat::wait_until_after(entry.stamp.changed);
        }
        entry.name = name.to_vec().into();
        entry.is_unsure = stat::is_recent(entry.stamp, stat::now()) || self.mapped.contains(&entry.stamp.inode);
        let Entry { metadata, stamp, .. } = entry;
        send(Reply::File(entry, stat::attributes(file.as_fd())))?;
        send_chunks(&file, metadata.size, known, send)?;
        let after = stat::entry(&file, b"", false)?;
        send(Reply::End { has_changed: after.stamp != stamp || after.metadata != metadata })
    }

    /// Sets a folder's mode to what it is, and looks at the folder above. A root that cannot be written never changes.
    pub fn changes_show_above(&mut self, area: &[u8]) -> bool {
        for upper in self.subfolders(area) {
            let Some(lower) = self.subfolders(&upper).into_iter().next() else { continue };
            let mut probe = || {
                let before = stat::entry(self.folders.open(&upper)?, b"", true)?.stamp;
                let folder = self.folders.open(&lower)?;
                fchmod(folder, Mode::from_raw_mode(stat::entry(folder, b"", true)?.metadata.mode))?;
                Ok(stat::entry(self.folders.open(&upper)?, b"", true)?.stamp != before)
            };
            match probe() {
                Ok(true) | Err(Errno::ROFS) => {
                    stat::wait_until_after(stat::now());
                    return true;
                }
                // The engine may have copied this one up already.
                Ok(false) | Err(_) => {}
            }
        }
        false
    }

    /// Last name first: `/var/tmp` is small, and is looked at in every scan afterwards.
    fn subfolders(&mut self, path: &[u8]) -> Vec<TreePath> {
        let mut found = Vec::new();
        _ = self.folders.for_each_name(path, |_, name, may_be_folder| {
            found.extend(may_be_folder.then(|| join(path, name)));
            Ok(())
        });
        found.retain(|folder| !self.folders.holds_mount(folder));
        found.sort_by(|one, other| other.cmp(one));
        found
    }
}

fn send_chunks(file: &File, size: u64, known: &[(u32, Hash)], send: Send<'_>) -> io::Result<()> {
    let chunk_bytes = CHUNK_BYTES as u64;
    let mut offset = 0;
    let mut buffer = Vec::new();
    while offset < size {
        if size > chunk_bytes {
            match seek(file, SeekFrom::Data(offset)) {
                Ok(data) if data < size => offset = data - data % chunk_bytes,
                Ok(_) | Err(Errno::NXIO) => break,
                Err(_) => {}
            }
        }
        let index = u32::try_from(offset / chunk_bytes).map_err(|_| Errno::FBIG)?;
        buffer.resize(chunk_bytes.min(size - offset) as usize, 0);
        match file.read_exact_at(&mut buffer, offset) {
            // It has shrunk, which its stamp shows.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        let earlier = known.binary_search_by_key(&index, |(index, _)| *index).ok().map(|at| known[at].1);
        if is_zeros(&buffer) {
            if index % SILENT_CHUNKS == 0 {
                send(Reply::Working)?;
            }
        } else if earlier.is_some_and(|hash| blake3::hash(&buffer) == hash) {
            send(Reply::Known(index))?;
        } else {
            send(Reply::Chunk(index, std::mem::take(&mut buffer).into()))?;
        }
        offset += chunk_bytes;
    }
    Ok(())
}

pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| *page == [0; 4096][..page.len()])
}
