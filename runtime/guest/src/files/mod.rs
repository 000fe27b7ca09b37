//! The file actions and transfers. They block, so they run in a child that has already become the action's user.
//!
//! A change happens whole or not at all, touches no byte that it was not asked to, and is on disk before it is answered.
//! Only regular files are opened, so a FIFO or a device never hangs an action.

mod access;
mod change;
mod copy;
mod durable;
mod grep;
mod names;
mod read;
mod replace;
mod results;
mod search;
#[cfg(test)]
mod tests;
mod text;
mod transfer;
mod undo;
mod unmask;
mod walk;
mod watch;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use lifeboat_protocol::{Action, ActionId, Code, Observation, Result, Status};

pub use self::{
    access::{Folders, io_error},
    copy::{copy_contents, copy_tree},
    transfer::transfer,
};
use self::{change::Editor, undo::History};
use crate::output::{LongText, Masker, Spool};

/// What a file action needs besides its own fields.
pub struct Surroundings {
    pub folders: Folders,
    /// Where earlier versions are kept. If the user cannot write there, changes still work but cannot be undone.
    pub undo_dir: PathBuf,
    pub masker: Masker,
    /// The `content` of a long `write`.
    pub payload: Option<File>,
    /// For a long `read`.
    pub spool: Option<Spool>,
}

/// The outcome, with what it shows of files masked, and the long form of its output if it has one.
pub fn perform(id: ActionId, action: &Action, surroundings: Surroundings) -> (Observation, Option<LongText>) {
    let Surroundings { folders, undo_dir, masker, payload, mut spool } = surroundings;
    let at = |path: Option<&str>, act: &mut dyn FnMut(&Path) -> Result<Observation>| {
        let path = folders.resolve(path.unwrap_or_default());
        let mut outcome = act(&path).unwrap_or_else(|error| Observation::failed(id, error));
        if let Some(error) = &outcome.error {
            outcome.status = Status::Failed;
            outcome.output = masker.mask(&error.message).into_owned();
        }
        Observation { action_id: id, attempts: 1, path: Some(path.to_string_lossy().into_owned()), ..outcome }
    };
    let history = || History::lock(&undo_dir, &masker);
    let editor = || Editor { history: history(), masker: &masker };
    let mut long_output = None;
    let observation = match action {
        Action::Read(read) => at(Some(&read.path), &mut |path| {
            let (observation, long) = read::read(path, read, &masker, spool.take())?;
            long_output = long;
            Ok(observation)
        }),
        Action::Write(write) => at(Some(&write.path), &mut |path| editor().write(path, write, payload.as_ref())),
        Action::Edit(edit) => at(Some(&edit.path), &mut |path| editor().edit(path, edit)),
        Action::Insert(insert) => at(Some(&insert.path), &mut |path| editor().insert(path, insert)),
        Action::Undo(undo) => at(Some(&undo.path), &mut |path| editor().undo(path)),
        Action::Stat(stat) => at(Some(&stat.path), &mut names::stat),
        Action::Mkdir(mkdir) => at(Some(&mkdir.path), &mut names::mkdir),
        Action::Move(request) => {
            let to = folders.resolve(&request.to);
            at(Some(&request.path), &mut |path| names::move_to(path, &to, request, history()))
        }
        Action::Remove(remove) => at(Some(&remove.path), &mut |path| names::remove(path, remove, history())),
        Action::List(list) => at(list.path.as_deref(), &mut |path| search::list(path, list)),
        Action::Glob(glob) => at(glob.path.as_deref(), &mut |path| search::glob(path, glob, &folders.home)),
        Action::Grep(grep) => at(grep.path.as_deref(), &mut |path| grep::grep(path, grep, &masker)),
        other => Observation::failed(id, Code::Internal.because(format!("`{}` is not a file action", other.kind()))),
    };
    (observation, long_output)
}
