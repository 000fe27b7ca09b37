//! How an agent stands, for a caller who does not follow its log.

use std::time::Duration;

use futures::TryStreamExt;
use lifeboat_protocol::{
    Result,
    api::AgentState,
    event::EventBody,
    provider::ToolCall,
    state::ExecutionStatus::{Error, WaitingForConfirmation},
};

use crate::Agent;

impl Agent {
    pub async fn report(&self) -> Result<AgentState> {
        let status = self.conversation.snapshot().state.execution_status;
        let progress = self.progress();
        Ok(AgentState {
            status,
            model: self.spec()?.llm.model,
            answer: self.final_response().await?,
            cost: progress.total_cost(),
            is_cost_known: progress.run.unpriced.is_none(),
            held: if status == WaitingForConfirmation { self.held_calls().await? } else { Vec::new() },
            error: if status == Error { self.latest_error().await? } else { None },
        })
    }

    /// Its own, or a sub-agent's as they were shown in its log.
    pub(crate) async fn held_calls(&self) -> Result<Vec<ToolCall>> {
        if self.progress().held_child.is_none() {
            return Ok(self.history().await?.pending.into_iter().map(|pending| pending.call).collect());
        }
        let mut events = std::pin::pin!(self.conversation.clone().read_back(u64::MAX));
        while let Some(event) = events.try_next().await? {
            if let EventBody::SubAgent(news) = event.body
                && !news.held.is_empty()
            {
                return Ok(news.held);
            }
        }
        Ok(Vec::new())
    }

    /// Until its run has stopped, or `most` has passed.
    pub async fn wait(&self, most: Duration) {
        let mut ends = self.conversation.control.ends();
        let stopped = ends.wait_for(|()| !self.is_running() && !self.progress().is_stopping());
        tokio::select! {
            _ = tokio::time::timeout(most, stopped) => {}
            () = self.conversation.deleted() => {}
            () = self.core.shutdown.draining.cancelled() => {}
        }
    }
}
