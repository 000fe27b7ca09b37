//! Creating, listing, getting and deleting conversations.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_agent::NewMessage;
use lifeboat_core::{
    conversation::ConversationQuery,
    lifecycle::{self, NewConversation, Placement},
    secrets::{self, Changes},
    steps::Steps,
};
use lifeboat_http::{
    Caller, Created, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes, Success,
    openhands::{translate_runtime, translate_secrets},
    page::{Page, PageQuery},
};
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId, state::RuntimeSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::{
    catalog::{Batch, batch_of_conversations},
    commands::unsealed,
    events::SendMessage,
    info::{ConversationInfo, Detail},
};
use crate::openhands_v1::{
    agent::{NewAgent, Unused},
    settings,
    workspace::folder,
};

pub fn routes() -> Routes {
    Routes::tagged("conversations")
        .post("/api/conversations", "Create a conversation", create_conversation)
        .answers::<Created<ConversationInfo>>()
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/conversations", "List conversations, oldest first", list_conversations)
        .about(
            "With `ids`, given once for each, the answer is a bare array of those conversations, with null for an \
             unknown one.",
        )
        .answers::<Json<Page<ConversationInfo>>>()
        .get("/api/conversations/{id}", "Get a conversation", get_conversation)
        .delete("/api/conversations/{id}", "Delete a conversation", delete_conversation)
        .about("With its log, its sub-agents, and its runtime if that is its own.")
}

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
    /// If the workspace is in a git repository, work in a worktree of it, on a branch of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    worktree: Option<bool>,
    /// A saved agent profile, in place of `agent`.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_profile_id: Option<String>,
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

async fn create_conversation(
    caller: Caller,
    Query(detail): Query<Detail>,
    Json(request): Json<CreateConversation>,
) -> Reply<(StatusCode, Json<ConversationInfo>)> {
    let request_key = caller.request_key(("conversations", caller.addressed), &request)?;
    let mut unused = Unused::default();
    let mut rest = unsealed(&caller, request.rest)?;
    let mut given_secrets = unsealed(&caller, request.secrets.unwrap_or_default())?;
    if let Some(id) = &request.agent_profile_id {
        settings::launch_profile(&caller, id, &mut rest, &mut given_secrets).await?;
    }
    let agent = NewAgent::read(&caller, rest, &mut unused)?;
    let mut workspace = workspace(request.workspace.unwrap_or_default(), &mut unused)?;
    let unsupported = unused.accept()?;

    let mut secrets = agent.as_ref().map(|agent| agent.secrets.clone()).unwrap_or_default();
    secrets.extend(given_secrets);
    settings::fill_in_stored_secrets(&caller, &mut secrets).await?;
    translate_secrets(&mut secrets);
    let secrets = Changes::parse(&secrets, caller.reach())?;
    let notes = secrets.notes();

    let opening = request.initial_message.map(SendMessage::into_message).transpose()?;
    if opening.is_some() && agent.is_none() {
        return Err(Code::InvalidRequest.because("initial_message: there is no `agent` to read it").into());
    }
    let placement = placement(&caller, request.runtime, request.runtime_id, &workspace).await?;
    let id = lifecycle::new_id(request.conversation_id, request_key);
    let worktree_for = (request.worktree == Some(true)).then_some(id);
    let folder = workspace.get("working_dir").and_then(Value::as_str);
    // A runtime of its own is apart from all others already.
    if let Placement::Join(runtime) = &placement
        && (agent.is_some() && folder.is_some() || worktree_for.is_some())
        && caller.core().conversations.find(id).await?.is_none()
    {
        let steps = Steps::new(caller.core().clone(), runtime.clone(), None);
        let worktree = folder::ready(&steps, folder.unwrap_or("."), worktree_for).await?;
        workspace.extend(worktree.map(|folder| ("working_dir".to_owned(), folder.into())));
    }
    let new = NewConversation {
        id: Some(id),
        secrets: secrets::Initial::new(&caller.core().vault, secrets)?,
        placement,
        workspace,
        tags: request.tags.unwrap_or_default(),
        request_key,
        servers: agent.as_ref().and_then(|agent| agent.servers.clone()),
        agent: agent.map(|agent| (agent.setup, agent.progress)),
        unsupported,
    };
    let app = &caller.app;
    let (conversation, created) = lifecycle::create(caller.core(), new).await?;
    caller.may_reach(conversation.runtime_id)?;
    if let Some(message) = opening.filter(|_| created) {
        app.agents.of(conversation.clone())?.send(NewMessage { run: true, only_as_first: true, ..message }).await?;
    }
    let mut info = ConversationInfo::new(app, conversation.snapshot(), detail);
    info.notes = notes;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(info)))
}

/// Only its kind and its folder are kept: a remote workspace's description has the key to its server, too.
fn workspace(mut given: Map<String, Value>, unused: &mut Unused) -> Result<Map<String, Value>> {
    lifecycle::check_workspace(&mut given)?;
    let (kept, others) = given.into_iter().partition(|(name, _)| name == "kind" || name == "working_dir");
    unused.examine("workspace", &others, &Value::Null);
    Ok(kept)
}

async fn placement(
    caller: &Caller,
    own: Option<RuntimeSpec>,
    joined: Option<RuntimeId>,
    workspace: &Map<String, Value>,
) -> Result<Placement> {
    Ok(match (own, joined) {
        (Some(_), Some(_)) => return Err(Code::InvalidRequest.because("give `runtime` or `runtime_id`, not both")),
        (Some(mut spec), None) => {
            caller.require_server_key()?;
            translate_runtime(&mut spec)?;
            let wanted = workspace.get("working_dir").and_then(Value::as_str).filter(|path| path.starts_with('/'));
            spec.working_dir = spec.working_dir.or(wanted.map(str::to_owned));
            Placement::Own(Box::new(spec))
        }
        (None, Some(id)) => Placement::Join(caller.runtime(id)?),
        (None, None) => Placement::Join(caller.addressed_runtime().await?),
    })
}

async fn list_conversations(
    caller: Caller,
    Query(filter): Query<ConversationFilter>,
    Query(page): Query<PageQuery>,
    Query(detail): Query<Detail>,
    Query(batch): Query<Batch>,
) -> Reply<Response> {
    if let Some(found) = batch_of_conversations(&caller, batch, detail).await? {
        return Ok(Json(found).into_response());
    }
    let app = &caller.app;
    let limit = page.limit()?;
    let runtime = filter.runtime_id.or(caller.addressed);
    runtime.map_or(Ok(()), |id| caller.may_reach(id))?;
    let after = match page.page_id {
        Some(id) => Some((caller.conversation(id.into()).await?.snapshot().state.created_at, id.into())),
        None => None,
    };
    let mut found = Vec::new();
    for id in app
        .core
        .conversations
        .select(&ConversationQuery { runtime, after, limit: Some(limit + 1), ..Default::default() })
        .await?
    {
        found.extend(app.core.conversations.find(id).await?.map(|found| ConversationInfo::listed(app, &found, detail)));
    }
    Ok(Json(Page::of(found.into_iter(), limit, |info| info.id.0)).into_response())
}

async fn get_conversation(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(detail): Query<Detail>,
) -> Reply<Json<ConversationInfo>> {
    let conversation = caller.conversation(id).await?;
    conversation.control.note_poll();
    Ok(Json(ConversationInfo::new(&caller.app, conversation.snapshot(), detail)))
}

async fn delete_conversation(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<Success>> {
    let conversation = caller.conversation(id).await?;
    if let Ok(agent) = caller.app.agents.of(conversation.clone())
        && let Err(error) = agent.end_session().await
    {
        tracing::warn!(conversation = %id, %error, "the hooks for a conversation's end did not run");
    }
    lifecycle::delete(caller.core(), conversation).await?;
    Ok(Json(Success { success: true }))
}
