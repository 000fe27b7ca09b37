//! Reads MCP servers as editors' files describe them: Claude's, Cursor's, VS Code's, Gemini's and their like.
//!
//! Fields that mean nothing here are ignored, so that such a file can be sent as it is. No error repeats a value.

use std::collections::BTreeMap;

use lifeboat_protocol::{
    Code, Error, Result,
    limits::{MAP_ENTRIES, NAME_BYTES},
    secret::HIDDEN,
};
use reqwest::Url;
use serde_json::{Map, Value, json};

use super::config::{Server, Servers, Transport};
use crate::outbound::{Endpoint, Reach};

/// A scope's servers together, as JSON. They are read at each call.
pub const CONFIG_BYTES: usize = 256 * 1024;
/// Where a file has its servers. Those of VS Code's `settings.json` are one level down.
const WRAPPERS: [&str; 6] = ["/mcpServers", "/mcp_servers", "/servers", "/context_servers", "/mcp/servers", "/mcp"];
const URL_FIELDS: [&str; 3] = ["httpUrl", "url", "serverUrl"];
const INCLUDED_TOOLS: [&str; 4] = ["includeTools", "allowedTools", "enabled_tools", "tools"];
const EXCLUDED_TOOLS: [&str; 3] = ["excludeTools", "disabledTools", "disabled_tools"];
/// A `timeout` is in seconds for some editors, whose most is this, and in milliseconds for the others.
const MOST_SECONDS: f64 = 3600.0;
const LONGEST_TIMEOUT_SECONDS: f64 = 7.0 * 86_400.0;

/// The servers by name, which may also stand bare.
pub fn listed_servers(config: &mut Value) -> &mut Value {
    let is_server = |value: &Value| {
        let names_one = |field: &&str| value[field].is_string() || value[field].is_array();
        URL_FIELDS.iter().chain(&["command"]).any(names_one)
    };
    match WRAPPERS.into_iter().find(|place| config.pointer(place).is_some_and(|found| !is_server(found))) {
        Some(place) => place.split('/').skip(1).fold(config, |outer, name| &mut outer[name]),
        None => config,
    }
}

pub fn is_enabled(server: &Value) -> bool {
    server["enabled"] != false && server["disabled"] != true
}

impl Servers {
    /// Reads the request's `field`.
    pub fn parse(field: &str, mut config: Value, reach: Reach) -> Result<Self> {
        let invalid = |rule: String| Code::InvalidRequest.because(format!("{field}: {rule}"));
        let listed = listed_servers(&mut config).take();
        let text = listed.to_string();
        let listed = match listed {
            Value::Null => return Ok(Self::default()),
            Value::Object(listed) => listed,
            _ => return Err(invalid("must be an object of servers by name".into())),
        };
        if listed.len() > MAP_ENTRIES || text.len() + config.to_string().len() > CONFIG_BYTES {
            return Err(invalid(format!("there may be {MAP_ENTRIES} servers at most, in {CONFIG_BYTES} bytes")));
        }
        if text.contains(HIDDEN) {
            return Err(invalid(format!("`{HIDDEN}` stands for a value that is never shown; send the value itself")));
        }
        let mut servers = BTreeMap::new();
        for (name, written) in &listed {
            if name.is_empty() || name.len() > NAME_BYTES {
                return Err(invalid(format!("a server's name must be from 1 to {NAME_BYTES} bytes long")));
            }
            if is_enabled(written) && is_allowed(name, &config["mcp"]) {
                let entry = Entry { field: format!("{field}.{name}"), written };
                servers.insert(name.clone(), entry.server(&config, &reach)?);
            }
        }
        Ok(Self(servers))
    }
}

/// By Gemini's lists of servers.
fn is_allowed(name: &str, lists: &Value) -> bool {
    let is_in = |list: &str| lists[list].as_array().map(|names| names.iter().any(|listed| listed == name));
    is_in("allowed") != Some(false) && is_in("excluded") != Some(true)
}

/// A number or a switch counts as it is written.
fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// One server's part of the file.
struct Entry<'a> {
    field: String,
    written: &'a Value,
}

impl Entry<'_> {
    fn invalid(&self, rule: impl std::fmt::Display) -> Error {
        Code::InvalidRequest.because(format!("{}{rule}", self.field))
    }

    /// The first of these fields that it has.
    fn first<'n>(&self, names: &[&'n str]) -> Option<(&'n str, &Value)> {
        names.iter().map(|name| (*name, &self.written[name])).find(|(_, value)| !value.is_null())
    }

    fn list(&self, names: &[&str]) -> Result<Option<Vec<String>>> {
        let Some((name, value)) = self.first(names) else { return Ok(None) };
        let texts = value.as_array().and_then(|items| items.iter().map(text_of).collect());
        texts.map(Some).ok_or_else(|| self.invalid(format_args!(".{name}: must be a list of strings")))
    }

    fn pairs(&self, names: &[&str]) -> Result<BTreeMap<String, String>> {
        let Some((name, value)) = self.first(names) else { return Ok(BTreeMap::new()) };
        let set = value.as_object().map(|pairs| pairs.iter().filter(|(_, value)| !value.is_null()));
        let pairs = set.and_then(|set| set.map(|(key, value)| Some((key.clone(), text_of(value)?))).collect());
        pairs.ok_or_else(|| self.invalid(format_args!(".{name}: must be an object of strings")))
    }

    fn server(&self, file: &Value, reach: &Reach) -> Result<Server> {
        if !self.written["envFile"].is_null() {
            let remedy = "set its variables as secrets, which the server then has";
            return Err(Code::Unsupported.because(format!("{}.envFile: it is not read; {remedy}", self.field)));
        }
        let inputs = file["inputs"].as_array().or(file["mcp"]["inputs"].as_array()).into_iter().flatten();
        let text = self.written.to_string();
        let defaults = inputs.filter_map(|input| text_of(&input["id"]).zip(text_of(&input["default"])));
        Ok(Server {
            transport: self.transport(reach)?,
            seconds: self.seconds()?,
            included_tools: self.list(&INCLUDED_TOOLS)?.filter(|tools| !tools.is_empty() && tools[..] != ["*"]),
            excluded_tools: self.list(&EXCLUDED_TOOLS)?.unwrap_or_default(),
            inputs: defaults.filter(|(id, _)| text.contains(&format!("${{input:{id}}}"))).collect(),
        })
    }

    fn seconds(&self) -> Result<Option<f64>> {
        let Some((name, value)) = self.first(&["tool_timeout_sec", "timeout"]) else { return Ok(None) };
        let number = text_of(value).and_then(|text| text.parse::<f64>().ok()).filter(|number| *number >= 0.0);
        let number = number.ok_or_else(|| self.invalid(format_args!(".{name}: must be a number")))?;
        let seconds = if name == "timeout" && number > MOST_SECONDS { number / 1000.0 } else { number };
        Ok((seconds > 0.0).then_some(seconds.min(LONGEST_TIMEOUT_SECONDS)))
    }

    fn transport(&self, reach: &Reach) -> Result<Transport> {
        let kind = self.first(&["transport", "type"]).and_then(|(_, kind)| kind.as_str());
        let kind = kind.map(|kind| kind.to_ascii_lowercase().replace(['-', '_'], ""));
        let command = match &self.written["command"] {
            Value::String(program) => Some(vec![program.clone()]),
            _ => self.list(&["command"])?,
        };
        let command = command.filter(|words| words.first().is_some_and(|program| !program.is_empty()));
        let url = self.first(&URL_FIELDS).and_then(|(name, url)| Some((name, url.as_str()?)));
        let ends_in_sse = |url| Url::parse(url).is_ok_and(|url| url.path().trim_end_matches('/').ends_with("/sse"));
        match (kind.as_deref(), command, url) {
            (None | Some("stdio" | "local"), Some(command), None) => {
                let cwd = self.first(&["cwd"]).map(|(_, cwd)| text_of(cwd));
                Ok(Transport::Stdio {
                    argv: [command, self.list(&["args"])?.unwrap_or_default()].concat(),
                    env: self.pairs(&["env", "environment"])?,
                    cwd: cwd.map(|cwd| cwd.ok_or_else(|| self.invalid(".cwd: must be a string"))).transpose()?,
                })
            }
            (Some("sse"), None, Some((_, url))) => self.endpoint(url, reach).map(Transport::Sse),
            (None | Some("remote"), None, Some((name, url))) if name != "httpUrl" && ends_in_sse(url) => {
                self.endpoint(url, reach).map(Transport::Sse)
            }
            (None | Some("http" | "remote" | "shttp" | "streamablehttp"), None, Some((_, url))) => {
                self.endpoint(url, reach).map(Transport::Http)
            }
            _ => {
                Err(self
                    .invalid(": needs either a `command` (transport `stdio`) or a `url` (transport `http` or `sse`)"))
            }
        }
    }

    fn endpoint(&self, url: &str, reach: &Reach) -> Result<Endpoint> {
        // A runtime's key can set secrets, and must not be able to send this server elsewhere.
        if url.split(['/', '?']).take(3).any(|part| part.contains("${")) {
            return Err(self.invalid(".url: a variable may stand only after the host"));
        }
        let fields = [("url", json!(url)), ("headers", json!(self.pairs(&["headers", "http_headers"])?))];
        Endpoint::parse(&self.field, &Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value))), reach)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editors_file_is_taken_and_shown_without_its_tokens() {
        let config = json!({"mcpServers": {
            "local": {"command": "uvx", "args": ["--token", "k"], "env": {"KEY": "k"}, "autoApprove": []},
            "off": {"command": "x", "disabled": true},
            "old": {"url": "https://u:p@example.com/sse?key=k"},
            "new": {"type": "streamable-http", "url": "https://example.com/mcp", "headers": {"Authorization": "k"}},
        }});
        assert_eq!(
            Servers::parse("servers", config, Reach::Network).unwrap().shown(),
            json!({
                "local": {"transport": "stdio", "command": "uvx", "args": ["--token", HIDDEN], "env": {"KEY": HIDDEN}, "cwd": null},
                "old": {"transport": "sse", "url": "https://example.com/sse?<secret-hidden>", "headers": {}},
                "new": {"transport": "http", "url": "https://example.com/mcp", "headers": {"Authorization": HIDDEN}},
            })
        );
    }

    #[test]
    fn each_editors_way_to_write_a_server_means_the_same() {
        let shown = |config| Servers::parse("servers", config, Reach::Network).unwrap().shown();
        let local = shown(json!({"a": {"command": "run", "args": ["80"], "env": {"PORT": "80"}, "timeout": 30}}));
        for config in [
            json!({"servers": {"a": {"type": "stdio", "command": "run", "args": [80], "env": {"PORT": 80, "NONE": null}, "timeout": 30}}, "inputs": []}),
            json!({"mcp": {"servers": {"a": {"command": "run", "args": ["80"], "env": {"PORT": "80"}, "timeout": "30"}}}, "editor.tabSize": 2}),
            json!({"mcp": {"a": {"type": "local", "command": ["run", "80"], "environment": {"PORT": "80"}, "timeout": 30_000, "tools": ["*"]}}}),
            json!({"mcpServers": {"a": {"command": "run", "args": ["80"], "env": {"PORT": "80"}, "timeout": 30_000}, "b": {"command": "x"}}, "mcp": {"excluded": ["b"]}}),
        ] {
            assert_eq!(shown(config.clone()), local, "{config}");
        }
        let web = shown(json!({"servers": {"url": "https://example.com/mcp"}}));
        for field in ["httpUrl", "serverUrl"] {
            assert_eq!(shown(json!({"mcpServers": {"servers": {field: "https://example.com/mcp"}}})), web);
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (server, named) in [
            (json!({"command": "x", "envFile": ".env"}), "servers.a.envFile"),
            (json!({"command": "x", "env": {"A": []}}), "servers.a.env"),
            (json!({"url": "https://${HOST}/mcp"}), "servers.a.url"),
        ] {
            let refusal = Servers::parse("servers", json!({"a": server}), Reach::Network).err().unwrap();
            assert!(refusal.detail.starts_with(named), "{refusal}");
        }
    }

    #[test]
    fn a_server_that_the_first_release_stored_is_read() {
        let stored = json!({"a": {"stdio": {"argv": ["x"], "env": {}, "cwd": null}}, "b": {"sse": {"url": "http://a/", "headers": {}}}});
        let servers: Servers = serde_json::from_value(stored).unwrap();
        assert!(servers.0["a"].offers("any") && matches!(servers.0["b"].transport, Transport::Sse(_)));
    }
}
