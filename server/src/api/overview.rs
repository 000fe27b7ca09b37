//! `/api/overview`: all conversations at a glance. Only those that are listed or running are loaded, and no log is read.

use std::collections::HashSet;

use jiff::Timestamp;
use lifeboat_protocol::{ConversationId, RuntimeId, state::ExecutionStatus};
use lifeboat_provider::Wait;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    page::{DEFAULT_LIMIT, check_limit},
    runtimes::LabelQuery,
};
use crate::{
    conversation::Snapshot,
    http::{Caller, Json, Query, Reply},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OverviewQuery {
    runtime_id: Option<RuntimeId>,
    /// How many are listed: from 1 to 1000; 100 if absent. The counts cover all.
    limit: Option<u32>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Overview {
    total: usize,
    running: usize,
    /// Those that wait for confirmation, are stuck or have an error.
    needing_attention: usize,
    /// Runs that wait for their model provider.
    provider_waits: usize,
    /// Those that wait for confirmation, then the running, the stuck or failed, and the rest; each newest first.
    items: Vec<ConversationSummary>,
}

#[derive(Serialize, ToSchema)]
struct ConversationSummary {
    id: ConversationId,
    runtime_id: RuntimeId,
    title: Option<String>,
    execution_status: ExecutionStatus,
    /// Null without an agent.
    model: Option<String>,
    /// In US dollars, where a price is known.
    cost: f64,
    /// As in the conversation itself.
    #[schema(value_type = Option<Object>)]
    provider_wait: Option<Wait>,
    last_seq: u64,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

impl From<Snapshot> for ConversationSummary {
    fn from(Snapshot { state, last_seq, updated_at, setup, .. }: Snapshot) -> Self {
        let running = state.agent.as_ref().filter(|_| state.execution_status == ExecutionStatus::Running);
        Self {
            id: state.id,
            runtime_id: state.runtime_id,
            title: state.title.clone(),
            execution_status: state.execution_status,
            model: setup.map(|setup| setup.shown["llm"]["model"].as_str().unwrap_or_default().to_owned()),
            cost: state.agent.as_ref().map_or(0.0, |progress| progress.total_cost()),
            provider_wait: running.and_then(|progress| progress.wait.clone()),
            last_seq,
            updated_at,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Asking,
    Running,
    Halted,
    Resting,
}

fn urgency(status: ExecutionStatus) -> Urgency {
    match status {
        ExecutionStatus::WaitingForConfirmation => Urgency::Asking,
        ExecutionStatus::Running => Urgency::Running,
        ExecutionStatus::Error | ExecutionStatus::Stuck => Urgency::Halted,
        ExecutionStatus::Idle | ExecutionStatus::Paused | ExecutionStatus::Finished => Urgency::Resting,
    }
}

/// Count conversations, and list the most pressing
///
/// `label` selects the conversations of the runtimes that have it.
#[utoipa::path(get, path = "/api/overview", tag = "conversations", params(LabelQuery, OverviewQuery),
    responses((status = OK, body = Overview)))]
pub async fn read_overview(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(query): Query<OverviewQuery>,
) -> Reply<Json<Overview>> {
    caller.require_server_key()?;
    let (app, limit) = (&caller.app, check_limit(query.limit.unwrap_or(DEFAULT_LIMIT))? as usize);
    let labelled: Option<HashSet<RuntimeId>> = filter.label.is_some().then(|| {
        app.runtimes.list().iter().filter(|runtime| filter.matches(runtime)).map(|runtime| runtime.id()).collect()
    });
    let mut census = app.store.census().await?;
    census.retain(|(_, runtime, _)| {
        query.runtime_id.is_none_or(|id| id == *runtime) && labelled.as_ref().is_none_or(|ids| ids.contains(runtime))
    });
    census.sort_by_key(|(.., status)| urgency(*status));
    let mut overview = Overview { total: census.len(), ..Overview::default() };
    for (id, _, status) in census {
        let (urgency, listed) = (urgency(status), overview.items.len() < limit);
        overview.running += usize::from(urgency == Urgency::Running);
        overview.needing_attention += usize::from(matches!(urgency, Urgency::Asking | Urgency::Halted));
        if (listed || urgency == Urgency::Running)
            && let Some(conversation) = app.conversations.find(id).await?
        {
            let summary = ConversationSummary::from(conversation.snapshot());
            overview.provider_waits += usize::from(summary.provider_wait.is_some());
            overview.items.extend(listed.then_some(summary));
        }
    }
    Ok(Json(overview))
}
