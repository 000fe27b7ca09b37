//! The table `[browser]`: which pages may call the server, how long tickets last, and where previews live.

use anyhow::ensure;
use reqwest::Url;
use serde::Deserialize;

/// A week, as for any timeout.
const MOST_SECONDS: f64 = lifeboat_protocol::limits::TIMEOUT_SECONDS;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Browser {
    /// [Origins](front-ends.md#origins) whose pages may call. Also `OH_ALLOW_CORS_ORIGINS`, or its `_0`, `_1` and so
    /// on.
    pub allowed_origins: Vec<AllowedOrigin>,
    /// How long a [ticket](front-ends.md#tickets) for a log, a terminal or a file lasts; from 1 s to 7 days.
    pub ticket_seconds: f64,
    /// The same for a preview, whose ticket is used for every request of its pages.
    pub preview_seconds: f64,
    /// Gives each [preview](previews.md#previews) a host of its own under it.
    pub preview_domain: Option<Domain>,
}

impl Default for Browser {
    fn default() -> Self {
        Self { allowed_origins: Vec::new(), ticket_seconds: 60.0, preview_seconds: 3600.0, preview_domain: None }
    }
}

impl Browser {
    pub fn validate(&self) -> anyhow::Result<()> {
        for (key, seconds) in [("ticket_seconds", self.ticket_seconds), ("preview_seconds", self.preview_seconds)] {
            ensure!((1.0..=MOST_SECONDS).contains(&seconds), "[browser] {key} must be from 1 to {MOST_SECONDS}");
        }
        Ok(())
    }

    pub fn allows(&self, origin: &str) -> bool {
        self.allowed_origins.iter().any(|allowed| allowed.covers(origin))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum AllowedOrigin {
    Any,
    /// A scheme and a host.
    AnyPortOf(String),
    Exactly(String),
}

impl AllowedOrigin {
    pub fn covers(&self, origin: &str) -> bool {
        match self {
            // `null` is any sandboxed page, a preview among them.
            Self::Any => origin != "null",
            Self::AnyPortOf(host) => origin.strip_prefix(host.as_str()).is_some_and(|rest| {
                rest.is_empty() || rest.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok())
            }),
            Self::Exactly(allowed) => allowed == origin,
        }
    }
}

impl TryFrom<String> for AllowedOrigin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let allowed = match text.trim_end_matches('/').strip_suffix(":*") {
            _ if text == "*" => Some(Self::Any),
            Some(host) => bare_origin(&format!("{host}:1")).and(bare_origin(host)).map(Self::AnyPortOf),
            None => bare_origin(text).map(Self::Exactly),
        };
        allowed.ok_or_else(|| "each must be an origin such as https://app.example.com or http://localhost:*".into())
    }
}

/// As a browser writes it, if `text` is a scheme, a host and perhaps a port.
fn bare_origin(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{}{port}", url.scheme(), url.host_str().filter(|host| !host.contains('*'))?);
    (url.as_str().trim_end_matches('/') == origin).then_some(origin)
}

/// In lower case.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(pub String);

impl TryFrom<String> for Domain {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().trim_start_matches("*.").trim_matches('.').to_ascii_lowercase();
        let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let is_name = Url::parse(&format!("http://{name}")).is_ok_and(|url| url.domain().is_some());
        match is_name && name.split('.').all(is_label) {
            true => Ok(Self(name)),
            false => Err("must be a domain such as previews.example.net, with no scheme or port".into()),
        }
    }
}
