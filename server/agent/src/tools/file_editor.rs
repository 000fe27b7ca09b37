//! `file_editor`: the core's editor, with relative paths taken too.

use lifeboat_core::editor;
use lifeboat_protocol::{Result, agent::Answer};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    arguments::{self, Fields, require},
    context::{CallContext, answer, picture},
    schema,
};

const DESCRIPTION: &str = "\
View, create and change text files, by absolute path. `view` shows a file with line numbers, a folder two levels \
deep, or an image. `create` writes a new file from `file_text`. `str_replace` replaces `old_str`, which must occur \
exactly once, whitespace included, with `new_str`. `insert` puts `new_str` after the line `insert_line`. `undo_edit` \
takes back the file's latest change.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    pub command: editor::Command,
    /// An absolute path.
    pub path: String,
    /// For `create`: the whole content.
    file_text: Option<String>,
    /// For `str_replace`: the exact text to replace.
    old_str: Option<String>,
    /// For `str_replace` and `insert`: the new text.
    new_str: Option<String>,
    /// For `insert`: the line to insert after; 0 is the top.
    insert_line: Option<i64>,
    /// For `view`: the first and the last line, from 1. A last line of -1 is the end.
    view_range: Option<Vec<i64>>,
}

/// Stored with the answer.
#[derive(Serialize)]
struct Details {
    command: editor::Command,
    path: String,
    prev_exist: bool,
    old_content: Option<String>,
    new_content: Option<String>,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("file_editor", DESCRIPTION)
}

pub fn parse(fields: Fields) -> Result<Arguments, String> {
    let call: Arguments = arguments::read(fields)?;
    require(call.insert_line.is_none_or(|line| line >= 0), "`insert_line` cannot be negative")?;
    Ok(call)
}

pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Answer> {
    let Arguments { command, path, file_text, old_str, new_str, insert_line, view_range } = call;
    let path = context.absolute(Some(&path));
    let request = editor::Request { command, path, file_text, old_str, new_str, insert_line, view_range };
    let mut steps = context.steps("editor");
    let edited = editor::perform(&mut steps, &request).await?;
    let details = Details {
        command,
        path: request.path,
        prev_exist: edited.prev_exist,
        old_content: edited.old_content,
        new_content: edited.new_content,
    };
    let mut answer = answer(context.shortened(&edited.text), &details);
    answer.content.extend(edited.image.iter().map(picture));
    Ok(Answer { notice: steps.take_notice(), is_error: edited.error.is_some(), ..answer })
}
