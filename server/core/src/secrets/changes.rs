//! A caller's changes to secrets. No error repeats a value.

use std::collections::BTreeMap;

use lifeboat_protocol::{
    Code, Result,
    limits::{MAP_ENTRIES, NAME_BYTES},
    secret::{HIDDEN, MASKED_FROM_CHARACTERS, is_masked},
    text::head,
};
use serde_json::{Map, Value};

use super::known::{Entries, Entry, Secret};
use crate::{
    outbound::{Endpoint, Reach},
    vault::Vault,
};

/// Half of what Linux takes in one variable.
pub const VALUE_BYTES: usize = 64 * 1024;
/// A scope's values together. With its runtime's, that is half of what Linux lets a program's environment take.
const SCOPE_BYTES: usize = 512 * 1024;
/// It is in the system prompt. The rest of a longer one is dropped.
const DESCRIPTION_BYTES: usize = 1024;

/// By name. `None` removes the secret.
pub struct Changes(BTreeMap<String, Option<Secret>>);

/// The secrets that a conversation starts with. They are stored in its first commit, so it never exists without them.
#[derive(Default)]
pub struct Initial(pub(super) Entries);

impl Changes {
    /// Each is a text, null, or an object with a `value`, or the `url` and the `headers` of a lookup, and perhaps a
    /// `description`.
    pub fn parse(secrets: &Map<String, Value>, reach: Reach) -> Result<Self> {
        let mut changes = BTreeMap::new();
        for (name, given) in secrets {
            if name.is_empty() || name.len() > NAME_BYTES || name.contains(['=', '\0']) {
                let rule = format!("secrets: a name must be from 1 to {NAME_BYTES} bytes long, with no `=` or NUL");
                return Err(Code::InvalidRequest.because(rule));
            }
            let field = format!("secrets.{name}");
            let invalid = |rule: &str| Code::InvalidRequest.because(format!("{field}: {rule}"));
            let description = given["description"].as_str().map(|words| head(words, DESCRIPTION_BYTES).to_owned());
            let secret = match (given, given.get("value").unwrap_or(given)) {
                (Value::Null, _) => None,
                (Value::Object(fields), _) if fields.contains_key("url") => {
                    Some(Secret { value: None, lookup: Some(Endpoint::parse(&field, fields, &reach)?), description })
                }
                (_, Value::String(value)) if value == HIDDEN => {
                    return Err(invalid("that is a mask; send the value itself"));
                }
                (_, Value::String(value)) => {
                    check_value(value).map_err(|rule| invalid(&rule))?;
                    Some(Secret { value: Some(value.clone()), lookup: None, description })
                }
                _ => return Err(invalid("must be a string, null, or an object with a `value` or a `url`")),
            };
            changes.insert(name.clone(), secret);
        }
        Ok(Self(changes))
    }

    /// What the caller must be told: which values will not be masked, and which names no shell takes.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (name, secret) in &self.0 {
            let Some(secret) = secret else { continue };
            notes.extend(secret.value.as_ref().and_then(|value| note_if_unmasked(name, value)));
            let has_plain_letters = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !has_plain_letters || name.starts_with(|first: char| first.is_ascii_digit()) {
                notes.push(format!("{name} is no name for a shell's variable, so a `run` may not get it."));
            }
        }
        notes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn apply(self, vault: &Vault, entries: &mut Entries) -> Result<()> {
        for (name, secret) in self.0 {
            match secret {
                Some(secret) => entries.insert(name, Entry::seal(vault, secret)?),
                None => entries.remove(&name),
            };
        }
        let bytes: usize = entries.values().filter_map(Entry::value).map(str::len).sum();
        if entries.len() > MAP_ENTRIES || bytes > SCOPE_BYTES {
            let rule = format!("secrets: there may be {MAP_ENTRIES} at most, of {SCOPE_BYTES} bytes together");
            return Err(Code::InvalidRequest.because(rule));
        }
        Ok(())
    }
}

impl Initial {
    pub fn new(vault: &Vault, changes: Changes) -> Result<Self> {
        let mut entries = Entries::new();
        changes.apply(vault, &mut entries).map(|()| Self(entries))
    }
}

pub fn note_if_unmasked(name: &str, value: &str) -> Option<String> {
    (!is_masked(value)).then(|| {
        format!("{name} is too short to be a credential (under {MASKED_FROM_CHARACTERS} characters), so it is exported but not masked.")
    })
}

pub fn check_value(value: &str) -> Result<(), String> {
    if value.len() > VALUE_BYTES {
        return Err(format!("the value is longer than {VALUE_BYTES} bytes"));
    }
    if value.contains('\0') {
        return Err("the value holds a NUL character, which no variable can".into());
    }
    Ok(())
}
