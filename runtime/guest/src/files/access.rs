//! What all file actions share: where a path starts, how a file is opened, and what a failure is called.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use lifeboat_protocol::{Code, Error, Result};
use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::durable;
use crate::users::User;

/// Where a path may start.
pub struct Folders {
    pub working: PathBuf,
    pub home: PathBuf,
}

impl Folders {
    /// As in a shell, `~` and `~user` are home folders, and any other name with a tilde is only a name.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let home = first.strip_prefix('~').and_then(|name| match name {
            "" => Some(self.home.clone()),
            _ => User::find(name).ok().filter(|user| user.name.as_deref() == Some(name)).map(|user| user.home.into()),
        });
        let whole = home.map_or_else(|| self.working.join(path), |home| home.join(rest.trim_start_matches('/')));
        let mut resolved: PathBuf = whole.components().collect();
        // `name/` must not come to mean a file.
        if path.ends_with('/') {
            resolved.push("");
        }
        resolved
    }
}

/// The protocol's error for a system call that failed on `path`.
pub fn io_error(error: io::Error, path: impl AsRef<Path>) -> Error {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::FileNotFound,
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Code::PermissionDenied,
        io::ErrorKind::IsADirectory => Code::IsADirectory,
        io::ErrorKind::NotADirectory => Code::NotADirectory,
        io::ErrorKind::AlreadyExists => Code::AlreadyExists,
        io::ErrorKind::DirectoryNotEmpty => Code::NotEmpty,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::DiskFull,
        io::ErrorKind::FileTooLarge => Code::FileTooLarge,
        _ => Code::IoError,
    };
    // An archive's error keeps the system's own words in its source.
    let source = std::error::Error::source(&error).map(|source| format!(": {source}")).unwrap_or_default();
    code.because(format!("{}: {error}{source}", path.as_ref().display()))
}

pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| io_error(error, path))
    }
}

pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
        _ => Err(io::Error::other("not a regular file, but a pipe, a socket or a device")),
    }
}

/// By the rights that this process has now, which `access` would pass over.
pub fn require_writable(path: &Path) -> io::Result<()> {
    Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
}

pub fn open_regular(path: &Path) -> io::Result<File> {
    // Looked at first, since merely opening a FIFO or a device has effects.
    require_regular(&fs::metadata(path)?)?;
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// With its parents. Those that are new are on disk when this returns.
pub fn make_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    fs::create_dir_all(path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::from_raw_os_error(libc::ENOTDIR),
        _ => error,
    })?;
    missing.into_iter().try_for_each(durable::sync_name)
}

/// A name in `folder` for something that is about to be renamed.
pub fn temporary_name(folder: &Path) -> PathBuf {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    folder.join(format!(".lifeboat-{:x}-{now:x}.tmp", std::process::id()))
}

pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b".lifeboat-") && name.ends_with(b".tmp")
}
