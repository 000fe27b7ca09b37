//! Secrets, of a runtime or of a conversation. A value can be written and never read.

use lifeboat_protocol::{ConversationId, RuntimeId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::conversations::Success;
use crate::{
    actions::Target,
    http::{Caller, Json, Path, Reply},
    remote::Reach,
    secrets::{self, Changes},
};

#[derive(Deserialize, ToSchema)]
pub struct SetSecrets {
    /// By name: a string, null to remove it, or `{url, headers}` to look it up before each command. OpenHands'
    /// `StaticSecret` and `LookupSecret` are taken too. Others stay as they are.
    #[schema(value_type = Object)]
    secrets: Map<String, Value>,
}

#[derive(Serialize, ToSchema)]
pub struct SecretNames {
    names: Vec<String>,
}

async fn set(caller: &Caller, target: Target, request: SetSecrets) -> Reply<Json<Success>> {
    secrets::set(&caller.app, &target, Changes::parse(&request.secrets, Reach::of(caller))?).await?;
    Ok(Json(Success { success: true }))
}

/// Set, replace or remove a runtime's secrets
///
/// Its conversations get them too.
#[utoipa::path(post, path = "/api/runtimes/{id}/secrets", tag = "secrets", params(("id" = RuntimeId, Path)),
    request_body = SetSecrets, responses((status = OK, body = Success)))]
pub async fn set_runtime_secrets(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(request): Json<SetSecrets>,
) -> Reply<Json<Success>> {
    set(&caller, Target::runtime(caller.runtime(id)?), request).await
}

/// Set, replace or remove a conversation's secrets
#[utoipa::path(post, path = "/api/conversations/{id}/secrets", tag = "secrets", params(("id" = ConversationId, Path)),
    request_body = SetSecrets, responses((status = OK, body = Success)))]
pub async fn set_conversation_secrets(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(request): Json<SetSecrets>,
) -> Reply<Json<Success>> {
    set(&caller, Target::conversation(&caller.app, caller.conversation(id).await?)?, request).await
}

/// List the names of a runtime's secrets
#[utoipa::path(get, path = "/api/runtimes/{id}/secrets", tag = "secrets", params(("id" = RuntimeId, Path)),
    responses((status = OK, body = SecretNames)))]
pub async fn list_runtime_secrets(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<SecretNames>> {
    Ok(Json(SecretNames { names: caller.app.secrets.names(caller.runtime(id)?.id(), None) }))
}

/// List the names of a conversation's secrets, its runtime's included
#[utoipa::path(get, path = "/api/conversations/{id}/secrets", tag = "secrets", params(("id" = ConversationId, Path)),
    responses((status = OK, body = SecretNames)))]
pub async fn list_conversation_secrets(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<SecretNames>> {
    let runtime = caller.conversation(id).await?.runtime_id;
    Ok(Json(SecretNames { names: caller.app.secrets.names(runtime, Some(id)) }))
}
