//! The guest program that engines put into sandboxes.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path};

use bytes::Bytes;
use lifeboat_protocol::{Code, Result};

use super::short_hash;

static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// Saves the embedded guest as a program that any user can run.
pub fn write_guest(path: &Path) -> io::Result<()> {
    fs::write(path, EMBEDDED)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

pub struct Guest {
    pub bytes: Bytes,
    hash: std::sync::OnceLock<String>,
}

impl Guest {
    pub fn load(prebuilt: Option<&Path>) -> Result<Self> {
        let bytes = match prebuilt {
            None => Bytes::from_static(EMBEDDED),
            Some(path) => {
                let refuse =
                    |why: String| Code::InvalidRequest.because(format!("guest binary {}: {why}", path.display()));
                let bytes = fs::read(path).map_err(|fault| refuse(fault.to_string()))?;
                if !bytes.starts_with(b"\x7fELF") {
                    return Err(refuse("not a Linux program".into()));
                }
                bytes.into()
            }
        };
        Ok(Self { bytes, hash: Default::default() })
    }

    /// Worked out at first use, so that it does not delay the server's start.
    pub fn hash(&self) -> &str {
        self.hash.get_or_init(|| short_hash(&self.bytes))
    }

    /// The ELF header's machine, by Docker's name for it.
    pub fn architecture(&self) -> Option<&'static str> {
        match self.bytes.get(18..20)? {
            [62, 0] => Some("amd64"),
            [183, 0] => Some("arm64"),
            _ => None,
        }
    }
}
