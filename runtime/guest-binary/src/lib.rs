//! The guest as a static program. It is a crate of its own, so that a change to the guest rebuilds only the binary.

use std::{fs, io, os::unix::fs::PermissionsExt, path::Path};

pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));

/// Saves it as a program that any user can run.
pub fn write(path: &Path) -> io::Result<()> {
    fs::write(path, PROGRAM)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}
