//! The crate as its callers see it. Only the model is scripted.
#![cfg(test)]

mod classify;
mod client;
mod gateways;
mod policy;
mod rules;
mod scripted;
mod watch;
mod wires;

use jiff::Timestamp;
use lifeboat_provider::{Policy, Settings};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// A full time stamp, or a time of day on 10 March 2026, in UTC.
fn at(time: &str) -> Timestamp {
    time.parse().or_else(|_| format!("2026-03-10T{time}Z").parse()).unwrap()
}

fn resolve(settings: Value) -> Result<Policy, String> {
    serde_json::from_value::<Settings>(settings).map_err(|error| error.to_string())?.resolve()
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
