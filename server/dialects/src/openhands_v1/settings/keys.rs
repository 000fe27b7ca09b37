//! The secrets inside settings and profiles. They leave only as the request's `X-Expose-Secrets` asks: masked without
//! it, sealed for a browser that only hands them back, or plain.

use lifeboat_core::{
    secrets::Secrecy,
    vault::{Sealed, Vault},
};
use lifeboat_http::openhands::MASK;
use lifeboat_protocol::{Code, Result};
use serde_json::Value;

use super::Owner;

const SEALED_PREFIX: &str = "lifeboat-sealed:";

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

pub fn expose(vault: &Vault, secrecy: Secrecy, value: &mut Value, exposure: Exposure) {
    secrecy.each_secret(value, MASK, &mut |text, masked| match exposure {
        Exposure::Masked => *text = masked,
        Exposure::Sealed => *text = format!("{SEALED_PREFIX}{}", vault.seal(text)),
        Exposure::Plain => {}
    });
}

/// An address stays, without its credentials.
pub fn remove_secrets(secrecy: Secrecy, value: &mut Value) {
    secrecy.each_secret(value, "", &mut |text, bare| *text = if bare.is_empty() { MASK.to_owned() } else { bare });
    remove_masks(value);
}

fn remove_masks(value: &mut Value) {
    match value {
        Value::Array(items) => items.retain(|item| item != MASK),
        Value::Object(fields) => {
            fields.retain(|_, field| field != MASK);
            fields.values_mut().for_each(remove_masks);
        }
        _ => {}
    }
}

/// Opens the secrets that a front-end got sealed, and has handed back somewhere in `value`.
pub fn unseal(vault: &Vault, value: &mut Value) -> Result<()> {
    match value {
        Value::String(text) if let Some(sealed) = text.strip_prefix(SEALED_PREFIX) => {
            let foreign = |_| Code::InvalidRequest.because("an encrypted key is not from this server");
            *text = vault.open(&Sealed::from(sealed.to_owned())).map_err(foreign)?;
            Ok(())
        }
        Value::Array(items) => items.iter_mut().try_for_each(|item| unseal(vault, item)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| unseal(vault, field)),
        _ => Ok(()),
    }
}

/// A form that was filled from a masked answer sends it back. What is as it was shown stands for what was there.
pub fn unmask(secrecy: Secrecy, field: &str, new: &mut Value, old: &Value) -> Result<()> {
    let mut shown = old.clone();
    secrecy.each_secret(&mut shown, MASK, &mut |text, masked| *text = masked);
    restore(new, old, &shown);
    let mut has_mask = false;
    secrecy.each_secret(new, MASK, &mut |text, _| has_mask |= text.contains(MASK));
    if has_mask {
        let rule = format!("{field}: an address or a list that was changed still has `{MASK}`; send its secrets too");
        return Err(Code::InvalidRequest.because(rule));
    }
    Ok(())
}

fn restore(new: &mut Value, old: &Value, shown: &Value) {
    match new {
        _ if new == shown => new.clone_from(old),
        Value::Object(fields) => {
            fields.retain(|name, field| field != MASK || !old[name].is_null());
            fields.iter_mut().for_each(|(name, field)| restore(field, &old[name], &shown[name]));
        }
        // In a list of another length, it is not known which mask stands for which item.
        Value::Array(items) if old.as_array().is_some_and(|before| before.len() == items.len()) => {
            items.iter_mut().enumerate().for_each(|(index, item)| restore(item, &old[index], &shown[index]));
        }
        _ if new == MASK => new.clone_from(old),
        _ => {}
    }
}

pub fn has_key(llm: &Value) -> bool {
    llm["api_key"].as_str().is_some_and(|key| !key.trim().is_empty())
}
