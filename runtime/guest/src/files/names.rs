//! `stat`, `mkdir`, `move` and `remove`: the actions on names rather than contents.

use std::{
    fs::{self, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{
    Code, Observation, Result,
    action::{Move, Remove},
    observation::{EntryKind, FileFacts},
};

use super::{
    access::{At, make_folder, require_writable, temporary_name},
    copy::copy_tree,
    durable,
    undo::History,
};
use crate::users::Names;

pub fn facts(path: &Path, names: &Names) -> Result<FileFacts> {
    let own = path.symlink_metadata().at(path)?;
    let metadata = path.metadata().unwrap_or(own);
    Ok(FileFacts {
        kind: EntryKind::of_mode(metadata.mode()),
        size: if metadata.is_file() { metadata.len() } else { 0 },
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        owner: names.users.get(&metadata.uid()).cloned(),
        group: names.groups.get(&metadata.gid()).cloned(),
        modified: metadata.mtime(),
        link_target: path.read_link().ok().map(|target| target.to_string_lossy().into_owned()),
    })
}

pub fn stat(path: &Path) -> Result<Observation> {
    let facts = facts(path, &Names::read())?;
    let output = format!("{} is {facts}\n", path.display());
    Ok(Observation { output, stat: Some(facts), ..Observation::default() })
}

pub fn mkdir(path: &Path) -> Result<Observation> {
    if !path.is_dir() && without_slash(path).symlink_metadata().is_ok() {
        return Err(Code::AlreadyExists.because(format!("{} exists, and is not a folder", path.display())));
    }
    make_folder(path).at(path)?;
    Ok(Observation { output: format!("The folder {} is there\n", path.display()), ..Observation::default() })
}

pub fn move_to(path: &Path, to: &Path, request: &Move, mut history: History) -> Result<Observation> {
    let path = &without_slash(path);
    let metadata = detachable(path)?;
    if !metadata.is_dir() && request.to.ends_with('/') {
        return Err(
            Code::IsADirectory.because(format!("`to` is the file's new path, and {} is a folder's", to.display()))
        );
    }
    let to = &without_slash(to);
    if !request.overwrite && to.symlink_metadata().is_ok() {
        return Err(Code::AlreadyExists.because(format!("{} already exists", to.display())));
    }
    if to.starts_with(path) && to != path && !request.to.contains("..") {
        return Err(Code::InvalidArgument.because(format!("{} cannot be moved into itself", path.display())));
    }
    let folder = to.parent().unwrap_or(to);
    make_folder(folder).at(folder)?;
    match fs::rename(path, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => copy_and_remove(path, to, &metadata)?,
        renamed => renamed.and_then(|()| durable::sync_name(to)).at(to)?,
    }
    durable::sync_name(path).at(path)?;
    history.forget_name(path);
    history.forget_name(to);
    Ok(Observation { output: format!("Moved {} to {}\n", path.display(), to.display()), ..Observation::default() })
}

pub fn remove(path: &Path, request: &Remove, mut history: History) -> Result<Observation> {
    let path = &without_slash(path);
    let metadata = detachable(path)?;
    let removed =
        if metadata.is_dir() && !request.recursive { fs::remove_dir(path) } else { remove_all(path, &metadata) };
    removed.and_then(|()| durable::sync_name(path)).at(path)?;
    history.forget_name(path);
    Ok(Observation { output: format!("Removed {}\n", path.display()), ..Observation::default() })
}

/// With a slash after it, a link would stand for the folder that it leads to.
fn without_slash(path: &Path) -> PathBuf {
    path.components().collect()
}

/// Fails for what cannot leave its folder. Otherwise it would be emptied first, and only then refused.
fn detachable(path: &Path) -> Result<Metadata> {
    let metadata = path.symlink_metadata().at(path)?;
    let Some(folder) = path.parent().filter(|_| path.file_name().is_some()) else {
        return Err(Code::InvalidArgument.because(format!("{} does not end in a name", path.display())));
    };
    if metadata.is_dir() && metadata.dev() != folder.metadata().at(folder)?.dev() {
        return Err(
            Code::InvalidArgument.because(format!("{} is a mount point, which stays where it is", path.display()))
        );
    }
    require_writable(folder).at(folder)?;
    Ok(metadata)
}

/// The original goes only once the whole copy is on disk under its name.
fn copy_and_remove(path: &Path, to: &Path, metadata: &Metadata) -> Result<()> {
    let draft = temporary_name(to.parent().unwrap_or(to));
    let copied = copy_tree(path, &draft).and_then(|()| fs::rename(&draft, to));
    copied.inspect_err(|_| _ = remove_all(&draft, metadata)).and_then(|()| durable::sync_name(to)).at(to)?;
    remove_all(path, metadata).at(path).map_err(|error| {
        error
            .code
            .because(format!("all of it is now in {}, but the original could not be removed: {error}", to.display()))
    })
}

fn remove_all(path: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
