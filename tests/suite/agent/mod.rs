//! The agent, with a scripted model.

mod runs;
mod waits;

use lifeboat_tests::{Pytest, Result, TestServer};

#[tokio::test]
async fn the_openhands_sdk_works_unmodified_in_docker() -> Result<()> {
    let server = TestServer::with_containers().await?;
    Pytest::new("openhands_sdk", &server).await?.run().await
}
