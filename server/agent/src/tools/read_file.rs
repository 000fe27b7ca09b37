//! `read_file`: a file's lines, a page at a time, or an image.

use lifeboat_core::editor;
use lifeboat_protocol::{Action, Result, action::Read, agent::Answer};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    arguments::{self, Fields, require},
    context::{CallContext, MAIN, answer, picture},
    schema,
};

const DESCRIPTION: &str =
    "Read a text file, or look at an image. A long file comes in parts, and you are told where it goes on.";
const USUAL_LINES: u64 = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    file_path: String,
    /// How many lines to pass over.
    offset: Option<u64>,
    /// The most lines to read.
    limit: Option<u64>,
}

/// Stored with the answer.
#[derive(Default, Serialize)]
struct Details {
    file_path: String,
    is_truncated: bool,
    total_lines: Option<u64>,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("read_file", DESCRIPTION)
}

pub fn parse(fields: Fields) -> Result<Arguments, String> {
    let call: Arguments = arguments::read(fields)?;
    require(call.limit != Some(0), "`limit` must be at least 1").map(|()| call)
}

pub async fn perform(context: &CallContext<'_>, Arguments { file_path, offset, limit }: Arguments) -> Result<Answer> {
    let path = context.absolute(Some(&file_path));
    if editor::image_type(&path).is_some() {
        let mut steps = context.steps("editor");
        let seen = editor::perform(&mut steps, &editor::Request { path: path.clone(), ..Default::default() }).await?;
        let mut answer = answer(seen.text, &Details { file_path: path, ..Details::default() });
        answer.content.extend(seen.image.iter().map(picture));
        return Ok(Answer { notice: steps.take_notice(), is_error: seen.error.is_some(), ..answer });
    }
    let offset = offset.unwrap_or(0);
    let end = offset.saturating_add(limit.unwrap_or(USUAL_LINES));
    let read = Read {
        path: path.clone(),
        start_line: Some(offset.saturating_add(1)),
        end_line: Some(end),
        max_output_bytes: Some(context.max_bytes),
        user: None,
    };
    let file = context.act(MAIN, Action::Read(read)).await?;
    let total = file.total_lines.filter(|total| *total > end);
    let details =
        Details { file_path: path, is_truncated: file.truncated || total.is_some(), total_lines: file.total_lines };
    let mut answer = context.report(&file, &file.output, &details);
    answer.epilogue.extend(total.map(|total| format!("[The file has {total} lines. It goes on at `offset` {end}.]\n")));
    Ok(answer)
}
