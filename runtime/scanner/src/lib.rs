//! The guest's part in the file history: it lists, reads and writes files as the server asks, and remembers nothing.
//!
//! The server compares and decides. So a guest stays small however many files there are, and can be killed at any time.

pub mod wire;

#[cfg(target_os = "linux")]
mod folders;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod read;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(target_os = "linux")]
mod stat;
#[cfg(target_os = "linux")]
mod write;

#[cfg(target_os = "linux")]
pub use hosts::set_services;
#[cfg(target_os = "linux")]
pub use serve::{Surroundings, serve};
