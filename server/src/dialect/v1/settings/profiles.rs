//! LLM profiles: `llm` objects kept under a name.

use axum::http::StatusCode;
use jiff::tz::TimeZone;
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_provider::{Client, FailureClass, Llm, Message};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Object, Owner, Saved,
    keys::{self, Exposure},
};
use crate::{
    app::App,
    http::{Json, Path, Reply},
};

/// As upstream, whose front-ends list them all in one menu.
const MAX_PROFILES: usize = 50;
const NAME_BYTES: usize = 64;
/// A person waits for it.
const TRIAL_SECONDS: u64 = 15;
/// The least that every provider accepts.
const TRIAL_TOKENS: u32 = 16;

#[derive(Deserialize)]
pub struct Draft {
    llm: Object,
    include_secrets: Option<bool>,
}

#[derive(Deserialize)]
pub struct Rename {
    new_name: String,
}

/// A profile's `llm`, keys included. The caller must hold the server's key.
pub async fn profile(app: &App, name: &str) -> Result<Value> {
    super::read(app).await?.profiles.remove(name).ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no profile `{name}`"))
}

fn check_name(name: &str) -> Result<()> {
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

fn done(name: &str, verb: &str) -> Json<Value> {
    Json(json!({"name": name, "message": format!("The profile `{name}` is {verb}.")}))
}

/// The draft's `llm` with its real keys: sealed ones opened, and masked ones taken from the profile `name`.
fn resolve(app: &App, saved: &Saved, name: &str, llm: Object) -> Result<Value> {
    let mut llm = llm.into();
    keys::unseal(app, &mut llm)?;
    keys::unmask(&mut llm, saved.profiles.get(name).unwrap_or(&Value::Null));
    parse(&llm).map(|_| llm)
}

pub async fn list(owner: Owner) -> Reply<Json<Value>> {
    let saved = owner.read().await?;
    let profiles = saved.profiles.iter().map(|(name, llm)| {
        json!({"name": name, "model": llm["model"], "base_url": llm["base_url"], "api_key_set": keys::has_key(llm)})
    });
    Ok(Json(json!({"profiles": Vec::from_iter(profiles), "active_profile": saved.active_profile})))
}

pub async fn get(owner: Owner, Path(name): Path<String>) -> Reply<Json<Value>> {
    let (exposure, mut llm) = (owner.exposure()?, profile(&owner.0.app, &name).await?);
    let api_key_set = keys::has_key(&llm);
    keys::expose(&owner.0.app, &mut llm, exposure)?;
    if exposure == Exposure::Masked {
        llm["api_key"] = Value::Null;
    }
    Ok(Json(json!({"name": name, "config": llm, "api_key_set": api_key_set})))
}

pub async fn save(
    owner: Owner,
    Path(name): Path<String>,
    Json(draft): Json<Draft>,
) -> Reply<(StatusCode, Json<Value>)> {
    check_name(&name)?;
    let save = |saved: &mut Saved| {
        let mut llm = resolve(&owner.0.app, saved, &name, draft.llm)?;
        if draft.include_secrets == Some(false) {
            keys::expose(&owner.0.app, &mut llm, Exposure::Masked)?;
            keys::unmask(&mut llm, &Value::Null);
        }
        saved.profiles.insert(name.clone(), llm);
        match saved.profiles.len() > MAX_PROFILES {
            true => Err(Code::Conflict.because(format!("there are already {MAX_PROFILES} profiles; delete one first"))),
            false => Ok((StatusCode::CREATED, done(&name, "saved"))),
        }
    };
    Ok(owner.change(save).await?)
}

pub async fn delete(owner: Owner, Path(name): Path<String>) -> Reply<Json<Value>> {
    let delete = |saved: &mut Saved| {
        saved.profiles.remove(&name);
        saved.active_profile.take_if(|active| *active == name);
        Ok(done(&name, "deleted"))
    };
    Ok(owner.change(delete).await?)
}

pub async fn rename(
    owner: Owner,
    Path(name): Path<String>,
    Json(Rename { new_name }): Json<Rename>,
) -> Reply<Json<Value>> {
    check_name(&new_name)?;
    let rename = |saved: &mut Saved| {
        let llm = saved.profiles.remove(&name).ok_or_else(|| missing(&name))?;
        if saved.profiles.insert(new_name.clone(), llm).is_some() {
            return Err(Code::Conflict.because(format!("there is already a profile `{new_name}`")));
        }
        if saved.active_profile.as_ref() == Some(&name) {
            saved.active_profile = Some(new_name.clone());
        }
        Ok(done(&new_name, "renamed"))
    };
    Ok(owner.change(rename).await?)
}

pub async fn activate(owner: Owner, Path(name): Path<String>) -> Reply<Json<Value>> {
    owner.change(|saved| make_active(saved, &name)).await?;
    let mut answer = done(&name, "active");
    answer.0["llm_applied"] = true.into();
    Ok(answer)
}

/// A rate limit shows that the provider was reached and took the key, so it counts as valid.
pub async fn validate(owner: Owner, Path(name): Path<String>, Json(draft): Json<Draft>) -> Reply<Json<Value>> {
    let mut llm = resolve(&owner.0.app, &owner.read().await?, &name, draft.llm)?;
    llm["num_retries"] = 0.into();
    llm["timeout"] = TRIAL_SECONDS.into();
    llm["max_output_tokens"] = TRIAL_TOKENS.into();
    llm["reasoning_effort"] = Value::Null;
    let (llm, prompt) = (parse(&llm)?, [Message::user("Answer with one word.")]);
    let failure = Client::new(TimeZone::UTC).complete(&llm, &prompt, &[], |_| {}).await.err();
    let failure = failure.filter(|failure| failure.class != FailureClass::RateLimit);
    let error = failure.map(|failure| json!({"type": failure.class, "message": failure.reason}));
    Ok(Json(json!({"valid": error.is_none(), "error": error})))
}
