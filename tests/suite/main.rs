//! Black-box tests of the real binary, one module a topic.
//!
//! A test that needs Docker has `docker` in its path, one that needs PostgreSQL `postgres`, and one that needs
//! a browser `chromium`, so that `tests/run` can leave it out and name it.

mod actions;
mod agent;
mod bad_input;
mod browser;
mod cases;
mod console;
mod dialects;
mod docker;
mod doctor;
mod engines;
mod examples;
mod first_run;
mod fixtures;
mod gate;
mod generated;
mod history;
mod housekeeping;
mod idempotency;
mod keys;
mod limits;
mod log;
mod mcp;
mod mcp_variety;
mod memory;
mod notices;
mod openhands_workspace;
mod operators;
mod postgres;
mod released;
mod removal;
mod restarts;
mod rollback;
mod secrets;
mod settings;
mod silence;
mod store_space;
mod timeouts;
mod transfers;
mod watch;
mod webhooks;
