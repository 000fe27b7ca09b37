//! The console, in a real browser.

use lifeboat_tests::{Pytest, Result, TestServer};

#[tokio::test]
async fn the_console_works_in_a_browser() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    Pytest::new("console", &server).await?.run_with_outages(&mut server).await
}
