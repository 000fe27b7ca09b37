//! Tests that need real containers. They start their servers with `TestServer::docker`, which has no fallback.

mod chaos;
mod engine_faults;
mod images;
mod ladder;
mod packaging;
mod replay;
mod sabotage;
