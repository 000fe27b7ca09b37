//! OpenHands' ways to write a secret and an MCP server's credentials, turned into ours. Native routes take them too.

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_core::mcp;
use lifeboat_protocol::{Code, Result, state::RuntimeSpec};
use serde_json::{Map, Value};

/// What OpenHands writes for a value that it does not expose.
pub const MASK: &str = "**********";

/// A `StaticSecret` and a `LookupSecret` have our fields. A client that sends back what it read changes nothing.
pub fn translate_secrets(secrets: &mut Map<String, Value>) {
    secrets.retain(|_, secret| {
        secret["kind"] != "StaticSecret" || !(secret["value"].is_null() || secret["value"] == MASK)
    });
}

/// Turns each server's `auth` into the headers that it stands for. `field` names `config` in an error.
pub fn translate_mcp_auth(field: &str, config: &mut Value) -> Result<()> {
    for (name, server) in mcp::listed_servers(config).as_object_mut().into_iter().flatten() {
        if !mcp::is_enabled(server) || server["url"].is_null() || server["auth"].is_null() {
            continue;
        }
        let rule = "must be a complete `bearer`, `api_key`, `basic` or `header`; OAuth is not supported";
        let added = headers_of(&server["auth"].take());
        let added = added.ok_or_else(|| Code::InvalidRequest.because(format!("{field}.{name}.auth: {rule}")))?;
        match &mut server["headers"] {
            Value::Object(headers) => headers.extend(added),
            headers @ Value::Null => *headers = added.into(),
            _ => {}
        }
    }
    Ok(())
}

pub fn translate_runtime(spec: &mut RuntimeSpec) -> Result<()> {
    spec.mcp_servers.as_mut().map_or(Ok(()), |config| translate_mcp_auth("mcp_servers", config))
}

fn headers_of(auth: &Value) -> Option<Map<String, Value>> {
    let text = |name| auth[name].as_str();
    let header = |name: &str, value: String| Some(Map::from_iter([(name.to_owned(), value.into())]));
    match (text("strategy"), text("value").or(auth.as_str())) {
        (Some("none"), _) => Some(Map::new()),
        (Some("api_key"), Some(key)) if let Some(name) = text("header_name") => header(name, key.into()),
        (Some("api_key" | "bearer") | None, Some(token)) if token != "oauth" => {
            header("Authorization", format!("Bearer {token}"))
        }
        (Some("basic"), _) => {
            let credentials = format!("{}:{}", text("username")?, text("password")?);
            header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(credentials)))
        }
        (Some("header"), _) => auth["headers"].as_object().cloned(),
        _ => None,
    }
}
