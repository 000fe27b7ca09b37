//! Takes a value that has just become a secret out of what was written before: logs, and versions kept for `undo`.
//!
//! A child does it, since there may be hundreds of megabytes. In a log the value is overwritten where it stands, so that
//! offsets stay valid.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use lifeboat_protocol::ConversationId;
use rustix::process::Pid;

use crate::{
    context::Context,
    output::Masker,
    poll::Wants,
    process,
    task::{Event, Task},
    users::User,
};

const CHUNK_BYTES: usize = 1024 * 1024;

#[derive(Default)]
pub struct Scrubber {
    child: Option<Pid>,
    /// The count of changes to the secrets that the latest child knew.
    changes_seen: u64,
}

impl Task for Scrubber {
    fn wants<'a>(&'a self, _: &mut Wants<'a>, _: &Context) {}

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        self.child.take_if(|child| matches!(event, Event::Exited(pid, _) if pid == *child));
        if self.child.is_some() || self.changes_seen == cx.sandbox.secrets_added {
            return;
        }
        let logs = log_files(&cx.state_dir);
        let versions = undo_files(&cx.state_dir);
        if !logs.is_empty() || !versions.is_empty() {
            // As for a conversation that has no secrets: a plain word of one must stay in the logs of the others.
            let masker = cx.sandbox.masker.for_scope(Some(ConversationId::default()));
            let scrub = |_| {
                logs.iter().for_each(|log| drop(overwrite_secrets(log, &masker)));
                versions.iter().for_each(|version| drop(empty_if_secret(version, &masker)));
                Ok(())
            };
            // With no room for a process, the end of any other brings the next try.
            let Ok(child) = process::fork_as(&User::own(), &[], scrub) else { return };
            self.child = Some(child);
        }
        self.changes_seen = cx.sandbox.secrets_added;
    }

    fn is_done(&self) -> bool {
        false
    }
}

fn entries(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn log_files(state_dir: &Path) -> Vec<PathBuf> {
    // A job's log is in files that are named after offsets.
    let of_jobs = entries(state_dir.join("jobs")).flat_map(entries).filter(|path| path.extension().is_none());
    entries(state_dir.join("logs")).chain(of_jobs).collect()
}

fn undo_files(state_dir: &Path) -> Vec<PathBuf> {
    let is_undo = |dir: &PathBuf| dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"undo-"));
    entries(state_dir.to_owned()).filter(is_undo).flat_map(entries).collect()
}

/// Users own their undo folders, so a name there may lead anywhere.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    let status = rustix::fs::fstat(&file)?;
    if file.metadata()?.is_file() && status.st_nlink == 1 { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// Calls `found` with the offset and the length of each secret.
fn search(file: &File, masker: &Masker, mut found: impl FnMut(u64, usize) -> io::Result<()>) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES + masker.longest_form()];
    for start in (0..file.metadata()?.len()).step_by(CHUNK_BYTES) {
        let length = file.read_at(&mut chunk, start)?;
        masker.find_all(&chunk[..length]).into_iter().try_for_each(|at| found(start + at.start as u64, at.len()))?;
    }
    Ok(())
}

fn overwrite_secrets(path: &Path, masker: &Masker) -> io::Result<()> {
    let file = open(path)?;
    search(&file, masker, |offset, length| file.write_all_at(&vec![b'*'; length], offset))
}

/// An `undo` finds the version incomplete, and goes no further back. Were it removed, the `undo` would skip a step.
fn empty_if_secret(path: &Path, masker: &Masker) -> io::Result<()> {
    let file = open(path)?;
    search(&file, masker, |_, _| file.set_len(0))
}
