//! The console, in a real browser.

use std::path::Path;

use lifeboat_tests::{Pytest, Result, TestServer};

/// Keeps the server dead for as long as the file `switch` exists, which the suite makes and removes.
async fn obey(switch: &Path, server: &mut TestServer) -> Result<()> {
    let until_exists = async |wanted| {
        while switch.exists() != wanted {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    loop {
        until_exists(true).await;
        server.kill().await?;
        until_exists(false).await;
        server.restart().await?;
    }
}

#[tokio::test]
async fn the_console_works_in_a_browser() -> Result<()> {
    let mut server = TestServer::docker().start().await?;
    let switch = server.directory().join("server-is-down");
    let suite = Pytest::new("console", &server).await?.env("LIFEBOAT_TEST_SWITCH", &switch);
    tokio::select! {
        passed = suite.run() => passed,
        failed = obey(&switch, &mut server) => failed,
    }
}
