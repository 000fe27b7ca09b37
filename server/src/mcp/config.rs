//! MCP servers as callers describe them, in the `mcpServers` shape that editors and OpenHands share. Fields that mean
//! nothing here are ignored, so that an existing file can be sent as it is. No error repeats a value.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Code, Result,
    limits::{MAP_ENTRIES, NAME_BYTES},
    message::Secrets,
    secret::HIDDEN,
};
use regex::{Captures, Regex};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::remote::{Reach, Remote};

/// A scope's servers together, as JSON. They are read at each call.
const CONFIG_BYTES: usize = 256 * 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Servers(pub(super) BTreeMap<String, Server>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    Stdio {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<String>,
    },
    Http(Remote),
    /// The transport that streamable HTTP replaced.
    Sse(Remote),
}

impl Servers {
    /// Reads the request's `field`: servers by name, bare or under `mcpServers`.
    pub fn parse(field: &str, config: &Value, reach: Reach) -> Result<Self> {
        let invalid = |rule: String| Code::InvalidRequest.because(format!("{field}: {rule}"));
        let listed = match config.get("mcpServers").or(config.get("mcp_servers")).unwrap_or(config) {
            Value::Null => return Ok(Self::default()),
            Value::Object(listed) => listed,
            _ => return Err(invalid("must be an object of servers by name".into())),
        };
        let text = config.to_string();
        if listed.len() > MAP_ENTRIES || text.len() > CONFIG_BYTES {
            return Err(invalid(format!("there may be {MAP_ENTRIES} servers at most, in {CONFIG_BYTES} bytes")));
        }
        if text.contains(HIDDEN) {
            return Err(invalid(format!("`{HIDDEN}` stands for a value that is never shown; send the value itself")));
        }
        let mut servers = BTreeMap::new();
        for (name, server) in listed {
            if name.is_empty() || name.len() > NAME_BYTES {
                return Err(invalid(format!("a server's name must be from 1 to {NAME_BYTES} bytes long")));
            }
            if server["enabled"] != false && server["disabled"] != true {
                servers.insert(name.clone(), Server::parse(&format!("{field}.{name}"), server, reach)?);
            }
        }
        Ok(Self(servers))
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// As a caller may see them: without the values of variables and headers, or a URL's query.
    pub fn shown(&self) -> Value {
        let hidden = |values: &BTreeMap<String, String>| Value::from_iter(values.keys().map(|name| (name, HIDDEN)));
        let remote = |transport: &str, Remote { url, headers }: &Remote| {
            let url = Url::parse(url).ok().map(|url| {
                let query = url.query().map(|_| format!("?{HIDDEN}")).unwrap_or_default();
                format!("{}{}{query}", url.origin().ascii_serialization(), url.path())
            });
            json!({"transport": transport, "url": url, "headers": hidden(headers)})
        };
        let show = |server: &Server| match server {
            Server::Stdio { argv, env, cwd } => {
                json!({"transport": "stdio", "command": argv.first(), "args": argv.get(1..), "env": hidden(env), "cwd": cwd})
            }
            Server::Http(server) => remote("http", server),
            Server::Sse(server) => remote("sse", server),
        };
        self.0.iter().map(|(name, server)| (name, show(server))).collect()
    }
}

impl Server {
    fn parse(field: &str, server: &Value, reach: Reach) -> Result<Self> {
        let invalid = |rule: &str| Code::InvalidRequest.because(format!("{field}{rule}"));
        let transport = server["transport"].as_str().or(server["type"].as_str());
        let transport = transport.map(|name| name.to_ascii_lowercase().replace(['-', '_'], ""));
        let remote = || {
            let mut fields = server.as_object().cloned().unwrap_or_default();
            add_auth_headers(&mut fields).map_err(invalid)?;
            Remote::parse(field, &fields, reach)
        };
        match (transport.as_deref(), server["command"].as_str(), server["url"].as_str()) {
            (None | Some("stdio"), Some(command), None) if !command.is_empty() => {
                let args: Option<Vec<String>> =
                    Option::deserialize(&server["args"]).map_err(|_| invalid(".args: must be a list of strings"))?;
                let env: Option<_> =
                    Option::deserialize(&server["env"]).map_err(|_| invalid(".env: must be an object of strings"))?;
                let cwd = Option::deserialize(&server["cwd"]).map_err(|_| invalid(".cwd: must be a string"))?;
                let argv = [command.to_owned()].into_iter().chain(args.into_iter().flatten()).collect();
                Ok(Self::Stdio { argv, env: env.unwrap_or_default(), cwd })
            }
            (Some("sse"), None, Some(_)) => remote().map(Self::Sse),
            (None, None, Some(url)) if Url::parse(url).is_ok_and(|url| url.path().ends_with("/sse")) => {
                remote().map(Self::Sse)
            }
            (None | Some("http" | "shttp" | "streamablehttp"), None, Some(_)) => remote().map(Self::Http),
            _ => Err(invalid(": needs either a `command` (transport `stdio`) or a `url` (transport `http` or `sse`)")),
        }
    }

    /// With `${NAME}` and `${NAME:-default}` filled in from `secrets`, in arguments, variables and headers.
    pub fn filled_in(mut self, secrets: &Secrets) -> Self {
        static VARIABLE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{([0-9A-Za-z_]+)(?::-([^}]*))?\}").expect("it is a valid pattern"));
        let fill = |text: &mut String| {
            let value = |found: &Captures| {
                let default = found.get(2).map_or(&found[0], |default| default.as_str());
                secrets.get(&found[1]).map_or(default, String::as_str).to_owned()
            };
            *text = VARIABLE.replace_all(text, value).into_owned();
        };
        match &mut self {
            Self::Stdio { argv, env, .. } => argv.iter_mut().chain(env.values_mut()).for_each(fill),
            Self::Http(remote) | Self::Sse(remote) => remote.headers.values_mut().for_each(fill),
        }
        self
    }
}

/// Turns OpenHands' `auth` into the headers that it stands for.
fn add_auth_headers(fields: &mut Map<String, Value>) -> Result<(), &'static str> {
    let auth = fields.remove("auth").unwrap_or_default();
    let text = |name| auth[name].as_str();
    let header = |name: &str, value: String| Map::from_iter([(name.to_owned(), value.into())]);
    let added = match (text("strategy"), text("value").or(auth.as_str())) {
        _ if auth.is_null() => return Ok(()),
        (Some("none"), _) => return Ok(()),
        (Some("api_key"), Some(key)) if let Some(name) = text("header_name") => header(name, key.into()),
        (Some("api_key" | "bearer") | None, Some(token)) if token != "oauth" => {
            header("Authorization", format!("Bearer {token}"))
        }
        (Some("basic"), _) if let Some((user, password)) = text("username").zip(text("password")) => {
            header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
        }
        (Some("header"), _) if let Some(headers) = auth["headers"].as_object() => headers.clone(),
        _ => return Err(".auth: must be a complete `bearer`, `api_key`, `basic` or `header`; OAuth is not supported"),
    };
    match fields.entry("headers").or_insert(Value::Null) {
        Value::Object(headers) => headers.extend(added),
        headers @ Value::Null => *headers = added.into(),
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editors_file_is_taken_and_shown_without_its_tokens() {
        let config = json!({"mcpServers": {
            "local": {"command": "uvx", "args": ["x"], "env": {"KEY": "k"}, "autoApprove": []},
            "off": {"command": "x", "disabled": true},
            "old": {"url": "https://u:p@example.com/sse?key=k"},
            "new": {"type": "streamable-http", "url": "https://example.com/mcp", "auth": {"strategy": "bearer", "value": "k"}},
        }});
        assert_eq!(
            Servers::parse("servers", &config, Reach::Network).unwrap().shown(),
            json!({
                "local": {"transport": "stdio", "command": "uvx", "args": ["x"], "env": {"KEY": HIDDEN}, "cwd": null},
                "old": {"transport": "sse", "url": "https://example.com/sse?<secret-hidden>", "headers": {}},
                "new": {"transport": "http", "url": "https://example.com/mcp", "headers": {"Authorization": HIDDEN}},
            })
        );
    }
}
