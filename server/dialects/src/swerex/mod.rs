//! The protocol of SWE-ReX 1.4.0, as its `RemoteRuntime` speaks it. One base address is one sandbox.
//!
//! A recovery is no exception here: its notice starts the next output, and a command that it cut off has an exit code.

mod client;
mod codec;
mod commands;
mod exception;
mod execute;
mod files;
mod sessions;

use lifeboat_http::{Caller, Json, Repeat, Reply, Routes, media::Multipart};
use serde::Serialize;
use utoipa::ToSchema;

const BY_REQUEST_ID: Repeat = Repeat::ByHeader("X-Request-ID");

pub fn routes() -> Routes {
    Routes::tagged("swe-rex")
        .get("/", "Greet", greet)
        .get("/is_alive", "Whether the sandbox exists", is_alive)
        .post("/create_session", "Open a named shell", sessions::create)
        .repeats(BY_REQUEST_ID)
        .post("/run_in_session", "Run, type into or interrupt a command", commands::run)
        .repeats(BY_REQUEST_ID)
        .post("/close_session", "End a shell", sessions::close)
        .repeats(BY_REQUEST_ID)
        .post("/close", "End every shell", sessions::close_all)
        .post("/execute", "Run one process", execute::execute)
        .repeats(BY_REQUEST_ID)
        .post("/read_file", "Read a text file", files::read)
        .answers::<Json<files::Contents>>()
        .repeats(Repeat::Freely)
        .post("/write_file", "Write a text file", files::write)
        .repeats(BY_REQUEST_ID)
        .post("/upload", "Upload a file, or a zip to unpack", files::upload)
        .takes::<Multipart<files::Upload>>()
        .errors_as(exception::shape)
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Greeting)]
struct Greeting {
    message: &'static str,
}

async fn greet(_: Caller) -> Json<Greeting> {
    Json(Greeting { message: "hello world" })
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Liveness)]
struct Liveness {
    is_alive: bool,
    message: &'static str,
}

/// The client waits 0.15 s for this, so it waits for no container: the next call finds or gets one.
async fn is_alive(caller: Caller) -> Reply<Json<Liveness>> {
    caller.addressed.map(|id| caller.runtime(id)).transpose()?;
    Ok(Json(Liveness { is_alive: true, message: "" }))
}
