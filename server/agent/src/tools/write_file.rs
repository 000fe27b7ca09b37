//! `write_file`: makes a file, or replaces all of it.

use lifeboat_protocol::{
    Action, Result,
    action::{Stat, Write},
    agent::Answer,
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    context::{CallContext, MAIN},
    schema,
};

const DESCRIPTION: &str = "Write a whole file, making its folders. To change a part of one, use `edit`.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    file_path: String,
    content: String,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("write_file", DESCRIPTION)
}

pub async fn perform(context: &CallContext<'_>, Arguments { file_path, content }: Arguments) -> Result<Answer> {
    let path = context.absolute(Some(&file_path));
    let before = context.act("stat", Action::Stat(Stat { path: path.clone(), user: None })).await?;
    let written = context.act(MAIN, Action::Write(Write { path: path.clone(), content, ..Write::default() })).await?;
    let details = json!({"file_path": path, "is_new_file": before.stat.is_none()});
    let answer = context.report(&written, &written.output, &details);
    Ok(Answer { notice: before.notice() + &answer.notice, ..answer })
}
