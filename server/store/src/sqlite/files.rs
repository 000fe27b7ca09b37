//! The store's files in the data directory.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

use lifeboat_protocol::{Code, Result};

use crate::error::failed;

pub fn database_file(directory: &Path) -> PathBuf {
    directory.join("lifeboat.db")
}

pub fn log_file(directory: &Path) -> PathBuf {
    directory.join("lifeboat.db-wal")
}

/// It holds nothing but disk space.
pub fn reserve_file(directory: &Path) -> PathBuf {
    directory.join("reserve")
}

pub fn existing_file(directory: &Path) -> Result<PathBuf> {
    let missing = || Code::NotFound.because(format!("there is no store in {}; check --data-dir", directory.display()));
    Some(database_file(directory)).filter(|path| path.is_file()).ok_or_else(missing)
}

/// Keeps other servers out of a data directory for as long as the answer is kept, however the process ends.
pub fn lock_directory(directory: &Path) -> Result<File> {
    let shown = directory.display();
    let unusable = |error| failed(format!("cannot use the data directory {shown}: {error}"));
    let file = File::create(directory.join("lock")).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Code::Conflict.because(format!(
            "the data directory {shown} is in use by another Lifeboat server; stop that one, or pass another --data-dir"
        ))),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}
