//! Decisions, as pure functions.

pub mod commands;
