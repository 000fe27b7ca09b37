//! `write`, `edit`, `insert` and `undo`: each reads the file, remembers it, replaces it and shows the difference.

use std::{
    borrow::Cow,
    fs::{self, File},
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use lifeboat_protocol::{
    Code, Observation, Remark, Result,
    action::{Edit, Insert, Write},
    limits::DEFAULT_OUTPUT_BYTES,
    secret::HIDDEN,
    text::head_and_tail,
};
use memchr::memmem;
use similar::TextDiff;

use super::{
    access::{At, open_regular},
    durable,
    replace::{Replacement, follow_links},
    text::{TEXT_BYTES, Text, too_large},
    undo::History,
    unmask,
};
use crate::output::Masker;

/// Past this a diff is still right, but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);
/// Comparing lines takes many times their size in memory, so larger changes get no diff.
const DIFF_BYTES: usize = 2 * 1024 * 1024;
const CONTEXT_LINES: usize = 3;

pub struct Editor<'a> {
    pub history: History,
    pub masker: &'a Masker,
}

/// What a file is to hold.
#[derive(Clone, Copy)]
enum Contents<'a> {
    Bytes(&'a [u8]),
    /// Too long for a diff, and so never read into memory.
    File(&'a File),
}

impl Editor<'_> {
    /// `payload` has the content, where the action does not.
    pub fn write(mut self, path: &Path, write: &Write, payload: Option<&File>) -> Result<Observation> {
        if write.create_only && path.symlink_metadata().is_ok() {
            return Err(Code::AlreadyExists.because(format!("{} already exists", path.display())));
        }
        let before = match load(path) {
            Err(error) if !matches!(error.code, Code::FileNotFound | Code::FileTooLarge | Code::PermissionDenied) => {
                return Err(error);
            }
            before => before,
        };
        let given = match payload {
            Some(file) => self.load_payload(file).at(path)?.map(Cow::Owned),
            None => Some(Cow::from(&write.content)),
        };
        let old_text =
            before.as_ref().ok().filter(|_| given.is_some()).and_then(|bytes| Text::decode(path, bytes).ok());
        let old_text = old_text.as_ref().map(Text::readable).unwrap_or_default();
        let text = given.as_ref().map(|given| unmask::text(given, &old_text, self.masker)).transpose()?;
        let after = match (&text, payload) {
            (None, Some(file)) => Contents::File(file),
            _ => Contents::Bytes(text.as_deref().unwrap_or_default().as_bytes()),
        };
        let size = after.len().at(path)?;
        let wrote = format!("Wrote {size} bytes to");
        let mut observation = match &before {
            Ok(before) => self.commit(path, Some(before), after, None, &wrote)?,
            Err(error) if error.code == Code::FileNotFound => {
                let created = self.commit(path, None, after, write.new_mode.map(|mode| mode & 0o777), "Created")?;
                Observation { output: format!("Created {} with {size} bytes\n", path.display()), ..created }
            }
            Err(_) => {
                save(path, after, None).at(path)?;
                self.history.forget(path);
                let mut replaced =
                    Observation { output: format!("{wrote} {}\n", path.display()), ..Default::default() };
                replaced.remark(Remark::CannotUndo { reason: "they were too large or unreadable".into() });
                replaced
            }
        };
        if text.as_deref() != given.as_deref() {
            observation.remark(Remark::SecretsKept);
        }
        Ok(observation)
    }

    pub fn edit(mut self, path: &Path, given: &Edit) -> Result<Observation> {
        let before = load(path)?;
        let text = Text::decode(path, &before)?;
        let edit = unmask::edit(given, &text.readable(), self.masker)?;
        let after = match text.edit(&edit) {
            Err(error) if error.code == Code::NotUnique => {
                let mut refused = Observation { error: Some(error.into()), ..Observation::default() };
                refused.remark(Remark::NotUnique { lines: text.lines_with(&edit.old) });
                return Ok(refused);
            }
            after => after?,
        };
        let mut observation = self.commit(path, Some(&before), Contents::Bytes(&after), None, "Edited")?;
        if edit.new != given.new {
            observation.remark(Remark::SecretsKept);
        }
        Ok(observation)
    }

    pub fn insert(mut self, path: &Path, insert: &Insert) -> Result<Observation> {
        let before = load(path)?;
        let text = Text::decode(path, &before)?;
        let lines = unmask::text(&insert.text, &text.readable(), self.masker)?;
        let after = text.insert(insert.line, &lines)?;
        let mut observation = self.commit(path, Some(&before), Contents::Bytes(&after), None, "Edited")?;
        if lines != insert.text {
            observation.remark(Remark::SecretsKept);
        }
        Ok(observation)
    }

    pub fn undo(mut self, path: &Path) -> Result<Observation> {
        let Some(earlier) = self.history.latest(path).at(path)? else {
            return Err(Code::NothingToUndo.because(format!("no earlier version of {} is kept", path.display())));
        };
        let current = load(path).unwrap_or_default();
        let remove = |file: &Path| fs::remove_file(file).and_then(|()| durable::sync_name(file));
        let (verb, restored) = match &earlier {
            Some(bytes) => ("Restored", save(path, Contents::Bytes(bytes), None)),
            None if !path.exists() => ("Removed", Ok(())),
            None => ("Removed", follow_links(path).and_then(|file| remove(&file))),
        };
        restored.at(path)?;
        self.history.drop_latest(path);
        Ok(self.report(verb, path, &current, Contents::Bytes(&earlier.unwrap_or_default())))
    }

    /// `None` if it can go into its file unread: it is too long for a diff, and has no mask to be filled in.
    fn load_payload(&self, mut payload: &File) -> io::Result<Option<String>> {
        let is_short = payload.metadata()?.len() <= DIFF_BYTES as u64;
        if !(is_short || (self.masker.hides_anything() && holds_mask(payload)?)) {
            return Ok(None);
        }
        payload.rewind()?;
        io::read_to_string(payload).map(Some)
    }

    fn commit(
        &mut self,
        path: &Path,
        before: Option<&[u8]>,
        after: Contents<'_>,
        mode: Option<u32>,
        verb: &str,
    ) -> Result<Observation> {
        // Made first, so that running out of memory for the diff cannot leave a change unreported.
        let mut observation = self.report(verb, path, before.unwrap_or_default(), after);
        save(path, after, mode).at(path)?;
        if let Err(error) = self.history.remember(path, before) {
            self.history.forget(path);
            observation.remark(Remark::CannotUndo { reason: error.to_string() });
        }
        Ok(observation)
    }

    fn report(&self, verb: &str, path: &Path, before: &[u8], after: Contents<'_>) -> Observation {
        let name = path.display();
        // Masked before it is cut, which could leave half of a secret. The names above it are for programs.
        let diff = changed_lines(path, before, after).map(|lines| match self.masker.mask(&lines) {
            lines if lines.is_empty() => head_and_tail("", 0),
            lines => head_and_tail(format!("--- {name}\n+++ {name}\n{lines}"), DEFAULT_OUTPUT_BYTES),
        });
        Observation {
            output: format!("{verb} {name}\n{}", diff.as_ref().map_or("", |diff| &diff.text)),
            truncated: diff.as_ref().is_some_and(|diff| diff.truncated),
            diff: diff.map(|diff| diff.text),
            ..Observation::default()
        }
    }
}

impl Contents<'_> {
    fn len(self) -> io::Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.len() as u64),
            Self::File(file) => Ok(file.metadata()?.len()),
        }
    }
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

fn save(path: &Path, contents: Contents<'_>, mode: Option<u32>) -> io::Result<()> {
    let mut replacement = Replacement::begin(path, mode)?;
    match contents {
        Contents::Bytes(mut bytes) => io::copy(&mut bytes, &mut replacement.file)?,
        Contents::File(mut file) => file.rewind().and_then(|()| io::copy(&mut file, &mut replacement.file))?,
    };
    replacement.commit()
}

fn holds_mask(file: &File) -> io::Result<bool> {
    let mut bytes = Vec::new();
    while file.take(DIFF_BYTES as u64).read_to_end(&mut bytes)? > 0 {
        if memmem::find(&bytes, HIDDEN.as_bytes()).is_some() {
            return Ok(true);
        }
        bytes.drain(..bytes.len().saturating_sub(HIDDEN.len()));
    }
    Ok(false)
}

/// The hunks of a unified diff. `None` unless both versions are short texts.
fn changed_lines(path: &Path, before: &[u8], after: Contents<'_>) -> Option<String> {
    let Contents::Bytes(after) = after else { return None };
    if before.len().max(after.len()) > DIFF_BYTES {
        return None;
    }
    let before = Text::decode(path, before).ok()?;
    let after = Text::decode(path, after).ok()?;
    let before = before.readable();
    let after = after.readable();
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*before, &*after);
    Some(lines.unified_diff().context_radius(CONTEXT_LINES).to_string())
}
