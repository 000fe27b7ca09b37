//! The file actions and transfers. They block, so they run in a child that has already become the action's user.
//!
//! A change happens whole or not at all, and touches no byte that it was not asked to. Only regular files are opened,
//! so a FIFO or a device never hangs an action.

mod change;
mod read;
mod replace;
mod search;
#[cfg(test)]
mod tests;
mod text;
mod transfer;
mod undo;

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{Action, ActionId, Code, Error, Observation, Result, Status};

pub use self::transfer::transfer;
use self::undo::History;
use crate::output::Masker;

#[derive(Debug, Clone)]
pub struct Context {
    pub working_dir: PathBuf,
    /// Where earlier versions are kept. If the user cannot write there, changes still work but cannot be undone.
    pub undo_dir: PathBuf,
}

impl Context {
    fn resolve(&self, path: Option<&str>) -> PathBuf {
        let path = path.unwrap_or_default();
        let mut resolved: PathBuf = self.working_dir.join(path).components().collect();
        // `name/` must not come to mean a file.
        if path.ends_with('/') {
            resolved.push("");
        }
        resolved
    }
}

/// `masker` hides secrets before text is cut short, which could leave half of one. The caller masks the rest.
pub fn perform(id: ActionId, action: &Action, context: &Context, masker: &Masker) -> Observation {
    let at = |path: Option<&str>, act: &dyn Fn(&Path) -> Result<Observation>| {
        let path = context.resolve(path);
        let outcome = match act(&path) {
            Ok(done) => Observation { action_id: id, status: Status::Completed, attempts: 1, ..done },
            Err(error) => Observation { output: error.detail.clone(), ..Observation::failed(id, error) },
        };
        Observation { path: Some(path.to_string_lossy().into_owned()), ..outcome }
    };
    let history = || History::lock(&context.undo_dir, masker);
    match action {
        Action::Read(read) => at(Some(&read.path), &|path| read::read(path, read, masker)),
        Action::Write(write) => at(Some(&write.path), &|path| change::write(path, write, history())),
        Action::Edit(edit) => at(Some(&edit.path), &|path| change::edit(path, edit, history())),
        Action::Insert(insert) => at(Some(&insert.path), &|path| change::insert(path, insert, history())),
        Action::Undo(undo) => at(Some(&undo.path), &|path| change::undo(path, history())),
        Action::List(list) => at(list.path.as_deref(), &|path| search::list(path, list)),
        Action::Glob(glob) => at(glob.path.as_deref(), &|path| search::glob(path, glob)),
        Action::Grep(grep) => at(grep.path.as_deref(), &|path| search::grep(path, grep, masker)),
        other => Observation::failed(id, Code::Internal.because(format!("`{}` is not a file action", other.kind()))),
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
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::DiskFull,
        io::ErrorKind::FileTooLarge => Code::FileTooLarge,
        _ => Code::IoError,
    };
    // An archive's error keeps the system's own words in its source.
    let source = std::error::Error::source(&error).map(|source| format!(": {source}")).unwrap_or_default();
    code.because(format!("{}: {error}{source}", path.as_ref().display()))
}

trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| io_error(error, path))
    }
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(io::Error::from_raw_os_error(libc::EISDIR)),
        _ => Err(io::Error::other("not a regular file, but a pipe, a socket or a device")),
    }
}

fn open_regular(path: &Path) -> io::Result<File> {
    // Looked at first, since merely opening a FIFO or a device has effects.
    require_regular(&fs::metadata(path)?)?;
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => io::Error::from_raw_os_error(libc::ENOTDIR),
        _ => error,
    })
}
