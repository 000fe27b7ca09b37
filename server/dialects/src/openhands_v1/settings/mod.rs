//! What a front-end keeps on the server: settings, LLM profiles, secrets and its list of workspaces.
//!
//! It is all one sealed record, so a change is whole and nothing of it is stored in the clear. Only the server's key
//! opens these routes, but a runtime's key has a record of its own for LLM profiles.

mod agent_profiles;
mod catalog;
mod keys;
mod profiles;
mod schema;
mod secrets;
mod values;
mod workspaces;

use std::{collections::BTreeMap, sync::Arc};

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_core::{
    documents::Kind,
    idempotency,
    vault::{Sealed, Vault},
};
use lifeboat_http::{App, Caller, Input, Problem, Reply, Routes};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;
use uuid::Uuid;

pub use self::{
    agent_profiles::launch_profile, catalog::TOOLS, keys::unseal, profiles::profile, secrets::fill_in_stored_secrets,
};
use super::answers::TAG;

const SAVED: Kind<Sealed<Saved>> = Kind::named("v1_settings");
/// The record is read whole for every request.
const SAVED_BYTES: usize = 4 << 20;

pub fn routes() -> Routes {
    Routes::tagged(TAG)
        .get("/api/settings", "Get the settings", values::get)
        .patch("/api/settings", "Change the settings", values::patch)
        .get("/api/settings/agent-schema", "Describe the agent's settings", schema::agent)
        .get("/api/settings/conversation-schema", "Describe a conversation's settings", schema::conversation)
        .post("/api/settings/mcp/{name}", "Add an MCP server to the settings", values::add_mcp_server)
        .patch("/api/settings/mcp/{name}", "Change an MCP server in the settings", values::change_mcp_server)
        .delete("/api/settings/mcp/{name}", "Remove an MCP server from the settings", values::remove_mcp_server)
        .get("/api/settings/secrets", "List the stored secrets", secrets::list)
        .put("/api/settings/secrets", "Store a secret", secrets::put)
        .get("/api/settings/secrets/{name}", "Get a stored secret's value", secrets::get)
        .delete("/api/settings/secrets/{name}", "Delete a stored secret", secrets::delete)
        .get("/api/profiles", "List the LLM profiles", profiles::list)
        .get("/api/profiles/{name}", "Get an LLM profile", profiles::get)
        .post("/api/profiles/{name}", "Save an LLM profile", profiles::save)
        .delete("/api/profiles/{name}", "Delete an LLM profile", profiles::delete)
        .post("/api/profiles/{name}/rename", "Rename an LLM profile", profiles::rename)
        .post("/api/profiles/{name}/activate", "Make a profile's LLM that of the settings", profiles::activate)
        .post("/api/profiles/{name}/validate", "Try an LLM with one short call", profiles::validate)
        .get("/api/agent-profiles", "List the agent profiles", agent_profiles::list)
        .get("/api/agent-profiles/{name}", "Get an agent profile", agent_profiles::get)
        .post("/api/agent-profiles/{name}", "Save an agent profile", agent_profiles::save)
        .delete("/api/agent-profiles/{name}", "Delete an agent profile", agent_profiles::delete)
        .post("/api/agent-profiles/{name}/rename", "Rename an agent profile", agent_profiles::rename)
        .post("/api/agent-profiles/{name}/activate", "Choose one, by its id, for new chats", agent_profiles::activate)
        .get("/api/workspaces", "List the saved workspaces", workspaces::list)
        .post("/api/workspaces", "Save workspaces", workspaces::add)
        .delete("/api/workspaces", "Forget a workspace", workspaces::remove)
        .post("/api/workspaces/parents", "Save folders of workspaces", workspaces::add)
        .delete("/api/workspaces/parents", "Forget a folder of workspaces", workspaces::remove_parent)
        .get("/api/llm/providers", "List the model providers", catalog::providers)
        .get("/api/llm/models", "List the models with built-in prices", catalog::models)
        .get("/api/llm/models/verified", "List the same models by provider", catalog::models_by_provider)
        .get("/api/tools/", "List the agent's tools", catalog::tool_names)
        .get("/api/tools/catalog", "Describe the agent's tools", catalog::tools)
}

type Object = Map<String, Value>;

/// It is stored, so fields are only ever added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// Only what differs from the defaults, as with `conversation`.
    agent: Object,
    conversation: Object,
    misc: Object,
    active_profile: Option<String>,
    profiles: BTreeMap<String, Value>,
    agent_profiles: BTreeMap<String, agent_profiles::Profile>,
    active_agent_profile_id: Option<Uuid>,
    secrets: BTreeMap<String, secrets::Secret>,
    workspaces: Vec<workspaces::Folder>,
    workspace_parents: Vec<workspaces::Folder>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::settings::Deleted)]
pub struct Deleted {
    deleted: bool,
}

/// A caller with the server's key.
pub struct Owner(Caller);

impl Input for Owner {}

impl FromRequestParts<Arc<App>> for Owner {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        caller.require_server_key()?;
        Ok(Self(caller))
    }
}

/// A caller with any key, for whatever that key has saved.
pub struct AnyOwner(Owner);

impl Input for AnyOwner {}

impl FromRequestParts<Arc<App>> for AnyOwner {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Caller::from_request_parts(parts, app).await.map(|caller| Self(Owner(caller)))
    }
}

fn key_of(caller: &Caller) -> String {
    caller.confined_to.map(|runtime| runtime.to_string()).unwrap_or_default()
}

async fn read(caller: &Caller) -> Result<Saved> {
    let sealed = caller.core().documents.get(&SAVED, &key_of(caller)).await?;
    let Some(sealed) = sealed else { return Ok(Saved::default()) };
    caller.core().vault.open_json(&sealed)
}

impl Owner {
    fn vault(&self) -> &Vault {
        &self.0.core().vault
    }

    async fn read(&self) -> Result<Saved> {
        read(&self.0).await
    }

    /// Changes take turns, and one that fails changes nothing.
    async fn change<T>(&self, change: impl FnOnce(&mut Saved) -> Result<T>) -> Result<T> {
        let app = self.0.app.clone();
        let key = key_of(&self.0);
        let runtime = self.0.confined_to.map(|id| self.0.runtime(id).map(|_| id.0)).transpose()?;
        let turn = app.core.turns.take(idempotency::digest(&(SAVED.name(), &key))).await;
        let mut saved = self.read().await?;
        let answer = change(&mut saved)?;
        if serde_json::json!(saved).to_string().len() > SAVED_BYTES {
            let what = "the settings, profiles, secrets and workspaces";
            return Err(Code::TooLarge.because(format!("{what} would take more than {SAVED_BYTES} bytes together")));
        }
        let sealed = app.core.vault.seal_json(&saved)?;
        let documents = app.core.documents.clone();
        // The turn lasts until the commit, even if the caller hangs up.
        app.core
            .shutdown
            .detached(async move { documents.put(&SAVED, &key, runtime, &sealed).await.map(|()| drop(turn)) })
            .await?;
        Ok(answer)
    }
}
