//! `/api/conversations`

use axum::{
    extract::RawQuery,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, ConversationId, RuntimeId, state::RuntimeSpec};
use lifeboat_store::ConversationQuery;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::page::{Page, PageQuery};
use crate::{
    agent::{Agent, Launch, Letter},
    conversation::{self, NewConversation, Placement},
    dialect::v1::{self, ConversationInfo, Detail, SendMessage},
    http::{Caller, Json, Path, Query, Reply},
    mcp::Servers,
    remote::{self, Reach},
    secrets::{self, Changes},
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
    /// For an agent: it is sent, and starts a run.
    #[schema(value_type = Option<Object>)]
    initial_message: Option<SendMessage>,
    /// As for the `secrets` route.
    #[schema(value_type = Option<Object>)]
    secrets: Option<Map<String, Value>>,
    /// The rest of OpenHands' create request: `agent`, `max_iterations` and so on. See docs/agent.md.
    #[serde(flatten)]
    #[schema(value_type = std::collections::HashMap<String, Value>)]
    rest: Map<String, Value>,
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
    Query(detail): Query<Detail>,
    Json(request): Json<CreateConversation>,
) -> Reply<(StatusCode, Json<ConversationInfo>)> {
    let origin = caller.origin(("conversations", caller.addressed), &request)?;
    let (app, reach, workspace) = (&caller.app, Reach::of(&caller), request.workspace.unwrap_or_default());
    let mut secrets = v1::unsealed(&caller, [("secrets".to_owned(), request.secrets.into())].into_iter().collect())?;
    let mut secrets = secrets.remove("secrets").and_then(|given| given.as_object().cloned()).unwrap_or_default();
    let (mut agent, mut servers) = (None, None);
    if let Some(launch) = Launch::parse(&app.vault, v1::unsealed(&caller, request.rest)?)? {
        launch.models.iter().try_for_each(|llm| remote::check_model(&caller, llm))?;
        secrets = launch.secrets.into_iter().chain(secrets).collect();
        let config = Some(launch.mcp_config).filter(|config| !config.is_empty());
        servers = config.map(|config| Servers::parse("agent.mcp_config", &config.into(), reach)).transpose()?;
        agent = Some((launch.setup, launch.progress));
    }
    let secrets = secrets::Initial::new(&app.vault, Changes::parse(&secrets, reach)?)?;
    let opening = request.initial_message.map(SendMessage::into_letter).transpose()?;
    if opening.is_some() && agent.is_none() {
        return Err(Code::InvalidRequest.because("initial_message: there is no `agent` to read it").into());
    }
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
    let new = NewConversation { id, placement, workspace, tags, origin, agent, secrets, servers };
    let (conversation, created) = conversation::create(&caller.app, new).await?;
    caller.may_reach(conversation.runtime_id)?;
    if let Some(letter) = opening.filter(|_| created) {
        Agent::of(app, conversation.clone())?.send(Letter { run: true, only_as_first: true, ..letter }).await?;
    }
    let info = ConversationInfo::new(app, conversation.snapshot(), detail);
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(info)))
}

/// List conversations, oldest first
///
/// With `ids`, given once for each, the answer is a bare array of those conversations, with null for an unknown one.
#[utoipa::path(get, path = "/api/conversations", tag = "conversations", params(ConversationFilter, PageQuery),
    responses((status = OK, body = Page<ConversationInfo>)))]
pub async fn list_conversations(
    caller: Caller,
    Query(filter): Query<ConversationFilter>,
    Query(page): Query<PageQuery>,
    Query(detail): Query<Detail>,
    RawQuery(query): RawQuery,
) -> Reply<Response> {
    if let Some(found) = v1::batch_of_conversations(&caller, query.as_deref(), detail).await? {
        return Ok(Json(found).into_response());
    }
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
        found.extend(app.conversations.find(id).await?.map(|found| ConversationInfo::listed(app, &found, detail)));
    }
    Ok(Json(Page::of(found.into_iter(), limit, |info| info.id.0)).into_response())
}

/// Get a conversation
#[utoipa::path(get, path = "/api/conversations/{id}", tag = "conversations", params(("id" = ConversationId, Path)),
    responses((status = OK, body = ConversationInfo)))]
pub async fn get_conversation(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(detail): Query<Detail>,
) -> Reply<Json<ConversationInfo>> {
    let conversation = caller.conversation(id).await?;
    conversation.control.note_poll();
    Ok(Json(ConversationInfo::new(&caller.app, conversation.snapshot(), detail)))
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
