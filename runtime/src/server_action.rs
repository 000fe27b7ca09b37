//! Actions that the server carries out itself, with no journal. The supervisor knows of each, so that it keeps the
//! runtime awake, can be cancelled, and gets its scope's recovery notices like any other.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use lifeboat_protocol::Observation;
use tokio_util::sync::CancellationToken;

use crate::{PendingOutcome, Runtime, Submission, submission::lost_to_panic, supervisor::Command};

impl Runtime {
    /// Spawns `work`. Its token is cancelled when the action is, or when the runtime is deleted.
    pub fn run_server_action<F>(
        &self,
        submission: Submission,
        work: impl FnOnce(CancellationToken) -> F,
    ) -> PendingOutcome
    where
        F: Future<Output = Observation> + Send + 'static,
    {
        let id = submission.id;
        let (reply, outcome) = self.expect_outcome(id);
        let cancelled = CancellationToken::new();
        self.tell(Command::BeginServerAction(Box::new(submission), cancelled.clone().drop_guard(), reply));
        let work = AssertUnwindSafe(work(cancelled)).catch_unwind();
        let runtime = self.clone();
        tokio::spawn(async move {
            let observation = work.await.unwrap_or_else(|_| lost_to_panic(id));
            runtime.tell(Command::EndServerAction(Box::new(observation)));
        });
        outcome
    }
}
