//! `/api/conversations`

use std::sync::Arc;

use axum::http::StatusCode;
use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ConversationId, RuntimeId,
    state::{ExecutionStatus, RuntimeSpec},
};
use lifeboat_store::ConversationQuery;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, PageQuery};
use crate::{
    conversation::{self, NewConversation, Placement, Snapshot},
    http::{Caller, Json, Path, Query, Reply},
};

/// With neither `runtime` nor `runtime_id`, the conversation joins the runtime that the request addresses.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct CreateConversation {
    /// If it exists already, the answer is 200 with that conversation.
    conversation_id: Option<ConversationId>,
    /// A runtime of its own, deleted with it.
    runtime: Option<RuntimeSpec>,
    /// A runtime to join, with shells of its own.
    runtime_id: Option<RuntimeId>,
    #[schema(value_type = Option<Object>)]
    workspace: Option<Map<String, Value>>,
    #[schema(value_type = Option<Object>)]
    tags: Option<Map<String, Value>>,
    #[schema(ignore)]
    agent: Option<Value>,
}

/// One consistent snapshot.
#[derive(Serialize, ToSchema)]
pub struct ConversationInfo {
    id: ConversationId,
    runtime_id: RuntimeId,
    execution_status: ExecutionStatus,
    #[schema(value_type = Object)]
    workspace: Arc<Map<String, Value>>,
    #[schema(value_type = Object)]
    tags: Arc<Map<String, Value>>,
    /// The number of the latest event that this snapshot reflects.
    last_seq: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Timestamp,
}

impl From<Snapshot> for ConversationInfo {
    fn from(Snapshot { state, last_seq, updated_at }: Snapshot) -> Self {
        Self {
            id: state.id,
            runtime_id: state.runtime_id,
            execution_status: state.execution_status,
            workspace: state.workspace.clone(),
            tags: state.tags.clone(),
            last_seq,
            created_at: state.created_at,
            updated_at,
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ConversationFilter {
    runtime_id: Option<RuntimeId>,
}

#[derive(Serialize, ToSchema)]
pub struct Success {
    pub success: bool,
}

/// Create a conversation
#[utoipa::path(post, path = "/api/conversations", tag = "conversations", request_body = CreateConversation,
    params(("Idempotency-Key" = Option<String>, Header)),
    responses((status = CREATED, body = ConversationInfo), (status = OK, body = ConversationInfo)))]
pub async fn create_conversation(
    caller: Caller,
    Json(request): Json<CreateConversation>,
) -> Reply<(StatusCode, Json<ConversationInfo>)> {
    if request.agent.is_some() {
        return Err(Code::Unsupported.because("agent: this release holds conversations without an agent only").into());
    }
    let origin = caller.origin(("conversations", caller.addressed), &request)?;
    let workspace = request.workspace.unwrap_or_default();
    let placement = match (request.runtime, request.runtime_id) {
        (Some(_), Some(_)) => {
            return Err(Code::InvalidRequest.because("give `runtime` or `runtime_id`, not both").into());
        }
        (Some(mut spec), None) => {
            caller.require_server_key()?;
            let wanted = workspace.get("working_dir").and_then(Value::as_str).filter(|path| path.starts_with('/'));
            spec.working_dir = spec.working_dir.or(wanted.map(str::to_owned));
            Placement::Own(Box::new(spec))
        }
        (None, Some(id)) => Placement::Join(caller.runtime(id)?),
        (None, None) => Placement::Join(caller.addressed_runtime().await?),
    };
    let (id, tags) = (request.conversation_id, request.tags.unwrap_or_default());
    let new = NewConversation { id, placement, workspace, tags, origin };
    let (conversation, created) = conversation::create(&caller.app, new).await?;
    caller.may_reach(conversation.runtime_id)?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(conversation.snapshot().into())))
}

/// List conversations, oldest first
#[utoipa::path(get, path = "/api/conversations", tag = "conversations", params(ConversationFilter, PageQuery),
    responses((status = OK, body = Page<ConversationInfo>)))]
pub async fn list_conversations(
    caller: Caller,
    Query(filter): Query<ConversationFilter>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<ConversationInfo>>> {
    let (app, limit, runtime) = (&caller.app, page.limit()?, filter.runtime_id.or(caller.addressed));
    runtime.map_or(Ok(()), |id| caller.may_reach(id))?;
    let after = match page.page_id {
        Some(id) => Some((caller.conversation(id.into()).await?.snapshot().state.created_at, id.into())),
        None => None,
    };
    let mut found = Vec::new();
    for id in app
        .store
        .conversations(&ConversationQuery { runtime, after, limit: Some(limit + 1), ..Default::default() })
        .await?
    {
        found.extend(app.conversations.find(id).await?.map(|found| ConversationInfo::from(found.snapshot())));
    }
    Ok(Json(Page::of(found.into_iter(), limit, |info| info.id.0)))
}

/// Get a conversation
#[utoipa::path(get, path = "/api/conversations/{id}", tag = "conversations", params(("id" = ConversationId, Path)),
    responses((status = OK, body = ConversationInfo)))]
pub async fn get_conversation(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<ConversationInfo>> {
    Ok(Json(caller.conversation(id).await?.snapshot().into()))
}

/// Delete a conversation
///
/// With its log, and its runtime if that is its own.
#[utoipa::path(delete, path = "/api/conversations/{id}", tag = "conversations", params(("id" = ConversationId, Path)),
    responses((status = OK, body = Success)))]
pub async fn delete_conversation(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<Success>> {
    conversation::delete(&caller.app, caller.conversation(id).await?).await?;
    Ok(Json(Success { success: true }))
}
