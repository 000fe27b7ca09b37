//! Reading and changing the settings. A change is a JSON merge patch (RFC 7386): null goes back to the default.

use lifeboat_core::{secrets::Secrecy, vault::Vault};
use lifeboat_http::{Created, Json, Path, Reply};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Object, Owner, Saved, agent_profiles,
    keys::{self, Exposure},
    profiles,
    schema::{AGENT, CONVERSATION},
};
use crate::openhands_v1::secrecy;

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Settings)]
pub struct Settings {
    #[schema(value_type = Object)]
    agent_settings: Value,
    #[schema(value_type = Object)]
    conversation_settings: Value,
    llm_api_key_is_set: bool,
    active_profile: Option<String>,
    active_agent_profile_id: Option<Uuid>,
    /// Always null.
    active_meta_profile: Option<String>,
    /// The front-end's own, handed back as they are.
    #[schema(value_type = Object)]
    misc_settings: Object,
}

/// For the last three, null and absent differ.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = v1::SettingsChange)]
pub struct Change {
    #[schema(value_type = Option<Object>)]
    agent_settings_diff: Option<Object>,
    #[schema(value_type = Option<Object>)]
    conversation_settings_diff: Option<Object>,
    #[schema(value_type = Option<Object>)]
    misc_settings_diff: Option<Object>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    active_profile: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    active_agent_profile_id: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    active_meta_profile: Option<Option<String>>,
}

/// `{command, args, env}` or `{url, headers, auth}`.
#[derive(Deserialize, ToSchema)]
#[schema(as = v1::McpServer, value_type = Object)]
pub struct McpServer(Object);

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fn show(vault: &Vault, saved: &Saved, exposure: Exposure) -> Settings {
    let mut agent_settings = AGENT.complete(&saved.agent);
    let mut conversation_settings = CONVERSATION.complete(&saved.conversation);
    let llm_api_key_is_set = keys::has_key(&agent_settings["llm"]);
    keys::expose(vault, secrecy::AGENT, &mut agent_settings, exposure);
    keys::expose(vault, secrecy::CONVERSATION_SETTINGS, &mut conversation_settings, exposure);
    Settings {
        agent_settings,
        conversation_settings,
        llm_api_key_is_set,
        active_profile: saved.active_profile.clone(),
        active_agent_profile_id: saved.active_agent_profile_id,
        active_meta_profile: None,
        misc_settings: saved.misc.clone(),
    }
}

pub async fn get(owner: Owner) -> Reply<Json<Settings>> {
    Ok(Json(show(owner.vault(), &owner.read().await?, owner.exposure()?)))
}

pub async fn patch(owner: Owner, Json(change): Json<Change>) -> Reply<Json<Settings>> {
    Ok(Json(owner.change(|saved| apply(owner.vault(), saved, change)).await?))
}

fn apply(vault: &Vault, saved: &mut Saved, change: Change) -> Result<Settings> {
    let refuse = |what| Err(Code::Unsupported.because(format!("Lifeboat does not support {what}")));
    let other_profiles = [&change.active_agent_profile_id, &change.active_meta_profile];
    if matches!(change.active_meta_profile, Some(Some(_))) {
        return refuse("meta profiles");
    }
    if change.agent_settings_diff.as_ref().and_then(|diff| diff.get("agent_kind")).is_some_and(|kind| kind == "acp") {
        return refuse("ACP agents");
    }
    let diffs = [&change.agent_settings_diff, &change.conversation_settings_diff, &change.misc_settings_diff];
    let names_a_profile = change.active_profile.is_some() || other_profiles.iter().any(|profile| profile.is_some());
    if !names_a_profile && diffs.iter().all(|diff| diff.is_none()) {
        return Err(Code::InvalidArgument.because("nothing to change: give a `…_settings_diff` or `active_profile`"));
    }
    if let Some(id) = &change.active_agent_profile_id {
        saved.active_agent_profile_id = id.as_ref().map(|id| Ok(agent_profiles::with_id(saved, id)?.id)).transpose()?;
    }
    match change.active_profile {
        Some(Some(name)) => profiles::make_active(saved, &name)?,
        Some(None) => saved.active_profile = None,
        None => {}
    }
    let merge = |field, secrecy: Option<Secrecy>, own: &mut Object, diff: Option<Object>| -> Result<()> {
        let Some(mut diff) = diff.map(Value::Object) else { return Ok(()) };
        let mut merged = Value::Object(std::mem::take(own));
        if let Some(secrecy) = secrecy {
            keys::unseal(vault, &mut diff)?;
            keys::unmask(secrecy, field, &mut diff, &merged)?;
        }
        json_patch::merge(&mut merged, &diff);
        *own = merged.as_object().cloned().unwrap_or_default();
        Ok(())
    };
    merge("agent_settings_diff", Some(secrecy::AGENT), &mut saved.agent, change.agent_settings_diff)?;
    let diff = change.conversation_settings_diff;
    merge("conversation_settings_diff", Some(secrecy::CONVERSATION_SETTINGS), &mut saved.conversation, diff)?;
    merge("misc_settings_diff", None, &mut saved.misc, change.misc_settings_diff)?;
    check(saved)?;
    Ok(show(vault, saved, Exposure::Masked))
}

fn check(saved: &Saved) -> Result<()> {
    AGENT.check(&saved.agent)?;
    CONVERSATION.check(&saved.conversation)?;
    let agent = AGENT.complete(&saved.agent);
    profiles::parse(&agent["llm"])?;
    for (name, server) in agent["mcp_config"].as_object().into_iter().flatten() {
        if !server["url"].is_string() && !server["command"].is_string() {
            return Err(Code::InvalidRequest.because(format!("mcp_config.{name}: needs a `url` or a `command`")));
        }
    }
    Ok(())
}

fn has_mcp_server(saved: &Saved, name: &str) -> bool {
    saved.agent.get("mcp_config").is_some_and(|servers| servers.get(name).is_some())
}

/// `None` removes it.
fn patch_mcp_server(owner: &Owner, saved: &mut Saved, name: &str, server: Option<Object>) -> Result<Settings> {
    let diff = Object::from_iter([("mcp_config".to_owned(), json!({name: server}))]);
    apply(owner.vault(), saved, Change { agent_settings_diff: Some(diff), ..Change::default() })
}

async fn patch_known_mcp_server(owner: Owner, name: &str, server: Option<Object>) -> Reply<Json<Settings>> {
    let change = |saved: &mut Saved| {
        if !has_mcp_server(saved, name) {
            return Err(Code::NotFound.because(format!("the settings have no MCP server `{name}`")));
        }
        patch_mcp_server(&owner, saved, name, server)
    };
    Ok(Json(owner.change(change).await?))
}

pub async fn add_mcp_server(
    owner: Owner,
    Path(name): Path<String>,
    Json(McpServer(server)): Json<McpServer>,
) -> Reply<Created<Settings>> {
    let add = |saved: &mut Saved| {
        if has_mcp_server(saved, &name) {
            return Err(Code::Conflict.because(format!("the settings already have an MCP server `{name}`")));
        }
        patch_mcp_server(&owner, saved, &name, Some(server))
    };
    Ok(Created(owner.change(add).await?))
}

pub async fn change_mcp_server(
    owner: Owner,
    Path(name): Path<String>,
    Json(McpServer(patch)): Json<McpServer>,
) -> Reply<Json<Settings>> {
    patch_known_mcp_server(owner, &name, Some(patch)).await
}

pub async fn remove_mcp_server(owner: Owner, Path(name): Path<String>) -> Reply<Json<Settings>> {
    patch_known_mcp_server(owner, &name, None).await
}
