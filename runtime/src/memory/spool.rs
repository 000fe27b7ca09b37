//! Bytes that wait on disk once there are many.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// What is in memory is written out once there is this much.
const BUFFER_BYTES: usize = 256 * 1024;

/// Its file has no name, so nothing is left of it however the server ends.
pub struct Spool {
    directory: PathBuf,
    file: Option<File>,
    bytes_in_file: usize,
    rest: Vec<u8>,
}

impl Spool {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), file: None, bytes_in_file: 0, rest: Vec::new() }
    }

    pub fn size(&self) -> usize {
        self.bytes_in_file + self.rest.len()
    }

    /// After an error the bytes are kept all the same, in memory.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.rest.extend_from_slice(bytes);
        if self.rest.len() < BUFFER_BYTES {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.directory)?),
        };
        file.write_all_at(&self.rest, self.bytes_in_file as u64)?;
        self.bytes_in_file += self.rest.len();
        self.rest.clear();
        Ok(())
    }

    /// It may block.
    pub fn into_bytes(self) -> io::Result<Vec<u8>> {
        let Some(file) = &self.file else { return Ok(self.rest) };
        let mut bytes = vec![0; self.size()];
        let (start, end) = bytes.split_at_mut(self.bytes_in_file);
        file.read_exact_at(start, 0)?;
        end.copy_from_slice(&self.rest);
        Ok(bytes)
    }
}
