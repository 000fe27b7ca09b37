//! Values in queries and forms, read as the peers' Python servers read them.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, Deserializer, de::Error};

pub fn parse_flag(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" | "" => Ok(false),
        _ => Err(format!("`{text}` is neither true nor false")),
    }
}

/// For `deserialize_with`. Python's clients write `True`.
pub fn flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    parse_flag(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// A page's size: `default` if absent, and from 1 to `max`.
pub fn page_size(limit: Option<usize>, default: usize, max: usize) -> Result<usize> {
    let limit = Some(limit.unwrap_or(default)).filter(|limit| (1..=max).contains(limit));
    limit.ok_or_else(|| Code::InvalidRequest.because(format!("limit: must be from 1 to {max}")))
}

/// One with no offset is in UTC.
pub fn time(field: &str, given: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(given) = given else { return Ok(None) };
    // In a query, a `+` that was not escaped arrives as a space.
    let zoned = given.parse().or_else(|_| given.replace(' ', "+").parse::<Timestamp>());
    let time = zoned.or_else(|_| TimeZone::UTC.to_timestamp(given.parse::<DateTime>()?));
    time.map(Some).map_err(|error| Code::InvalidRequest.because(format!("{field}: {error}")))
}

pub fn absolute<'a>(field: &str, path: &'a str) -> Result<&'a str> {
    match path.starts_with('/') {
        true => Ok(path),
        false => Err(Code::InvalidArgument.because(format!("{field}: must be absolute, and `{path}` is not"))),
    }
}
