//! Decisions, as pure functions.

pub mod commands;
pub mod ladder;
pub mod notices;
pub mod pending;
#[cfg(test)]
mod simulation;
