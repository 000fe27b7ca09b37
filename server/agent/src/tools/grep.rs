//! `grep`: finds lines by a regular expression.

use lifeboat_protocol::{Action, Result, action::Grep, agent::Answer};
use lifeboat_provider::Tool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    context::{CallContext, MAIN, within},
    schema,
};

const DESCRIPTION: &str =
    "Find the lines that match a regular expression, in any letter case, except in files that git ignores.";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    /// A regular expression, without look-around.
    pattern: String,
    /// The folder to search; the working directory if absent.
    path: Option<String>,
    /// Search only the files that match this, such as `*.rs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<String>,
}

/// Stored with the answer.
#[derive(Serialize)]
struct Details {
    /// The files that have a match.
    matches: Vec<String>,
    pattern: String,
    search_path: String,
    include_pattern: Option<String>,
    truncated: bool,
}

pub fn definition() -> Tool {
    schema::definition::<Arguments>("grep", DESCRIPTION)
}

pub async fn perform(context: &CallContext<'_>, Arguments { pattern, path, include }: Arguments) -> Result<Answer> {
    let folder = context.absolute(path.as_deref());
    let grep = Grep {
        pattern: pattern.clone(),
        path: Some(folder.clone()),
        glob: include.clone(),
        ignore_case: true,
        user: None,
    };
    let found = context.act(MAIN, Action::Grep(grep)).await?;
    let mut matches: Vec<_> = found.output.lines().filter_map(file_of).map(|file| within(&folder, file)).collect();
    matches.dedup();
    let text = if matches.is_empty() { "No line matches.".into() } else { format!("In {folder}:\n{}", found.output) };
    let details =
        Details { matches, pattern, search_path: folder, include_pattern: include, truncated: found.truncated };
    Ok(context.report(&found, &text, &details))
}

/// The file of a line `file:number:text`. A file's name may hold colons too.
fn file_of(line: &str) -> Option<&str> {
    let numbered = |rest: &str| rest.split_once(':').is_some_and(|(number, _)| number.parse::<u64>().is_ok());
    line.match_indices(':').find(|(at, _)| numbered(&line[at + 1..])).map(|(at, _)| &line[..at])
}
