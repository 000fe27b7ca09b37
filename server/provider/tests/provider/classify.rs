use lifeboat_provider::{FailureClass, explain};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use crate::{at, resolve, seeded};

const REPLIES: &str = include_str!("cases/replies.txt");
const SCREENS: &str = include_str!("cases/screens.txt");

fn check(cases: &str, dress: impl Fn(&str) -> String) {
    let policy = resolve(json!({"reset_timezone": "Asia/Shanghai"})).unwrap();
    let mut wrong = Vec::new();
    for case in cases.split("\n=== ").skip(1) {
        let (title, input) = case.split_once('\n').unwrap();
        let (title, now) = title.split_once(" @ ").unwrap_or((title, "14:30:00"));
        let words: Vec<_> = title.split(' ').collect();
        let class = (words[1] != "none").then(|| serde_json::from_value(json!(words[1])).unwrap());
        let got = explain(dress(input).as_bytes(), at(now), &policy);
        if (got.class, got.reset_at) != (class, words.get(2).map(|time| at(time))) {
            wrong.push(format!("{title}: {got:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn replies_get_their_class_and_reset_time() {
    check(REPLIES, str::to_owned);
}

#[test]
fn screens_get_their_class_and_reset_time() {
    check(SCREENS, str::to_owned);
}

#[test]
fn a_reply_reads_the_same_with_a_byte_order_mark_crlf_and_a_proxy() {
    check(REPLIES, |reply| format!("\u{feff}HTTP/1.1 200 Connection established\n\n{reply}").replace('\n', "\r\n"));
}

#[test]
fn a_screen_reads_the_same_with_escape_codes() {
    check(SCREENS, |screen| {
        screen.lines().map(|line| format!("\x1b]0;title\x07\r\x1b[2K\x1b[31m{line}\x1b[0m\r\n")).collect()
    });
}

#[test]
fn a_failure_that_was_overwritten_is_gone() {
    check("\n=== overwritten none\nAPI Error: 529 Overloaded\r\x1b[KConnected", str::to_owned);
}

#[test]
fn an_explanation_has_rfc_3339_times_and_nulls() {
    let shown = |input: &str| json!(explain(input.as_bytes(), at("14:30:00"), &resolve(json!({})).unwrap()));
    assert_eq!(shown(""), json!({"class": null, "reset_at": null, "retry_at": null}));
    assert_eq!(shown("HTTP/2 402"), json!({"class": "quota", "reset_at": null, "retry_at": null}));
    assert_eq!(
        shown("Session limit hit · resets 3pm"),
        json!({"class": "rate_limit", "reset_at": "2026-03-10T15:00:00Z", "retry_at": "2026-03-10T15:01:00Z"})
    );
}

/// At this size a quadratic reading would never end.
#[test]
fn megabytes_of_near_misses_are_read() {
    let policy = resolve(json!({})).unwrap();
    for piece in ["retry in ", "1", "<", "a:b\n", "API Error: {\n"] {
        let flood = piece.repeat(1_000_000 / piece.len());
        let reply = explain(format!("HTTP/2 503\n{flood}").as_bytes(), at("14:30:00"), &policy);
        assert_eq!(reply.class, Some(FailureClass::Transient));
        assert_eq!(explain(flood.as_bytes(), at("14:30:00"), &policy).retry_at, None);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_damaged_input_panics_or_is_retried_early(
        case in select([REPLIES, SCREENS].iter().flat_map(|all| all.split("\n=== ")).collect::<Vec<_>>()),
        edits in vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 0..8),
        now in select(vec!["14:30:00", "9999-12-30T21:59:00Z", "1970-01-01T00:00:00Z"]),
    ) {
        let mut input = case.split_once('\n').unwrap().1.as_bytes().to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut input) = byte;
        }
        let got = explain(&input, at(now), &resolve(json!({})).unwrap());
        prop_assert_eq!(got.retry_at.is_some(), got.class.is_some_and(FailureClass::passes));
        prop_assert!(got.retry_at >= got.reset_at && got.retry_at.is_none_or(|time| time >= at(now)));
    }
}
