//! What the server does, whoever asks: runtimes, actions, conversations and their logs, secrets and MCP.
//!
//! Each service holds only the services that it needs, and [`Core`] joins them.
//! Nothing here knows of HTTP, of a peer's protocol, or of the agent's loop.

pub mod actions;
pub mod browser;
mod built_images;
pub mod checkpoints;
pub mod command_history;
pub mod conversation;
pub mod deadlines;
pub mod documents;
pub mod editor;
pub mod egress;
pub mod files;
mod forks;
mod health;
pub mod history_store;
pub mod housekeeping;
pub mod idempotency;
pub mod in_flight;
mod ledger;
pub mod lifecycle;
pub mod lines;
pub mod listeners;
mod mask;
pub mod mcp;
pub mod memory;
pub mod metrics;
pub mod moments;
pub mod notices;
pub mod orphans;
pub mod outbound;
pub mod pools;
pub mod privileges;
pub mod project_lifecycle;
pub mod projects;
pub mod readiness;
pub mod receipts;
pub mod rewind;
pub mod runtimes;
pub mod secrets;
mod services;
pub mod shell_sessions;
pub mod shutdown;
pub mod skills;
pub mod steps;
pub mod target;
pub mod unanswered;
pub mod upgrade;
pub mod vault;
mod watch;
pub mod webhooks;
pub mod wording;

pub use self::services::{Core, Settings};
