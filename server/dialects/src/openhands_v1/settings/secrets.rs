//! Stored secrets. None reaches a sandbox unless a conversation is given it, as a value or as a URL to look up.

use lifeboat_core::secrets::note_if_unmasked;
use lifeboat_http::{Caller, Json, Path, Reply, openhands::MASK};
use lifeboat_protocol::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{Deleted, Object, Owner, Saved};

const NAME_BYTES: usize = 64;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = v1::StoredSecret)]
pub struct Secret {
    name: String,
    value: String,
    description: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::StoredSecretSummary)]
pub struct Summary {
    name: String,
    description: Option<String>,
    /// Only when it is stored, if it is too short to be masked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    notes: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::StoredSecrets)]
pub struct Summaries {
    secrets: Vec<Summary>,
}

impl Secret {
    fn summary(&self) -> Summary {
        Summary { name: self.name.clone(), description: self.description.clone(), notes: Vec::new() }
    }
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no stored secret `{name}`"))
}

/// Puts its value in the place of each secret that is to be looked up at a stored secret's own path.
pub async fn fill_in_stored_secrets(caller: &Caller, secrets: &mut Object) -> Result<()> {
    let mut saved = None;
    for secret in secrets.values_mut() {
        let Some(name) = secret["url"].as_str().and_then(|url| url.strip_prefix("/api/settings/secrets/")) else {
            continue;
        };
        caller.require_server_key()?;
        let saved = match &saved {
            Some(saved) => saved,
            None => saved.insert(super::read(caller).await?),
        };
        let stored = saved.secrets.get(name).ok_or_else(|| missing(name))?;
        *secret = json!({"value": stored.value, "description": secret["description"]});
    }
    Ok(())
}

pub async fn list(owner: Owner) -> Reply<Json<Summaries>> {
    Ok(Json(Summaries { secrets: owner.read().await?.secrets.values().map(Secret::summary).collect() }))
}

pub async fn get(owner: Owner, Path(name): Path<String>) -> Reply<String> {
    Ok(owner.read().await?.secrets.remove(&name).ok_or_else(|| missing(&name))?.value)
}

pub async fn put(owner: Owner, Json(secret): Json<Secret>) -> Reply<Json<Summary>> {
    let allowed = secret.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !allowed || secret.name.len() > NAME_BYTES || !secret.name.starts_with(char::is_alphabetic) {
        let rule = format!("name: is up to {NAME_BYTES} letters, digits and `_`, and starts with a letter");
        return Err(Code::InvalidRequest.because(rule).into());
    }
    if secret.value.trim().is_empty() || secret.value == MASK {
        return Err(Code::InvalidRequest.because("value: must be neither empty nor a mask").into());
    }
    let summary = Summary { notes: Vec::from_iter(note_if_unmasked(&secret.name, &secret.value)), ..secret.summary() };
    owner.change(|saved| Ok(saved.secrets.insert(secret.name.clone(), secret))).await?;
    Ok(Json(summary))
}

pub async fn delete(owner: Owner, Path(name): Path<String>) -> Reply<Json<Deleted>> {
    owner.change(|saved: &mut Saved| saved.secrets.remove(&name).ok_or_else(|| missing(&name))).await?;
    Ok(Json(Deleted { deleted: true }))
}
