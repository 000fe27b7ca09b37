//! Where previews are, and how a request is known to be for one.

use lifeboat_protocol::api::Grant;
use std::{fmt, str::FromStr};

use axum::{
    extract::Request,
    http::{HeaderMap, header, uri::Authority},
};
use lifeboat_protocol::RuntimeId;
use reqwest::Url;

use crate::{
    browser::{Browser, Domain},
    keys::OpenName,
};

/// Followed by the site, the ticket, and the app's own path.
pub const PATH: &str = "/preview/";
/// On a preview's own host, the name of both the query parameter that brings the ticket and the cookie that keeps it.
pub const TICKET: &str = "lifeboat_ticket";

/// Browsers take every name under it to their own machine.
const LOCALHOST: &str = "localhost";

/// One port of one runtime. As text it is a DNS label.
#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub runtime_id: RuntimeId,
    pub port: u16,
}

/// Marks a request that is an app's, so that nothing takes its path for one of Lifeboat's.
#[derive(Debug, Clone, Copy)]
pub enum PreviewRequest {
    ByPath,
    ByHost(Site),
    /// The host itself is the secret, for a client that can add no ticket to it.
    ByOpenName(Site, OpenName),
}

impl Site {
    pub fn grant(self) -> Grant {
        Grant::Preview { runtime_id: self.runtime_id, port: self.port }
    }

    /// An origin of its own, if the request came to this machine's usual address.
    pub fn on_localhost(self, request: &HeaderMap) -> Option<String> {
        let port = loopback_host(request)?.port().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("http://{self}.{LOCALHOST}{port}"))
    }

    /// A host of its own has the scheme and the port of `base_url`, the server's.
    pub fn url(self, base_url: &str, browser: &Browser, ticket: &str) -> String {
        match (&browser.preview_domain, Url::parse(base_url)) {
            (Some(Domain(domain)), Ok(base)) => {
                let port = base.port().map(|port| format!(":{port}")).unwrap_or_default();
                format!("{}://{self}.{domain}{port}/?{TICKET}={ticket}", base.scheme())
            }
            _ => format!("{base_url}{PATH}{self}/{ticket}/"),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.port, self.runtime_id.0.simple())
    }
}

impl FromStr for Site {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (port, runtime_id) = text.split_once('-').ok_or(())?;
        Ok(Self { runtime_id: runtime_id.parse().map_err(drop)?, port: port.parse().map_err(drop)? })
    }
}

impl PreviewRequest {
    pub fn of(request: &Request, browser: &Browser) -> Option<Self> {
        let by_host = || {
            let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
            let (label, rest) = host.or(request.uri().host())?.split(':').next()?.split_once('.')?;
            let is_ours = [domain(browser), LOCALHOST].iter().any(|ours| rest.eq_ignore_ascii_case(ours));
            let by_open_name = || {
                let (site, name) = split_open_name(label)?;
                Some(Self::ByOpenName(site.parse().ok()?, name))
            };
            label.parse().ok().map(Self::ByHost).or_else(by_open_name).filter(|_| is_ours)
        };
        by_host().or(request.uri().path().starts_with(PATH).then_some(Self::ByPath))
    }
}

/// Under which each preview has a host of its own.
pub fn domain(browser: &Browser) -> &str {
    browser.preview_domain.as_ref().map_or(LOCALHOST, |Domain(domain)| domain)
}

pub fn with_open_name(runtime: RuntimeId, name: OpenName) -> String {
    format!("{}{}", runtime.0.simple(), hex::encode(name))
}

/// The text before the name that it ends in, and that name.
pub fn split_open_name(text: &str) -> Option<(&str, OpenName)> {
    let (start, name) = text.split_at_checked(text.len().checked_sub(2 * size_of::<OpenName>())?)?;
    Some((start, hex::FromHex::from_hex(name).ok()?))
}

/// A path that is safe to log.
pub fn without_ticket(path: &str) -> &str {
    let Some((_, rest)) = path.split_once(PATH) else { return path };
    &path[..path.len() - rest.len() + rest.find('/').unwrap_or(rest.len())]
}

/// The request's `Host`, if that names the client's own machine.
pub fn loopback_host(request: &HeaderMap) -> Option<Authority> {
    let host: Authority = request.get(header::HOST)?.to_str().ok()?.parse().ok()?;
    [LOCALHOST, "127.0.0.1", "[::1]"].contains(&host.host()).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_addresses() {
        lifeboat_fuzz::text(
            &["/r/00000000-0000-0000-0000-000000000000/a?b", "80-00000000-0000-0000-0000-000000000000"],
            |text| {
                assert!(without_ticket(text).len() <= text.len());
                crate::prefix::split(text);
                split_open_name(text);
                _ = text.parse::<Site>();
            },
        );
    }
}
