//! Peers' HTTP protocols. A dialect translates requests to actions and outcomes to answers; it holds no execution or
//! recovery logic.
//!
//! Its handlers use the extractors of `http` and return `Reply`, as native ones do. [`Routes::errors_as`] then gives
//! every problem the dialect's own shape and status.

mod form;
mod mcp;
mod remote;
mod routes;
mod steps;
mod swerex;
mod v0;
pub mod v1;
mod zips;

use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

pub use self::{form::Form, routes::Routes};
use crate::app::App;

pub fn router() -> OpenApiRouter<Arc<App>> {
    let dialects = [swerex::routes(), v0::routes(), remote::routes(), v1::routes(), mcp::routes()];
    dialects.into_iter().fold(Routes::tagged(""), Routes::merge).into()
}
