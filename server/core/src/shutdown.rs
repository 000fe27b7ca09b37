//! How the server stops: it first takes no new work, and then gives up waiting for the work under way.

use lifeboat_protocol::{Code, Result};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Work that a stopping server waits for.
    pub work: TaskTracker,
    /// The server takes no new work, and ends its streams.
    pub draining: CancellationToken,
    /// The server has stopped waiting. Callers are sent away, and the next server collects their outcomes.
    pub halted: CancellationToken,
}

impl Shutdown {
    /// Runs `work` to its end even if the caller hangs up, so that nothing is left half done.
    pub async fn detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.check_accepting()?;
        self.work.spawn(work.in_current_span()).await.map_err(|panic| Code::Internal.because(panic))?
    }

    pub fn check_accepting(&self) -> Result<()> {
        match self.draining.is_cancelled() {
            true => Err(Code::ShuttingDown.because("the server is stopping, and did not accept the request")),
            false => Ok(()),
        }
    }
}
