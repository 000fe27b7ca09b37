//! The file editor that models are given, on our file actions.
//!
//! A command makes one change at most. Its actions take their request keys from the command's, so a repeat after a crash
//! finds their outcomes, and changes nothing twice.

pub mod lines;
mod text;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Action, Code, Error, Observation, Result,
    action::{Edit, Insert, List, Read, Undo, Write},
    error::Audience,
    observation::Image,
};
use serde::{Deserialize, Serialize};

pub use self::text::image_type;
use self::text::invalid;
use crate::{
    files, idempotency,
    steps::{Steps, failed_with, succeeded},
    wording,
};

/// A larger file is edited as well, but its old and new contents are not handed back: both must fit one socket frame.
const CONTENT_BYTES: usize = 200 * 1024;
/// Providers refuse larger images.
const IMAGE_BYTES: usize = 5_000_000;
const FOLDER_DEPTH: usize = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    #[default]
    View,
    Create,
    StrReplace,
    Insert,
    UndoEdit,
}

/// The tool's arguments, under the names that models know.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    pub path: String,
    pub file_text: Option<String>,
    pub old_str: Option<String>,
    pub new_str: Option<String>,
    pub insert_line: Option<i64>,
    /// The first and the last line, from 1. A last line of -1 is the file's.
    pub view_range: Option<Vec<i64>>,
}

#[derive(Debug, Default, Serialize)]
pub struct Answer {
    /// For the model: what was seen, what was changed, or why nothing was.
    pub text: String,
    /// Why the command failed, if it did.
    pub error: Option<Code>,
    pub prev_exist: bool,
    pub old_content: Option<String>,
    pub new_content: Option<String>,
    pub diff: Option<String>,
    pub image: Option<Image>,
}

/// A failure that the model can act on is an [`Answer`]. An error is for a person. The recovery notices are left in
/// `steps`.
pub async fn perform(steps: &mut Steps, request: &Request) -> Result<Answer> {
    let mut editor = Editor { steps: steps.branch(), path: &request.path };
    // Stored actions of the editor have their request's fingerprint in this form.
    editor
        .steps
        .request_key
        .iter_mut()
        .for_each(|request_key| request_key.fingerprint = idempotency::digest(&request_key.fingerprint));
    let answer = editor.carry_out(request).await;
    steps.merge(editor.steps);
    match answer {
        Err(error) if is_for_the_model(&error) => {
            let prev_exist = error.code != Code::FileNotFound;
            Ok(Answer { text: error.detail, error: Some(error.code), prev_exist, ..Answer::default() })
        }
        answer => answer,
    }
}

/// The model can mend its call, or go on without it.
pub fn is_for_the_model(error: &Error) -> bool {
    error.code.meaning().audience == Audience::Agent || error.code == Code::InvalidRequest
}

struct Editor<'a> {
    steps: Steps,
    path: &'a str,
}

fn required<T: Clone>(value: &Option<T>, name: &str) -> Result<T> {
    value.clone().ok_or_else(|| invalid(format!("this command needs `{name}`")))
}

impl Editor<'_> {
    async fn carry_out(&mut self, request: &Request) -> Result<Answer> {
        let path = self.path.to_owned();
        if !path.starts_with('/') {
            return Err(invalid(format!("`path` must be an absolute path, starting with `/`; `{path}` is not")));
        }
        let change = match request.command {
            Command::View => return self.view(request.view_range.as_deref()).await,
            Command::Create => return self.create(required(&request.file_text, "file_text")?).await,
            Command::StrReplace => {
                let old = required(&request.old_str, "old_str")?;
                let new = required(&request.new_str, "new_str")?;
                if old == new {
                    return Err(invalid("nothing was replaced: `new_str` must be different from `old_str`"));
                }
                Action::Edit(Edit { path, old, new, ..Edit::default() })
            }
            Command::Insert => {
                let line = required(&request.insert_line, "insert_line")?;
                let line = line.try_into().map_err(|_| invalid("`insert_line` cannot be negative; 0 is the top"))?;
                Action::Insert(Insert { path, line, text: required(&request.new_str, "new_str")?, user: None })
            }
            Command::UndoEdit => Action::Undo(Undo { path, user: None }),
        };
        self.change(change).await
    }

    async fn view(&mut self, range: Option<&[i64]>) -> Result<Answer> {
        if let Some(media_type) = text::image_type(self.path) {
            return self.view_image(media_type).await;
        }
        let (start_line, end_line) = text::line_range(range)?;
        let path = self.path.to_owned();
        let max_output_bytes = Some(text::READ_BYTES);
        let read = Action::Read(Read { path: path.clone(), start_line, end_line, max_output_bytes, user: None });
        let text = match self.act("read", read).await {
            Ok(file) => text::file_view(self.path, &file.output, start_line.unwrap_or(1), file.total_lines),
            Err(error) if error.code != Code::IsADirectory => return Err(error),
            Err(_) if start_line.is_some() => return Err(invalid("`view_range` cannot be used with a directory")),
            Err(_) => {
                let list = List { path: Some(path), depth: Some(FOLDER_DEPTH), skip_hidden: true, ..List::default() };
                let folder = self.act("list", Action::List(list)).await?;
                text::folder_view(self.path, folder.entries.as_deref().unwrap_or_default(), folder.truncated)
            }
        };
        Ok(Answer { text, prev_exist: true, ..Answer::default() })
    }

    async fn view_image(&self, media_type: &str) -> Result<Answer> {
        let bytes =
            files::read(&self.steps.target(), self.path, IMAGE_BYTES).await.map_err(|error| match error.code {
                Code::FileTooLarge => error.code.because(format!("{error}; view a smaller copy")),
                _ => error,
            })?;
        let image = Image { media_type: media_type.to_owned(), data: BASE64_STANDARD.encode(&bytes) };
        let text = format!("{} is an image of {} bytes.", self.path, bytes.len());
        Ok(Answer { text, prev_exist: true, image: Some(image), ..Answer::default() })
    }

    async fn create(&mut self, content: String) -> Result<Answer> {
        let new_content = (content.len() <= CONTENT_BYTES).then(|| content.clone());
        let write = Write { path: self.path.to_owned(), content, create_only: true, ..Write::default() };
        let created = self.act("change", Action::Write(write)).await.map_err(|error| match error.code {
            Code::AlreadyExists => error.code.because(format!("{error}, and `create` does not overwrite files")),
            _ => error,
        })?;
        let text = format!("Created {}.", self.path);
        Ok(Answer { text, new_content, diff: created.diff.clone(), ..Answer::default() })
    }

    async fn change(&mut self, action: Action) -> Result<Answer> {
        let verb = if matches!(action, Action::Undo(_)) { "Undid the last change of" } else { "Edited" };
        // A repeat of the command would find the file changed already.
        let old_content = if self.steps.reached("change").await? { None } else { self.content().await? };
        let trimmed = text::without_stray_blanks(&action);
        let mut changed = self.steps.seen("change", action).await?;
        if let Some(trimmed) = trimmed.filter(|_| failed_with(&changed, Code::NoMatch)) {
            changed = self.steps.seen("trimmed", trimmed).await?;
        }
        succeeded(&changed).map_err(|error| text::in_editor_terms(error, self.path, &changed.remarks))?;
        // The change is made, so nothing may fail the command now.
        let new_content = self.content().await.unwrap_or_default();
        let mut text = format!("{verb} {}.\n", self.path);
        match (&old_content, &new_content) {
            (Some(old), Some(new)) => text += &text::snippet(old, new),
            _ => text += &text::clipped(changed.diff.as_deref().unwrap_or_default()),
        }
        text.extend(wording::remarks(&changed).iter().map(|remark| format!("{remark}\n")));
        let diff = changed.diff.clone();
        Ok(Answer { text, prev_exist: true, old_content, new_content, diff, ..Answer::default() })
    }

    /// The whole file, if it is short and in UTF-8. It is not read by an action, which would leave a copy in the store.
    async fn content(&self) -> Result<Option<String>> {
        let bytes = match files::read(&self.steps.target(), self.path, CONTENT_BYTES).await {
            Err(error) if is_for_the_model(&error) => return Ok(None),
            bytes => bytes?,
        };
        let Ok(text) = str::from_utf8(&bytes) else { return Ok(None) };
        let mut text = text.strip_prefix('\u{feff}').unwrap_or(text).to_owned();
        self.steps.core.secrets.output_masker(self.steps.runtime.id(), self.steps.target().scope()).mask(&mut text);
        Ok(Some(text))
    }

    async fn act(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let observation = self.steps.seen(step, action).await?;
        succeeded(&observation).map(|()| observation)
    }
}
