//! A policy, read and checked, and the table `[network]`.

use std::collections::BTreeMap;

use hyper::header::{self, HeaderName, HeaderValue};
use lifeboat_protocol::{
    Code, Result,
    state::{Credential, NetworkPolicy},
    text::head,
};
use serde::Deserialize;
use url::Url;

use super::rules::{Destination, Rule, parse_host};

const MOST_ENTRIES: usize = 1000;
const MOST_CREDENTIALS: usize = 32;
const VALUE_BYTES: usize = 16 * 1024;
const ENTRY_BYTES: usize = 300;
/// The set that every server has.
const PUBLIC: &str = "public";
const FORMS: &str = "a name, `*.name`, an address or a CIDR range, with an optional `:port`, or a set of the server's";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The [allowlist](network.md) of every new runtime and service that would have the whole network.
    pub default: Option<Vec<String>>,
    /// What a runtime's key may add to its own list. With none, it can only narrow the list.
    pub ceiling: Vec<String>,
    /// Lists, by the names that an allowlist has after `@`.
    pub sets: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, PartialEq)]
pub struct Origin {
    pub is_tls: bool,
    pub to: Destination,
}

pub struct Policy {
    pub given: NetworkPolicy,
    rules: Vec<Rule>,
    headers: Vec<(Origin, HeaderName, HeaderValue)>,
}

impl Settings {
    pub fn validate(&self) -> Result<(), String> {
        if self.sets.values().flatten().any(|entry| Rule::parse(entry.trim()).is_none())
            || self.sets.contains_key(PUBLIC)
        {
            return Err(format!(
                "sets: each entry must be a name, an address or a range, and no set is named `{PUBLIC}`"
            ));
        }
        for (key, entries) in [("default", self.default.as_deref().unwrap_or_default()), ("ceiling", &self.ceiling)] {
            if let Some(index) = entries.iter().position(|entry| self.rules_of(entry).is_none()) {
                return Err(format!("{key}: entry {} must be {FORMS}", index + 1));
            }
        }
        Ok(())
    }

    fn rules_of(&self, entry: &str) -> Option<Vec<Rule>> {
        match entry.trim().strip_prefix('@') {
            Some(PUBLIC) => Some(vec![Rule::PUBLIC]),
            Some(name) => {
                let (_, set) = self.sets.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
                set.iter().map(|entry| Rule::parse(entry.trim())).collect()
            }
            None => Some(vec![Rule::parse(entry.trim())?]),
        }
    }

    /// The first entry of `new` that goes beyond both the ceiling and `old`.
    pub(super) fn beyond_ceiling<'a>(&self, old: &Policy, new: &'a NetworkPolicy) -> Option<&'a String> {
        let ceiling = Vec::from_iter(self.ceiling.iter().filter_map(|entry| self.rules_of(entry)).flatten());
        let is_within = |rule: &Rule| ceiling.iter().chain(&old.rules).any(|wider| wider.covers(rule));
        new.allow.iter().find(|entry| !self.rules_of(entry).unwrap_or_default().iter().all(is_within))
    }
}

impl Origin {
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(&format!("{}{}", if text.contains("://") { "" } else { "https://" }, text.trim())).ok()?;
        let is_bare = url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
        let to = Destination { host: parse_host(url.host_str()?)?, port: url.port_or_known_default()? };
        (is_bare && ["http", "https"].contains(&url.scheme())).then(|| Self { is_tls: url.scheme() == "https", to })
    }
}

fn header_of(Credential { origin, header, value }: &Credential) -> Result<(Origin, HeaderName, HeaderValue), String> {
    let origin = Origin::parse(origin).ok_or("origin: must be one such as https://git.example.com, with no path")?;
    let frames_the_request = [header::HOST, header::CONTENT_LENGTH, header::TRANSFER_ENCODING, header::CONNECTION];
    let name = HeaderName::try_from(header.trim()).ok().filter(|name| !frames_the_request.contains(name));
    let name = name.ok_or("header: is not the name of one that can hold a credential")?;
    let value = value.as_deref().map(str::trim).filter(|value| (1..=VALUE_BYTES).contains(&value.len()));
    let value = value.and_then(|value| HeaderValue::try_from(value).ok());
    let mut value = value.ok_or(format!("value: must be one line of 1 to {VALUE_BYTES} bytes"))?;
    value.set_sensitive(true);
    Ok((origin, name, value))
}

impl Policy {
    /// For one that was stored. A set that the settings no longer have allows nothing.
    pub fn of(given: NetworkPolicy, settings: &Settings) -> Self {
        let rules = given.allow.iter().filter_map(|entry| settings.rules_of(entry)).flatten().collect();
        let headers = given.credentials.iter().filter_map(|credential| header_of(credential).ok()).collect();
        Self { given, rules, headers }
    }

    pub fn check(given: &NetworkPolicy, settings: &Settings) -> Result<()> {
        let invalid = |rule: String| Err(Code::InvalidRequest.because(format!("network.{rule}")));
        if given.allow.len() > MOST_ENTRIES || given.credentials.len() > MOST_CREDENTIALS {
            return invalid(format!("allow: may have {MOST_ENTRIES} entries, and credentials {MOST_CREDENTIALS}"));
        }
        if let Some(entry) = given.allow.iter().find(|it| it.len() > ENTRY_BYTES || settings.rules_of(it).is_none()) {
            return invalid(format!("allow: `{}` is not {FORMS}", head(entry, ENTRY_BYTES)));
        }
        let mut seen = Vec::new();
        for (index, credential) in given.credentials.iter().enumerate() {
            match header_of(credential).map(|(origin, name, _)| (origin, name)) {
                Err(rule) => return invalid(format!("credentials[{index}].{rule}")),
                Ok(place) if seen.contains(&place) => {
                    return invalid(format!("credentials[{index}]: an earlier one has the same origin and header"));
                }
                Ok(place) => seen.push(place),
            }
        }
        Ok(())
    }

    pub fn allows(&self, to: &Destination) -> bool {
        self.rules.iter().any(|rule| rule.allows(to))
    }

    pub fn headers_for(&self, origin: &Origin) -> Vec<(HeaderName, HeaderValue)> {
        self.headers
            .iter()
            .filter(|(own, ..)| own == origin)
            .map(|(_, name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// Without its credentials' values.
    pub fn shown(&self) -> NetworkPolicy {
        let credentials = self.given.credentials.iter().map(|it| Credential { value: None, ..it.clone() }).collect();
        NetworkPolicy { allow: self.given.allow.clone(), credentials }
    }
}
