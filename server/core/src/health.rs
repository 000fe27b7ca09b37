//! A container's health check. It is run until it first passes, and is no action: it leaves nothing in a log.

use std::time::Duration;

use futures::TryStreamExt;
use lifeboat_protocol::{Code, Result, container::HealthCheck, error::Audience, message::PipeTarget, text};
use lifeboat_runtime::{Pipe, Runtime};
use tokio::time::{Instant, sleep, timeout};

/// Docker's defaults.
const INTERVAL_SECONDS: f64 = 30.0;
const TIMEOUT_SECONDS: f64 = 30.0;
const RETRIES: u32 = 3;
/// Docker waits a whole interval between checks. These pauses double from the first to the last.
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
const SHOWN_BYTES: usize = 1000;

/// Gives the service as long as Docker would. `is_hopeless` is asked after each failure, and can end the wait.
pub(crate) async fn await_healthy<F: Future<Output = Result<()>>>(
    runtime: &Runtime,
    is_hopeless: impl Fn() -> F,
) -> Result<()> {
    let Some(check) = runtime.record().layout.health_check.clone() else { return Ok(()) };
    let retries = check.retries.unwrap_or(RETRIES);
    let patience = check.start_period_seconds.unwrap_or(0.0)
        + f64::from(retries) * check.interval_seconds.unwrap_or(INTERVAL_SECONDS);
    let began = Instant::now();
    let mut pause = PAUSES.0;
    let mut failures = 0;
    while let Some(failure) = probe(runtime, &check).await? {
        is_hopeless().await?;
        failures += 1;
        if failures >= retries && began.elapsed().as_secs_f64() >= patience {
            let failure = text::head(&failure, SHOWN_BYTES);
            return Err(Code::ServiceFailed.because(format!("it did not turn healthy within {patience} s: {failure}")));
        }
        sleep(pause).await;
        pause = PAUSES.1.min(pause * 2);
    }
    Ok(())
}

/// Says why the check failed, if it did.
async fn probe(runtime: &Runtime, check: &HealthCheck) -> Result<Option<String>> {
    let argv = check.argv().unwrap_or_default();
    let target = PipeTarget::Process { argv, env: Default::default(), cwd: None, activated: false };
    let Pipe { reader, writer, .. } = match runtime.open_pipe(None, target).await {
        Err(error) if error.code.meaning().audience == Audience::Agent => return Ok(Some(error.detail)),
        opened => opened?,
    };
    writer.finish();
    let limit = Duration::from_secs_f64(check.timeout_seconds.unwrap_or(TIMEOUT_SECONDS));
    Ok(match timeout(limit, reader.try_for_each(async |_| Ok(()))).await {
        Ok(ended) => ended.err().map(|error| error.detail),
        Err(_) => Some("its health check timed out".into()),
    })
}
