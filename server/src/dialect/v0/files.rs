//! The `read`, `write` and `edit` actions.
//!
//! A plain read's content is the file and nothing else, since callers write it back. A recovery notice waits for the
//! next answer that has room for it.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::TryStreamExt;
use lifeboat_protocol::{Action, Code, Error, Result, action::Write, error::Audience, message::PipeTarget};
use serde::Deserialize;
use serde_json::{Value, json};
use similar::TextDiff;

use super::{observation::Observed, shell};
use crate::{
    actions::Target,
    dialect::steps::{Steps, succeeded},
    editor::{self, Command},
};

/// The file is held in memory, and so is its JSON.
const READ_BYTES: usize = 32 << 20;
const NEW_FILE_MODE: u32 = 0o664;
/// Callers compare the whole content with this.
const BINARY: &str = "ERROR_BINARY_FILE";
const EDITOR: &str = "oh_aci";

/// Counted from 0. `end` is left out; -1 is the file's end.
#[derive(Deserialize)]
struct Lines {
    start: Option<i64>,
    end: Option<i64>,
}

impl Lines {
    /// The text before these lines, in them, and after them.
    fn split<'a>(&self, text: &'a str) -> [&'a str; 3] {
        let offset = |line: usize| text.split_inclusive('\n').take(line).map(str::len).sum::<usize>();
        let start = offset(self.start.and_then(|start| start.try_into().ok()).unwrap_or(0));
        let end = self.end.and_then(|end| end.try_into().ok()).map_or(text.len(), offset).max(start);
        [&text[..start], &text[start..end], &text[end..]]
    }

    fn are_all(&self) -> bool {
        self.start.is_none_or(|start| start <= 0) && self.end.is_none_or(|end| end < 0)
    }
}

#[derive(Deserialize)]
pub struct Reading {
    path: String,
    #[serde(flatten)]
    lines: Lines,
    impl_source: Option<String>,
    view_range: Option<Vec<i64>>,
}

#[derive(Deserialize)]
pub struct Writing {
    path: String,
    content: String,
    #[serde(flatten)]
    lines: Lines,
}

#[derive(Deserialize)]
pub struct Editing {
    path: String,
    #[serde(default)]
    command: Value,
    file_text: Option<String>,
    old_str: Option<String>,
    new_str: Option<String>,
    /// A number, or a model's string of one.
    #[serde(default)]
    insert_line: Value,
}

fn for_the_model(error: Error) -> Result<Observed> {
    match error.code {
        Code::BinaryFile => Ok(Observed::error(BINARY)),
        code if code.meaning().audience == Audience::Agent || code == Code::InvalidRequest => {
            Ok(Observed::error(error.detail))
        }
        _ => Err(error),
    }
}

async fn absolute(steps: &Steps, path: &str) -> Result<String> {
    Ok(Path::new(&shell::directory(steps).await?).join(path).to_string_lossy().into_owned())
}

async fn load(steps: &Steps, path: &str) -> Result<Vec<u8>> {
    let mut pipe = steps.runtime.open_pipe(None, PipeTarget::ReadFile { path: path.into(), user: None }).await?;
    let mut bytes = Vec::new();
    // The next action brings the container back, so a broken transfer need not end the run.
    while let Some(chunk) = pipe.reader.try_next().await.map_err(|error| Code::CutOff.because(error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > READ_BYTES {
            return Err(Code::FileTooLarge.because(format!("{path} is larger than {READ_BYTES} bytes; use a command")));
        }
    }
    Ok(bytes)
}

fn text(path: &str, bytes: Vec<u8>) -> Result<String> {
    if bytes.contains(&0) {
        return Err(Code::BinaryFile.because(path));
    }
    String::from_utf8(bytes).map_err(|fault| Code::Unencodable.because(format!("{path} is not UTF-8: {fault}")))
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

fn was_read(path: &str, content: String, source: &str) -> Observed {
    Observed::new("read", content, json!({"path": path, "impl_source": source}), format!("Read {path}."))
}

pub async fn read(steps: &mut Steps, reading: Reading) -> Result<Observed> {
    if reading.impl_source.as_deref() == Some(EDITOR) {
        let request = editor::Request { path: reading.path, view_range: reading.view_range, ..Default::default() };
        let answer = use_editor(steps, &request).await?;
        if answer.image.is_some() || answer.error == Some(Code::BinaryFile) {
            return Ok(Observed::error(answer.notice + BINARY));
        }
        return Ok(was_read(&request.path, editor_content(&answer), EDITOR));
    }
    let path = absolute(steps, &reading.path).await?;
    let content = load(steps, &path).await.and_then(|bytes| match media_type(&path) {
        Some(media_type) => Ok(format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes))),
        None => Ok(reading.lines.split(&text(&path, bytes)?)[1].to_owned()),
    });
    content.map(|content| was_read(&path, content, "default")).or_else(for_the_model)
}

pub async fn write(steps: &mut Steps, Writing { path, content, lines }: Writing) -> Result<Observed> {
    let path = absolute(steps, &path).await?;
    let written = async {
        let old = match lines.are_all() {
            true => String::new(),
            false => match load(steps, &path).await {
                Err(error) if error.code == Code::FileNotFound => String::new(),
                bytes => text(&path, bytes?)?,
            },
        };
        let [before, _, after] = lines.split(&old);
        let joint = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
        let content = format!("{before}{joint}{content}\n{after}");
        let write = Write { path: path.clone(), content, new_mode: Some(NEW_FILE_MODE), ..Write::default() };
        succeeded(&*steps.unseen("write", Action::Write(write)).await?)
    };
    let observed = |()| Observed::new("write", String::new(), json!({"path": path}), format!("Wrote {path}."));
    written.await.map(observed).or_else(for_the_model)
}

pub async fn edit(steps: &mut Steps, editing: Editing) -> Result<Observed> {
    let answer = match editing.request() {
        Ok(request) => use_editor(steps, &request).await?,
        Err(text) => editor::Answer { text, error: Some(Code::InvalidArgument), ..Default::default() },
    };
    let Editing { path, old_str, new_str, .. } = editing;
    let diff = match (&answer.old_content, &answer.new_content) {
        (old, Some(new)) if old.is_some() || !answer.prev_exist => {
            let lines = TextDiff::from_lines(old.as_deref().unwrap_or_default(), new.as_str());
            lines.unified_diff().context_radius(0).header(&path, &path).to_string()
        }
        _ => answer.diff.clone().unwrap_or_default(),
    };
    let extras = json!({
        "path": path, "prev_exist": false, "old_content": old_str, "new_content": new_str, "impl_source": EDITOR,
        "diff": diff,
    });
    Ok(Observed::new("edit", editor_content(&answer), extras, format!("Used the editor on {path}.")))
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
        // A replacement that is left out deletes the text.
        let new_str = self.new_str.clone().or((command == Command::StrReplace).then(String::new));
        let (path, file_text, old_str) = (self.path.clone(), self.file_text.clone(), self.old_str.clone());
        Ok(editor::Request { command, path, file_text, old_str, new_str, insert_line, view_range: None })
    }
}

async fn use_editor(steps: &Steps, request: &editor::Request) -> Result<editor::Answer> {
    editor::perform(&steps.app, &Target::runtime(steps.runtime.clone()), steps.origin, request).await
}

fn editor_content(answer: &editor::Answer) -> String {
    format!("{}{}{}", if answer.error.is_some() { "ERROR:\n" } else { "" }, answer.notice, answer.text)
}
