//! Where supervisors put their records and their news: in the store, and in the logs of their conversations.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use lifeboat_protocol::{
    ConversationId, Result, RuntimeId, Scope,
    event::{EventBody, RecoveryAttempt},
    message::Secrets,
    observation::Live,
    state::ExecutionStatus,
};
use lifeboat_runtime::{Ledger, News, Record};
use lifeboat_store::{ConversationQuery, Store, Write, encode};

use crate::{conversation::Conversations, secrets, telemetry::metrics};

/// Conversations that are told at once, so that their commits share a sync.
const FAN_OUT: usize = 64;

pub struct StoreLedger {
    pub store: Arc<Store>,
    pub conversations: Arc<Conversations>,
    pub secrets: Arc<secrets::Secrets>,
    /// Runtimes that have come back, whose MCP servers are to be started again.
    pub readied: tokio::sync::mpsc::UnboundedSender<RuntimeId>,
}

#[async_trait]
impl Ledger for StoreLedger {
    async fn save(&self, record: &Record) -> Result<()> {
        self.store.commit(vec![Write::PutRuntime { id: record.id, record: encode(record)? }]).await
    }

    async fn secrets(&self, runtime: RuntimeId) -> Result<Vec<(Scope, Secrets)>> {
        Ok(self.secrets.of_runtime(runtime))
    }

    async fn report(&self, runtime: RuntimeId, news: News) {
        if matches!(news, News::Ready) {
            let _ = self.readied.send(runtime);
            return;
        }
        match &news {
            News::Recovery { attempt, .. } => metrics::recovery_started(attempt),
            News::GaveUp(_) => metrics::recovery_failed(),
            _ => {}
        }
        let query = ConversationQuery { runtime: Some(runtime), ..ConversationQuery::default() };
        let ids = match self.store.conversations(&query).await {
            Ok(ids) => ids,
            Err(error) => return tracing::error!(%error, ?news, "could not log a runtime's news"),
        };
        let tell = async |id| {
            if let Err(error) = self.log(id, &news).await {
                tracing::error!(%error, conversation = %id, "could not log a runtime's news");
            }
        };
        let telling: Vec<_> = ids.into_iter().map(tell).collect();
        stream::iter(telling).buffer_unordered(FAN_OUT).count().await;
    }

    fn live(&self, runtime: RuntimeId, scope: Scope, live: Live) {
        // A conversation that somebody follows is in memory.
        if let Some(conversation) = scope.and_then(|id| self.conversations.loaded(id))
            && conversation.runtime_id == runtime
        {
            conversation.broadcast(live);
        }
    }
}

impl StoreLedger {
    async fn log(&self, id: ConversationId, news: &News) -> Result<()> {
        let mut change = self.conversations.get(id).await?.begin().await?;
        match news {
            News::Recovery { attempt, under_way } => {
                let action_id = under_way.iter().find(|(scope, _)| *scope == Some(id)).map(|(_, action)| *action);
                change.log(EventBody::Recovery(RecoveryAttempt { action_id, ..attempt.clone() }))?;
            }
            News::Checkpoint(checkpoint_id) => {
                change.log(EventBody::Checkpoint { checkpoint_id: *checkpoint_id })?;
            }
            News::GaveUp(error) => {
                change.log(EventBody::Error(error.into()))?;
                // An agent's run ends itself, when one of its own calls meets the error.
                if change.state.agent.is_none() {
                    change.state.execution_status = ExecutionStatus::Error;
                }
            }
            News::Ready => return Ok(()),
        }
        change.commit().await
    }
}
