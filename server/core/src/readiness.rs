//! Waiting for what a container starts by itself, as `docker compose up --wait` does.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Action, Code, Result,
    action::JobWait,
    container::{ENTRYPOINT_JOB, Restart},
    text,
};
use lifeboat_runtime::Runtime;
use tokio::time::{Instant, sleep};

use crate::{
    Core, health,
    steps::{Steps, failed_with},
};

/// With no health check, nothing says when an entrypoint is done setting up. Compose looks after this long, in seconds,
/// and tasks have come to rely on it.
const HEAD_START: f64 = 0.5;
/// For an entrypoint that others wait for to end, in seconds.
const COMPLETION_WAIT: f64 = 3600.0;
/// How often, a second apart, one that is started again may be seen to have failed.
const RESTARTS_AWAITED: u32 = 60;
/// Of a failed entrypoint's output.
const SHOWN_BYTES: usize = 2000;

/// For a runtime that has just been created. If it fails, nothing is left of it.
pub async fn await_or_delete(core: &Arc<Core>, runtime: &Runtime) -> Result<()> {
    let ready = await_ready(core, runtime).await;
    if ready.as_ref().is_err_and(|error| error.code == Code::ServiceFailed) {
        core.runtimes.delete(runtime.id()).await?;
    }
    ready
}

pub(crate) async fn await_ready(core: &Arc<Core>, runtime: &Runtime) -> Result<()> {
    let record = runtime.record();
    let is_final = record.spec.container.restart == Restart::No;
    if record.layout.health_check.is_some() {
        let has_ended = async || match ending(core, runtime, 0.0).await?.filter(|_| is_final) {
            Some(ending) => Err(ending.into_error()),
            None => Ok(()),
        };
        return health::await_healthy(runtime, has_ended).await;
    }
    match ending(core, runtime, HEAD_START).await? {
        Some(ending) if ending.exit_code != 0 && is_final => Err(ending.into_error()),
        _ => Ok(()),
    }
}

pub(crate) async fn await_completion(core: &Arc<Core>, runtime: &Runtime) -> Result<()> {
    let record = runtime.record();
    if record.entrypoint().is_none() {
        return Ok(());
    }
    let deadline = Instant::now() + Duration::from_secs_f64(COMPLETION_WAIT);
    let mut failures = 0;
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let late = || Code::ServiceFailed.because(format!("its entrypoint did not end within {COMPLETION_WAIT} s"));
        let ending = ending(core, runtime, left.as_secs_f64()).await?.ok_or_else(late)?;
        failures += 1;
        match record.spec.container.restart {
            _ if ending.exit_code == 0 => return Ok(()),
            Restart::No => return Err(ending.into_error()),
            _ if failures > RESTARTS_AWAITED => return Err(ending.into_error()),
            _ => sleep(Duration::from_secs(1)).await,
        }
    }
}

struct Ending {
    exit_code: i32,
    output: String,
}

impl Ending {
    fn into_error(self) -> lifeboat_protocol::Error {
        let output = text::tail(self.output.trim(), SHOWN_BYTES);
        Code::ServiceFailed.because(format!("its entrypoint ended with the exit code {}: {output}", self.exit_code))
    }
}

/// `None` if the entrypoint is still running after that many seconds, or if there is none.
async fn ending(core: &Arc<Core>, runtime: &Runtime, seconds: f64) -> Result<Option<Ending>> {
    if runtime.record().entrypoint().is_none() {
        return Ok(None);
    }
    let wait = Action::JobWait(JobWait { job: ENTRYPOINT_JOB.into(), timeout: Some(seconds) });
    let seen = Steps::new(core.clone(), runtime.clone(), None).unseen("wait", wait).await?;
    // Its record goes only with a lost volume, and then it is missing only if it had finished.
    let exit_code = if failed_with(&seen, Code::JobNotFound) { Some(0) } else { seen.exit_code };
    Ok(exit_code.map(|exit_code| Ending { exit_code, output: seen.output.clone() }))
}
