//! Secrets, of a runtime or of a conversation. A value can be written and never read.

use lifeboat_core::{secrets::Changes, target::Target};
use lifeboat_http::{Caller, Json, Path, Reply, Routes, openhands::translate_secrets};
use lifeboat_protocol::{ConversationId, RuntimeId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub fn routes() -> Routes {
    Routes::tagged("secrets")
        .post("/api/runtimes/{id}/secrets", "Set, replace or remove a runtime's secrets", set_runtime_secrets)
        .about("Its conversations get them too.")
        .post(
            "/api/conversations/{id}/secrets",
            "Set, replace or remove a conversation's secrets",
            set_conversation_secrets,
        )
        .get("/api/runtimes/{id}/secrets", "List the names of a runtime's secrets", list_runtime_secrets)
        .get(
            "/api/conversations/{id}/secrets",
            "List the names of a conversation's secrets, its runtime's included",
            list_conversation_secrets,
        )
}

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

#[derive(Serialize, ToSchema)]
pub struct SecretsSet {
    success: bool,
    /// A sentence for each value that is too short to be masked, and each name that no shell takes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    notes: Vec<String>,
}

async fn set(caller: &Caller, target: Target, mut request: SetSecrets) -> Reply<Json<SecretsSet>> {
    translate_secrets(&mut request.secrets);
    let changes = Changes::parse(&request.secrets, caller.reach())?;
    let notes = changes.notes();
    caller.core().secrets.set(target, changes).await?;
    Ok(Json(SecretsSet { success: true, notes }))
}

async fn set_runtime_secrets(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(request): Json<SetSecrets>,
) -> Reply<Json<SecretsSet>> {
    set(&caller, Target::runtime(caller.runtime(id)?), request).await
}

async fn set_conversation_secrets(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(request): Json<SetSecrets>,
) -> Reply<Json<SecretsSet>> {
    set(&caller, caller.conversation_target(id).await?, request).await
}

async fn list_runtime_secrets(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<SecretNames>> {
    Ok(Json(SecretNames { names: caller.core().secrets.names(caller.runtime(id)?.id(), None) }))
}

async fn list_conversation_secrets(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<SecretNames>> {
    let runtime = caller.conversation(id).await?.runtime_id;
    Ok(Json(SecretNames { names: caller.core().secrets.names(runtime, Some(id)) }))
}
