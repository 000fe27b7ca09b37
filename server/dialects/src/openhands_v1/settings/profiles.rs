//! LLM profiles: `llm` objects kept under a name.

use jiff::tz::TimeZone;
use lifeboat_http::{Caller, Created, Json, Path, Reply};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_provider::{Client, FailureClass, Llm, Message};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    AnyOwner, Object, Owner, Saved,
    keys::{self, Exposure},
};
use crate::openhands_v1::secrecy::LLM;

/// As upstream, whose front-ends list them all in one menu.
pub const MAX_PROFILES: usize = 50;
const NAME_BYTES: usize = 64;
/// A person waits for it.
const TRIAL_SECONDS: u64 = 15;
/// The least that every provider accepts.
const TRIAL_TOKENS: u32 = 16;

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::ProfileDraft)]
pub struct Draft {
    #[schema(value_type = Object)]
    llm: Object,
    include_secrets: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::ProfileRename)]
pub struct Rename {
    pub new_name: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Profiles)]
pub struct Profiles {
    profiles: Vec<Summary>,
    active_profile: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ProfileSummary)]
struct Summary {
    name: String,
    model: Option<String>,
    base_url: Option<String>,
    api_key_set: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Profile)]
pub struct Profile {
    name: String,
    #[schema(value_type = Object)]
    config: Value,
    api_key_set: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ProfileChanged)]
pub struct Changed {
    name: String,
    message: String,
    /// Only for an activation.
    #[serde(skip_serializing_if = "Option::is_none")]
    llm_applied: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ProfileValidity)]
pub struct Validity {
    valid: bool,
    error: Option<Refusal>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ProfileRefusal)]
struct Refusal {
    #[serde(rename = "type")]
    class: FailureClass,
    message: String,
}

/// A profile's `llm`, keys included.
pub async fn profile(caller: &Caller, name: &str) -> Result<Value> {
    super::read(caller).await?.profiles.remove(name).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no profile `{name}`"))
}

pub fn check_name(name: &str) -> Result<()> {
    let allowed = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    if allowed && name.len() <= NAME_BYTES && name.starts_with(char::is_alphanumeric) {
        return Ok(());
    }
    let rule = format!(
        "a profile's name is up to {NAME_BYTES} letters, digits, `.`, `_` and `-`, and starts with a letter or a digit"
    );
    Err(Code::InvalidRequest.because(rule))
}

pub fn parse(llm: &Value) -> Result<Llm> {
    let llm: Llm =
        serde_path_to_error::deserialize(llm).map_err(|error| Code::InvalidRequest.because(format!("llm.{error}")))?;
    if llm.model.trim().is_empty() { Err(Code::InvalidRequest.because("llm.model: is needed")) } else { Ok(llm) }
}

pub fn make_active(saved: &mut Saved, name: &str) -> Result<()> {
    saved.agent.insert("llm".into(), saved.profiles.get(name).ok_or_else(|| missing(name))?.clone());
    saved.active_profile = Some(name.to_owned());
    Ok(())
}

pub fn changed(name: &str, state: &str) -> Changed {
    Changed { name: name.to_owned(), message: format!("The profile `{name}` is {state}."), llm_applied: None }
}

/// The draft's `llm` with its real keys: sealed ones opened, and masked ones taken from the profile `name`.
fn resolve(owner: &Owner, saved: &Saved, name: &str, llm: Object) -> Result<Value> {
    let mut llm = llm.into();
    if owner.0.confined_to.is_none() {
        keys::unseal(owner.vault(), &mut llm)?;
    }
    keys::unmask(LLM, "llm", &mut llm, saved.profiles.get(name).unwrap_or(&Value::Null))?;
    parse(&llm).map(|_| llm)
}

pub async fn list(AnyOwner(owner): AnyOwner) -> Reply<Json<Profiles>> {
    let Saved { profiles, active_profile, .. } = owner.read().await?;
    let summary = |(name, mut llm): (String, Value)| {
        keys::expose(owner.vault(), LLM, &mut llm, Exposure::Masked);
        let text = |field: &str| llm[field].as_str().map(str::to_owned);
        Summary { name, model: text("model"), base_url: text("base_url"), api_key_set: keys::has_key(&llm) }
    };
    Ok(Json(Profiles { profiles: profiles.into_iter().map(summary).collect(), active_profile }))
}

pub async fn get(AnyOwner(owner): AnyOwner, Path(name): Path<String>) -> Reply<Json<Profile>> {
    let exposure = owner.exposure()?;
    let mut config = profile(&owner.0, &name).await?;
    let api_key_set = keys::has_key(&config);
    keys::expose(owner.vault(), LLM, &mut config, exposure);
    if exposure == Exposure::Masked {
        config["api_key"] = Value::Null;
    }
    Ok(Json(Profile { name, config, api_key_set }))
}

pub async fn save(
    AnyOwner(owner): AnyOwner,
    Path(name): Path<String>,
    Json(draft): Json<Draft>,
) -> Reply<Created<Changed>> {
    check_name(&name)?;
    let save = |saved: &mut Saved| {
        let mut llm = resolve(&owner, saved, &name, draft.llm)?;
        if draft.include_secrets == Some(false) {
            keys::remove_secrets(LLM, &mut llm);
        }
        saved.profiles.insert(name.clone(), llm);
        if saved.profiles.len() > MAX_PROFILES {
            return Err(Code::Conflict.because(format!("there are already {MAX_PROFILES} profiles; delete one first")));
        }
        Ok(Created(changed(&name, "saved")))
    };
    Ok(owner.change(save).await?)
}

pub async fn delete(AnyOwner(owner): AnyOwner, Path(name): Path<String>) -> Reply<Json<Changed>> {
    let delete = |saved: &mut Saved| {
        saved.profiles.remove(&name);
        saved.active_profile.take_if(|active| *active == name);
        Ok(Json(changed(&name, "deleted")))
    };
    Ok(owner.change(delete).await?)
}

pub async fn rename(
    AnyOwner(owner): AnyOwner,
    Path(name): Path<String>,
    Json(Rename { new_name }): Json<Rename>,
) -> Reply<Json<Changed>> {
    check_name(&new_name)?;
    let rename = |saved: &mut Saved| {
        let llm = saved.profiles.remove(&name).ok_or_else(|| missing(&name))?;
        if saved.profiles.insert(new_name.clone(), llm).is_some() {
            return Err(Code::Conflict.because(format!("there is already a profile `{new_name}`")));
        }
        let naming_it = saved.agent_profiles.values_mut().filter(|profile| profile.llm_profile_ref == name);
        naming_it.for_each(|profile| profile.llm_profile_ref.clone_from(&new_name));
        if saved.active_profile.as_ref() == Some(&name) {
            saved.active_profile = Some(new_name.clone());
        }
        Ok(Json(changed(&new_name, "renamed")))
    };
    Ok(owner.change(rename).await?)
}

pub async fn activate(AnyOwner(owner): AnyOwner, Path(name): Path<String>) -> Reply<Json<Changed>> {
    owner.change(|saved| make_active(saved, &name)).await?;
    Ok(Json(Changed { llm_applied: Some(true), ..changed(&name, "active") }))
}

/// A rate limit shows that the provider was reached and took the key, so it counts as valid.
pub async fn validate(
    AnyOwner(owner): AnyOwner,
    Path(name): Path<String>,
    Json(draft): Json<Draft>,
) -> Reply<Json<Validity>> {
    let mut llm = resolve(&owner, &owner.read().await?, &name, draft.llm)?;
    llm["num_retries"] = 0.into();
    llm["timeout"] = TRIAL_SECONDS.into();
    llm["max_output_tokens"] = TRIAL_TOKENS.into();
    llm["reasoning_effort"] = Value::Null;
    let llm = parse(&llm)?;
    owner.0.may_call_model(&llm)?;
    let prompt = [Message::user("Answer with one word.")];
    let failure = Client::new(TimeZone::UTC).complete(&llm, &prompt, &[], |_| {}).await.err();
    let failure = failure.filter(|failure| failure.class != FailureClass::RateLimit);
    let error = failure.map(|failure| Refusal { class: failure.class, message: failure.reason });
    Ok(Json(Validity { valid: error.is_none(), error }))
}
