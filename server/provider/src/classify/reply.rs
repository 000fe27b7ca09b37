//! Classifies an HTTP reply. A success can hold an error too, in its body or in an event of its stream.

use std::fmt::Write;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;

use super::{head, pattern, time, wording};
use crate::{Failure, FailureClass, Reset};

/// An error states its cause first; what follows is a trace or an echo.
const WORDING_BYTES: usize = 16 * 1024;
/// Far more than any provider sends. Each reset header is paired with another by a search.
const HEADERS_READ: usize = 256;
/// Fields that repeat the prompt or the model's words, which say nothing of the failure.
const ECHOED_FIELDS: [&str; 5] = ["input", "flagged_input", "failed_generation", "delta", "content"];

pattern! { TAG = r"<[^<>]*>" }

/// The failure in a reply, or `None` for a success that holds no error. Header names may be in any case.
pub fn http(status: u16, headers: &[(&str, &str)], body: &str, now: Timestamp, zone: &TimeZone) -> Option<Failure> {
    let body = body.trim_start_matches('\u{feff}');
    let events = body.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
    let mut documents = serde_json::from_str(body).ok().into_iter().chain(events);
    let (status, error) = if (200..300).contains(&status) {
        let error = documents.find_map(|document| error_in(&document).cloned())?;
        (inner_status(&error), Some(error))
    } else {
        (Some(status), documents.next())
    };

    let mut text = String::new();
    match &error {
        Some(error) => flatten(error, &mut text),
        None => text = TAG.replace_all(head(body, WORDING_BYTES), " ").into_owned(),
    }
    let message = error.as_ref().and_then(message_of).unwrap_or(&text).trim();
    let message =
        error.as_ref().and_then(upstream_cause).map_or(message.to_owned(), |cause| format!("{message}: {cause}"));
    let reason = match status {
        Some(status) if message.is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {message}"),
        None => message,
    };
    let headers: Vec<_> = headers
        .iter()
        .take(HEADERS_READ)
        .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.trim().to_ascii_lowercase()))
        .collect();
    // Bedrock names its errors in a header.
    let kind = header(&headers, "x-amzn-errortype").unwrap_or_default();
    let text = format!("{kind}\n{}", head(&text, WORDING_BYTES).to_ascii_lowercase());

    let stated = time::stated(&text, now, zone);
    // The request was accepted, so an unexplained error in the course of the reply is the provider's own.
    let class = wording::class_of(status, &text, stated.is_some()).unwrap_or(FailureClass::Transient);
    let refill = || (class == FailureClass::RateLimit).then(|| refill(&headers, &text, now, zone))?;
    Some(Failure::new(class, &reason).with_reset(retry_after(&headers, now, zone).or(stated).or_else(refill)))
}

/// The error inside a successful reply, or inside one event of a stream.
pub(crate) fn error_in(document: &Value) -> Option<&Value> {
    let document = document.get(0).unwrap_or(document);
    let present = |error: &&Value| error.as_object().is_some_and(|o| !o.is_empty()) || error.as_str() > Some("");
    let nested = [&document["error"], &document["choices"][0]["error"], &document["response"]["error"]];
    let flat = document["type"] == "error" || document["object"] == "error" || document["success"] == false;
    nested
        .into_iter()
        .find(present)
        .or(flat.then_some(document))
        .or(document.get("promptFeedback").filter(|feedback| feedback["blockReason"].is_string()))
        .or(document.get("base_resp").filter(|minimax| minimax["status_code"].as_u64() > Some(0)))
}

fn inner_status(error: &Value) -> Option<u16> {
    ["code", "status", "status_code"].iter().find_map(|key| {
        let code = error[key].as_u64().or_else(|| error[key].as_str()?.parse().ok())?;
        (400..600).contains(&code).then_some(code as u16)
    })
}

fn message_of(document: &Value) -> Option<&str> {
    let document = document.get(0).unwrap_or(document);
    let places = ["/error/message", "/message", "/Message", "/error", "/detail", "/msg", "/status_msg", ""];
    places.iter().find_map(|place| document.pointer(place)?.as_str())
}

/// OpenRouter's own message says only that the provider failed.
fn upstream_cause(document: &Value) -> Option<String> {
    let raw = document.get("error").unwrap_or(document).pointer("/metadata/raw")?;
    let parsed = raw.as_str().and_then(|raw| serde_json::from_str::<Value>(raw).ok());
    parsed.as_ref().and_then(message_of).or(message_of(raw)).map(str::to_owned)
}

/// Writes `key: value` lines. serde_json has bounded the depth.
fn flatten(value: &Value, text: &mut String) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields.iter().filter(|(key, v)| !v.is_null() && !ECHOED_FIELDS.contains(&key.as_str()))
            {
                text.extend([key, ": "]);
                flatten(value, text);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| flatten(item, text)),
        Value::String(string) => text.extend([string, "\n"]),
        other => _ = writeln!(text, "{other}"),
    }
}

fn header<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

fn retry_after(headers: &[(String, String)], now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    ["retry-after-ms", "x-ms-retry-after-ms"]
        .iter()
        .find_map(|name| time::after(header(headers, name)?.parse::<f64>().ok()? / 1000.0, now))
        .or_else(|| time::field(header(headers, "retry-after")?, now, zone))
}

/// When the allowance that refused the request is full again. One that has room left is beside the point.
fn refill(headers: &[(String, String)], text: &str, now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    let buckets = headers.iter().filter(|(name, _)| name.contains("limit") && name.contains("reset"));
    let ranked = buckets.filter_map(|(name, value)| {
        let certainty = match header(headers, &name.replace("reset", "remaining")) {
            Some("0") => 2,
            None => 1,
            // Some tokens can be left, and still too few for this request.
            Some(_) if name.contains("token") && text.contains("token") => 0,
            Some(_) => return None,
        };
        // A subscription reports each of its periods, with a status in place of a count.
        let allowed = header(headers, &name.replace("reset", "status")).is_some_and(|s| s.starts_with("allowed"));
        time::field(value, now, zone).filter(|_| !allowed).map(|reset| (certainty, reset))
    });
    ranked.max_by_key(|(certainty, reset)| (*certainty, reset.time())).map(|(_, reset)| reset)
}
