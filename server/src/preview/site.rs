//! Where previews are, and how a request is known to be for one.

use std::{fmt, str::FromStr};

use axum::{extract::Request, http::header};
use lifeboat_protocol::RuntimeId;
use reqwest::Url;

use crate::{
    config::{Browser, Domain},
    tickets::Grant,
};

/// Followed by the site, the ticket, and the app's own path.
pub const PATH: &str = "/preview/";
/// On a preview's own host, the name of both the query parameter that brings the ticket and the cookie that keeps it.
pub const TICKET: &str = "lifeboat_ticket";

/// One port of one runtime. As text it is a DNS label.
#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub runtime_id: RuntimeId,
    pub port: u16,
}

/// Marks a request that is an app's, so that nothing takes its path for one of Lifeboat's.
#[derive(Debug, Clone, Copy)]
pub enum Visit {
    ByPath,
    ByHost(Site),
}

impl Site {
    pub fn grant(self) -> Grant {
        Grant::Preview { runtime_id: self.runtime_id, port: self.port }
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

impl Visit {
    pub fn of(request: &Request, browser: &Browser) -> Option<Self> {
        let by_host = || {
            let Domain(domain) = browser.preview_domain.as_ref()?;
            let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
            let (label, rest) = host.or(request.uri().host())?.split(':').next()?.split_once('.')?;
            label.parse().ok().filter(|_| rest.eq_ignore_ascii_case(domain)).map(Self::ByHost)
        };
        by_host().or(request.uri().path().starts_with(PATH).then_some(Self::ByPath))
    }
}

/// A path that is safe to log.
pub fn without_ticket(path: &str) -> &str {
    let Some((_, rest)) = path.split_once(PATH) else { return path };
    &path[..path.len() - rest.len() + rest.find('/').unwrap_or(rest.len())]
}
