//! URLs that the server calls because a caller said so: secrets' lookups, HTTP MCP servers and models.
//!
//! Such a call comes from the server's own network, so only the server's key may ask for one, but for a model at an
//! address that the settings allow. It follows no redirect, which would take its headers elsewhere, and no error
//! repeats the URL, which may hold a token.

use std::{collections::BTreeMap, sync::LazyLock};

use lifeboat_protocol::{Code, Result};
use lifeboat_provider::Llm;
use reqwest::{
    Client, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::http::Caller;

/// For a URL with its headers: what web servers commonly take.
const REQUEST_BYTES: usize = 32 * 1024;

/// How far a caller may send the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Sandbox,
    Network,
}

impl Reach {
    pub fn of(caller: &Caller) -> Self {
        if caller.confined_to.is_none() { Self::Network } else { Self::Sandbox }
    }
}

pub fn check_model(caller: &Caller, llm: &Llm) -> Result<()> {
    match llm.custom_origin() {
        Some(origin) if Reach::of(caller) == Reach::Sandbox && !caller.app.config.lets_runtimes_call(&origin) => {
            Err(Code::Forbidden.because(format!(
                "llm.base_url: a runtime's key may not make the server call {origin}; list it in `[runtimes] model_origins`"
            )))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub url: String,
    pub headers: BTreeMap<String, String>,
}

impl Remote {
    /// Reads `url` and `headers` of the request's object `field`.
    pub fn parse(field: &str, fields: &Map<String, Value>, reach: Reach) -> Result<Self> {
        if reach != Reach::Network {
            return Err(Code::Forbidden.because(format!("{field}: only the server's key may make it call a URL")));
        }
        let invalid = |rule: &str| Code::InvalidRequest.because(format!("{field}.{rule}"));
        let url = fields.get("url").and_then(|url| Url::parse(url.as_str()?).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("url: must be a whole http or https URL"))?.to_string();
        let headers = Option::deserialize(fields.get("headers").unwrap_or(&Value::Null));
        let headers = headers.map_err(|_| invalid("headers: must be an object of strings"))?.unwrap_or_default();
        let remote = Self { url, headers };
        if remote.header_map().len() < remote.headers.len() {
            return Err(invalid("headers: one is given twice, or has a character that no header can hold"));
        }
        let header_bytes: usize = remote.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if remote.url.len() + header_bytes > REQUEST_BYTES {
            return Err(invalid(&format!("url: with its headers it is longer than {REQUEST_BYTES} bytes")));
        }
        Ok(remote)
    }

    /// For another library's error message.
    pub fn left_out_of(&self, message: &str) -> String {
        let query = self.url.split_once('?').map(|(_, query)| query).filter(|query| !query.is_empty());
        message.replace(&self.url, "its URL").replace(query.unwrap_or(&self.url), "…")
    }

    pub fn header_map(&self) -> HeaderMap {
        let header = |(name, value): (&String, &String)| {
            let mut value = HeaderValue::try_from(value.trim()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        self.headers.iter().filter_map(header).collect()
    }
}

/// Made at first use, as reading the system's certificates takes a while.
pub fn client() -> Result<Client, String> {
    static CLIENT: LazyLock<Result<Client, String>> =
        LazyLock::new(|| Client::builder().redirect(Policy::none()).build().map_err(describe));
    CLIENT.clone()
}

/// With its causes, and without its URL.
pub fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::new(error.without_url()))
}
