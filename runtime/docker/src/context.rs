//! A build's context, as a hash of its content.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use lifeboat_runtime::engine::BuildOptions;
use sha2::{Digest, Sha256};

use crate::host_image::header;

/// A name and a hash of each are held in memory, to be sorted.
const CONTEXT_ENTRIES: usize = 500_000;
/// Read of a Dockerfile, to find the images that it uses.
const DOCKERFILE_BYTES: u64 = 1 << 20;

pub struct Context {
    pub hash: String,
    pub dockerfile: String,
    pub is_gzipped: bool,
}

impl Context {
    /// What to send before the context. BuildKit takes a body for a bare Dockerfile unless its first kilobyte has a whole
    /// entry, which is not so in a tar that starts with a pax header, as Python's and macOS's do.
    pub fn lead_in(&self) -> io::Result<Vec<u8>> {
        if self.is_gzipped {
            return Ok(Vec::new());
        }
        let mut root = header(tar::EntryType::Directory, 0o755, 0);
        root.set_path(".")?;
        root.set_cksum();
        Ok(root.as_bytes().to_vec())
    }
}

/// Covers each entry's name, kind, mode and content. Times, owners and order do not count: `COPY` sets its own owners.
pub fn digest(context: impl Read, options: &BuildOptions) -> io::Result<Context> {
    let dockerfile = relative(options.dockerfile.as_ref());
    let mut context = BufReader::new(context);
    let is_gzipped = context.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let context: Box<dyn Read> =
        if is_gzipped { Box::new(flate2::bufread::MultiGzDecoder::new(context)) } else { Box::new(context) };
    let mut entries = BTreeMap::new();
    let mut text = None;
    for entry in tar::Archive::new(context).entries()? {
        let mut entry = entry?;
        let path = relative(&entry.path()?);
        let header = entry.header();
        if path.as_os_str().is_empty() || header.entry_type().is_pax_global_extensions() {
            continue;
        }
        let about = format!("{:?} {:o} {:?}\0", header.entry_type(), header.mode()? & 0o7777, entry.link_name()?);
        let mut hash = Sha256::new_with_prefix(about);
        if path == dockerfile {
            let start = text.insert(Vec::new());
            entry.by_ref().take(DOCKERFILE_BYTES).read_to_end(start)?;
            hash.update(start);
        }
        let mut content = BufReader::new(entry);
        while let chunk @ [_, ..] = content.fill_buf()? {
            hash.update(chunk);
            let length = chunk.len();
            content.consume(length);
        }
        entries.insert(Sha256::digest(path.as_os_str().as_encoded_bytes()), hash.finalize());
        if entries.len() > CONTEXT_ENTRIES {
            return Err(io::Error::other(format!("has more than {CONTEXT_ENTRIES} entries")));
        }
    }
    let text = text.ok_or_else(|| io::Error::other(format!("has no file named {}", dockerfile.display())))?;
    let mut hash =
        Sha256::new_with_prefix(serde_json::to_vec(&(dockerfile, &options.args, &options.target, &options.platform))?);
    entries.iter().flat_map(|(path, content)| [path, content]).for_each(|part| hash.update(part));
    Ok(Context {
        hash: hex::encode(&hash.finalize()[..16]),
        dockerfile: String::from_utf8_lossy(&text).into_owned(),
        is_gzipped,
    })
}

/// `./a`, `/a` and `a/` are one entry.
pub fn relative(path: &Path) -> PathBuf {
    path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(files: &[(&str, &str, u32)], mtime: u64, args: &[(&str, &str)]) -> io::Result<String> {
        let mut tar = tar::Builder::new(Vec::new());
        for (name, text, mode) in files {
            let mut header = header(tar::EntryType::Regular, *mode, text.len());
            header.set_mtime(mtime);
            tar.append_data(&mut header, name, text.as_bytes())?;
        }
        let args = args.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Ok(digest(&tar.into_inner()?[..], &BuildOptions { args, ..BuildOptions::default() })?.hash)
    }

    #[test]
    fn only_content_decides_an_images_name() {
        let recipe = ("Dockerfile", "FROM a", 0o644);
        let file = ("run", "x", 0o644);
        let name = hash(&[recipe, file], 1, &[]).unwrap();
        assert_eq!(hash(&[file, ("./Dockerfile", "FROM a", 0o644)], 2, &[]).unwrap(), name);
        for changed in [("run", "y", 0o644), ("run", "x", 0o755), ("ran", "x", 0o644), ("Dockerfile", "FROM b", 0o644)]
        {
            assert_ne!(hash(&[recipe, file, changed], 1, &[]).unwrap(), name, "{changed:?}");
        }
        assert_ne!(hash(&[recipe, file], 1, &[("A", "1")]).unwrap(), name);
        assert_eq!(hash(&[file], 1, &[]).unwrap_err().to_string(), "has no file named Dockerfile");
    }
}
