//! Finding, labelling and forking conversations.

use std::sync::Arc;

use lifeboat_agent::Fork;
use lifeboat_core::{conversation::ConversationQuery, lifecycle::check_labels};
use lifeboat_http::{Caller, Created, Json, Path, Query, Reply, Success};
use lifeboat_protocol::{Code, ConversationId, Result, state::ExecutionStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{
    events,
    info::{ConversationInfo, Detail},
};
use crate::{
    openhands_v1::{agent::refuse_restrictions, answers::success, paging::PAGE},
    parameters::page_size,
};

#[derive(Deserialize, IntoParams)]
pub struct Search {
    page_id: Option<ConversationId>,
    limit: Option<usize>,
    #[param(inline)]
    status: Option<ExecutionStatus>,
    #[serde(default)]
    #[param(inline)]
    sort_order: SearchOrder,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum SearchOrder {
    CreatedAt,
    UpdatedAt,
    #[default]
    CreatedAtDesc,
    UpdatedAtDesc,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ConversationPage)]
pub struct Page {
    items: Vec<ConversationInfo>,
    next_page_id: Option<ConversationId>,
}

impl Search {
    fn query(&self, caller: &Caller) -> ConversationQuery {
        ConversationQuery {
            runtime: caller.addressed,
            status: self.status,
            by_activity: matches!(self.sort_order, SearchOrder::UpdatedAt | SearchOrder::UpdatedAtDesc),
            newest_first: matches!(self.sort_order, SearchOrder::CreatedAtDesc | SearchOrder::UpdatedAtDesc),
            ..ConversationQuery::default()
        }
    }
}

pub async fn search(caller: Caller, Query(search): Query<Search>, Query(detail): Query<Detail>) -> Reply<Json<Page>> {
    let limit = page_size(search.limit, PAGE, PAGE)?;
    let from = search.page_id;
    let query = ConversationQuery { from, limit: Some(limit as u32 + 1), ..search.query(&caller) };
    let ids = caller.core().conversations.select(&query).await?;
    if from.is_some() && ids.first() != from.as_ref() {
        let gone = "page_id: that conversation no longer matches; search from the start";
        return Err(Code::InvalidRequest.because(gone).into());
    }
    let mut rest = ids.into_iter();
    let mut items = Vec::new();
    for id in rest.by_ref().take(limit) {
        let found = caller.core().conversations.find(id).await?;
        items.extend(found.map(|found| ConversationInfo::listed(&caller.app, &found, detail)));
    }
    Ok(Json(Page { items, next_page_id: rest.next() }))
}

pub async fn count(caller: Caller, Query(search): Query<Search>) -> Reply<Json<u64>> {
    Ok(Json(caller.core().conversations.count(&search.query(&caller)).await?))
}

#[derive(Deserialize, IntoParams)]
pub struct Batch {
    /// With any, the answer is a list of these conversations, with null for each that does not exist.
    #[serde(default)]
    ids: Vec<ConversationId>,
}

/// `None` if the query names no `ids`.
pub async fn batch_of_conversations(
    caller: &Caller,
    Batch { ids }: Batch,
    detail: Detail,
) -> Result<Option<Vec<Option<ConversationInfo>>>> {
    let mut batch = Vec::new();
    if ids.len() > PAGE {
        return Err(Code::InvalidRequest.because(format!("ids: there may be {PAGE} at most")));
    }
    for &id in &ids {
        let found = caller.core().conversations.find(id).await?;
        let found = found.filter(|found| caller.may_reach(found.runtime_id).is_ok());
        batch.push(found.map(|found| ConversationInfo::listed(&caller.app, &found, detail)));
    }
    Ok(Some(batch).filter(|_| !ids.is_empty()))
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::Labels)]
pub struct Labels {
    title: Option<String>,
    #[schema(value_type = Option<Object>)]
    tags: Option<Map<String, Value>>,
    #[serde(flatten)]
    #[schema(ignore)]
    other: Map<String, Value>,
}

pub async fn update(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(labels): Json<Labels>,
) -> Reply<Json<Success>> {
    refuse_restrictions("", &labels.other)?;
    check_labels(labels.title.as_deref(), labels.tags.as_ref())?;
    let mut change = caller.conversation(id).await?.begin().await?;
    if let Some(title) = labels.title {
        change.log_setting("title", &title.trim())?;
        change.state.title = Some(title.trim().to_owned());
        change.state.agent.iter_mut().for_each(|progress| progress.wants_title = false);
    }
    if let Some(tags) = labels.tags {
        change.log_setting("tags", &tags)?;
        change.state.tags = Arc::new(tags);
    }
    change.commit().await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::ForkRequest)]
pub struct ForkRequest {
    id: Option<ConversationId>,
    title: Option<String>,
    #[schema(value_type = Option<Object>)]
    tags: Option<Map<String, Value>>,
    reset_metrics: Option<bool>,
    from_event_id: Option<String>,
    /// Whether it gets a runtime of its own, with the files as they were then. That needs the server's key. If absent,
    /// it does where the source has one of its own.
    files: Option<bool>,
    #[serde(flatten)]
    #[schema(ignore)]
    other: Map<String, Value>,
}

pub async fn fork(
    caller: Caller,
    Path(source): Path<ConversationId>,
    Query(detail): Query<Detail>,
    Json(ForkRequest { id, title, tags, reset_metrics, from_event_id, files, other }): Json<ForkRequest>,
) -> Reply<Created<ConversationInfo>> {
    refuse_restrictions("", &other)?;
    check_labels(title.as_deref(), tags.as_ref())?;
    let agent = caller.agent(source).await?;
    let mut through = None;
    if let Some(event) = from_event_id {
        through = Some(events::place_named(&agent.conversation, "from_event_id", &event).await?);
    }
    let runtime = caller.conversation_target(source).await?.runtime;
    // A client that addresses a runtime goes on looking for the fork's files there.
    let has_own_files =
        files.unwrap_or(runtime.record().owner.is_some() && runtime.has_history() && caller.addressed.is_none());
    if has_own_files {
        caller.require_server_key()?;
    }
    let fork = agent
        .fork(Fork { id, title, tags, through, reset_metrics: reset_metrics.unwrap_or(true), has_own_files })
        .await?;
    Ok(Created(ConversationInfo::new(&caller.app, fork.snapshot(), detail)))
}
