//! The command line and `/mcp`, each driven as its users drive it.

use lifeboat_tests::{Pytest, Result, TestServer, docker::Sweeper};

#[tokio::test]
async fn the_command_line_works_through_kills() -> Result<()> {
    let built = Sweeper::unique();
    let mut server = TestServer::docker().start().await?;
    let suite = Pytest::new("command_line", &server).await?;
    suite.env("LIFEBOAT_TEST_LABEL", &built.label).run_with_outages(&mut server).await
}

#[tokio::test]
async fn the_official_mcp_client_works_through_kills() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    Pytest::new("mcp", &server).await?.run_with_outages(&mut server).await
}
