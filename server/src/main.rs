//! The Lifeboat server and its command line.
//!
//! A request goes from `http` to a route in `api`, which calls a service (`actions`, `runtimes`, `checkpoints`,
//! `conversation`). Services write to the store, and hand work to a runtime's supervisor.

mod actions;
mod agent;
mod api;
mod app;
mod checkpoints;
mod cli;
mod cluster;
mod config;
mod console;
mod conversation;
mod dialect;
mod editor;
mod housekeeping;
mod http;
mod idempotency;
mod keys;
mod ledger;
mod mcp;
mod preview;
mod remote;
mod runtimes;
mod secrets;
mod telemetry;
mod tickets;
mod vault;
mod watch;

fn main() -> std::process::ExitCode {
    cli::main()
}
