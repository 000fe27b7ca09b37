//! The file editor that OpenHands' agents know, on our file actions.
//!
//! A command makes one change at most. Its actions take their origins from the command's, so a repeat after a crash
//! finds their outcomes, and changes nothing twice.

mod text;

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::TryStreamExt;
use lifeboat_protocol::{
    Action, Code, Error, Observation, Result, Status,
    action::{Edit, Insert, List, Read, Undo, Write},
    error::Audience,
    message::PipeTarget,
    observation::Image,
};
use lifeboat_runtime::Origin;
use serde::{Deserialize, Serialize};

pub use self::text::image_type;
use crate::{
    actions::{self, Call, Target},
    app::App,
    idempotency,
};

/// A larger file is edited as well, but its old and new contents are not handed back: both must fit one socket frame.
const CONTENT_BYTES: usize = 200 * 1024;
/// Providers refuse larger images.
const IMAGE_BYTES: usize = 5_000_000;
const FOLDER_DEPTH: usize = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    #[default]
    View,
    Create,
    StrReplace,
    Insert,
    UndoEdit,
}

/// The tool's arguments, under OpenHands' names.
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
    /// The recovery notices, which the model must read too. Empty if there are none.
    pub notice: String,
    pub prev_exist: bool,
    pub old_content: Option<String>,
    pub new_content: Option<String>,
    pub diff: Option<String>,
    pub image: Option<Image>,
}

/// A failure that the model can act on is an [`Answer`]. An error is for a person.
pub async fn perform(app: &Arc<App>, target: &Target, origin: Option<Origin>, request: &Request) -> Result<Answer> {
    let mut editor = Editor { app, target, origin, path: &request.path, notice: String::new() };
    let answer = match editor.obey(request).await {
        Ok(answer) => answer,
        Err(error) if error.code.meaning().audience == Audience::Agent || error.code == Code::InvalidRequest => {
            let prev_exist = error.code != Code::FileNotFound;
            Answer { text: error.detail, error: Some(error.code), prev_exist, ..Answer::default() }
        }
        Err(error) => return Err(error),
    };
    Ok(Answer { notice: editor.notice, ..answer })
}

struct Editor<'a> {
    app: &'a Arc<App>,
    target: &'a Target,
    origin: Option<Origin>,
    path: &'a str,
    notice: String,
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidArgument.because(detail)
}

fn required<T: Clone>(value: &Option<T>, name: &str) -> Result<T> {
    value.clone().ok_or_else(|| invalid(format!("this command needs `{name}`")))
}

impl Editor<'_> {
    async fn obey(&mut self, request: &Request) -> Result<Answer> {
        let path = self.path.to_owned();
        if !path.starts_with('/') {
            return Err(invalid(format!("`path` must be an absolute path, starting with `/`; `{path}` is not")));
        }
        let change = match request.command {
            Command::View => return self.view(request.view_range.as_deref()).await,
            Command::Create => return self.create(required(&request.file_text, "file_text")?).await,
            Command::StrReplace => {
                let (old, new) = (required(&request.old_str, "old_str")?, required(&request.new_str, "new_str")?);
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
        let (path, max_output_bytes) = (self.path.to_owned(), Some(text::READ_BYTES));
        let read = Action::Read(Read { path: path.clone(), start_line, end_line, max_output_bytes, user: None });
        let text = match self.act("read", read).await {
            Ok(file) => text::file_view(self.path, &file.output, start_line.unwrap_or(1), file.total_lines),
            Err(error) if error.code != Code::IsADirectory => return Err(error),
            Err(_) if start_line.is_some() => return Err(invalid("`view_range` cannot be used with a directory")),
            Err(_) => {
                let list = List { path: Some(path), depth: Some(FOLDER_DEPTH), skip_hidden: true, user: None };
                let folder = self.act("list", Action::List(list)).await?;
                text::folder_view(self.path, folder.entries.as_deref().unwrap_or_default(), folder.truncated)
            }
        };
        Ok(Answer { text, prev_exist: true, ..Answer::default() })
    }

    async fn view_image(&self, media_type: &str) -> Result<Answer> {
        let file = PipeTarget::ReadFile { path: self.path.to_owned(), user: None };
        let mut pipe = self.target.runtime.open_pipe(self.target.scope(), file).await?;
        let mut bytes = Vec::new();
        // The next command brings the container back, so a broken transfer need not end the run.
        while let Some(chunk) = pipe.reader.try_next().await.map_err(|error| Code::CutOff.because(error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > IMAGE_BYTES {
                let advice = format!("{} is larger than {IMAGE_BYTES} bytes; view a smaller copy", self.path);
                return Err(Code::FileTooLarge.because(advice));
            }
        }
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
        let old_content = self.content("before").await?;
        let trimmed = text::without_stray_blanks(&action);
        let changed = match (self.act("change", action).await, trimmed) {
            (Err(error), Some(trimmed)) if error.code == Code::NoMatch => self.act("trimmed", trimmed).await,
            (outcome, _) => outcome,
        };
        let changed = changed.map_err(text::in_editor_terms)?;
        let new_content = self.content("after").await?;
        let mut text = format!("{verb} {}.\n", self.path);
        match (&old_content, &new_content) {
            (Some(old), Some(new)) => text += &text::snippet(old, new),
            _ => text += &text::clipped(changed.diff.as_deref().unwrap_or_default()),
        }
        text.extend(changed.notes.iter().map(|note| format!("{note}\n")));
        let diff = changed.diff.clone();
        Ok(Answer { text, prev_exist: true, old_content, new_content, diff, ..Answer::default() })
    }

    /// The whole file, if it can be had. No model reads it, so it stays out of the conversation's log.
    async fn content(&self, step: &str) -> Result<Option<String>> {
        let read = Read { path: self.path.to_owned(), max_output_bytes: Some(CONTENT_BYTES), ..Read::default() };
        let target = Target::runtime(self.target.runtime.clone());
        let call = Call { target, action: Action::Read(read), origin: self.origin_of(step), unseen: true };
        let file = actions::perform(self.app, call).await?;
        Ok((file.status == Status::Completed && !file.truncated).then(|| file.output.clone()))
    }

    async fn act(&mut self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let call = Call { target: self.target.clone(), action, origin: self.origin_of(step), unseen: false };
        let observation = actions::perform(self.app, call).await?;
        self.notice += &observation.notice();
        match &observation.error {
            Some(error) => Err(error.code.because(&error.message)),
            None => Ok(observation),
        }
    }

    fn origin_of(&self, step: &str) -> Option<Origin> {
        self.origin.map(|origin| idempotency::origin(&(origin.key, step), &origin.fingerprint))
    }
}
