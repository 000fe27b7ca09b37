//! MCP servers as they are stored, shown and called.

use std::collections::BTreeMap;

use lifeboat_protocol::secret::HIDDEN;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    outbound::Endpoint,
    secrets::{Masker, Secrecy},
};

const SECRECY: Secrecy = Secrecy::fields(&[
    (&["transport", "cwd", "timeout", "includeTools", "excludeTools"], Secrecy::Public),
    (&["command"], Secrecy::Program),
    (&["args"], Secrecy::List(&Secrecy::Argument)),
    (&["url"], Secrecy::CapabilityUrl),
    (&["env", "headers"], Secrecy::Secret),
]);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Servers(pub(super) BTreeMap<String, Server>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Server {
    #[serde(flatten)]
    pub transport: Transport,
    /// For a call that has no timeout of its own.
    #[serde(default)]
    pub seconds: Option<f64>,
    /// All of them, if absent.
    #[serde(default)]
    pub included_tools: Option<Vec<String>>,
    #[serde(default)]
    pub excluded_tools: Vec<String>,
    /// VS Code's `inputs` that have a default, by their ids.
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    Stdio {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<String>,
    },
    Http(Endpoint),
    /// The transport that streamable HTTP replaced.
    Sse(Endpoint),
}

impl Servers {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// As a caller may see them.
    pub fn shown(&self) -> Value {
        let mut shown = self.0.iter().map(|(name, server)| (name, server.described())).collect();
        Secrecy::by_name(&SECRECY).hide(&mut shown, HIDDEN);
        shown
    }
}

impl Server {
    pub fn offers(&self, tool: &str) -> bool {
        let is_among = |tools: &Vec<String>| tools.iter().any(|listed| listed == tool);
        self.included_tools.as_ref().is_none_or(is_among) && !is_among(&self.excluded_tools)
    }

    fn described(&self) -> Value {
        let endpoint = |transport: &str, Endpoint { url, headers }: &Endpoint| json!({"transport": transport, "url": url, "headers": headers});
        let mut described = match &self.transport {
            Transport::Stdio { argv, env, cwd } => {
                json!({"transport": "stdio", "command": argv.first(), "args": argv.get(1..), "env": env, "cwd": cwd})
            }
            Transport::Http(server) => endpoint("http", server),
            Transport::Sse(server) => endpoint("sse", server),
        };
        let excluded = Some(&self.excluded_tools).filter(|tools| !tools.is_empty());
        let options = [
            ("timeout", json!(self.seconds)),
            ("includeTools", json!(self.included_tools)),
            ("excludeTools", json!(excluded)),
        ];
        options.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(name, value)| described[name] = value);
        described
    }
}

impl Transport {
    /// Hides what it was given that may be a credential. A server that refuses one often repeats it.
    pub fn masker(&self) -> Masker {
        match self {
            Self::Stdio { argv, env, .. } => {
                let after_options =
                    argv.windows(2).filter(|pair| pair[0].starts_with("--")).map(|pair| pair[1].as_str());
                let after_equals = argv.iter().filter_map(|argument| Some(argument.split_once('=')?.1));
                let values = env.values().map(String::as_str).chain(after_options).chain(after_equals);
                Masker::new(values.filter(|value| !value.starts_with(['/', '-'])))
            }
            Self::Http(endpoint) | Self::Sse(endpoint) => endpoint.masker(),
        }
    }
}
