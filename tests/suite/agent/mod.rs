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

use lifeboat_tests::{Pytest, Result, TestServer, kubernetes};

#[tokio::test]
async fn the_openhands_sdk_works_unmodified_in_docker() -> Result<()> {
    let mut server = TestServer::with_containers().await?;
    // The cluster has no image with Chromium.
    let without = if kubernetes::selected() { &["-k", "not in_the_browser"][..] } else { &[] };
    Pytest::new("openhands_sdk", &server).await?.args(without).run_with_outages(&mut server).await
}
