use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use tar::{Builder, EntryType, Header};

pub struct Packer<W: Write> {
    archive: Builder<W>,
    /// By device and inode: the first name of each file that has several.
    first_names: HashMap<(u64, u64), PathBuf>,
}

impl<W: Write> Packer<W> {
    pub fn new(output: W) -> Self {
        let mut archive = Builder::new(output);
        archive.follow_symlinks(false);
        Self { archive, first_names: HashMap::new() }
    }

    /// Adds one entry, and nothing that is below it. `metadata` is a link's own.
    pub fn add(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        if metadata.is_dir() || metadata.is_symlink() {
            self.archive.append_path_with_name(path, name)
        } else if metadata.is_file() {
            self.add_file(path, name, metadata)
        } else {
            Ok(())
        }
    }

    fn add_file(&mut self, path: &Path, name: &Path, metadata: &Metadata) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_metadata(metadata);
        if metadata.nlink() > 1 {
            let first = self.first_names.entry((metadata.dev(), metadata.ino())).or_insert_with(|| name.to_owned());
            if first != name {
                header.set_entry_type(EntryType::Link);
                header.set_size(0);
                return self.archive.append_link(&mut header, name, first);
            }
        }
        // It may have become a FIFO since it was looked at.
        let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        if metadata.blocks() * 512 >= metadata.len() {
            // Exactly the header's length, even of a file that is being written: otherwise all that follows is garbage.
            return self.archive.append_data(&mut header, name, file.chain(io::repeat(0)).take(metadata.len()));
        }
        self.archive.append_file(name, &mut file)?;
        if file.metadata()?.len() < metadata.len() {
            Err(io::Error::other("it shrank while it was read"))
        } else {
            Ok(())
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.archive.into_inner()?.flush()
    }
}
