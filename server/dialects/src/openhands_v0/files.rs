//! The `read`, `write` and `edit` actions.
//!
//! A plain read's content is the file and nothing else, since callers write it back. A recovery notice waits for the
//! next answer that has room for it.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_core::{
    editor::{
        self, Command,
        lines::{self, LineRange},
    },
    files,
    steps::Steps,
};
use lifeboat_protocol::{Code, Error, Result, action::Write};
use serde::Deserialize;
use serde_json::Value;
use similar::TextDiff;
use utoipa::ToSchema;

use super::{
    observation::{Extras, Observed},
    shell,
};

const NEW_FILE_MODE: u32 = 0o664;
/// Callers compare the whole content with this.
const BINARY: &str = "ERROR_BINARY_FILE";
const EDITOR: &str = "oh_aci";

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Reading)]
pub struct Reading {
    path: String,
    /// Counted from 0.
    start: Option<i64>,
    /// The first line that is left out, or -1.
    end: Option<i64>,
    /// `oh_aci` for the editor's view.
    impl_source: Option<String>,
    view_range: Option<Vec<i64>>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Writing)]
pub struct Writing {
    path: String,
    content: String,
    start: Option<i64>,
    end: Option<i64>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v0::Editing)]
pub struct Editing {
    path: String,
    /// `view`, `create`, `str_replace`, `insert` or `undo_edit`.
    #[serde(default)]
    command: Value,
    file_text: Option<String>,
    old_str: Option<String>,
    new_str: Option<String>,
    /// A number, or a model's string of one.
    #[serde(default)]
    insert_line: Value,
}

/// A negative bound is none.
fn line_range(start: Option<i64>, end: Option<i64>) -> LineRange {
    let bound = |line: Option<i64>| usize::try_from(line?).ok();
    LineRange { start: bound(start).unwrap_or(0), end: bound(end) }
}

fn for_the_model(error: Error) -> Result<Observed> {
    match error.code {
        Code::BinaryFile => Ok(Observed::error(BINARY)),
        Code::FileTooLarge => Ok(Observed::error(format!("{error}; use a command"))),
        _ if editor::is_for_the_model(&error) => Ok(Observed::error(error.detail)),
        _ => Err(error),
    }
}

async fn absolute(steps: &Steps, path: &str) -> Result<String> {
    Ok(Path::new(&shell::directory(steps).await?).join(path).to_string_lossy().into_owned())
}

fn media_type(path: &str) -> Option<&'static str> {
    editor::image_type(path).or(match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "bmp" => Some("image/bmp"),
        "pdf" => Some("application/pdf"),
        "mp4" => Some("video/mp4"),
        "webm" => Some("video/webm"),
        "ogg" => Some("video/ogg"),
        _ => None,
    })
}

fn was_read(path: String, content: String, impl_source: &'static str) -> Observed {
    let message = format!("Read {path}.");
    Observed::new(Extras::Read { path, impl_source }, content, message)
}

pub async fn read(steps: &mut Steps, reading: Reading) -> Result<Observed> {
    if reading.impl_source.as_deref() == Some(EDITOR) {
        let request = editor::Request { path: reading.path, view_range: reading.view_range, ..Default::default() };
        let answer = editor::perform(steps, &request).await?;
        if answer.image.is_some() || answer.error == Some(Code::BinaryFile) {
            return Ok(Observed::error(BINARY));
        }
        return Ok(was_read(request.path, editor_content(steps, &answer), EDITOR));
    }
    let path = absolute(steps, &reading.path).await?;
    let content = match media_type(&path) {
        Some(media_type) => {
            let bytes = files::read(&steps.target(), &path, lines::FILE_BYTES).await;
            bytes.map(|bytes| format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes)))
        }
        None => lines::read(steps, &path, line_range(reading.start, reading.end)).await,
    };
    content.map(|content| was_read(path, content, "default")).or_else(for_the_model)
}

pub async fn write(steps: &Steps, Writing { path, content, start, end }: Writing) -> Result<Observed> {
    let path = absolute(steps, &path).await?;
    let message = format!("Wrote {path}.");
    let write = Write { path: path.clone(), content, new_mode: Some(NEW_FILE_MODE), ..Write::default() };
    let written = lines::replace(steps, line_range(start, end), write).await;
    written.map(|()| Observed::new(Extras::Write { path }, String::new(), message)).or_else(for_the_model)
}

pub async fn edit(steps: &mut Steps, editing: Editing) -> Result<Observed> {
    let answer = match editing.request() {
        Ok(request) => editor::perform(steps, &request).await?,
        Err(text) => editor::Answer { text, error: Some(Code::InvalidArgument), ..Default::default() },
    };
    let Editing { path, old_str: old_content, new_str: new_content, .. } = editing;
    let diff = match (&answer.old_content, &answer.new_content) {
        (old, Some(new)) if old.is_some() || !answer.prev_exist => {
            let lines = TextDiff::from_lines(old.as_deref().unwrap_or_default(), new.as_str());
            lines.unified_diff().context_radius(0).header(&path, &path).to_string()
        }
        _ => answer.diff.clone().unwrap_or_default(),
    };
    let message = format!("Used the editor on {path}.");
    let extras = Extras::Edit { path, prev_exist: false, old_content, new_content, impl_source: EDITOR, diff };
    Ok(Observed::new(extras, editor_content(steps, &answer), message))
}

impl Editing {
    fn request(&self) -> Result<editor::Request, String> {
        let command = Command::deserialize(&self.command).map_err(|fault| format!("command: {fault}"))?;
        let insert_line = match &self.insert_line {
            Value::Null => None,
            given => {
                let number = given.as_i64().or_else(|| given.as_str()?.trim().parse().ok());
                Some(number.ok_or_else(|| format!("`insert_line` must be a whole number, not {given}"))?)
            }
        };
        Ok(editor::Request {
            command,
            path: self.path.clone(),
            file_text: self.file_text.clone(),
            old_str: self.old_str.clone(),
            // A replacement that is left out deletes the text.
            new_str: self.new_str.clone().or((command == Command::StrReplace).then(String::new)),
            insert_line,
            view_range: None,
        })
    }
}

fn editor_content(steps: &mut Steps, answer: &editor::Answer) -> String {
    let heading = if answer.error.is_some() { "ERROR:\n" } else { "" };
    format!("{heading}{}{}", steps.take_notice(), answer.text)
}
