//! The fields of a request that have no effect here. Each is listed, unless it would restrict: that one is refused.

use lifeboat_protocol::{Code, Error, Result};
use serde_json::{Map, Value};

/// The list is stored with the conversation.
const LIST_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct Unused {
    names: Vec<String>,
    refusal: Option<Error>,
}

/// Where a field that restricts a sandbox or an agent is read.
fn place_of(name: &str) -> Option<&'static str> {
    Some(match name {
        "cpus" | "idle_seconds" | "image" | "memory_mb" | "network" | "pids" | "read_only" | "recovery" | "replay"
        | "runtime_class" | "ttl_seconds" | "user" => "in `runtime`, when a conversation gets a runtime of its own",
        "confirmation_policy" | "hook_config" | "max_budget_per_run" | "max_budget_per_task" | "max_iterations" => {
            "at the top of the request that creates a conversation"
        }
        "confirmation_mode" => "as `confirmation_policy`, at the top of the request that creates a conversation",
        "max_iteration_per_run" => "as `max_iterations`, at the top of the request that creates a conversation",
        "filter_tools_regex" => "in `agent`",
        _ => return None,
    })
}

/// Whether a field asks for anything.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        _ => true,
    }
}

/// `false` is not empty: in a field that we do not know, it may switch something off.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_empty),
        value => !value.is_boolean() && !is_set(value),
    }
}

fn joined(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

impl Unused {
    pub fn list(&mut self, name: String) {
        self.names.push(name);
    }

    /// Fails a new request, and leaves a stored one as it was.
    pub fn refuse(&mut self, error: Error) {
        self.refusal.get_or_insert(error);
    }

    /// Lists the `fields` of the object `parent`, but for those that are empty or as OpenHands has them by default.
    pub fn list_fields(&mut self, parent: &str, fields: &Map<String, Value>, defaults: &Value) {
        let given = fields.iter().filter(|(name, value)| !is_empty(value) && **value != defaults[name]);
        self.names.extend(given.map(|(name, _)| joined(parent, name)));
    }

    /// The same, where a restriction could have been put by mistake.
    pub fn examine(&mut self, parent: &str, fields: &Map<String, Value>, defaults: &Value) {
        self.list_fields(parent, fields, defaults);
        self.refusal = self.refusal.take().or_else(|| refuse_restrictions(parent, fields).err());
    }

    /// For a new request. A stored agent is read whatever it holds.
    pub fn accept(self) -> Result<Vec<String>> {
        if let Some(error) = self.refusal {
            return Err(error);
        }
        if self.names.iter().map(String::len).sum::<usize>() > LIST_BYTES {
            return Err(Code::InvalidRequest.because(format!(
                "the names of the fields that have no effect here take more than {LIST_BYTES} bytes"
            )));
        }
        Ok(self.names)
    }

    pub fn into_names(self) -> Vec<String> {
        self.names
    }
}

/// `fields` are those of the object `parent` that nothing reads.
pub fn refuse_restrictions(parent: &str, fields: &Map<String, Value>) -> Result<()> {
    for (name, value) in fields.iter().filter(|(_, value)| is_set(value)) {
        let field = joined(parent, name);
        if let Some(place) = place_of(&name.to_lowercase()) {
            return Err(Code::InvalidRequest.because(format!("{field}: would have no effect here; it is read {place}")));
        }
        if let Value::Object(inner) = value {
            refuse_restrictions(&field, inner)?;
        }
    }
    Ok(())
}
