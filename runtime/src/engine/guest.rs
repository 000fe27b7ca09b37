//! The guest program that engines put into sandboxes.

use std::{fs, path::Path, sync::OnceLock};

use bytes::Bytes;
use lifeboat_protocol::{Code, Result};

use super::short_hash;

#[derive(Clone)]
pub struct Guest {
    pub bytes: Bytes,
    hash: OnceLock<String>,
}

impl Guest {
    pub fn embedded(program: &'static [u8]) -> Self {
        Self { bytes: Bytes::from_static(program), hash: OnceLock::new() }
    }

    /// `path` must be a static Linux program.
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |why: String| Code::InvalidRequest.because(format!("guest binary {}: {why}", path.display()));
        let bytes = fs::read(path).map_err(|fault| refuse(fault.to_string()))?;
        if !bytes.starts_with(b"\x7fELF") {
            return Err(refuse("not a Linux program".into()));
        }
        Ok(Self { bytes: bytes.into(), hash: OnceLock::new() })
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
