//! A folder as one download: a patch from a commit to now, or a `tar.gz`. The sandbox's own tools make it.

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue},
    response::Response,
};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_http::{Query, Reply};
use lifeboat_protocol::{Action, Code, Result, action::Stat, message::PipeTarget, observation::EntryKind};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    files::{attachment, header_safe, name_of},
    git,
    target::{Workspace, script_argv},
};
use crate::parameters::{absolute, flag};

/// What tools make, and can make again. A trailing slash means folders only.
const DEFAULT_EXCLUDES: &str = ".git/ node_modules/ .venv/ venv/ __pycache__/ .mypy_cache/ .pytest_cache/ .ruff_cache/ \
                                dist/ build/ .next/ target/ *.pyc";
/// These may hold a remote's credentials, and are never packed.
const GIT_PRIVATE: [&str; 6] = ["config", "config.worktree", "credentials", ".git-credentials", "FETCH_HEAD", "logs"];
/// The arguments after the folder are `find`'s test for what to leave out.
const TAR: &str = r#"cd -P "$1" && root=./${PWD##*/} && cd .. && shift || exit
find "$root" ! -samefile "$root" \( "$@" \) -prune -o -print0 |
    tar -czf - --null --no-recursion --transform 's,^\./,,S' -T -"#;

#[derive(Deserialize, IntoParams)]
pub struct Archive {
    path: String,
    #[serde(default)]
    #[param(inline)]
    format: Format,
    base_ref: Option<String>,
    #[serde(default = "yes", deserialize_with = "flag")]
    use_default_excludes: bool,
    #[serde(default)]
    exclude: Vec<String>,
}

fn yes() -> bool {
    true
}

#[derive(Default, Deserialize, ToSchema)]
enum Format {
    #[default]
    #[serde(rename = "git-delta")]
    Patch,
    #[serde(rename = "tar.gz")]
    Tar,
}

pub async fn download(workspace: Workspace, Query(archive): Query<Archive>) -> Reply<Response> {
    let path = absolute("path", &archive.path)?;
    let found = workspace.act(Action::Stat(Stat { path: path.into(), user: None })).await?;
    if found.stat.as_ref().is_none_or(|facts| facts.kind != EntryKind::Directory) {
        return Err(Code::NotADirectory.because(format!("{path} is not a folder")).into());
    }
    let defaults = if archive.use_default_excludes { DEFAULT_EXCLUDES } else { "" };
    let defaults: Vec<_> = defaults.split_whitespace().collect();
    let own: Vec<_> =
        archive.exclude.iter().map(String::as_str).filter(|pattern| !name_of(pattern).is_empty()).collect();
    Ok(match archive.format {
        Format::Patch => patch(&workspace, &archive, pathspecs(&defaults), pathspecs(&own)).await?,
        Format::Tar => tar(&workspace, &archive.path, &[defaults, own].concat()).await?,
    })
}

fn pathspecs(excludes: &[&str]) -> Vec<String> {
    let mut specs = Vec::new();
    for pattern in excludes {
        let name = pattern.trim_end_matches('/');
        let spec = format!(":(glob,exclude){}{name}", if name.contains('/') { "" } else { "**/" });
        specs.push(format!("{spec}/**"));
        specs.extend((name == *pattern).then_some(spec));
    }
    specs
}

/// What is tracked is source, whatever its name, so the `defaults` leave out only what is not.
async fn patch(workspace: &Workspace, archive: &Archive, defaults: Vec<String>, own: Vec<String>) -> Result<Response> {
    let wanted = git::revision(archive.base_ref.as_deref())?;
    let description = workspace.script(git::SCRIPT, &["describe", &archive.path, wanted]).await?;
    let [root, base, base_commit, head, branch] = description.split_terminator('\0').collect::<Vec<_>>()[..] else {
        return Err(Code::IoError.because("git did not describe the repository"));
    };
    let argv = [script_argv(git::SCRIPT, &["delta", root, base, &defaults.len().to_string()]), defaults, own].concat();
    let mut response = attachment(&format!("{}.patch", name_of(root)), "text/x-patch", output(workspace, argv).await?);
    let facts = [
        ("x-archive-repo-root", root),
        ("x-archive-branch", branch),
        ("x-archive-head-commit", head),
        ("x-archive-base-commit", base_commit),
        ("x-archive-base-ref", archive.base_ref.as_deref().unwrap_or("auto")),
    ];
    for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
        let value = HeaderValue::try_from(header_safe(value)).map_err(|error| Code::Internal.because(error))?;
        response.headers_mut().insert(HeaderName::from_static(name), value);
    }
    Ok(response)
}

async fn tar(workspace: &Workspace, path: &str, excludes: &[&str]) -> Result<Response> {
    let mut argv = script_argv(TAR, &[path, "-false"]);
    for name in GIT_PRIVATE {
        argv.extend(["-o", "-path", "*/.git/*", "-name", name].map(str::to_owned));
    }
    for pattern in excludes {
        let name = pattern.trim_end_matches('/');
        let (test, glob) =
            if name.contains('/') { ("-path", format!("./*/{name}")) } else { ("-name", name.to_owned()) };
        argv.extend(["-o".to_owned(), test.to_owned(), glob]);
        argv.extend(["-type", "d"].into_iter().filter(|_| name != *pattern).map(str::to_owned));
    }
    Ok(attachment(&format!("{}.tar.gz", name_of(path)), "application/gzip", output(workspace, argv).await?))
}

/// A failure before the first byte is an error answer. A later one breaks the connection.
async fn output(workspace: &Workspace, argv: Vec<String>) -> Result<Body> {
    let process = PipeTarget::Process { argv, env: [].into(), cwd: None, activated: false };
    let mut reader = workspace.steps.runtime.open_pipe(None, process).await?.reader;
    let first = reader.try_next().await?;
    Ok(Body::from_stream(stream::iter(first.map(Ok)).chain(reader)))
}
