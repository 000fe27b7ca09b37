//! Sandboxes that outlive their containers.

pub mod engine;
pub mod policy;
