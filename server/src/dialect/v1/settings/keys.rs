//! The keys inside settings and profiles. They leave only as the request's `X-Expose-Secrets` asks: masked without it,
//! sealed for a browser that only hands them back, or plain.

use lifeboat_protocol::{Code, Result};
use serde_json::Value;

use super::Owner;
use crate::app::App;

pub const MASK: &str = "**********";
const SEALED: &str = "lifeboat-sealed:";
/// Every text at or below one of these is secret, as is any field whose name ends in `api_key`.
const SECRET_FIELDS: [&str; 8] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "extra_headers",
    "headers",
    "env",
    "auth",
    "secrets",
];
/// Except these, which a client needs to tell what kind of object it has.
const TAGS: [&str; 3] = ["kind", "strategy", "type"];

#[derive(Clone, Copy, PartialEq)]
pub enum Exposure {
    Masked,
    Sealed,
    Plain,
}

impl Owner {
    pub fn exposure(&self) -> Result<Exposure> {
        match self.0.header("x-expose-secrets").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "" => Ok(Exposure::Masked),
            "true" | "encrypted" => Ok(Exposure::Sealed),
            "plaintext" => Ok(Exposure::Plain),
            _ => Err(Code::InvalidArgument.because("X-Expose-Secrets: must be `encrypted` or `plaintext`")),
        }
    }
}

fn each_secret(value: &mut Value, secret: bool, visit: &mut dyn FnMut(&mut String) -> Result<()>) -> Result<()> {
    match value {
        Value::String(text) if secret => visit(text),
        Value::Array(items) => items.iter_mut().try_for_each(|item| each_secret(item, secret, visit)),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(name, field)| {
            let secret = secret || name.ends_with("api_key") || SECRET_FIELDS.contains(&name.as_str());
            each_secret(field, secret && !(field.is_string() && TAGS.contains(&name.as_str())), visit)
        }),
        _ => Ok(()),
    }
}

pub fn expose(app: &App, value: &mut Value, exposure: Exposure) -> Result<()> {
    each_secret(value, false, &mut |text| {
        match exposure {
            Exposure::Masked => *text = MASK.to_owned(),
            Exposure::Sealed => {
                *text = format!("{SEALED}{}", serde_json::json!(app.vault.seal(text)).as_str().unwrap_or_default());
            }
            Exposure::Plain => {}
        }
        Ok(())
    })
}

/// Opens the keys that a front-end got sealed, and has handed back somewhere in `value`.
pub fn unseal(app: &App, value: &mut Value) -> Result<()> {
    each_secret(value, false, &mut |text| {
        if let Some(sealed) = text.strip_prefix(SEALED) {
            let opened = serde_json::from_value(sealed.into()).ok().and_then(|sealed| app.vault.open(&sealed).ok());
            *text = opened.ok_or_else(|| Code::InvalidRequest.because("an encrypted key is not from this server"))?;
        }
        Ok(())
    })
}

/// A form that was filled from a masked answer sends the masks back. Each stands for what was there before.
pub fn unmask(new: &mut Value, old: &Value) {
    if let Value::Object(fields) = new {
        fields.retain(|name, field| field != MASK || !old[name].is_null());
        fields.iter_mut().for_each(|(name, field)| unmask(field, &old[name]));
    } else if new == MASK {
        new.clone_from(old);
    }
}

pub fn has_key(llm: &Value) -> bool {
    llm["api_key"].as_str().is_some_and(|key| !key.trim().is_empty())
}
