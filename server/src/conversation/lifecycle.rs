//! Creating and deleting conversations, together with the runtimes that they own.

use std::sync::Arc;

use lifeboat_protocol::{
    ConversationId, Result,
    state::{ExecutionStatus, RuntimeSpec},
};
use lifeboat_runtime::{Origin, Runtime};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Conversation, State, now};
use crate::{app::App, idempotency, runtimes};

pub struct NewConversation {
    pub id: Option<ConversationId>,
    pub placement: Placement,
    pub workspace: Map<String, Value>,
    pub tags: Map<String, Value>,
    pub origin: Option<Origin>,
}

pub enum Placement {
    /// A runtime of its own, deleted with it.
    Own(Box<RuntimeSpec>),
    Join(Runtime),
}

/// Also says whether this request, or an earlier one with its idempotency key, is what created the conversation.
pub async fn create(app: &Arc<App>, new: NewConversation) -> Result<(Arc<Conversation>, bool)> {
    let NewConversation { id, placement, mut workspace, tags, origin } = new;
    let id = id.or(origin.map(|origin| origin.key.into())).unwrap_or_else(|| Uuid::now_v7().into());
    let shared = app.clone();
    app.detached(async move {
        let app = shared;
        let _turn = app.creations.take(id.0).await;
        if let Some(first) = app.conversations.find(id).await? {
            let fingerprint = first.snapshot().state.fingerprint;
            let repeated = origin.is_some() && fingerprint.is_some();
            idempotency::check_same(fingerprint, origin.filter(|_| repeated))?;
            return Ok((first, repeated));
        }
        let runtime = match placement {
            Placement::Join(runtime) => runtime,
            Placement::Own(spec) => {
                // If the server dies between the two commits, a repeat finds this runtime again.
                let origin = idempotency::origin(&("runtime of", id), &spec);
                runtimes::create(&app, *spec, Some(origin), Some(id)).await?
            }
        };
        workspace.entry("kind").or_insert("LocalWorkspace".into());
        workspace.entry("working_dir").or_insert(runtime.record().layout.working_dir.clone().into());
        let state = State {
            id,
            runtime_id: runtime.id(),
            created_at: now(),
            fingerprint: origin.map(|origin| origin.fingerprint),
            execution_status: ExecutionStatus::Idle,
            workspace: Arc::new(workspace),
            tags: Arc::new(tags),
        };
        Ok((app.conversations.insert(state).await?, true))
    })
    .await
}

/// On a shared runtime its shells end, and its files stay.
pub async fn delete(app: &Arc<App>, conversation: Arc<Conversation>) -> Result<()> {
    let shared = app.clone();
    app.detached(async move {
        let (app, scope) = (shared, Some(conversation.id));
        app.conversations.remove(&conversation).await?;
        app.secrets.forget(conversation.runtime_id, scope);
        app.mcp.close(conversation.runtime_id, scope, |_| true);
        let Ok(runtime) = app.runtimes.get(conversation.runtime_id) else { return Ok(()) };
        if runtime.record().owner == scope {
            return runtimes::delete(&app, runtime.id()).await;
        }
        app.flights.ids_in(scope).into_iter().for_each(|action| runtime.cancel(action));
        runtime.close_scope(scope);
        Ok(())
    })
    .await
}
