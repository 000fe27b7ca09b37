//! Agent profiles: an agent's settings under a name. They name their model, MCP servers and secrets, and hold no key.

use lifeboat_http::{Caller, Created, Json, Path, Reply};
use lifeboat_protocol::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Object, Owner, Saved,
    profiles::{Changed, MAX_PROFILES, Rename, changed, check_name},
    schema::AGENT,
};

/// Front-ends take the profile of this name for the settings themselves.
const USUAL: &str = "default";
/// They belong in the agent's context.
const OF_THE_CONTEXT: [&str; 2] = ["system_message_suffix", "disabled_skills"];

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = v1::AgentProfile)]
pub struct Profile {
    /// It is given at the first save, as are `name` and `revision` at each.
    #[serde(default)]
    pub id: Uuid,
    #[serde(default)]
    name: String,
    #[serde(default)]
    revision: u64,
    agent_kind: Option<String>,
    #[serde(default)]
    pub llm_profile_ref: String,
    /// All of the settings' if null.
    mcp_server_refs: Option<Vec<String>>,
    /// Which of a new conversation's secrets it gets; all if null.
    secret_refs: Option<Vec<String>>,
    /// `tools`, `condenser` and so on.
    #[serde(flatten)]
    #[schema(value_type = std::collections::HashMap<String, Value>)]
    settings: Object,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::AgentProfiles)]
pub struct Profiles {
    profiles: Vec<Profile>,
    active_agent_profile_id: Option<Uuid>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::NamedAgentProfile)]
pub struct Named {
    name: String,
    profile: Profile,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::AgentProfileActivated)]
pub struct Activated {
    id: Uuid,
    message: String,
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no agent profile `{name}`"))
}

pub fn with_id<'a>(saved: &'a Saved, id: &str) -> Result<&'a Profile> {
    saved.agent_profiles.values().find(|profile| id.parse() == Ok(profile.id)).ok_or_else(|| missing(id))
}

/// A front-end needs one to be active.
fn activate_usual(saved: &mut Saved) -> Result<()> {
    let usual = || Profile {
        id: Uuid::new_v4(),
        name: USUAL.into(),
        agent_kind: Some("openhands".into()),
        llm_profile_ref: saved.active_profile.clone().unwrap_or(USUAL.into()),
        ..Profile::default()
    };
    let usual = saved.agent_profiles.get(USUAL).cloned().unwrap_or_else(usual);
    saved.active_agent_profile_id.get_or_insert(usual.id);
    saved.agent_profiles.insert(USUAL.into(), usual);
    Ok(())
}

pub async fn list(owner: Owner) -> Reply<Json<Profiles>> {
    if owner.read().await?.active_agent_profile_id.is_none() {
        owner.change(activate_usual).await?;
    }
    let Saved { agent_profiles, active_agent_profile_id, .. } = owner.read().await?;
    Ok(Json(Profiles { profiles: agent_profiles.into_values().collect(), active_agent_profile_id }))
}

pub async fn get(owner: Owner, Path(name): Path<String>) -> Reply<Json<Named>> {
    let profile = owner.read().await?.agent_profiles.remove(&name).ok_or_else(|| missing(&name))?;
    Ok(Json(Named { name, profile }))
}

pub async fn save(owner: Owner, Path(name): Path<String>, Json(draft): Json<Profile>) -> Reply<Created<Changed>> {
    check_name(&name)?;
    if draft.agent_kind.as_ref().is_some_and(|kind| kind != "openhands") {
        return Err(Code::Unsupported.because("Lifeboat does not support ACP agents").into());
    }
    if draft.llm_profile_ref.is_empty() {
        return Err(Code::InvalidRequest.because("llm_profile_ref: is needed").into());
    }
    let save = |saved: &mut Saved| {
        let before = saved.agent_profiles.get(&name);
        let (id, revision) = before.map_or_else(|| (Uuid::new_v4(), 0), |it| (it.id, it.revision + 1));
        let profile = Profile { id, revision, name: name.clone(), agent_kind: Some("openhands".into()), ..draft };
        saved.agent_profiles.insert(name.clone(), profile);
        if saved.agent_profiles.len() > MAX_PROFILES {
            return Err(Code::Conflict.because(format!("there are already {MAX_PROFILES} profiles; delete one first")));
        }
        Ok(Created(changed(&name, "saved")))
    };
    Ok(owner.change(save).await?)
}

pub async fn delete(owner: Owner, Path(name): Path<String>) -> Reply<Json<Changed>> {
    let delete = |saved: &mut Saved| {
        let id = saved.agent_profiles.remove(&name).map(|profile| profile.id);
        saved.active_agent_profile_id.take_if(|active| Some(*active) == id);
        Ok(Json(changed(&name, "deleted")))
    };
    Ok(owner.change(delete).await?)
}

pub async fn rename(
    owner: Owner,
    Path(name): Path<String>,
    Json(Rename { new_name }): Json<Rename>,
) -> Reply<Json<Changed>> {
    check_name(&new_name)?;
    let rename = |saved: &mut Saved| {
        let profile = saved.agent_profiles.remove(&name).ok_or_else(|| missing(&name))?;
        match saved.agent_profiles.insert(new_name.clone(), Profile { name: new_name.clone(), ..profile }) {
            Some(_) => Err(Code::Conflict.because(format!("there is already an agent profile `{new_name}`"))),
            None => Ok(Json(changed(&new_name, "renamed"))),
        }
    };
    Ok(owner.change(rename).await?)
}

pub async fn activate(owner: Owner, Path(id): Path<String>) -> Reply<Json<Activated>> {
    let activate = |saved: &mut Saved| {
        let id = with_id(saved, &id)?.id;
        saved.active_agent_profile_id = Some(id);
        Ok(Json(Activated { id, message: "New conversations use this profile.".into() }))
    };
    Ok(owner.change(activate).await?)
}

/// Gives a creating `request` the profile's `agent_settings`, and keeps of its `secrets` those that the profile names.
pub async fn launch_profile(caller: &Caller, id: &str, request: &mut Object, secrets: &mut Object) -> Result<()> {
    caller.require_server_key()?;
    if ["agent", "agent_settings"].iter().any(|field| request.get(*field).is_some_and(|it| !it.is_null())) {
        return Err(Code::InvalidRequest.because("agent_profile_id: give it in place of `agent` or `agent_settings`"));
    }
    let saved = super::read(caller).await?;
    let Profile { llm_profile_ref, mcp_server_refs, secret_refs, mut settings, .. } = with_id(&saved, id)?.clone();
    let dangling = |what: &str, name: &str| {
        Code::InvalidRequest.because(format!("agent_profile_id: it names the {what} `{name}`, which does not exist"))
    };
    let llm = saved.profiles.get(&llm_profile_ref).ok_or_else(|| dangling("LLM profile", &llm_profile_ref))?;
    let mut servers = AGENT.complete(&saved.agent)["mcp_config"].take();
    if let Some(names) = mcp_server_refs {
        let server =
            |name: String| Ok((name.clone(), servers.get(&name).ok_or_else(|| dangling("MCP server", &name))?.clone()));
        servers = names.into_iter().map(server).collect::<Result<Value>>()?;
    }
    settings.retain(|_, value| !value.is_null());
    let context: Object = OF_THE_CONTEXT.iter().filter_map(|field| settings.shift_remove_entry(*field)).collect();
    settings.extend(
        [("llm", llm.clone()), ("mcp_config", servers), ("agent_context", json!(context))].map(|(k, v)| (k.into(), v)),
    );
    request.insert("agent_settings".into(), settings.into());
    secrets.retain(|name, _| secret_refs.as_ref().is_none_or(|names| names.contains(name)));
    Ok(())
}
