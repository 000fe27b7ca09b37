//! URLs that the server calls because a caller said so: secrets' lookups, HTTP MCP servers, webhooks and models.
//!
//! Such a call comes from the server's own network, so only the server's key may ask for one, but for a model at an
//! address that the settings allow. It follows no redirect that would take its headers elsewhere, and no error
//! repeats the URL, which may hold a token.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use lifeboat_protocol::{Code, Result, secret::is_plain_word};
use reqwest::{
    Client, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::mask::Masker;

/// For a URL with its headers: what web servers commonly take.
const REQUEST_BYTES: usize = 32 * 1024;

/// How far a caller may send the server.
#[derive(Clone, PartialEq, Eq)]
pub enum Reach {
    /// Only to these origins, which the server's key has named for the caller's runtime.
    Only(Vec<String>),
    Network,
}

impl Reach {
    pub const SANDBOX: Self = Self::Only(Vec::new());
}

/// A URL, and the headers that go with every call to it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub headers: BTreeMap<String, String>,
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())
    }
}

impl Endpoint {
    /// Reads `url` and `headers` of the request's object `field`.
    pub fn parse(field: &str, fields: &Map<String, Value>, reach: &Reach) -> Result<Self> {
        let invalid = |rule: &str| Code::InvalidRequest.because(format!("{field}.{rule}"));
        let url = fields.get("url").and_then(|url| Url::parse(url.as_str()?).ok());
        if let Reach::Only(origins) = reach
            && !url.as_ref().is_some_and(|url| origins.contains(&url.origin().ascii_serialization()))
        {
            return Err(Code::Forbidden.because(format!("{field}: only the server's key may make it call a URL")));
        }
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| invalid("url: must be a whole http or https URL"))?.to_string();
        let headers = Option::deserialize(fields.get("headers").unwrap_or(&Value::Null));
        let headers = headers.map_err(|_| invalid("headers: must be an object of strings"))?.unwrap_or_default();
        let endpoint = Self { url, headers };
        if endpoint.header_map().len() < endpoint.headers.len() {
            return Err(invalid("headers: one is given twice, or has a character that no header can hold"));
        }
        let header_bytes: usize = endpoint.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if endpoint.url.len() + header_bytes > REQUEST_BYTES {
            return Err(invalid(&format!("url: with its headers it is longer than {REQUEST_BYTES} bytes")));
        }
        Ok(endpoint)
    }

    pub fn origin(&self) -> String {
        Url::parse(&self.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    /// Hides the URL, and each part of it or of a header that may be a token.
    pub fn masker(&self) -> Masker {
        let after_host = self.url.splitn(4, '/').nth(3).unwrap_or_default();
        let of_url =
            after_host.split(['/', '?', '&']).map(|part| part.split_once('=').map_or(part, |(_, value)| value));
        let of_headers = self.headers.values().flat_map(|value| value.split_whitespace().last());
        let parts = of_url.filter(|part| !is_plain_word(part)).chain(of_headers);
        Masker::new(parts.chain([self.url.as_str()]))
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
