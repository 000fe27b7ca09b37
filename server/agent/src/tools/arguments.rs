//! Reads the arguments of a model's call. An error here is written for the model, which can try again.

use lifeboat_core::conversation::Risk;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::schema;

/// These two are added to every tool. They are about the call, and not for its tool.
pub const SUMMARY: &str = "summary";
pub const RISK: &str = "security_risk";

pub type Fields = Map<String, Value>;

fn object(arguments: &str) -> Result<Fields, String> {
    serde_json::from_str(arguments).map_err(|error| format!("they are not a valid JSON object: {error}"))
}

/// The model's own estimate of a call's risk.
pub fn rating(arguments: &str) -> Option<Risk> {
    let rating = object(arguments).ok()?.get(RISK)?.as_str()?.to_uppercase();
    serde_json::from_value(rating.into()).ok()
}

/// The model's note on what a call is for.
pub fn summary(arguments: &str) -> Option<String> {
    Some(object(arguments).ok()?.get(SUMMARY)?.as_str()?.to_owned())
}

pub fn for_the_tool(arguments: &str, has_own_summary: bool) -> Result<Fields, String> {
    let mut fields = object(arguments)?;
    fields.retain(|name, _| name != RISK && (name != SUMMARY || has_own_summary));
    Ok(fields)
}

/// Equal for two calls that would do the same.
pub fn comparable(arguments: &str) -> String {
    let Ok(mut fields) = for_the_tool(arguments, false) else { return arguments.to_owned() };
    fields.sort_keys();
    Value::Object(fields).to_string()
}

pub fn require(holds: bool, rule: impl ToString) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_string()) }
}

/// Small models write null for what they leave out, and any value as text: `"true"`, `"[1, 20]"`.
pub fn read<T: DeserializeOwned + JsonSchema>(mut fields: Fields) -> Result<T, String> {
    let as_json = |value: &Value| value.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    for (name, value) in &mut fields {
        if let Some(meant) = as_json(value)
            && schema::of::<T>()["properties"][name]["type"] != "string"
        {
            *value = meant;
        }
    }
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| error.to_string())
}
