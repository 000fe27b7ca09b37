//! `list_directory`: what a folder holds.

use lifeboat_protocol::{
    Action, Result,
    action::List,
    agent::Answer,
    observation::{Entry, EntryKind},
};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    context::{CallContext, MAIN},
    schema,
};

const DESCRIPTION: &str = "List a folder's files, with their sizes, and its folders.";
const MOST_ENTRIES: usize = 500;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// The working directory if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    dir_path: Option<String>,
    /// Also list what its folders hold.
    #[serde(default)]
    recursive: bool,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("list_directory", DESCRIPTION)
}

pub async fn perform(context: &CallContext<'_>, Arguments { dir_path, recursive }: Arguments) -> Result<Answer> {
    let folder = context.absolute(dir_path.as_deref());
    let list = List {
        path: Some(folder.clone()),
        depth: recursive.then_some(2),
        limit: Some(MOST_ENTRIES),
        ..List::default()
    };
    let listed = context.act(MAIN, Action::List(list)).await?;
    let entries = listed.entries.as_deref().unwrap_or_default();
    let line = |entry: &Entry| match entry.kind {
        EntryKind::Directory => format!("\n{}/", entry.path),
        _ => format!("\n{} ({} bytes)", entry.path, entry.size),
    };
    let text = format!("{folder} has {} entries:{}", entries.len(), String::from_iter(entries.iter().map(line)));
    let details = json!({"dir_path": folder, "total_count": entries.len(), "is_truncated": listed.truncated});
    Ok(context.report(&listed, &text, &details))
}
