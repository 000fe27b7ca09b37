//! Files with holes in a pax archive, as GNU tar and macOS's tar write them. The `tar` crate reads only the older form.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use tar::Entry;

const BLOCK_BYTES: usize = 512;
/// Of the list of a file's pieces, which is held in memory: room for about 200,000.
const MAP_BYTES: usize = 4 << 20;

pub struct SparseFile {
    pub name: PathBuf,
    size: u64,
}

fn malformed() -> io::Error {
    io::Error::other("a file with holes is not in the sparse format 1.0")
}

fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

impl SparseFile {
    /// `None` for any other entry.
    pub fn of(entry: &mut Entry<'_, impl Read>) -> io::Result<Option<Self>> {
        let mut fields = Vec::new();
        for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
            fields.extend(field.key_bytes().strip_prefix(b"GNU.sparse.").map(|key| (key, field.value_bytes())));
        }
        if fields.is_empty() {
            return Ok(None);
        }
        let field = |name: &[u8]| fields.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
        let (Some(b"1"), Some(name), Some(size)) = (field(b"major"), field(b"name"), field(b"realsize")) else {
            return Err(malformed());
        };
        Ok(Some(Self { name: OsStr::from_bytes(name).into(), size: number(size)? }))
    }

    pub fn write(&self, data: &mut impl Read, mut file: &File) -> io::Result<()> {
        for [offset, length] in read_map(data)?.as_chunks().0 {
            file.seek(SeekFrom::Start(*offset))?;
            if io::copy(&mut data.take(*length), &mut file)? < *length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        file.set_len(self.size)
    }
}

/// The data starts with whole blocks of numbers, one on a line: how many pieces there are, then each one's offset and length.
fn read_map(data: &mut impl Read) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    let mut line = Vec::new();
    for _ in 0..MAP_BYTES / BLOCK_BYTES {
        let mut block = [0; BLOCK_BYTES];
        data.read_exact(&mut block)?;
        for byte in block {
            if byte != b'\n' {
                line.push(byte);
                continue;
            }
            numbers.push(number(&std::mem::take(&mut line))?);
            if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                return Ok(numbers.split_off(1));
            }
        }
    }
    Err(io::Error::other(format!("a file's list of holes is longer than {MAP_BYTES} bytes")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_sparse_maps() {
        lifeboat_fuzz::text(&["2\n0\n512\n4096\n1\n"], |map| {
            let numbers = read_map(&mut map.as_bytes().chain(&[0; BLOCK_BYTES][..]));
            assert!(numbers.unwrap_or_default().len() <= map.len());
        });
    }
}
