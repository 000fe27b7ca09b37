//! OpenHands' Remote Runtime API, for V0's `RemoteRuntime` and V1's `APIRemoteWorkspace`: a runtime for each session.

mod dockerfile;
mod images;
mod sessions;
mod start;

use lifeboat_http::{Routes, media::Multipart};

use crate::refusal::refuse;

pub fn routes() -> Routes {
    Routes::tagged("openhands-remote-runtime")
        .post("/start", "Start a session's runtime, or find it again", start::start)
        .get("/sessions/batch", "Get the runtimes of those sessions that have one", sessions::batch)
        .get("/sessions/{session_id}", "Get a session's runtime", sessions::by_session)
        .get("/runtime/{runtime_id}", "Get a runtime", sessions::by_id)
        .get("/list", "List the sessions' runtimes", sessions::list)
        .post("/pause", "Stop a runtime's container, and keep its files", sessions::pause)
        .post("/resume", "Start a paused runtime's container", sessions::resume)
        .post("/stop", "Delete a runtime", sessions::stop)
        .get("/registry_prefix", "The prefix of the names that a client gives its builds", images::prefix)
        .get("/image_exists", "Whether an image, or an alias of one, is known", images::exists)
        .post("/build", "Build an image", images::build)
        .takes::<Multipart<images::BuildForm>>()
        .get("/build_status", "Get the outcome of a build", images::status)
        .sharing(images::Builds::default())
        .errors_as(refuse)
}
