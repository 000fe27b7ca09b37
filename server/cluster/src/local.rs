//! One try at answering a request here, while this replica holds the lease.

use std::time::Duration;

use axum::{Router, extract::Request, http::StatusCode};
use futures::FutureExt;
use lifeboat_protocol::Code;
use lifeboat_runtime::Fence;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::attempt::{Answer, Unanswered};

/// The server that this replica is while it has the lease.
pub struct LocalServer {
    pub routes: Router,
    pub fence: Fence,
    pub requests: TaskTracker,
    /// The server takes no new work.
    pub draining: CancellationToken,
    /// How long a request waits for a database that is away.
    pub patience: Duration,
}

impl LocalServer {
    pub(crate) async fn serve(&self, request: Request) -> Result<Answer, Unanswered> {
        let token = self.requests.token();
        let over = self.fence.over.clone();
        // Past its lease, what this server remembers may be stale.
        tokio::select! {
            biased;
            () = over.cancelled() => return Err(Unanswered::NotTaken(Code::ReplicaLost.because("the lease has passed on"))),
            () = self.fence.held() => {}
            () = sleep(self.patience) => {
                return Err(Unanswered::NotTaken(Code::StoreFailed.because("the database does not answer")));
            }
        }
        let Some(Ok(response)) = over.run_until_cancelled(self.routes.clone().oneshot(request)).await else {
            return Err(Unanswered::cut_off("lost its lease"));
        };
        let stopping = over.is_cancelled() || self.draining.is_cancelled();
        if stopping && response.status() == StatusCode::SERVICE_UNAVAILABLE {
            return Err(Unanswered::CutOff(response.into()));
        }
        let gone = async move {
            let _counts_until_the_body_ends = token;
            over.cancelled().await;
        };
        Ok(Answer { response, gone: gone.boxed() })
    }
}
