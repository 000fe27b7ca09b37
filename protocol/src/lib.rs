//! The words that clients, the server and the guest share. No I/O.

pub mod action;
#[cfg(feature = "server")]
pub mod agent;
#[cfg(feature = "server")]
pub mod api;
pub mod browser;
pub mod container;
pub mod error;
#[cfg(feature = "server")]
pub mod event;
pub mod frame;
pub mod ids;
pub mod limits;
pub mod message;
pub mod nature;
#[cfg(feature = "server")]
pub mod network;
pub mod observation;
#[cfg(feature = "server")]
pub mod provider;
pub mod remark;
pub mod secret;
#[cfg(feature = "server")]
pub mod state;
pub mod stream;
pub mod text;
#[cfg(feature = "server")]
mod validate;

pub use action::Action;
pub use error::{Code, Error, Result};
pub use ids::{ActionId, CheckpointId, ConversationId, ProjectId, RuntimeId, Scope};
pub use observation::{Observation, Status};
pub use remark::Remark;

/// Any text as one word of a POSIX shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
