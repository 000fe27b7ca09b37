//! A caller's hold on one action. Dropping it changes nothing.

use std::sync::Arc;

use futures::future::OptionFuture;
use lifeboat_protocol::{ActionId, Code, Observation, Result};
use lifeboat_runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::{
    in_flight::{Entry, Phase},
    notices::UntoldNotices,
};

#[derive(Clone)]
pub struct ActionWatch {
    pub(super) entry: Entry,
    /// `None` if it had been deleted.
    pub(super) runtime: Option<Runtime>,
    pub(super) notices: Arc<UntoldNotices>,
    pub(super) halted: CancellationToken,
}

impl ActionWatch {
    pub fn id(&self) -> ActionId {
        self.entry.id
    }

    /// Returns once the intent is on disk, with the outcome if there is one already.
    pub async fn accepted(&mut self) -> Result<Option<Arc<Observation>>> {
        match self.entry.reach(|phase| *phase != Phase::Arriving).await? {
            Phase::Ended(outcome) => outcome.map(Some),
            Phase::Arriving | Phase::Accepted | Phase::Stalled(_) => Ok(None),
        }
    }

    /// Waits for the stored outcome. After any error but a refusal the action goes on, and can be waited for again.
    pub async fn outcome(&mut self) -> Result<Arc<Observation>> {
        let outage = OptionFuture::from(self.runtime.as_ref().map(Runtime::engine_outage));
        let phase = tokio::select! {
            biased;
            phase = self.entry.reach(|phase| matches!(phase, Phase::Stalled(_) | Phase::Ended(_))) => phase?,
            Some(error) = outage => return Err(error.code.because(format!("{error}; the action stays pending"))),
            () = self.halted.cancelled() => {
                return Err(Code::ShuttingDown.because("the server is stopping; the next one collects the outcome"));
            }
        };
        match phase {
            Phase::Ended(outcome) => outcome,
            Phase::Stalled(error) => {
                Err(error.code.because(format!("{error}; the action ran, and its outcome is kept")))
            }
            Phase::Arriving | Phase::Accepted => unreachable!("waited for a later phase"),
        }
    }

    /// The outcome is on its way to a caller who is still there, so later ones need not repeat its recovery notices.
    pub fn mark_told(&self) {
        self.notices.mark_told(self.entry.runtime, self.entry.id);
    }

    /// Asks for the action to be stopped. Its outcome says whether it was.
    pub async fn cancel(&mut self) -> Result<()> {
        if self.accepted().await?.is_none()
            && let Some(runtime) = &self.runtime
        {
            runtime.cancel(self.entry.id);
        }
        Ok(())
    }
}
