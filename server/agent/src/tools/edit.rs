//! `edit`: replaces text that occurs as often as the model expects.

use lifeboat_protocol::{
    Action, Result,
    action::{Edit, Read, Write},
    agent::Answer,
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    context::{CallContext, MAIN, WHOLE_FILE_BYTES, answer},
    schema,
};

const DESCRIPTION: &str = "\
Replace text in a file. `old_string` must match exactly, whitespace included, so give a few lines around the change. \
With an empty `old_string`, a new file is made.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    file_path: String,
    old_string: String,
    new_string: String,
    /// How often `old_string` occurs; 1 if absent. All are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_replacements: Option<usize>,
}

/// Stored with the answer.
#[derive(Serialize)]
struct Details {
    file_path: String,
    is_new_file: bool,
    replacements_made: usize,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("edit", DESCRIPTION)
}

pub async fn perform(context: &CallContext<'_>, call: Arguments) -> Result<Answer> {
    let Arguments { file_path, old_string: old, new_string: new, expected_replacements } = call;
    let path = context.absolute(Some(&file_path));
    let expected = if old.is_empty() { 0 } else { expected_replacements.unwrap_or(1) };
    let mut details = Details { file_path: path.clone(), is_new_file: false, replacements_made: 0 };
    let mut notice = String::new();
    if !old.is_empty() && expected != 1 {
        let read = Read { path: path.clone(), max_output_bytes: Some(WHOLE_FILE_BYTES), ..Read::default() };
        let file = context.act("count", Action::Read(read)).await?;
        let found = file.output.replace("\r\n", "\n").matches(&old.replace("\r\n", "\n")).count();
        notice = file.notice();
        if file.error.is_none() && (file.truncated || found != expected) {
            let why = if file.truncated {
                "the file is too large to count in".into()
            } else {
                format!("`old_string` occurs {found} times")
            };
            return Ok(Answer { notice, is_error: true, ..answer(format!("Nothing was replaced: {why}."), &details) });
        }
    }
    let action = match old.is_empty() {
        true => Action::Write(Write { path, content: new, create_only: true, ..Write::default() }),
        false => Action::Edit(Edit { path, old, new, replace_all: expected > 1, user: None }),
    };
    let is_new_file = matches!(action, Action::Write(_));
    let changed = context.act(MAIN, action).await?;
    if changed.error.is_none() {
        details = Details { is_new_file, replacements_made: expected, ..details };
    }
    let diff = changed.diff.as_deref().filter(|_| !is_new_file).unwrap_or_default();
    let answer = context.report(&changed, &format!("{}{diff}", changed.output), &details);
    Ok(Answer { notice: notice + &answer.notice, ..answer })
}
