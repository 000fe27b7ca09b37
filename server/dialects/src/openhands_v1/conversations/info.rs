//! A conversation as one consistent snapshot: OpenHands' `ConversationInfo`, with our own fields beside its.

use std::sync::Arc;

use jiff::Timestamp;
use lifeboat_core::conversation::{Confirmation, Conversation, SecurityAnalyzer, Setup, Snapshot};
use lifeboat_http::App;
use lifeboat_protocol::{ConversationId, RuntimeId, state::ExecutionStatus};
use lifeboat_provider::Wait;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};

use super::{project::event_id, stats::Stats};
use crate::{
    openhands_v1::agent::{HOOKS, TOOL_MODULES},
    parameters::flag,
};

#[derive(Clone, Copy, Default, Deserialize, IntoParams)]
pub struct Detail {
    /// Skills can be large, so they are left out of `agent` unless asked for.
    #[serde(default, deserialize_with = "flag")]
    pub include_skills: bool,
}

/// One consistent snapshot. With an agent it has every field of OpenHands' `ConversationInfo`.
#[derive(Serialize, ToSchema)]
pub struct ConversationInfo {
    pub id: ConversationId,
    runtime_id: RuntimeId,
    execution_status: ExecutionStatus,
    #[schema(value_type = Object)]
    workspace: Arc<Map<String, Value>>,
    #[schema(value_type = Object)]
    tags: Arc<Map<String, Value>>,
    title: Option<String>,
    /// The number of the latest event that this snapshot reflects.
    last_seq: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
    /// As it was given, without its secrets.
    #[schema(value_type = Option<Object>)]
    agent: Option<ShownAgent>,
    /// The fields and tools of the creating request that have no effect here.
    unsupported: Vec<String>,
    /// Only in the answer that creates it: the `notes` on its secrets, as the `secrets` route gives them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub notes: Vec<String>,
    /// While a run waits for its provider: `class`, `reason`, `retry_at`, `attempt` and `max_attempts`.
    #[schema(value_type = Option<Object>)]
    provider_wait: Option<Wait>,
    #[serde(flatten)]
    #[schema(ignore, value_type = Object)]
    rest: Option<OfAgent>,
}

struct ShownAgent(Arc<Setup>, Detail);

impl Serialize for ShownAgent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(setup, detail) = self;
        if !detail.include_skills || setup.skills.is_null() {
            return setup.shown.serialize(serializer);
        }
        let mut agent = setup.shown.clone();
        agent["agent_context"]["skills"] = setup.skills.clone();
        agent.serialize(serializer)
    }
}

#[derive(Serialize)]
struct OfAgent {
    max_iterations: u32,
    stuck_detection: bool,
    confirmation_policy: Confirmation,
    security_analyzer: Option<SecurityAnalyzer>,
    activated_knowledge_skills: Vec<String>,
    invoked_skills: Vec<String>,
    last_user_message_id: Option<String>,
    forked_from_conversation_id: Option<ConversationId>,
    forked_from_event_id: Option<String>,
    stats: Stats,
    #[serde(flatten)]
    rest: Value,
}

impl ConversationInfo {
    pub fn new(app: &App, snapshot: Snapshot, detail: Detail) -> Self {
        let Snapshot { state, last_seq, updated_at, setup, bills } = snapshot;
        let rest = state.agent.as_ref().zip(setup.as_ref()).map(|(progress, setup)| {
            let names = app.core.secrets.names(state.runtime_id, Some(state.id)).into_iter();
            let secrets: Value = names.map(|name| (name, json!({"kind": "StaticSecret", "value": null}))).collect();
            OfAgent {
                max_iterations: setup.options.max_iterations.get(),
                stuck_detection: setup.options.stuck_detection,
                confirmation_policy: progress.confirmation,
                security_analyzer: progress.analyzer.clone(),
                activated_knowledge_skills: progress.triggered_skills.clone(),
                invoked_skills: progress.invoked_skills.clone(),
                last_user_message_id: progress.last_message.map(event_id),
                forked_from_conversation_id: state.forked_from.map(|parentage| parentage.conversation),
                forked_from_event_id: state.forked_from.and_then(|parentage| parentage.through).map(event_id),
                stats: Stats { totals: progress.totals.clone(), bills: Some(bills) },
                rest: json!({
                    "secret_registry": {"secret_sources": secrets},
                    "client_tools": setup.options.client_tools,
                    TOOL_MODULES: setup.options.for_client.get(TOOL_MODULES),
                    // The client insists on one. Nothing is kept there: the log is in the server's store.
                    "persistence_dir": format!("workspace/conversations/{}", state.id.0.simple()),
                    "agent_state": {},
                    "blocked_actions": {},
                    "blocked_messages": {},
                    HOOKS: setup.options.for_client.get(HOOKS),
                    "metrics": null,
                    "leaf_event_id": progress.rewound_to.map(event_id),
                    "parent_conversation_id": state.parent,
                    "sub_conversation_ids": progress.children,
                }),
            }
        });
        let running = state.agent.as_ref().filter(|_| state.execution_status == ExecutionStatus::Running);
        Self {
            id: state.id,
            runtime_id: state.runtime_id,
            execution_status: state.execution_status,
            workspace: state.workspace.clone(),
            tags: state.tags.clone(),
            title: state.title.clone(),
            last_seq,
            created_at: state.created_at,
            updated_at,
            unsupported: setup.as_ref().map_or(&state.unsupported, |setup| &setup.unsupported).clone(),
            notes: Vec::new(),
            agent: setup.map(|setup| ShownAgent(setup, detail)),
            provider_wait: running.and_then(|progress| progress.wait.clone()),
            rest,
        }
    }

    /// As one of many: its statistics have the totals, and not each call.
    pub fn listed(app: &App, conversation: &Conversation, detail: Detail) -> Self {
        Self::new(app, Snapshot { bills: Arc::default(), ..conversation.snapshot() }, detail)
    }
}
