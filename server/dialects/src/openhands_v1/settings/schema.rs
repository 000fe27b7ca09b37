//! The settings that Lifeboat's agent honours. A front-end draws its form from this table, and the defaults and the
//! checks come from it too. Other settings are only stored.

use lifeboat_http::{Caller, Json};
use lifeboat_protocol::{Code, Result};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Object;

/// A section, then for each field: its key, label, type, default as JSON, prominence and description.
type Section = (&'static str, &'static str, &'static [[&'static str; 6]]);

pub struct Schema {
    name: &'static str,
    /// The defaults that are no field of a form, as JSON.
    fixed: &'static str,
    sections: &'static [Section],
}

#[rustfmt::skip]
pub const AGENT: Schema = Schema {
    name: "AgentSettings",
    fixed: r#"{"schema_version": 9, "agent_kind": "openhands", "agent": "CodeActAgent"}"#,
    sections: &[
        ("general", "General", &[
            ["tools", "Tools", "array", "null", "major", "The agent's tools; the usual ones if unset."],
            ["mcp_config", "MCP servers", "object", "{}", "minor", "Servers whose tools the agent gets, by name."],
        ]),
        ("llm", "LLM", &[
            ["llm.model", "Model", "string", r#""gpt-5.6""#, "critical", "As `provider/name`."],
            ["llm.api_key", "API key", "string", "null", "critical", "The provider's key."],
            ["llm.base_url", "Base URL", "string", "null", "major", "For a proxy, or a server of your own."],
            ["llm.api_version", "API version", "string", "null", "minor", "For Azure."],
            ["llm.num_retries", "Quick retries", "integer", "5", "minor", "Tries before a longer wait is scheduled."],
            ["llm.retry_min_wait", "Shortest pause", "integer", "8", "minor", "Seconds between quick retries."],
            ["llm.retry_max_wait", "Longest pause", "integer", "64", "minor", "Seconds between quick retries."],
            ["llm.timeout", "Timeout", "integer", "300", "minor", "Seconds for one call."],
            ["llm.temperature", "Temperature", "number", "null", "minor", "The provider's own if unset."],
            ["llm.top_p", "Top p", "number", "null", "minor", "The provider's own if unset."],
            ["llm.max_input_tokens", "Context size", "integer", "null", "minor", "Tokens that a prompt may hold."],
            ["llm.max_output_tokens", "Reply size", "integer", "null", "minor", "Tokens that a reply may hold."],
            ["llm.input_cost_per_token", "Input price", "number", "null", "minor", "Dollars a token."],
            ["llm.output_cost_per_token", "Output price", "number", "null", "minor", "Dollars a token."],
            ["llm.reasoning_effort", "Reasoning effort", "string", r#""high""#, "minor", "For models that reason."],
            ["llm.stream", "Stream", "boolean", "false", "minor", "Show a reply as it is written."],
            ["llm.caching_prompt", "Cache prompts", "boolean", "true", "minor", "Where the provider can."],
            ["llm.native_tool_calling", "Function calling", "boolean", "true", "minor", "Off: tools are called in text."],
            ["llm.disable_vision", "Leave out images", "boolean", "null", "minor", "For models that take only text."],
        ]),
        ("condenser", "Condenser", &[
            ["condenser.enabled", "Condense", "boolean", "true", "critical", "Summarise the start of a long history."],
            ["condenser.max_size", "Longest history", "integer", "240", "minor", "Events before a summary is made."],
            ["condenser.max_tokens", "Largest history", "integer", "null", "minor", "Tokens before a summary is made."],
            ["condenser.keep_first", "Events kept", "integer", "2", "minor", "The first ones are never summarised."],
        ]),
    ],
};

#[rustfmt::skip]
pub const CONVERSATION: Schema = Schema {
    name: "ConversationSettings",
    fixed: r#"{"schema_version": 1}"#,
    sections: &[
        ("general", "General", &[
            ["max_iterations", "Most steps", "integer", "500", "major", "A run stops after this many."],
        ]),
        ("verification", "Verification", &[
            ["confirmation_mode", "Ask before acting", "boolean", "false", "critical", "Actions wait for a person."],
            ["security_analyzer", "Risk rating", "string", r#""llm""#, "major", "With `llm`, only risky actions wait."],
        ]),
    ],
};

const CHOICES: [(&str, &[&str]); 1] = [("security_analyzer", &["llm", "none"])];

#[derive(Serialize, ToSchema)]
#[schema(as = v1::SettingsForm)]
pub struct Form {
    model_name: &'static str,
    /// Each has a `key`, a `label` and its `fields`.
    #[schema(value_type = Vec<Object>)]
    sections: Vec<Value>,
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn choices(key: &str) -> &'static [&'static str] {
    CHOICES.iter().find(|(name, _)| *name == key).map_or(&[], |(_, choices)| choices)
}

impl Schema {
    fn fields(&self) -> impl Iterator<Item = &[&'static str; 6]> {
        self.sections.iter().flat_map(|(_, _, fields)| *fields)
    }

    /// `own` over the defaults.
    pub fn complete(&self, own: &Object) -> Value {
        let mut settings = parse(self.fixed);
        for [key, _, _, default, ..] in self.fields() {
            *key.split('.').fold(&mut settings, |parent, name| &mut parent[name]) = parse(default);
        }
        json_patch::merge(&mut settings, &own.clone().into());
        settings
    }

    /// Names the first field of the wrong type, and not its value, which may be a key.
    pub fn check(&self, own: &Object) -> Result<()> {
        let settings = self.complete(own);
        for &[key, _, kind, ..] in self.fields() {
            let (section, name) = key.rsplit_once('.').map_or((&settings, key), |(up, name)| (&settings[up], name));
            let fits = match (&section[name], kind) {
                (Value::Null, _) => section.is_object(),
                (Value::String(text), "string") => choices(key).is_empty() || choices(key).contains(&text.as_str()),
                (Value::Number(number), "integer") => number.is_u64(),
                (Value::Number(_), "number") | (Value::Bool(_), "boolean") => true,
                (Value::Array(_), "array") | (Value::Object(_), "object") => true,
                _ => false,
            };
            if !fits {
                let wanted = if choices(key).is_empty() { kind.to_owned() } else { choices(key).join(" or ") };
                return Err(Code::InvalidRequest.because(format!("{key}: expected {wanted}")));
            }
        }
        Ok(())
    }

    fn describe(&self) -> Json<Form> {
        let sections = self.sections.iter().map(|(section, section_label, fields)| {
            let fields = fields.iter().map(|[key, label, kind, default, prominence, description]| {
                let choices = choices(key).iter().map(|choice| json!({"value": choice, "label": choice}));
                json!({
                    "key": key, "label": label, "description": description, "section": section,
                    "section_label": section_label, "value_type": kind, "default": parse(default),
                    "prominence": prominence, "depends_on": [], "secret": key.ends_with("api_key"),
                    "choices": Vec::from_iter(choices), "variant": null,
                })
            });
            json!({"key": section, "label": section_label, "fields": Vec::from_iter(fields), "variant": null})
        });
        Json(Form { model_name: self.name, sections: sections.collect() })
    }
}

pub async fn agent(_: Caller) -> Json<Form> {
    AGENT.describe()
}

pub async fn conversation(_: Caller) -> Json<Form> {
    CONVERSATION.describe()
}
