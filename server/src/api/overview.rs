//! `/api/overview`: all conversations at a glance. Only those that are listed or running are loaded, and no log is read.

use std::collections::HashSet;

use jiff::Timestamp;
use lifeboat_protocol::{
    ConversationId, RuntimeId,
    state::ExecutionStatus::{self, Error, Running, Stuck, WaitingForConfirmation},
};
use lifeboat_provider::Wait;
use lifeboat_store::ConversationQuery;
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

const PRESSING: [ExecutionStatus; 4] = [WaitingForConfirmation, Running, Error, Stuck];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OverviewQuery {
    runtime_id: Option<RuntimeId>,
    /// How many are listed: from 1 to 1000; 100 if absent. The counts cover all.
    limit: Option<u32>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Overview {
    total: u64,
    running: u64,
    /// Those that wait for confirmation, are stuck or have an error.
    needing_attention: u64,
    /// Runs that wait for their model provider.
    provider_waits: u64,
    /// Those that wait for confirmation, then the running, the failed, the stuck, and the rest; each newest first.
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
        let running = state.agent.as_ref().filter(|_| state.execution_status == Running);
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
    let (app, limit) = (&caller.app, check_limit(query.limit.unwrap_or(DEFAULT_LIMIT))?);
    let labelled = || app.runtimes.list().into_iter().filter(|runtime| filter.matches(runtime));
    let runtimes = filter.label.is_some().then(|| labelled().map(|runtime| runtime.id()).collect());
    let all = ConversationQuery { runtime: query.runtime_id, runtimes, newest_first: true, ..Default::default() };
    let (mut overview, mut listed) = (Overview::default(), HashSet::new());
    for status in PRESSING.map(Some).into_iter().chain([None]) {
        // Only a running one's state says whether it waits, so all of those are loaded.
        let is_running = status == Some(Running);
        let query = ConversationQuery { status, limit: (!is_running).then_some(limit), ..all.clone() };
        let count = app.store.count_conversations(&query).await?;
        match status {
            None => overview.total = count,
            Some(Running) => overview.running = count,
            Some(_) => overview.needing_attention += count,
        }
        for id in app.store.conversations(&query).await? {
            let is_listed = listed.len() < limit as usize && listed.insert(id);
            if (is_listed || is_running)
                && let Some(conversation) = app.conversations.find(id).await?
            {
                let summary = ConversationSummary::from(conversation.snapshot());
                overview.provider_waits += u64::from(is_running && summary.provider_wait.is_some());
                overview.items.extend(is_listed.then_some(summary));
            }
        }
    }
    Ok(Json(overview))
}
