//! A client's own tools. A call is only logged, for the client to act on.

use lifeboat_protocol::agent::Answer;
use serde_json::Value;

use super::{
    arguments::{Fields, require},
    context::answer,
};

pub fn perform() -> Answer {
    answer("The call was passed to the user's program.".into(), &())
}

/// As much of a client's schema as its own model of the call checks: a call that broke it could not be read back.
pub fn check(fields: &Fields, schema: &Value) -> Result<(), String> {
    for name in fields.keys() {
        require(schema["properties"].get(name).is_some(), format_args!("unknown field `{name}`"))?;
    }
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        require(fields.get(name).is_some_and(|value| !value.is_null()), format_args!("missing field `{name}`"))?;
    }
    fields.iter().filter(|(_, value)| !value.is_null()).try_for_each(|(name, value)| {
        let wanted = schema["properties"][name]["type"].as_str().unwrap_or_default();
        let fits = match wanted {
            "string" => value.is_string(),
            "integer" => value.is_i64() || value.is_u64(),
            "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            "object" => value.is_object(),
            _ => true,
        };
        require(fits, format_args!("`{name}` must be of the type {wanted}"))
    })
}
