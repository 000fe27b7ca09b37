//! Actions that the server carries out itself, with no journal. The supervisor knows of each, so that it keeps the
//! runtime awake, can be cancelled, and gets its scope's recovery notices like any other.

use lifeboat_protocol::Observation;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Runtime, Submission, Ticket, supervisor::Command};

impl Runtime {
    /// Spawns `work`. Its token is cancelled when the action is, or when the runtime is deleted.
    pub fn run_errand<F>(&self, submission: Submission, work: impl FnOnce(CancellationToken) -> F) -> Ticket
    where
        F: Future<Output = Observation> + Send + 'static,
    {
        let ((reply, outcome), cancelled) = (oneshot::channel(), CancellationToken::new());
        let ticket = Ticket(submission.id, outcome);
        self.tell(Command::BeginErrand(Box::new(submission), cancelled.clone().drop_guard(), reply));
        let (runtime, work) = (self.clone(), work(cancelled));
        tokio::spawn(async move { runtime.tell(Command::EndErrand(Box::new(work.await))) });
        ticket
    }
}
