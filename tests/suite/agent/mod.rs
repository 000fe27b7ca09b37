//! The agent, with a scripted model.

mod canvas;
mod hooks;
mod instructions;
mod requests;
mod runs;
mod steering;
mod sub_agents;
mod toolbox;
mod waits;

use lifeboat_tests::{Pytest, Result, TestServer};

#[tokio::test]
async fn the_openhands_sdk_works_unmodified_in_docker() -> Result<()> {
    let mut server = TestServer::with_containers().await?;
    Pytest::new("openhands_sdk", &server).await?.run_with_outages(&mut server).await
}
