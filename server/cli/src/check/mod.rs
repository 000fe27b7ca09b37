//! `lifeboat check`: which tasks of a suite the server would refuse, and why. Nothing is built, pulled or started.

mod suite;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Code,
    api::{ComposeAnswer, TaskFile},
};
use serde_json::json;
use tokio::io::AsyncReadExt;

use self::suite::Task;
use super::{
    client::{Client, is_refusal},
    terminal::{self, one_line},
};

/// More than the server reads of a file, so that it can refuse a longer one.
const FILE_BYTES: u64 = (1 << 20) + 1;

#[derive(clap::Args)]
pub struct Check {
    /// A folder of Harbor or Terminal-Bench tasks, a folder with Compose files, or one of those
    #[arg(default_value = ".")]
    path: PathBuf,
}

enum Verdict {
    /// With the ways in which it will differ from Docker.
    Accepted(Vec<String>),
    Refused(String),
}

impl Check {
    /// Exits with 1 if any task is refused.
    pub async fn run(self, client: &Client) -> anyhow::Result<u8> {
        let top = self.path.canonicalize().with_context(|| format!("cannot read {}", self.path.display()))?;
        let tasks = suite::find(&top)?;
        ensure!(!tasks.is_empty(), "{} has no task.toml and no Compose file", self.path.display());
        let mut verdicts = Vec::new();
        let mut files_in_use = BTreeSet::new();
        for (_, task) in &tasks {
            verdicts.push(match task {
                Ok(task) => judge(task, client, &mut files_in_use).await?,
                Err(error) => Verdict::Refused(format!("{error:#}")),
            });
        }
        let mut accepted = 0;
        for ((path, _), mut verdict) in tasks.iter().zip(verdicts) {
            if matches!(verdict, Verdict::Refused(_)) && files_in_use.contains(path) {
                verdict = Verdict::Accepted(vec!["it runs only as a part of the files that include it".into()]);
            }
            accepted += usize::from(matches!(verdict, Verdict::Accepted(_)));
            let below = path.strip_prefix(&top).ok().filter(|below| !below.as_os_str().is_empty());
            verdict.print(&below.unwrap_or(&self.path).to_string_lossy(), client.json)?;
        }
        if !client.json {
            terminal::print_line(&format!("{accepted} of {} tasks can run.", tasks.len()))?;
        }
        Ok(u8::from(accepted < tasks.len()))
    }
}

impl Verdict {
    fn print(&self, task: &str, as_json: bool) -> anyhow::Result<()> {
        let line = |label: &str, text: &String| terminal::print_line(&one_line(&format!("{label} {task}: {text}")));
        match self {
            Self::Accepted(notes) if as_json => {
                terminal::print_json(&json!({"task": task, "accepted": true, "notes": notes}))
            }
            Self::Refused(why) if as_json => {
                terminal::print_json(&json!({"task": task, "accepted": false, "reason": why}))
            }
            Self::Accepted(notes) => notes.iter().try_for_each(|note| line("note   ", note)),
            Self::Refused(why) => line("refused", why),
        }
    }
}

/// The files that an accepted task reads are added to `files_in_use`.
async fn judge(task: &Task, client: &Client, files_in_use: &mut BTreeSet<PathBuf>) -> anyhow::Result<Verdict> {
    let mut request = task.request.clone();
    loop {
        let needs = match client.post("/api/compose", &request).await {
            Ok(ComposeAnswer::Plan(plan)) => {
                let read =
                    request.files.into_iter().filter(|(_, file)| matches!(file, TaskFile::File { base64: Some(_) }));
                files_in_use.extend(read.map(|(path, _)| path.into()));
                return Ok(Verdict::Accepted(plan.notes));
            }
            Ok(ComposeAnswer::Needs(needs)) => needs,
            Err(error) if [Code::InvalidRequest, Code::Unsupported].iter().any(|code| is_refusal(&error, *code)) => {
                return Ok(Verdict::Refused(error.to_string()));
            }
            Err(error) => return Err(error),
        };
        for path in needs.paths.union(&needs.files) {
            let is_named = request.compose_files.contains(path);
            let root = if is_named { Path::new("/") } else { &task.root };
            match describe(path.as_ref(), root, needs.files.contains(path)).await {
                Ok(file) => request.files.insert(path.clone(), file),
                Err(error) => return Ok(Verdict::Refused(format!("cannot read {path}: {error}"))),
            };
        }
        request.variables.extend(needs.variables.iter().map(|name| (name.clone(), suite::variable(name))));
    }
}

async fn describe(path: &Path, root: &Path, with_bytes: bool) -> std::io::Result<TaskFile> {
    let Ok(real) = path.canonicalize() else { return Ok(TaskFile::Missing) };
    if !real.starts_with(root) {
        return Ok(TaskFile::Outside);
    }
    if real.is_dir() {
        return Ok(TaskFile::Folder);
    }
    let mut bytes = Vec::new();
    if with_bytes && real.is_file() {
        tokio::fs::File::open(real).await?.take(FILE_BYTES).read_to_end(&mut bytes).await?;
    }
    Ok(TaskFile::File { base64: with_bytes.then(|| BASE64_STANDARD.encode(bytes)) })
}
