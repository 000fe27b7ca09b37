//! Where supervisors put their records and their news: in the store, and in the logs of their conversations.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use lifeboat_protocol::{
    ActionId, ConversationId, Result, RuntimeId, Scope,
    event::{EventBody, RecoveryAttempt},
    message::Secrets,
    observation::Live,
    state::ExecutionStatus,
};
use lifeboat_runtime::{Lack, Ledger, Manager, News, Pipes, Record, Removal, RemovalReason, engine::Owner};
use lifeboat_store::{ConversationQuery, Store, Write};

use crate::{
    checkpoints, conversation::Conversations, egress::Egress, listeners::Listeners, metrics, projects::PROJECTS,
    secrets,
};

/// Conversations that are told at once, so that their commits share a sync.
const FAN_OUT: usize = 64;

/// The kind of their documents.
pub const REMOVALS: &str = "removal";

fn removal_key(removal: &Removal) -> String {
    match removal.reason {
        RemovalReason::Unused => format!("unused {}", removal.owner),
        RemovalReason::Deleted => format!("deleted {}", removal.owner),
    }
}

/// Deletes what an earlier server stored for a runtime just after deleting it, and did not live to delete again. Call it
/// once the stored runtimes are adopted, and before any is made.
pub async fn finish_deletions(store: &Store, manager: &Manager) -> Result<()> {
    let deletion = |removal: Removal| match (removal.reason, removal.owner) {
        (RemovalReason::Deleted, Owner::Runtime(id)) if manager.get(id).is_err() => Some(Write::DeleteRuntime(id)),
        _ => None,
    };
    let deletions = Vec::from_iter(store.documents(REMOVALS, "").await?.into_iter().filter_map(deletion));
    if deletions.is_empty() { Ok(()) } else { store.commit(deletions).await }
}

pub struct StoreLedger {
    pub listeners: Arc<Listeners>,
    pub store: Arc<Store>,
    pub conversations: Arc<Conversations>,
    pub secrets: Arc<secrets::Secrets>,
    pub egress: Arc<Egress>,
    /// Runtimes that have come back, whose MCP servers are to be started again.
    pub readied: tokio::sync::mpsc::UnboundedSender<RuntimeId>,
}

/// The outcome of an action that never started has no output, and only its notices take room.
const UNSTARTED_OUTCOME_BYTES: usize = 64 * 1024;

async fn says_unstarted(store: &Store, id: ActionId) -> Result<bool> {
    let stored = store.outcome(id).await?.and_then(|payload| serde_json::from_slice(&payload).ok());
    let stored: serde_json::Value = stored.unwrap_or_default();
    // A conversation's is inside its event.
    Ok(stored.get("observation").unwrap_or(&stored)["attempts"] == 0)
}

#[async_trait]
impl Ledger for StoreLedger {
    async fn save(&self, record: &Record) -> Result<()> {
        self.store.commit(self.secrets.put_record(record.clone())?).await
    }

    async fn note_removal(&self, removal: Removal) -> Result<()> {
        let deletion = match (removal.reason, removal.owner) {
            (RemovalReason::Unused, _) => Vec::new(),
            (RemovalReason::Deleted, Owner::Runtime(id)) => vec![Write::DeleteRuntime(id)],
            (RemovalReason::Deleted, Owner::Project(id)) => {
                vec![Write::DeleteDocument { kind: PROJECTS.name(), key: id.to_string() }]
            }
            (RemovalReason::Deleted, Owner::Checkpoint(id)) => {
                vec![
                    Write::DeleteDocument { kind: checkpoints::KIND, key: id.to_string() },
                    secrets::Secrets::delete_environment(id.0),
                ]
            }
        };
        let note = Write::document(REMOVALS, removal_key(&removal), None, &removal)?;
        self.store.commit(deletion.into_iter().chain([note]).collect()).await
    }

    async fn removals(&self) -> Result<Vec<Removal>> {
        self.store.documents(REMOVALS, "").await
    }

    async fn forget_removals(&self, removals: &[Removal]) -> Result<()> {
        let forget = |removal| Write::DeleteDocument { kind: REMOVALS, key: removal_key(removal) };
        self.store.commit(removals.iter().map(forget).collect()).await
    }

    async fn lacks(&self, actions: &[(Scope, ActionId)], unacknowledged: &[ActionId]) -> Result<Lack> {
        let mut lack = Lack::Nothing;
        for &(scope, id) in actions.iter().rev() {
            let is_work_unknown = match (self.store.action(id).await?, scope) {
                (Some(action), _) => {
                    let is_brief = action.outcome_bytes.is_some_and(|bytes| bytes <= UNSTARTED_OUTCOME_BYTES);
                    is_brief && unacknowledged.contains(&id) && says_unstarted(&self.store, id).await?
                }
                (None, Some(conversation)) if self.store.conversation(conversation).await?.is_none() => true,
                (None, _) => return Ok(Lack::Action),
            };
            if is_work_unknown {
                lack = Lack::Work;
            }
        }
        Ok(lack)
    }

    async fn secrets(&self, runtime: RuntimeId) -> Result<Vec<(Scope, Secrets)>> {
        Ok(self.secrets.of_runtime(runtime))
    }

    async fn authorities(&self, record: &Record) -> Result<String> {
        self.egress.authorities(record).await
    }

    fn serve_proxy(&self, runtime: RuntimeId, pipes: Arc<Pipes>) {
        self.egress.serve(runtime, pipes);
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
        let Some(id) = scope else { return self.listeners.tell(runtime, live) };
        // A conversation that somebody follows is in memory.
        if let Some(conversation) = self.conversations.loaded(id)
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
                change.log(EventBody::Checkpoint { checkpoint_id: Some(*checkpoint_id) })?;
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
