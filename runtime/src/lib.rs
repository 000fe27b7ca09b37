//! Sandboxes that outlive their containers.
//!
//! A [`Manager`] holds the runtimes. Each [`Runtime`] is a handle on one supervisor task, which speaks to its guest
//! over a link, asks `policy` what to do about a fault, and has the `engine` do it.

pub mod engine;
mod errand;
mod fence;
mod handle;
mod ledger;
mod link;
mod manager;
pub mod policy;
mod pool;
mod supervisor;
mod usage;

pub use fence::Fence;
pub use handle::{Runtime, Submission, Ticket};
pub use ledger::{Checkpoint, Ledger, News, Origin, Record};
pub use link::pipe::{Pipe, PipeReader, PipeWriter};
pub use manager::{Blueprint, Manager, Settings};
pub use usage::Sample;
