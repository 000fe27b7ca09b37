//! Reads a caller's changes to secrets. No error repeats a value.

use std::collections::BTreeMap;

use lifeboat_protocol::{Code, Result, limits::NAME_BYTES};
use serde_json::{Map, Value};

use super::Secret;
use crate::remote::{Reach, Remote};

/// Half of what Linux takes in one variable.
pub const VALUE_BYTES: usize = 64 * 1024;
/// What OpenHands' client sends for a value that it does not expose.
const REDACTED: &str = "**********";

/// By name. `None` removes the secret.
pub struct Changes(pub(super) BTreeMap<String, Option<Secret>>);

impl Changes {
    /// A value is a string, null, or one of OpenHands' `StaticSecret` and `LookupSecret`.
    pub fn parse(secrets: &Map<String, Value>, reach: Reach) -> Result<Self> {
        let mut changes = BTreeMap::new();
        for (name, given) in secrets {
            if name.is_empty() || name.len() > NAME_BYTES || name.contains(['=', '\0']) {
                let rule = format!("secrets: a name must be from 1 to {NAME_BYTES} bytes long, with no `=` or NUL");
                return Err(Code::InvalidRequest.because(rule));
            }
            let field = format!("secrets.{name}");
            let fixed = |value: &str| match check_value(value) {
                Ok(()) => Ok(Some(Secret { value: Some(value.to_owned()), lookup: None })),
                Err(fault) => Err(Code::InvalidRequest.because(format!("{field}: {fault}"))),
            };
            let secret = match (given, given["kind"].as_str(), &given["value"]) {
                (Value::Null, ..) => None,
                (Value::String(value), ..) => fixed(value)?,
                (Value::Object(fields), Some("LookupSecret") | None, _) if fields.contains_key("url") => {
                    Some(Secret { value: None, lookup: Some(Remote::parse(&field, fields, reach)?) })
                }
                // A client that sends back what it read changes nothing.
                (_, Some("StaticSecret"), value) if value.is_null() || value == REDACTED => continue,
                (_, Some("StaticSecret") | None, Value::String(value)) => fixed(value)?,
                _ => {
                    let rule = "must be a string, null, a StaticSecret with a `value` or a LookupSecret with a `url`";
                    return Err(Code::InvalidRequest.because(format!("{field}: {rule}")));
                }
            };
            changes.insert(name.clone(), secret);
        }
        Ok(Self(changes))
    }
}

pub fn check_value(value: &str) -> Result<(), String> {
    match value {
        _ if value.len() > VALUE_BYTES => Err(format!("the value is longer than {VALUE_BYTES} bytes")),
        _ if value.contains('\0') => Err("the value holds a NUL character, which no variable can".into()),
        _ => Ok(()),
    }
}
