//! Peers' HTTP protocols. A dialect translates requests to actions and outcomes to answers; it holds no execution or
//! recovery logic.
//!
//! Its handlers use the extractors of `http` and return `Reply`, as native ones do. [`Routes::errors_as`] then gives
//! every problem the dialect's own shape and status.

mod e2b;
mod form;
mod json_rpc;
mod mcp;
mod openhands_remote;
mod openhands_v0;
mod openhands_v1;
mod parameters;
mod refusal;
mod settings;
mod swerex;
mod zips;

use std::sync::Arc;

use axum::response::Response;
use lifeboat_http::{Caller, Reply, Routes};

pub use self::{
    openhands_v1::{HIDERS, read_spec, webhooks},
    settings::OpenHands,
};

pub fn routes(settings: OpenHands) -> Routes {
    openhands_v1::shared_routes()
        .merge(swerex::routes())
        .merge(openhands_v0::routes())
        .merge(openhands_remote::routes())
        .merge(openhands_v1::routes())
        .merge(mcp::routes())
        .merge(e2b::routes())
        .sharing(Arc::new(settings))
}

/// For a path that has no route: the refusal, if a peer has one there.
pub fn refusal(path: &str, caller: Reply<Caller>) -> Option<Response> {
    e2b::refusal(path, caller.as_ref().err()).or_else(|| openhands_v1::refusal(path, caller))
}
