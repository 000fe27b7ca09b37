//! Decisions, as pure functions.

pub mod account;
pub mod commands;
mod folders;
pub mod ladder;
pub mod notices;
pub mod pending;
pub mod unsaved;
