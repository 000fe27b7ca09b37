//! Commands, files and git in a runtime, with no agent. Each route is served for the addressed runtime under `/api`, and
//! for a conversation's under `/api/conversations/{id}`.

mod archive;
mod bash;
mod commands;
mod files;
mod git;
mod skills;

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_protocol::{
    Action, Code, ConversationId, Observation, Result,
    action::{Exec, Replay},
};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use uuid::Uuid;

pub use self::commands::CommandNews;
use super::TAG;
use crate::{
    actions::{self, Call, Target},
    app::App,
    dialect::{Routes, steps::succeeded},
    http::{Caller, Path, Problem, Reply},
};

/// The list of changes in a very large repository fits.
const SCRIPT_OUTPUT_BYTES: usize = 16 << 20;
/// OpenHands' client gives up after a minute.
const SCRIPT_SECONDS: f64 = 55.0;

pub fn routes() -> Routes {
    let mut routes = Routes::tagged(TAG)
        .get("/sockets/bash-events", "Follow and start commands over a WebSocket", bash::socket)
        .get("/api/file/home", "Get the home folder and the folders in it", files::home)
        .get("/api/file/search_subdirs", "List the folders in a folder", files::subfolders)
        .post("/api/skills", "Read the project's and the user's skills", skills::list);
    for prefix in ["/api", "/api/conversations/{id}"] {
        let at = |path| format!("{prefix}{path}");
        routes = routes
            .post(&at("/bash/start_bash_command"), "Start a command", bash::start)
            .post(&at("/bash/execute_bash_command"), "Run a command to its end", bash::execute)
            .post(&at("/bash/bash_commands/{item}/stop"), "Stop a command", bash::stop)
            .get(&at("/bash/bash_events/search"), "Search commands and their outputs", bash::search)
            .get(&at("/bash/bash_events/{item}"), "Get a command or an output", bash::get)
            .get(&at("/bash/bash_events/"), "Get several commands or outputs", bash::get_many)
            .delete(&at("/bash/bash_events"), "Forget the commands that have ended", bash::clear)
            .post(&at("/file/upload"), "Upload a file", files::upload)
            .get(&at("/file/download"), "Download a file", files::download)
            .post(&at("/file/create_directory"), "Make a folder", files::make_folder)
            .get(&at("/file/archive"), "Download a folder as a patch or a tar.gz", archive::download)
            .get(&at("/git/changes"), "List the changed files", git::changes)
            .get(&at("/git/diff"), "Get a file before and after", git::diff)
            .get(&at("/git/commits"), "List the latest commits", git::commits)
            .get(&at("/git/commits/{item}/changes"), "List the files that a commit changed", git::commit_changes);
    }
    routes
}

/// Where a request works. Its actions are the runtime's own, so they never enter a conversation's log.
#[derive(Clone)]
struct Workspace {
    app: Arc<App>,
    runtime: Runtime,
    /// Whose history of commands this is: the conversation in the path, else the runtime.
    owner: Uuid,
    /// The conversation's; otherwise the runtime's applies.
    working_dir: Option<String>,
}

#[derive(Deserialize)]
struct InPath {
    id: Option<ConversationId>,
}

/// The last part of a path, which may also name a conversation.
#[derive(Deserialize)]
struct Item<T> {
    item: T,
}

impl FromRequestParts<Arc<App>> for Workspace {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let Path(InPath { id }) = Path::from_request_parts(parts, app).await?;
        let Some(id) = id else { return Ok(Self::addressed(&caller).await?) };
        let conversation = caller.conversation(id).await?;
        let state = conversation.snapshot().state;
        let working_dir = state.workspace.get("working_dir").and_then(|path| path.as_str()).map(str::to_owned);
        let runtime = Target::conversation(app, conversation)?.runtime;
        Ok(Self { app: app.clone(), runtime, owner: id.0, working_dir })
    }
}

impl Workspace {
    async fn addressed(caller: &Caller) -> Result<Self> {
        let runtime = caller.addressed_runtime().await?;
        Ok(Self { app: caller.app.clone(), owner: runtime.id().0, runtime, working_dir: None })
    }

    /// For an action that may safely run twice, and whose outcome no model reads.
    async fn look(&self, action: Action) -> Result<Arc<Observation>> {
        let call = Call { target: Target::runtime(self.runtime.clone()), action, origin: None, unseen: true };
        let observation = actions::perform(&self.app, call).await?;
        succeeded(&observation).map(|()| observation)
    }

    /// What a script of ours prints. A caller's text reaches it only as `arguments`, never as code.
    async fn script(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let exec = Exec {
            argv: script_argv(script, arguments),
            cwd: self.working_dir.clone(),
            timeout: Some(SCRIPT_SECONDS),
            max_output_bytes: Some(SCRIPT_OUTPUT_BYTES),
            replay: Some(Replay::Always),
            ..Exec::default()
        };
        let ended = self.look(Action::Exec(exec)).await?;
        match ended.exit_code {
            _ if ended.truncated => {
                Err(Code::TooLarge.because(format!("the answer is over {SCRIPT_OUTPUT_BYTES} bytes")))
            }
            Some(0) => Ok(ended.stdout.clone().unwrap_or_default()),
            Some(_) => Err(Code::IoError.because(ended.stderr.as_deref().unwrap_or_default().trim())),
            None => Err(Code::IoError.because(format!("there was no answer within {SCRIPT_SECONDS} seconds"))),
        }
    }
}

fn script_argv(script: &str, arguments: &[&str]) -> Vec<String> {
    ["/bin/sh", "-c", script, "sh"].iter().chain(arguments).map(|word| (*word).to_owned()).collect()
}

fn absolute(path: &str) -> Result<&str> {
    match path.starts_with('/') {
        true => Ok(path),
        false => Err(Code::InvalidArgument.because(format!("path: must be absolute, and `{path}` is not"))),
    }
}

/// A page's size: `default` if absent, and from 1 to `max`.
fn page_size(limit: Option<usize>, default: usize, max: usize) -> Result<usize> {
    let limit = Some(limit.unwrap_or(default)).filter(|limit| (1..=max).contains(limit));
    limit.ok_or_else(|| Code::InvalidRequest.because(format!("limit: must be from 1 to {max}")))
}
