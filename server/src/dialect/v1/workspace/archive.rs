//! A folder as one download: a patch from a commit to now, or a `tar.gz`. The sandbox's own tools make it.

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue},
    response::Response,
};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_protocol::{Code, Result, message::PipeTarget};
use serde::Deserialize;

use super::{
    Workspace,
    files::{Flag, attachment, header_safe, name_of, require_folder},
    git, script_argv,
};
use crate::http::{Query, Reply};

/// What tools make, and can make again. A trailing slash means folders only.
const DEFAULT_EXCLUDES: &str = ".git/ node_modules/ .venv/ venv/ __pycache__/ .mypy_cache/ .pytest_cache/ .ruff_cache/ \
                                dist/ build/ .next/ target/ *.pyc";
/// These may hold a remote's credentials, and are never packed.
const GIT_PRIVATE: [&str; 6] = ["config", "config.worktree", "credentials", ".git-credentials", "FETCH_HEAD", "logs"];
/// The arguments after the folder are `find`'s test for what to leave out.
const TAR: &str = r#"cd -P "$1" && root=./${PWD##*/} && cd .. && shift || exit
find "$root" ! -samefile "$root" \( "$@" \) -prune -o -print0 |
    tar -czf - --null --no-recursion --transform 's,^\./,,S' -T -"#;

#[derive(Deserialize)]
pub struct Order {
    path: String,
    #[serde(default)]
    format: Format,
    base_ref: Option<String>,
    use_default_excludes: Option<Flag>,
}

#[derive(Default, Deserialize)]
enum Format {
    #[default]
    #[serde(rename = "git-delta")]
    Patch,
    #[serde(rename = "tar.gz")]
    Tar,
}

pub async fn download(
    workspace: Workspace,
    Query(order): Query<Order>,
    Query(query): Query<Vec<(String, String)>>,
) -> Reply<Response> {
    require_folder(&workspace, &order.path).await?;
    let defaults = if order.use_default_excludes == Some(Flag::False) { "" } else { DEFAULT_EXCLUDES };
    let own = query.iter().filter(|(name, _)| name == "exclude").map(|(_, pattern)| pattern.as_str());
    let excludes: Vec<_> =
        defaults.split_whitespace().chain(own).filter(|pattern| !name_of(pattern).is_empty()).collect();
    Ok(match order.format {
        Format::Patch => patch(&workspace, &order, &excludes).await?,
        Format::Tar => tar(&workspace, &order.path, &excludes).await?,
    })
}

async fn patch(workspace: &Workspace, order: &Order, excludes: &[&str]) -> Result<Response> {
    let wanted = git::revision(order.base_ref.as_deref())?;
    let description = workspace.script(git::SCRIPT, &["describe", &order.path, wanted]).await?;
    let [root, base, base_commit, head, branch] = description.split_terminator('\0').collect::<Vec<_>>()[..] else {
        return Err(Code::IoError.because("git did not describe the repository"));
    };
    let mut argv = script_argv(git::SCRIPT, &["delta", root, base]);
    for pattern in excludes {
        let name = pattern.trim_end_matches('/');
        let spec = format!(":(glob,exclude){}{name}", if name.contains('/') { "" } else { "**/" });
        argv.push(format!("{spec}/**"));
        argv.extend((name == *pattern).then_some(spec));
    }
    let mut response = attachment(&format!("{}.patch", name_of(root)), "text/x-patch", output(workspace, argv).await?);
    let facts = [
        ("x-archive-repo-root", root),
        ("x-archive-branch", branch),
        ("x-archive-head-commit", head),
        ("x-archive-base-commit", base_commit),
        ("x-archive-base-ref", order.base_ref.as_deref().unwrap_or("auto")),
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
    let process = PipeTarget::Process { argv, env: [].into(), cwd: None };
    let mut reader = workspace.runtime.open_pipe(None, process).await?.reader;
    let first = reader.try_next().await?;
    Ok(Body::from_stream(stream::iter(first.map(Ok)).chain(reader)))
}
