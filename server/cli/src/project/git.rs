//! What this machine's own git is asked: it knows the user's rules for ignoring, and has their credentials.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use anyhow::{Context, ensure};
use tokio::process::Command;

use crate::terminal::one_line;

pub fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub async fn output(command: &mut Command) -> anyhow::Result<Output> {
    command.output().await.context("cannot run git, which a project needs on this machine")
}

async fn printed(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let Output { status, stdout, stderr } = output(command).await?;
    ensure!(status.success(), "git: {}", one_line(String::from_utf8_lossy(&stderr).trim()));
    Ok(stdout)
}

/// Those that are tracked, and those that are not ignored, in its submodules too.
pub async fn files_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut listing = git(folder);
    let stand_in = tempfile::tempdir()?;
    let found = output(git(folder).args(["rev-parse", "--git-dir"])).await?;
    // Git reads a `.gitignore` only for a repository.
    if String::from_utf8_lossy(&found.stderr).contains("not a git repository") {
        printed(git(stand_in.path()).args(["init", "--quiet", "--bare"])).await?;
        listing.arg("--git-dir").arg(stand_in.path()).args(["--work-tree", "."]);
    }
    let listed = printed(listing.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"])).await?;
    let mut names = Vec::new();
    for name in listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let name = PathBuf::from(OsStr::from_bytes(name));
        let path = folder.join(&name);
        if !path.is_symlink() && path.join(".git").exists() {
            names.extend(Box::pin(files_in(&path)).await?.into_iter().map(|inner| name.join(inner)));
        }
        names.push(name);
    }
    Ok(names)
}

/// The clone knows its origin only as `shown`.
pub async fn clone(address: &str, shown: &str, into: &Path) -> anyhow::Result<()> {
    let mut cloning = git(into);
    cloning.args(["-c", "core.logAllRefUpdates=false", "clone", "--quiet", "--", address, "."]);
    printed(&mut cloning).await.with_context(|| format!("cannot clone {shown}"))?;
    printed(git(into).args(["remote", "set-url", "origin", shown])).await.map(drop)
}
