//! `glob`: finds files by name.

use lifeboat_protocol::{Action, Result, action::Glob, agent::Answer};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    context::{CallContext, MAIN, within},
    schema,
};

const DESCRIPTION: &str = "Find files by name. `*` stays within a folder, and `**` crosses folders.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// Such as `**/*.py`.
    pattern: String,
    /// The folder to search; the working directory if absent.
    path: Option<String>,
}

/// Stored with the answer.
#[derive(Serialize)]
struct Details {
    files: Vec<String>,
    pattern: String,
    search_path: String,
    truncated: bool,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("glob", DESCRIPTION)
}

pub async fn perform(context: &CallContext<'_>, Arguments { pattern, path }: Arguments) -> Result<Answer> {
    let folder = context.absolute(path.as_deref());
    // The action's patterns are relative to its folder.
    let relative = pattern.strip_prefix(&format!("{}/", folder.trim_end_matches('/'))).unwrap_or(&pattern);
    let glob = Glob { pattern: relative.to_owned(), path: Some(folder.clone()), user: None };
    let found = context.act(MAIN, Action::Glob(glob)).await?;
    let files: Vec<_> = found.entries.iter().flatten().map(|entry| within(&folder, &entry.path)).collect();
    let text = if files.is_empty() { "No file matches.".into() } else { files.join("\n") };
    Ok(context.report(&found, &text, &Details { files, pattern, search_path: folder, truncated: found.truncated }))
}
