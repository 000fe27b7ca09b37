//! The routes that make, find, pause and end sandboxes.

mod creation;
mod describe;
mod lifetime;
mod listing;
mod network;
pub mod snapshots;

use lifeboat_http::{Caller, Created, IDEMPOTENCY_KEY, Repeat, Routes};
use lifeboat_protocol::Result;

use super::sandbox::{Sandbox, runtime_id};

pub fn routes() -> Routes {
    let of_version = |routes: Routes, prefix| {
        routes
            .post(&format!("{prefix}/sandboxes"), "Create a sandbox", creation::create)
            .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
            .post(&format!("{prefix}/sandboxes/{{id}}/connect"), "Resume a sandbox, or extend it", lifetime::connect)
            .answers::<Created<describe::Access>>()
    };
    ["", "/v2"]
        .into_iter()
        .fold(Routes::tagged("e2b"), of_version)
        .get("/v2/sandboxes", "List sandboxes, newest first", listing::list)
        .get("/sandboxes/{id}", "Get a sandbox", describe::get)
        .delete("/sandboxes/{id}", "Delete a sandbox", lifetime::kill)
        .post("/sandboxes/{id}/timeout", "Move a sandbox's end", lifetime::set_timeout)
        .post("/sandboxes/{id}/pause", "Stop a sandbox's container, and keep its files", lifetime::pause)
        .post("/sandboxes/{id}/fork", "Make sandboxes with the files of this one", creation::fork)
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .put("/sandboxes/{id}/network", "Replace a sandbox's network rules", network::replace)
        .get("/sandboxes/{id}/metrics", "Get what a sandbox has used in the last five minutes", describe::metrics)
        .post("/sandboxes/{id}/snapshots", "Save a sandbox's files as a template", snapshots::take)
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/snapshots", "List snapshots, newest first", snapshots::list)
}

fn find(caller: &Caller, id: &str) -> Result<Sandbox> {
    caller.require_server_key()?;
    Sandbox::find(caller.core(), runtime_id(id)?)
}
