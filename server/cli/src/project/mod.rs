//! A project of this machine, or a repository, on its way into a sandbox. `apply` brings the changes home.

mod applied;
mod apply;
mod git;
mod local_file;
mod merge;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use lifeboat_protocol::{Action, action::Exec};
use reqwest::{Method, Url};
use tempfile::NamedTempFile;

pub use self::apply::Apply;
use crate::{
    archives,
    client::{Client, Conversation, Kind, Object},
    copy::upload_body,
};

/// On a conversation: the folder or the address that its project came from.
pub const TAG: &str = "project";
/// So that the agent can use `git diff`. An image need not have git.
const COMMIT_AS_IT_CAME: &str = "command -v git >/dev/null && [ ! -e .git ] || exit 0
git init --quiet && git add --all --force &&
git -c user.name=Lifeboat -c user.email=lifeboat@localhost commit --quiet --allow-empty --message 'The project as it came'";

pub struct Project {
    /// It holds no password.
    pub source: String,
    archive: NamedTempFile,
}

impl Project {
    /// A repository is cloned here, where its credentials are, so that the sandbox needs none.
    pub async fn pack(given: &str) -> anyhow::Result<Self> {
        if Path::new(given).exists() || !given.contains(':') {
            let folder = Path::new(given).canonicalize().with_context(|| format!("cannot read {given}"))?;
            ensure!(folder.is_dir(), "{given} is not a folder");
            let names = git::files_in(&folder).await?;
            let is_ignored = names.is_empty() && folder.read_dir()?.flatten().any(|it| it.file_name() != ".git");
            ensure!(!is_ignored, "git ignores everything in {given}");
            let source = folder.display().to_string();
            return Ok(Self { source, archive: archives::pack_listed(folder, names).await? });
        }
        let clone = tempfile::tempdir().context("cannot make a temporary folder")?;
        let source = without_credentials(given);
        git::clone(given, &source, clone.path()).await?;
        Ok(Self { source, archive: archives::pack(clone.path().to_owned()).await? })
    }

    /// Into the working directory of its runtime.
    pub async fn upload(&self, client: &Client, conversation: &Conversation) -> anyhow::Result<()> {
        let route = format!("/api/runtimes/{}/archive", conversation.runtime_id);
        let send = || async {
            let request = client.request(Method::PUT, &route).query(&[("path", ".")]);
            client.send(upload_body(request, self.archive.path(), "Sending the project")?).await
        };
        client.with_retries(send).await?;
        let argv = ["sh", "-c", COMMIT_AS_IT_CAME].map(str::to_owned).into();
        let commit = Action::Exec(Exec { argv, timeout: Some(600.0), ..Exec::default() });
        client.command(&format!("/api/runtimes/{}/actions", conversation.runtime_id), &commit).await
    }
}

fn without_credentials(address: &str) -> String {
    let Some(mut url) = Url::parse(address).ok().filter(|url| url.scheme().starts_with("http")) else {
        return address.to_owned();
    };
    let _ = (url.set_username(""), url.set_password(None));
    url.into()
}

/// The folder that a conversation's project came from, if this command was given in it.
pub fn folder_around_here(conversation: &Conversation) -> Option<PathBuf> {
    let folder = PathBuf::from(conversation.tags.get(TAG)?.as_str()?);
    (folder.is_absolute() && std::env::current_dir().ok()?.starts_with(&folder)).then_some(folder)
}

/// The id of the newest conversation on the project that this command was given in.
pub async fn latest_here(client: &Client) -> anyhow::Result<Option<String>> {
    let all = client.all(Kind::Conversation, &[]).await?;
    let is_here = |object: &Object| matches!(object, Object::Conversation(it) if folder_around_here(it).is_some());
    Ok(all.iter().rfind(|target| is_here(&target.object)).map(|target| target.id().to_string()))
}
