//! Tests that need real containers. `TestServer::docker` and `with_containers` never fall back to the local engine.

mod agent;
mod builds;
mod chaos;
mod chromium;
mod comeback;
mod engine_faults;
mod engine_setups;
mod forks;
mod front_doors;
mod harnesses;
mod images;
mod installs;
mod ladder;
mod long_work;
mod packaging;
mod pool;
mod replay;
mod sabotage;
