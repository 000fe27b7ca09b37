//! Waiting on conditions. A deadline here only turns a hang into a failure; it never measures speed.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// Long enough for the slowest recovery on an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(180);
/// For what lasts as long as a whole test: a program that the test runs, or a stream that it follows.
pub const LONG_PATIENCE: Duration = Duration::from_secs(1200);

/// Asks until `probe` gives a value. An error counts as "not yet", and the last one is reported.
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(10);
    loop {
        let last = match in_time(what, probe()).await? {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => anyhow!("it was still not so"),
            Err(error) => error,
        };
        if Instant::now() > deadline {
            return Err(last.context(format!("gave up waiting until {what}")));
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

/// Asks until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eventually_some(what, async || Ok(condition().await?.then_some(()))).await
}

/// Fails if `work` hangs.
pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> Result<T> {
    timeout(PATIENCE, work).await.map_err(|_| anyhow!("gave up waiting for {what}"))
}
