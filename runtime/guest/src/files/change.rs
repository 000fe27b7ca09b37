//! `write`, `edit`, `insert` and `undo`: each reads the file, remembers it, replaces it and shows the difference.

use std::{
    fs,
    io::{self, Read, Write as _},
    path::Path,
    time::Duration,
};

use lifeboat_protocol::{
    Code, Observation, Result,
    action::{Edit, Insert, Write},
    limits::DEFAULT_OUTPUT_BYTES,
};
use similar::TextDiff;

use super::{
    At, open_regular,
    replace::{Replacement, follow_links},
    text::{TEXT_BYTES, Text, too_large},
    undo::History,
};
use crate::output::head_and_tail;

/// Past this a diff is still right, but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);
/// Comparing lines takes many times their size in memory, so larger changes get no diff.
const DIFF_BYTES: usize = 2 * 1024 * 1024;
const CONTEXT_LINES: usize = 3;

pub fn write(path: &Path, write: &Write, mut history: History) -> Result<Observation> {
    if write.create_only && path.symlink_metadata().is_ok() {
        return Err(Code::AlreadyExists.because(format!("{} already exists", path.display())));
    }
    let after = write.content.as_bytes();
    let size = after.len();
    match load(path) {
        Ok(before) => commit(path, Some(&before), after, None, &mut history, &format!("Wrote {size} bytes to")),
        Err(error) if error.code == Code::FileNotFound => {
            let created = commit(path, None, after, write.new_mode.map(|mode| mode & 0o777), &mut history, "Created")?;
            Ok(Observation { output: format!("Created {} with {size} bytes\n", path.display()), ..created })
        }
        Err(error) if matches!(error.code, Code::FileTooLarge | Code::PermissionDenied) => {
            save(path, after, None).at(path)?;
            history.forget(path);
            let notes = vec!["The old contents were too large or unreadable, so this cannot be undone.".into()];
            Ok(Observation {
                output: format!("Wrote {size} bytes to {}\n", path.display()),
                notes,
                ..Default::default()
            })
        }
        Err(error) => Err(error),
    }
}

pub fn edit(path: &Path, edit: &Edit, history: History) -> Result<Observation> {
    change_text(path, history, |text| text.edit(edit))
}

pub fn insert(path: &Path, insert: &Insert, history: History) -> Result<Observation> {
    change_text(path, history, |text| text.insert(insert.line, &insert.text))
}

pub fn undo(path: &Path, mut history: History) -> Result<Observation> {
    let Some(earlier) = history.latest(path).at(path)? else {
        return Err(Code::NothingToUndo.because(format!("no earlier version of {} is kept", path.display())));
    };
    let current = load(path).unwrap_or_default();
    let (verb, restored) = match &earlier {
        Some(bytes) => ("Restored", save(path, bytes, None)),
        None if !path.exists() => ("Removed", Ok(())),
        None => ("Removed", follow_links(path).and_then(fs::remove_file)),
    };
    restored.at(path)?;
    history.drop_latest(path);
    Ok(report(verb, path, &current, &earlier.unwrap_or_default()))
}

fn change_text(
    path: &Path,
    mut history: History,
    change: impl FnOnce(&Text) -> Result<Vec<u8>>,
) -> Result<Observation> {
    let before = load(path)?;
    let after = change(&Text::decode(path, &before)?)?;
    commit(path, Some(&before), &after, None, &mut history, "Edited")
}

fn load(path: &Path) -> Result<Vec<u8>> {
    let file = open_regular(path).at(path)?;
    if file.metadata().at(path)?.len() > TEXT_BYTES as u64 {
        return Err(too_large(path));
    }
    let mut bytes = Vec::new();
    file.take(TEXT_BYTES as u64 + 1).read_to_end(&mut bytes).at(path)?;
    if bytes.len() > TEXT_BYTES { Err(too_large(path)) } else { Ok(bytes) }
}

fn save(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    let mut replacement = Replacement::begin(path, mode)?;
    replacement.file.write_all(bytes)?;
    replacement.commit()
}

fn commit(
    path: &Path,
    before: Option<&[u8]>,
    after: &[u8],
    mode: Option<u32>,
    history: &mut History,
    verb: &str,
) -> Result<Observation> {
    // Made first, so that running out of memory for the diff cannot leave a change unreported.
    let mut observation = report(verb, path, before.unwrap_or_default(), after);
    save(path, after, mode).at(path)?;
    if let Err(error) = history.remember(path, before) {
        history.forget(path);
        observation.notes.push(format!("The old contents could not be kept, so this cannot be undone: {error}"));
    }
    Ok(observation)
}

fn report(verb: &str, path: &Path, before: &[u8], after: &[u8]) -> Observation {
    let diff = diff(path, before, after).map(|diff| head_and_tail(diff, DEFAULT_OUTPUT_BYTES));
    Observation {
        output: format!("{verb} {}\n{}", path.display(), diff.as_ref().map_or("", |diff| &diff.text)),
        truncated: diff.as_ref().is_some_and(|diff| diff.truncated),
        diff: diff.map(|diff| diff.text),
        ..Observation::default()
    }
}

fn diff(path: &Path, before: &[u8], after: &[u8]) -> Option<String> {
    if before.len().max(after.len()) > DIFF_BYTES {
        return None;
    }
    let (before, after) = (Text::decode(path, before).ok()?, Text::decode(path, after).ok()?);
    let (before, after, name) = (before.readable(), after.readable(), path.to_string_lossy());
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*before, &*after);
    Some(lines.unified_diff().context_radius(CONTEXT_LINES).header(&name, &name).to_string())
}
