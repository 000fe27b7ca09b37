//! Calls model providers, and decides what to do when they fail.
//!
//! | To | Use |
//! |---|---|
//! | ask a model | [`Client::complete`], with an [`Llm`], [`Message`]s and [`Tool`]s |
//! | learn what a reply or a screen means | [`classify`], which gives a [`Failure`] |
//! | learn when to try again | [`Settings::resolve`], then [`Policy::decide`] |
//! | mind a coding CLI in a terminal | [`Watch::observe`] |
//!
//! Only [`Client`] does I/O or reads the clock. Everything else is handed the time.

pub mod classify;
mod explain;
mod failure;
mod model;
mod policy;
mod watch;

pub use explain::{Explanation, explain};
pub use failure::{Failure, Reset};
pub use lifeboat_protocol::provider::FailureClass;
pub use model::{
    catalog::providers,
    client::Client,
    llm::Llm,
    message::{Assistant, Content, Delta, Finish, Message, Repair, Reply, Thoughts, Tool, ToolCall, Usage},
    repair::repair,
    table::known_models,
};
pub use policy::{Decision, Policy, Settings, Wait};
pub use watch::{Step, Watch};
