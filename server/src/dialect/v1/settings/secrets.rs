//! Stored secrets. None reaches a sandbox unless a conversation is given it, as a value or as a URL to look up.

use lifeboat_protocol::{Code, Error};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Owner, Saved, keys::MASK};
use crate::http::{Json, Path, Reply};

const NAME_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Secret {
    name: String,
    value: String,
    description: Option<String>,
}

impl Secret {
    fn summary(&self) -> Value {
        json!({"name": self.name, "description": self.description})
    }
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no stored secret `{name}`"))
}

pub async fn list(owner: Owner) -> Reply<Json<Value>> {
    Ok(Json(json!({"secrets": Vec::from_iter(owner.read().await?.secrets.values().map(Secret::summary))})))
}

pub async fn get(owner: Owner, Path(name): Path<String>) -> Reply<String> {
    Ok(owner.read().await?.secrets.remove(&name).ok_or_else(|| missing(&name))?.value)
}

pub async fn put(owner: Owner, Json(secret): Json<Secret>) -> Reply<Json<Value>> {
    let allowed = secret.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !allowed || secret.name.len() > NAME_BYTES || !secret.name.starts_with(char::is_alphabetic) {
        let rule = format!("name: is up to {NAME_BYTES} letters, digits and `_`, and starts with a letter");
        return Err(Code::InvalidRequest.because(rule).into());
    }
    if secret.value.trim().is_empty() || secret.value == MASK {
        return Err(Code::InvalidRequest.because("value: must be neither empty nor a mask").into());
    }
    let summary = secret.summary();
    owner.change(|saved| Ok(saved.secrets.insert(secret.name.clone(), secret))).await?;
    Ok(Json(summary))
}

pub async fn delete(owner: Owner, Path(name): Path<String>) -> Reply<Json<Value>> {
    owner.change(|saved: &mut Saved| saved.secrets.remove(&name).ok_or_else(|| missing(&name))).await?;
    Ok(Json(json!({"deleted": true})))
}
