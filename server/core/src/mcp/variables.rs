//! Fills in the variables of a server's settings, in every editor's spelling.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use futures::TryStreamExt;
use lifeboat_protocol::{
    Result, Scope,
    message::{PipeTarget, Secrets},
};
use lifeboat_runtime::Runtime;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};

use super::{
    config::{Server, Transport},
    wire::failed,
};
use crate::outbound::Endpoint;

/// More than Linux lets a program have.
const ENVIRONMENT_BYTES: usize = 8 << 20;
const SHELLS: [&str; 5] = ["ash", "bash", "dash", "sh", "zsh"];

/// `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${input:id}`, or `$NAME`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?<kind>env:|input:)?(?<name>[\w./-]+?)(?::-(?<default>[^}]*))?\}|\$(?<bare>[A-Za-z_]\w*)")
        .expect("it is a valid pattern")
});

/// What becomes of a variable that has no value.
#[derive(Clone, Copy, PartialEq)]
enum Unset {
    Fails,
    /// It is in a shell's script, which may set it.
    Stays,
}

pub struct Variables<'a> {
    pub server: &'a Server,
    pub values: &'a Secrets,
}

impl Variables<'_> {
    pub fn fill_in(&self) -> Result<Transport> {
        Ok(match &self.server.transport {
            Transport::Stdio { argv, env, cwd } => {
                let is_shell =
                    argv.first().is_some_and(|program| SHELLS.iter().any(|it| Path::new(program).ends_with(it)));
                let unset = if is_shell { Unset::Stays } else { Unset::Fails };
                Transport::Stdio {
                    argv: argv.iter().map(|word| self.fill(word, unset, str::to_owned)).collect::<Result<_>>()?,
                    env: self.fill_values(env)?,
                    cwd: cwd.as_ref().map(|cwd| self.fill(cwd, Unset::Fails, str::to_owned)).transpose()?,
                }
            }
            Transport::Http(endpoint) => Transport::Http(self.fill_endpoint(endpoint)?),
            Transport::Sse(endpoint) => Transport::Sse(self.fill_endpoint(endpoint)?),
        })
    }

    fn fill_endpoint(&self, Endpoint { url, headers }: &Endpoint) -> Result<Endpoint> {
        // Reading the URL has escaped the braces in its path.
        let url = if url.contains("$%7B") { &url.replace("$%7B", "${").replace("%7D", "}") } else { url };
        let escape = |value: &str| utf8_percent_encode(value, NON_ALPHANUMERIC).to_string();
        Ok(Endpoint { url: self.fill(url, Unset::Fails, escape)?, headers: self.fill_values(headers)? })
    }

    fn fill_values(&self, pairs: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
        pairs.iter().map(|(name, value)| Ok((name.clone(), self.fill(value, Unset::Fails, str::to_owned)?))).collect()
    }

    fn fill(&self, text: &str, unset: Unset, escape: impl Fn(&str) -> String) -> Result<String> {
        let mut missing = None;
        let filled = VARIABLE.replace_all(text, |found: &Captures| {
            let written = &found[0];
            let bare = found.name("bare").map(|name| name.as_str());
            // A password may have a dollar in it, and a shell expands its own script.
            let is_text = bare.is_some_and(|name| unset == Unset::Stays || name.contains(char::is_lowercase));
            match self.value(found).filter(|_| !is_text) {
                Some(value) => return escape(value),
                None if is_text || (unset == Unset::Stays && found.name("kind").is_none()) => {}
                None if bare.is_some() && !text.split_whitespace().any(|word| word == written) => {}
                None => missing = Some(written.to_owned()),
            }
            written.to_owned()
        });
        match missing {
            Some(written) => {
                Err(failed(format!("`{written}` in its settings has no value; set a secret of that name")))
            }
            None => Ok(filled.into_owned()),
        }
    }

    fn value<'a>(&'a self, found: &Captures<'a>) -> Option<&'a str> {
        let name = found.name("name").or(found.name("bare"))?.as_str();
        let get = |name: &str| self.values.get(name).map(String::as_str);
        let value = match (found.name("kind").map(|kind| kind.as_str()), name) {
            (Some("input:"), id) => get(id)
                .or_else(|| get(&id.to_uppercase().replace(['-', '.'], "_")))
                .or_else(|| self.server.inputs.get(id).map(String::as_str)),
            (None, "workspaceFolder" | "workspaceRoot") => get("PWD"),
            (None, "workspaceFolderBasename") => get("PWD")?.rsplit('/').next(),
            (None, "userHome") => get("HOME"),
            (None, "pathSeparator" | "/") => Some("/"),
            _ => get(name),
        };
        let default = found.name("default").map(|default| default.as_str());
        value.filter(|value| !value.is_empty()).or(default).or(value)
    }
}

/// Whether a variable of a server in the sandbox is none of the secrets.
pub fn needs_environment(server: &Server, secrets: &Secrets) -> bool {
    let Transport::Stdio { argv, env, cwd } = &server.transport else { return false };
    let mut found = argv.iter().chain(env.values()).chain(cwd).flat_map(|text| VARIABLE.captures_iter(text));
    found
        .any(|found| found.name("name").or(found.name("bare")).is_some_and(|name| !secrets.contains_key(name.as_str())))
}

/// The variables that a server in the sandbox starts with, `PWD` among them.
pub async fn environment(runtime: &Runtime, scope: Scope) -> Result<Secrets> {
    let argv = ["sh", "-c", "export PWD; exec cat /proc/self/environ"].map(String::from).into();
    let target = PipeTarget::Process { argv, env: BTreeMap::new(), cwd: None, activated: true };
    let mut reader = runtime.open_pipe(scope, target).await?.reader;
    let mut bytes = Vec::new();
    while let Some(chunk) = reader.try_next().await?.filter(|_| bytes.len() < ENVIRONMENT_BYTES) {
        bytes.extend(chunk);
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text
        .split('\0')
        .filter_map(|pair| pair.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{mcp::Servers, outbound::Reach};

    fn filled(server: Value) -> Result<Transport> {
        let file = json!({"servers": {"a": server}, "inputs": [{"id": "port", "default": 80}]});
        let values = [("API_KEY", "k/${PWD}"), ("PWD", "/work/ship"), ("EMPTY", "")];
        let values = values.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Variables { server: &Servers::parse("", file, Reach::Network)?.0["a"], values: &values }.fill_in()
    }

    #[test]
    fn a_variable_is_filled_in_or_named_and_a_dollar_in_a_password_stays() {
        for (written, expected) in [
            ("${API_KEY} ${env:API_KEY} $API_KEY ${input:api-key}", Ok("k/${PWD} k/${PWD} k/${PWD} k/${PWD}")),
            ("${NONE:-a} ${EMPTY:-b} ${EMPTY}${input:port}", Ok("a b 80")),
            ("${workspaceFolder}${/}${workspaceFolderBasename}", Ok("/work/ship/ship")),
            ("pa$word x$Y9 $5", Ok("pa$word x$Y9 $5")),
            ("${NONE}", Err("`${NONE}`")),
            ("Bearer $NONE", Err("`$NONE`")),
            ("${input:other}", Err("`${input:other}`")),
        ] {
            match (filled(json!({"command": "x", "env": {"A": written}})), expected) {
                (Ok(Transport::Stdio { env, .. }), Ok(expected)) => assert_eq!(env["A"], expected),
                (Err(error), Err(named)) => assert!(error.detail.starts_with(named), "{error}"),
                _ => panic!("{written}"),
            }
        }
    }

    #[test]
    fn a_shells_script_keeps_its_own_variables_and_a_url_takes_a_value_as_text() {
        let script = filled(json!({"command": "/bin/sh", "args": ["-c", "a=1; echo ${a} $PWD"]}));
        assert!(matches!(script, Ok(Transport::Stdio { argv, .. }) if argv[2] == "a=1; echo ${a} $PWD"));
        let web = filled(json!({"url": "https://example.com/${API_KEY}/mcp?at=${input:port}"}));
        assert!(matches!(web, Ok(Transport::Http(it)) if it.url == "https://example.com/k%2F%24%7BPWD%7D/mcp?at=80"));
    }
}
