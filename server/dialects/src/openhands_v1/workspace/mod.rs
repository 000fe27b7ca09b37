//! Commands, files and git in a runtime, with no agent. Each route is served for the addressed runtime under `/api`, and
//! for a conversation's under `/api/conversations/{id}`.

mod archive;
mod bash;
mod bash_events;
pub mod files;
pub mod folder;
mod git;
mod hooks;
mod pages;
mod skills;
mod target;

use std::sync::Arc;

use lifeboat_core::{
    command_history::{Command, CommandHistories},
    documents::Kind,
};
use lifeboat_http::{
    IDEMPOTENCY_KEY, Repeat, Routes,
    media::{Binary, Gzip, Messages, Multipart, Patch, Unknown},
};

use super::answers::TAG;
use crate::form::OneFile;

static COMMANDS: Kind<Arc<Command>> = Kind::named("v1_command");

pub fn routes() -> Routes {
    let mut routes = Routes::tagged(TAG)
        .get("/sockets/bash-events", "Follow and start commands over a WebSocket", bash::socket)
        .answers::<Messages<bash_events::BashEvent>>()
        .get("/api/file/home", "Get the home folder and the folders in it", files::home)
        .get("/api/file/search_subdirs", "List the folders in a folder", files::subfolders)
        .post("/api/auth/workspace-session", "Get a cookie that opens workspaces' files", pages::begin_session)
        .delete("/api/auth/workspace-session", "Drop that cookie", pages::end_session)
        .get("/api/conversations/{id}/workspace", "Get the workspace's index.html", pages::index)
        .answers::<Unknown>()
        .get("/api/conversations/{id}/workspace/{*path}", "Get a file of the workspace, for a browser", pages::file)
        .answers::<Unknown>()
        .post("/api/hooks", "Read the project's hooks", hooks::read)
        .repeats(Repeat::Freely)
        .post("/api/skills", "Read the project's and the user's skills", skills::list)
        .repeats(Repeat::Freely);
    for prefix in ["/api", "/api/conversations/{id}"] {
        let at = |path| format!("{prefix}{path}");
        routes = routes
            .post(&at("/bash/start_bash_command"), "Start a command", bash::start)
            .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
            .post(&at("/bash/execute_bash_command"), "Run a command to its end", bash::execute)
            .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
            .post(&at("/bash/bash_commands/{item}/stop"), "Stop a command", bash::stop)
            .get(&at("/bash/bash_events/search"), "Search commands and their outputs", bash::search)
            .get(&at("/bash/bash_events/{item}"), "Get a command or an output", bash::get)
            .get(&at("/bash/bash_events/"), "Get several commands or outputs", bash::get_many)
            .delete(&at("/bash/bash_events"), "Forget the commands that have ended", bash::clear)
            .post(&at("/file/upload"), "Upload a file", files::upload)
            .takes::<Multipart<OneFile>>()
            .get(&at("/file/download"), "Download a file", files::download)
            .answers::<Binary>()
            .post(&at("/file/create_directory"), "Make a folder", files::make_folder)
            .get(&at("/file/archive"), "Download a folder as a patch or a tar.gz", archive::download)
            .answers::<Patch>()
            .answers::<Gzip>()
            .get(&at("/git/changes"), "List the changed files", git::changes)
            .get(&at("/git/diff"), "Get a file before and after", git::diff)
            .get(&at("/git/commits"), "List the latest commits", git::commits)
            .get(&at("/git/commits/{item}/changes"), "List the files that a commit changed", git::commit_changes);
    }
    routes.sharing(CommandHistories::new(&COMMANDS))
}
