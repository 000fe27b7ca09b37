//! The protocol of the OpenHands agent server (V1), as `openhands-sdk` 1.58.2 and its front-ends speak it.

mod agent;
mod answers;
mod conversations;
mod handshake;
mod paging;
mod secrecy;
mod server_info;
mod settings;
mod unsupported;
pub mod webhooks;
mod workspace;

use lifeboat_http::Routes;

use self::conversations::{lifecycle, model};
pub use self::{agent::read_spec, secrecy::HIDERS, unsupported::refusal};

pub fn routes() -> Routes {
    let parts = [conversations::routes(), workspace::routes(), settings::routes(), unsupported::routes()];
    parts.into_iter().fold(Routes::default(), Routes::merge).errors_as(answers::refuse)
}

/// The routes that are also Lifeboat's own. They answer in this protocol's shape, and fail with native problems.
pub fn shared_routes() -> Routes {
    server_info::routes().merge(lifecycle::routes()).merge(model::routes()).named_after_handlers()
}
