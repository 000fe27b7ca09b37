//! `/api/overview`: all conversations at a glance. Only those that are listed or running are loaded, and no log is read.

use lifeboat_protocol::api::{ConversationSummary, Overview};
use lifeboat_protocol::event::ProviderRetry;
use std::collections::HashSet;

use lifeboat_core::conversation::{ConversationQuery, Snapshot};
use lifeboat_http::{
    Caller, Json, Query, Reply, Routes,
    page::{DEFAULT_LIMIT, check_limit},
};
use lifeboat_protocol::{
    RuntimeId,
    state::ExecutionStatus::{self, Error, Running, Stuck, WaitingForConfirmation},
};
use lifeboat_provider::Wait;
use serde::Deserialize;
use utoipa::IntoParams;

use super::runtimes::LabelQuery;

const PRESSING: [ExecutionStatus; 4] = [WaitingForConfirmation, Running, Error, Stuck];

pub fn routes() -> Routes {
    Routes::tagged("conversations")
        .get("/api/overview", "Count conversations, and list the most pressing", read_overview)
        .about("`label` selects the conversations of the runtimes that have it.")
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OverviewQuery {
    runtime_id: Option<RuntimeId>,
    /// How many are listed: from 1 to 1000; 100 if absent. The counts cover all.
    limit: Option<u32>,
}

fn summarize(Snapshot { state, last_seq, updated_at, setup, .. }: Snapshot) -> ConversationSummary {
    let running = state.agent.as_ref().filter(|_| state.execution_status == Running);
    ConversationSummary {
        id: state.id,
        runtime_id: state.runtime_id,
        title: state.title.clone(),
        parent_id: state.parent,
        execution_status: state.execution_status,
        model: setup.map(|setup| setup.shown["llm"]["model"].as_str().unwrap_or_default().to_owned()),
        cost: state.agent.as_ref().map_or(0.0, |progress| progress.total_cost()),
        provider_wait: running.and_then(|progress| progress.wait.clone()).map(retry),
        last_seq,
        updated_at,
    }
}

fn retry(Wait { class, reason, retry_at, attempt, max_attempts, .. }: Wait) -> ProviderRetry {
    ProviderRetry { class, reason, retry_at: Some(retry_at), attempt, max_attempts, shell: None }
}

async fn read_overview(
    caller: Caller,
    Query(filter): Query<LabelQuery>,
    Query(query): Query<OverviewQuery>,
) -> Reply<Json<Overview>> {
    caller.require_server_key()?;
    let app = &caller.app;
    let limit = check_limit(query.limit.unwrap_or(DEFAULT_LIMIT))?;
    let labelled = || app.core.runtimes.list().into_iter().filter(|runtime| filter.matches(runtime));
    let runtimes = filter.label.is_some().then(|| labelled().map(|runtime| runtime.id()).collect());
    let all = ConversationQuery { runtime: query.runtime_id, runtimes, newest_first: true, ..Default::default() };
    let mut overview = Overview::default();
    let mut listed = HashSet::new();
    for status in PRESSING.map(Some).into_iter().chain([None]) {
        // Only a running one's state says whether it waits, so all of those are loaded.
        let is_running = status == Some(Running);
        let query = ConversationQuery { status, limit: (!is_running).then_some(limit), ..all.clone() };
        let count = app.core.conversations.count(&query).await?;
        match status {
            None => overview.total = count,
            Some(Running) => overview.running = count,
            Some(_) => overview.needing_attention += count,
        }
        for id in app.core.conversations.select(&query).await? {
            let is_listed = listed.len() < limit as usize && listed.insert(id);
            if (is_listed || is_running)
                && let Some(conversation) = app.core.conversations.find(id).await?
            {
                let summary = summarize(conversation.snapshot());
                overview.provider_waits += u64::from(is_running && summary.provider_wait.is_some());
                overview.items.extend(is_listed.then_some(summary));
            }
        }
    }
    Ok(Json(overview))
}
