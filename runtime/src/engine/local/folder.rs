//! A local runtime's files.
//!
//! ```text
//! <runtime id>/workspace/   unless the runtime names a working directory
//!              state/       the guest's journal
//!              control/     closed to other users: guest.sock, guest.log and <container>.pid
//! ```

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Command,
};

use lifeboat_protocol::{Code, Error, Result, RuntimeId};

use super::process;
use crate::engine::blocking;

pub const SOCKET: &str = "guest.sock";

#[derive(Clone)]
pub struct Folder {
    pub runtime: RuntimeId,
    pub path: PathBuf,
}

impl Folder {
    pub fn workspace(&self) -> PathBuf {
        self.path.join("workspace")
    }

    pub fn state(&self) -> PathBuf {
        self.path.join("state")
    }

    pub fn control(&self) -> PathBuf {
        self.path.join("control")
    }

    pub fn log(&self) -> PathBuf {
        self.control().join("guest.log")
    }

    pub fn make(&self) -> Result<()> {
        fs::create_dir_all(self.state()).map_err(at(&self.path))?;
        DirBuilder::new().recursive(true).mode(0o700).create(self.control()).map_err(at(&self.path))
    }

    /// The current container's, if there is one.
    pub fn pid_file(&self) -> Option<PathBuf> {
        let mut files = fs::read_dir(self.control()).ok()?.flatten().map(|entry| entry.path());
        files.find(|file| file.extension().is_some_and(|ending| ending == "pid"))
    }

    /// Held while processes are ended or a guest is started, or the one could meet the other. `None` with no folder.
    pub async fn lock(&self) -> Result<Option<File>> {
        let Ok(folder) = File::open(&self.path) else { return Ok(None) };
        let path = self.path.clone();
        blocking(move || folder.lock().map(|()| Some(folder)).map_err(at(&path))).await
    }

    pub fn end_processes(&self) -> Result<()> {
        process::end_all(self.pid_file().and_then(|file| process::guest(&file, self.runtime)), self.runtime)
    }
}

pub fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |fault| Code::EngineRefused.because(format!("{}: {fault}", path.display()))
}

/// `cp -a` keeps owners, modes, times, links and special files.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to).map_err(at(to))?;
    let copied = Command::new("cp").arg("-a").arg(from.join(".")).arg(to).output().map_err(at("cp".as_ref()))?;
    if copied.status.success() {
        return Ok(());
    }
    Err(Code::EngineRefused.because(String::from_utf8_lossy(&copied.stderr).lines().next().unwrap_or("cp failed")))
}

pub fn delete(folder: &Path) -> Result<()> {
    let mut deleted = fs::remove_dir_all(folder);
    if deleted.as_ref().is_err_and(|fault| fault.kind() == io::ErrorKind::PermissionDenied) {
        // Tools such as Go make folders that their own user cannot empty.
        Command::new("chmod").args(["-R", "u+rwX"]).arg(folder).output().map_err(at("chmod".as_ref()))?;
        deleted = fs::remove_dir_all(folder);
    }
    match deleted {
        Err(fault) if fault.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.map_err(at(folder)),
    }
}

/// The subfolders whose names are ids.
pub fn ids<T: std::str::FromStr>(folder: &Path) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
