//! The classifier and the policy, applied to whatever a person pastes.

use jiff::Timestamp;
use serde::Serialize;

use crate::{Decision, Failure, FailureClass, Policy, Reset, classify};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub class: Option<FailureClass>,
    /// The time that the provider states.
    pub reset_at: Option<Timestamp>,
    /// The time of the first retry.
    pub retry_at: Option<Timestamp>,
}

/// Explains a raw HTTP response as `curl -i` prints it, a JSON error alone, or terminal text.
pub fn explain(input: &[u8], now: Timestamp, policy: &Policy) -> Explanation {
    let Some(failure) = failure_in(&String::from_utf8_lossy(input), now, policy) else {
        return Explanation::default();
    };
    let retry_at = match policy.decide(&failure, 0, now) {
        Decision::Wait(wait) => Some(wait.retry_at),
        Decision::Exhausted | Decision::Stop => None,
    };
    Explanation { class: Some(failure.class), reset_at: failure.reset.map(Reset::time), retry_at }
}

fn failure_in(text: &str, now: Timestamp, policy: &Policy) -> Option<Failure> {
    let mut rest = text.trim_start_matches('\u{feff}');
    let mut last = None;
    // curl also prints the heads of a proxy's tunnel, a `100 Continue` and each redirect.
    while let Some((head, body)) = split_head(rest.trim_start()) {
        rest = body;
        last = Some(head);
    }
    match last {
        Some(Head { status, headers }) => classify::http(status, &headers, rest, now, policy.zone()),
        None if serde_json::from_str::<serde::de::IgnoredAny>(rest).is_ok() => {
            classify::http(200, &[], rest, now, policy.zone())
        }
        None => classify::terminal(rest, now, policy.zone()),
    }
}

struct Head<'a> {
    status: u16,
    headers: Vec<(&'a str, &'a str)>,
}

fn split_head(text: &str) -> Option<(Head<'_>, &str)> {
    let (first, mut rest) = text.split_once('\n').unwrap_or((text, ""));
    let mut words = first.split_whitespace();
    words.next()?.get(..5).filter(|protocol| protocol.eq_ignore_ascii_case("HTTP/"))?;
    let status = words.next()?.parse().ok().filter(|status| (100..600).contains(status))?;
    let mut headers = Vec::new();
    loop {
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        // The blank line may have been lost in pasting, so anything that is no header starts the body.
        match line.split_once(':').filter(|(name, _)| !name.contains(['{', '[', '<']) && *name != "data") {
            Some(header) => headers.push(header),
            None => return Some((Head { status, headers }, rest)),
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_providers_failures() {
        let policy = crate::Settings::default().resolve().unwrap();
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let examples = [
            "HTTP/1.1 429 x\r\nretry-after: 5\r\nx-ratelimit-reset-tokens: 1m2.5s\r\n\r\n{\"error\":{\"message\":\"Try again in 3 hours\"}}",
            "Usage limit reached. It will reset at 2026-01-02 3:05pm (Asia/Shanghai)\n> ",
        ];
        lifeboat_fuzz::bytes(&examples, |input| assert!(serde_json::to_string(&explain(input, now, &policy)).is_ok()));
    }
}
