//! Finding, labelling and forking conversations.

use std::sync::Arc;

use axum::http::StatusCode;
use lifeboat_protocol::{Code, ConversationId, Result, state::ExecutionStatus};
use lifeboat_store::ConversationQuery;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ConversationInfo, Detail, PAGE, agent_of, events, page_size, repeated};
use crate::{
    agent::Fork,
    conversation::check_labels,
    dialect::v1::success,
    http::{Caller, Json, Path, Query, Reply},
};

#[derive(Deserialize)]
pub struct Search {
    page_id: Option<ConversationId>,
    limit: Option<usize>,
    status: Option<ExecutionStatus>,
    #[serde(default)]
    sort_order: Order,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Order {
    CreatedAt,
    UpdatedAt,
    #[default]
    CreatedAtDesc,
    UpdatedAtDesc,
}

#[derive(Serialize)]
pub struct Page {
    items: Vec<ConversationInfo>,
    next_page_id: Option<ConversationId>,
}

impl Search {
    fn query(&self, caller: &Caller) -> ConversationQuery {
        ConversationQuery {
            runtime: caller.addressed,
            status: self.status,
            by_activity: matches!(self.sort_order, Order::UpdatedAt | Order::UpdatedAtDesc),
            newest_first: matches!(self.sort_order, Order::CreatedAtDesc | Order::UpdatedAtDesc),
            ..ConversationQuery::default()
        }
    }
}

pub async fn search(caller: Caller, Query(search): Query<Search>, Query(detail): Query<Detail>) -> Reply<Json<Page>> {
    let (limit, from) = (page_size(search.limit)?, search.page_id);
    let query = ConversationQuery { from, limit: Some(limit as u32 + 1), ..search.query(&caller) };
    let ids = caller.app.store.conversations(&query).await?;
    if from.is_some() && ids.first() != from.as_ref() {
        let gone = "page_id: that conversation no longer matches; search from the start";
        return Err(Code::InvalidRequest.because(gone).into());
    }
    let (mut rest, mut items) = (ids.into_iter(), Vec::new());
    for id in rest.by_ref().take(limit) {
        let found = caller.app.conversations.find(id).await?;
        items.extend(found.map(|found| ConversationInfo::listed(&caller.app, &found, detail)));
    }
    Ok(Json(Page { items, next_page_id: rest.next() }))
}

pub async fn count(caller: Caller, Query(search): Query<Search>) -> Reply<Json<u64>> {
    Ok(Json(caller.app.store.count_conversations(&search.query(&caller)).await?))
}

/// `None` if the query names no `ids`.
pub async fn batch_of_conversations(
    caller: &Caller,
    query: Option<&str>,
    detail: Detail,
) -> Result<Option<Vec<Option<ConversationInfo>>>> {
    let (ids, mut batch) = (repeated(query, "ids"), Vec::new());
    if ids.len() > PAGE {
        return Err(Code::InvalidRequest.because(format!("ids: there may be {PAGE} at most")));
    }
    for id in &ids {
        let id = id.parse().map_err(|error| Code::InvalidRequest.because(format!("ids: {error}")))?;
        let found = caller.app.conversations.find(id).await?;
        let found = found.filter(|found| caller.may_reach(found.runtime_id).is_ok());
        batch.push(found.map(|found| ConversationInfo::listed(&caller.app, &found, detail)));
    }
    Ok(Some(batch).filter(|_| !ids.is_empty()))
}

#[derive(Deserialize)]
pub struct Labels {
    title: Option<String>,
    tags: Option<Map<String, Value>>,
}

pub async fn update(caller: Caller, Path(id): Path<ConversationId>, Json(labels): Json<Labels>) -> Reply<Json<Value>> {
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

#[derive(Deserialize)]
pub struct ForkRequest {
    id: Option<ConversationId>,
    title: Option<String>,
    tags: Option<Map<String, Value>>,
    reset_metrics: Option<bool>,
    from_event_id: Option<String>,
}

pub async fn fork(
    caller: Caller,
    Path(source): Path<ConversationId>,
    Query(detail): Query<Detail>,
    Json(ForkRequest { id, title, tags, reset_metrics, from_event_id }): Json<ForkRequest>,
) -> Reply<(StatusCode, Json<ConversationInfo>)> {
    check_labels(title.as_deref(), tags.as_ref())?;
    let (agent, mut through) = (agent_of(&caller, source).await?, None);
    if let Some(event) = from_event_id {
        let missing = || Code::NotFound.because(format!("from_event_id: there is no event {event}"));
        through = Some(events::find(&agent.conversation, &event).await?.ok_or_else(missing)?.0);
    }
    let fork = agent.fork(Fork { id, title, tags, through, reset_metrics: reset_metrics.unwrap_or(true) }).await?;
    Ok((StatusCode::CREATED, Json(ConversationInfo::new(&caller.app, fork.snapshot(), detail))))
}
