//! What E2B serves from within a sandbox. Each request names its sandbox in a header, and has that one's token.

mod code;
mod filesystem;
mod processes;
mod rpc;
mod transfer;
mod visit;
mod watches;

use axum::response::NoContent;
use lifeboat_http::{Reply, Routes, media};

use self::visit::Visit;
use super::errors;
use crate::form::OneFile;

const STREAM: &str = "A stream of Connect RPC, in JSON.";
const SET_APART: &str = "The SDK leaves out `/e2b`, and is known by its `E2b-Sandbox-Id`.";

pub fn routes() -> Routes {
    let process = |name| format!("/process.Process/{name}");
    let file = |name| format!("/filesystem.Filesystem/{name}");
    let streams = |routes: Routes| routes.about(STREAM).answers::<media::Binary>();
    let calls = Routes::tagged("e2b");
    let calls = streams(calls.post(&process("Start"), "Start a process, and follow it", processes::start));
    let calls = streams(calls.post(&process("Connect"), "Follow a process from now on", processes::connect));
    let calls = streams(calls.post(&process("StreamInput"), "Feed a process, piece by piece", processes::stream_input));
    let calls = streams(calls.post(&file("WatchDir"), "Follow the changes in a folder", watches::follow))
        .post(&process("List"), "List the processes that were started", processes::list)
        .post(&process("SendInput"), "Feed a process", processes::change)
        .post(&process("Update"), "Resize a process's terminal", processes::change)
        .post(&process("CloseStdin"), "Close a process's input", processes::close_input)
        .post(&process("SendSignal"), "Send a signal to a process", processes::signal)
        .post(&file("Stat"), "Describe a file", filesystem::stat)
        .post(&file("MakeDir"), "Make a folder", filesystem::make_folder)
        .post(&file("Move"), "Move a file or a folder", filesystem::move_to)
        .post(&file("ListDir"), "List a folder", filesystem::list)
        .post(&file("Remove"), "Remove a file or a folder", filesystem::remove)
        .post(&file("CreateWatcher"), "Begin to collect the changes in a folder", watches::create)
        .post(&file("GetWatcherEvents"), "Take the changes that have been collected", watches::take_events)
        .post(&file("RemoveWatcher"), "Stop collecting changes", watches::remove)
        .sharing(watches::Watchers::default())
        .errors_as(errors::of_rpc);
    Routes::tagged("e2b")
        .get("/e2b/health", "Whether a sandbox is running", health)
        .about(SET_APART)
        .get("/files", "Download a file", transfer::download)
        .answers::<media::Binary>()
        .post("/files", "Upload files", transfer::upload)
        .takes::<media::Multipart<OneFile>>()
        .post("/e2b/execute", "Run a cell", code::execute)
        .about(SET_APART)
        .answers::<media::JsonLines<code::Line>>()
        .post("/contexts", "Start an interpreter", code::create_context)
        .get("/contexts", "List the interpreters", code::list_contexts)
        .delete("/contexts/{id}", "End an interpreter", code::remove_context)
        .post("/contexts/{id}/restart", "Start an interpreter afresh", code::restart_context)
        .errors_as(errors::of_inside)
        .merge(calls)
}

async fn health(_: Visit) -> Reply<NoContent> {
    Ok(NoContent)
}
