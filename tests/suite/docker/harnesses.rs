//! The Python package, with the real Inspect AI, Harbor and mini-swe-agent.

use lifeboat_tests::{
    Pytest, Result, TestServer,
    docker::{self, Sweeper},
};

#[tokio::test]
async fn real_harnesses_finish_through_kills_and_leave_nothing() -> Result<()> {
    let built = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let suite = Pytest::new("harnesses", &server).await?;
    suite.env("LIFEBOAT_TEST_LABEL", &built.label).run().await?;
    assert_eq!(docker::labelled(&format!("lifeboat.instance={}", server.instance))?, [""; 0]);
    Ok(())
}
