//! The git routes. Each is one run of `git.sh` in the sandbox.

use std::collections::BTreeMap;

use lifeboat_http::{Json, Path, Query, Reply};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::target::{Item, Workspace};
use crate::parameters::page_size;

pub const SCRIPT: &str = include_str!("git.sh");
/// A front-end compares the two versions in the browser.
const DIFF_BYTES: usize = 1 << 20;
const DEFAULT_COMMITS: usize = 50;
const MAX_COMMITS: usize = 200;

#[derive(Deserialize, IntoParams)]
pub struct Question {
    path: String,
    #[serde(rename = "ref")]
    base: Option<String>,
    commit: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::GitChange)]
pub struct Change {
    /// `ADDED`, `DELETED` or `UPDATED`.
    status: &'static str,
    path: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::GitVersions)]
pub struct Versions {
    original: Option<String>,
    modified: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::GitCommits)]
pub struct Commits {
    commits: Vec<Commit>,
    has_more: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::GitCommit)]
struct Commit {
    sha: String,
    short_sha: String,
    subject: String,
    author: String,
    timestamp: String,
}

/// Empty if absent. Git would take one that starts with a dash for an option.
pub fn revision(text: Option<&str>) -> Result<&str> {
    match text.unwrap_or_default() {
        option if option.starts_with('-') => Err(Code::InvalidArgument.because(format!("`{option}` is not a git ref"))),
        revision => Ok(revision),
    }
}

fn hash(text: &str) -> Result<&str> {
    match (4..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => Ok(text),
        false => Err(Code::InvalidRequest.because(format!("`{text}` is not a commit's hash"))),
    }
}

pub async fn changes(workspace: Workspace, Query(question): Query<Question>) -> Reply<Json<Vec<Change>>> {
    let arguments = ["changes", &question.path, revision(question.base.as_deref())?];
    Ok(Json(read_changes(&workspace.script(SCRIPT, &arguments).await?)))
}

pub async fn commit_changes(
    workspace: Workspace,
    Path(Item { item }): Path<Item<String>>,
    Query(question): Query<Question>,
) -> Reply<Json<Vec<Change>>> {
    Ok(Json(read_changes(&workspace.script(SCRIPT, &["commit_changes", &question.path, hash(&item)?]).await?)))
}

pub async fn diff(workspace: Workspace, Query(question): Query<Question>) -> Reply<Json<Versions>> {
    if question.base.is_some() && question.commit.is_some() {
        return Err(Code::InvalidArgument.because("give `ref` or `commit`, not both").into());
    }
    let commit = question.commit.as_deref().map(hash).transpose()?.unwrap_or_default();
    let arguments = ["versions", &question.path, revision(question.base.as_deref())?, commit, &DIFF_BYTES.to_string()];
    let found = workspace.script(SCRIPT, &arguments).await?;
    // Line ends are evened out, so that they do not show as changes.
    let mut versions = found.split_terminator('\0').map(|text| text.lines().collect::<Vec<_>>().join("\n"));
    Ok(Json(Versions { original: versions.next(), modified: versions.next() }))
}

pub async fn commits(workspace: Workspace, Query(question): Query<Question>) -> Reply<Json<Commits>> {
    let limit = page_size(question.limit, DEFAULT_COMMITS, MAX_COMMITS)?;
    let log = workspace.script(SCRIPT, &["commits", &question.path, &(limit + 1).to_string()]).await?;
    let fields: Vec<_> = log.split('\0').collect();
    let (found, _) = fields.as_chunks::<5>();
    let commits = found.iter().take(limit).map(|fields| {
        let [sha, short_sha, subject, author, timestamp] = fields.map(str::to_owned);
        Commit { sha, short_sha, subject, author, timestamp }
    });
    Ok(Json(Commits { commits: commits.collect(), has_more: found.len() > limit }))
}

/// The script's sections, by path. A nested repository's own section stands in for its parent's view of it.
fn read_changes(sections: &str) -> Vec<Change> {
    let mut fields = sections.split_terminator('\0');
    let mut changes = BTreeMap::<String, &str>::new();
    while let Some(prefix) = fields.next() {
        if let Some(folder) = prefix.strip_suffix('/') {
            changes.retain(|path, _| path != folder && !path.starts_with(prefix));
        }
        let mut field = || fields.next().filter(|field| !field.is_empty());
        changes.extend(std::iter::from_fn(&mut field).map(|path| (format!("{prefix}{path}"), "ADDED")));
        while let Some(letter) = field()
            && let Some(path) = field()
        {
            let status = match letter {
                "A" => "ADDED",
                "D" => "DELETED",
                _ => "UPDATED",
            };
            changes.insert(format!("{prefix}{path}"), status);
        }
    }
    changes.into_iter().map(|(path, status)| Change { status, path }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_a_sandbox_prints_each_change_is_listed_once_and_in_order(sections in "((A|D|é|é/|é/a)?\0){0,20}") {
            let changes = read_changes(&sections);
            prop_assert!(changes.is_sorted_by(|one, next| one.path < next.path));
        }
    }

    #[test]
    fn fuzz_gits_changes() {
        lifeboat_fuzz::text(&["A\0a\0D\0é/b\0\0c\0"], |sections| {
            assert!(read_changes(sections).is_sorted_by(|one, next| one.path < next.path));
        });
    }
}
