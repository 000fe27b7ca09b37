//! `lifeboat apply`: merges what a conversation has changed into a folder of this machine. No edit here is lost.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use lifeboat_protocol::{
    Code,
    api::{ChangeKind, WorkDone},
};
use reqwest::Method;
use serde_json::json;

use super::{
    applied::Applied,
    folder_around_here, latest_here,
    local_file::LocalFile,
    merge::{Kind, Merged, Version, merge},
};
use crate::{
    client::{self, Client, Conversation, Lost, is_refusal},
    terminal::{self, tell},
};

const KEPT: &str = "you have edited it since it was applied; --all brings its changes again";

#[derive(clap::Args)]
pub struct Apply {
    /// A conversation [default: the newest that `agent --project` began on this folder]
    id: Option<String>,
    /// The project's folder [default: the one that it came from, if this is given there]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also bring what was applied before, and has been undone here
    #[arg(long)]
    all: bool,
}

struct Merger<'a> {
    client: &'a Client,
    conversation: &'a Conversation,
    root: &'a Path,
    step: u64,
    applied: Applied,
    dry_run: bool,
}

impl Apply {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let id = match self.id {
            Some(id) => id,
            None => latest_here(client).await?.context("no conversation began on this folder; name one")?,
        };
        let conversation = client.conversation(client.find(&id, &[client::Kind::Conversation]).await?).await?;
        let root = self.to.or_else(|| folder_around_here(&conversation));
        let root = root.context("its project did not come from here; name the folder with --to")?;
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        let work: WorkDone = client.get(&format!("{}/changes", conversation.path())).await?;
        ensure!(
            !work.truncated,
            "over {} files have changed; have a .gitignore name those that are built",
            work.items.len()
        );
        if let Some(why) = work.omission {
            bail!("the file history lacks some of the changes, so none was applied: {why}");
        }
        let mut applied = Applied::read(conversation.id, &root)?;
        // Those that were applied may have gone back to how they began, which is no change.
        let mut changes = BTreeMap::from_iter(applied.steps.keys().map(|name| (name.clone(), ChangeKind::Removed)));
        changes.extend(work.items.into_iter().map(|it| (it.path, it.change)));
        if self.all {
            applied.steps.clear();
        }
        let merger = Merger {
            client,
            conversation: &conversation,
            root: &root,
            step: work.step,
            applied,
            dry_run: self.dry_run,
        };
        let unsettled = merger.merge_all(changes).await?;
        if !work.ignored.is_empty() {
            tell(&format!("new, and left out since a .gitignore names them: {}", work.ignored.join(", ")));
        }
        ensure!(unsettled == 0, "{unsettled} of the files need your attention; none of your edits was overwritten");
        Ok(())
    }
}

impl Merger<'_> {
    /// Gives the number of files that have conflicts, or were left as they are.
    async fn merge_all(&self, changes: BTreeMap<String, ChangeKind>) -> anyhow::Result<usize> {
        let mut changes = Vec::from_iter(changes);
        // A folder may take a file's place.
        changes.sort_by_key(|(_, change)| *change != ChangeKind::Removed);
        let mut unsettled = 0;
        let mut is_up_to_date = true;
        for (path, _) in changes {
            let (outcome, reason) = match self.merge_file(&path).await {
                Ok(None) => continue,
                Ok(Some("kept")) => ("kept", Some(KEPT.to_owned())),
                Ok(Some(outcome)) => (outcome, None),
                Err(error) if error.is::<Lost>() => return Err(error),
                Err(error) => ("left", Some(format!("{error:#}"))),
            };
            is_up_to_date = false;
            unsettled += usize::from(matches!(outcome, "left" | "conflict"));
            let words =
                format!("{outcome:8} {path}{}", reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default());
            self.client
                .show(&json!({"path": path, "outcome": outcome, "reason": reason}), terminal::one_line(&words))?;
        }
        if is_up_to_date {
            tell("there is nothing to apply");
        }
        Ok(unsettled)
    }

    /// What became of it, if anything.
    async fn merge_file(&self, name: &str) -> anyhow::Result<Option<&'static str>> {
        let theirs = self.version(name, Some(self.step)).await?;
        let base = match self.version(name, self.applied.steps.get(name).copied()).await {
            Err(error) if is_refusal(&error, Code::NoSuchStep) => self.version(name, None).await?,
            base => base?,
        };
        ensure!(base.is_some() || theirs.is_some() || !name.contains('\u{fffd}'), "its name is not UTF-8");
        let file = LocalFile::at(self.root, name)?;
        let ours = file.read()?;
        let Merged { version, has_conflicts } = merge(&base, &ours, &theirs).await?;
        if !self.dry_run {
            if version != ours {
                file.replace(&ours, version.as_ref())?;
            }
            self.applied.note(name, self.step)?;
        }
        if version == ours {
            return Ok((base == theirs && ours != theirs).then_some("kept"));
        }
        Ok(Some(match (&ours, &version) {
            _ if has_conflicts => "conflict",
            (None, _) => "added",
            (_, None) => "removed",
            _ if version == theirs => "changed",
            _ => "merged",
        }))
    }

    /// At a step, or as the conversation found it.
    async fn version(&self, name: &str, step: Option<u64>) -> anyhow::Result<Option<Version>> {
        let route = format!("{}/changes/file", self.conversation.path());
        let fetch = || async {
            let request = self.client.request(Method::GET, &route).query(&[("path", name)]).query(&[("step", step)]);
            let answer = self.client.send(request).await?;
            let kind = match answer.headers().get("lifeboat-mode").map(|mode| mode.as_bytes()) {
                Some(b"120000") => Kind::Link,
                Some(b"100755") => Kind::Program,
                _ => Kind::Plain,
            };
            Ok(Version { bytes: answer.bytes().await?.into(), kind })
        };
        match self.client.with_retries(fetch).await {
            Err(error) if is_refusal(&error, Code::FileNotFound) => Ok(None),
            version => version.map(Some),
        }
    }
}
