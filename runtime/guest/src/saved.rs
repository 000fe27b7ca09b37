//! What a scope's shells and interpreter leave on the state volume for their successors.

use std::{
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{Code, Error, Scope};

pub fn scope_name(scope: Scope) -> String {
    scope.map_or_else(|| "runtime".into(), |id| id.to_string())
}

pub fn scope_dir(state_dir: &Path, scope: Scope) -> PathBuf {
    state_dir.join("shells").join(scope_name(scope))
}

/// Each scope that has saved anything, with its folder.
pub fn scopes(state_dir: &Path) -> impl Iterator<Item = (Scope, PathBuf)> + use<> {
    let entries = fs::read_dir(state_dir.join("shells")).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_str().and_then(|name| name.parse().ok()), entry.path()))
}

pub fn forget_scope(state_dir: &Path, scope: Scope) {
    _ = fs::remove_dir_all(scope_dir(state_dir, scope));
}

/// A kill leaves the old contents or the new.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let temporary = path.with_extension(std::process::id().to_string());
    fs::write(&temporary, contents).inspect_err(|_| _ = fs::remove_file(&temporary))?;
    fs::rename(temporary, path)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LastFolder {
    /// Nothing has run yet.
    None,
    Known(String),
    /// It could not be saved.
    Unknown,
}

impl LastFolder {
    /// For the first command of a new shell or interpreter, `who`, which has started in `now` instead.
    pub fn lost(&self, who: &str, now: &str) -> Error {
        let problem = match self {
            Self::None => "could not enter the working directory".into(),
            Self::Known(folder) => format!("could not return to {folder}"),
            Self::Unknown => "does not know which folder the last one was in".into(),
        };
        Code::FolderLost.because(format!(
            "this was not run: the {who} is a new one, and {problem}. It is now in {now}; change to the right folder \
             before running this again"
        ))
    }
}

/// The folder that a shell or an interpreter is in. It is saved before a command is answered, so the next command finds
/// it whenever the guest is killed.
pub struct SavedFolder {
    file: PathBuf,
    pub last: LastFolder,
}

impl SavedFolder {
    pub fn open(file: PathBuf) -> Self {
        let last = match fs::read_to_string(&file) {
            Ok(folder) if folder.starts_with('/') => LastFolder::Known(folder),
            Err(error) if error.kind() == ErrorKind::NotFound => LastFolder::None,
            Ok(_) | Err(_) => LastFolder::Unknown,
        };
        Self { file, last }
    }

    /// A shell reports whatever its `PWD` is set to, so what is no path is passed over.
    pub fn set(&mut self, folder: &str) {
        if !folder.starts_with('/') || matches!(&self.last, LastFolder::Known(last) if last == folder) {
            return;
        }
        if write(&self.file, folder.as_bytes()).is_err() {
            // Emptying a file takes no room.
            _ = fs::write(&self.file, "");
        }
        self.last = LastFolder::Known(folder.to_owned());
    }

    /// Takes the server's word where there is no record.
    pub fn recall(&mut self, last_seen: Option<&str>) {
        if let (LastFolder::None | LastFolder::Unknown, Some(folder)) = (&self.last, last_seen) {
            self.set(folder);
        }
    }

    pub fn forget(&mut self) {
        self.last = LastFolder::None;
        _ = fs::remove_file(&self.file);
    }
}
