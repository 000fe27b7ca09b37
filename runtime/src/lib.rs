//! Sandboxes that outlive their containers.
//!
//! A [`Manager`] holds the runtimes. Each [`Runtime`] is a handle on one supervisor task, which speaks to its guest
//! over a link, asks `policy` what to do about a fault, and has the `engine` do it. Beside it, a `saver` keeps the
//! runtime's file history.

mod blueprint;
mod connect;
pub mod engine;
mod fence;
mod handle;
mod history;
mod identity;
mod ledger;
mod link;
mod manager;
pub mod memory;
pub mod policy;
mod pool;
mod removal;
mod saver;
mod server_action;
mod submission;
mod supervisor;
mod usage;
mod world;

pub use blueprint::{Blueprint, ForkSource};
pub use engine::identity::EngineIdentity;
pub use fence::Fence;
pub use handle::{Ended, PendingOutcome, Runtime};
pub use history::{HistoryStatus, Moment, Span, no_such_step};
pub use ledger::{Checkpoint, Lack, Ledger, News, Record, Removal, RemovalReason, RequestKey};
pub use link::pipe::{Pipe, PipeReader, PipeWriter, Pipes};
pub use manager::Manager;
pub use policy::{notices::Joined, pending::JournalMark};
pub use pool::{Pool, container_part};
pub use removal::Knowledge;
pub use submission::Submission;
pub use usage::Sample;
pub use world::Settings;
