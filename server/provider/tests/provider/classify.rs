use jiff::{SignedDuration, tz::TimeZone};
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

/// The reset time of a rate limit that is stated in these words.
fn reset_in(words: &str, now: jiff::Timestamp) -> Option<jiff::Timestamp> {
    let reply = format!("HTTP/1.1 429\n\n{}", json!({"error": {"message": format!("Rate limit reached. {words}")}}));
    explain(reply.as_bytes(), now, &resolve(json!({})).unwrap()).reset_at
}

/// Parts of the ways to state a time.
const TIME_WORDS: &str = "(0|1|9|12|24|31|60|99|2026|9999|1773153000|99999999999999999999|[-:/., +(tz]|am|pm|feb|mon|tomorrow\
    |noon|utc|america/chicago|ms|[smhdw]|[年月日点分秒后]|下午|小时|é){0,14}";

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

    #[test]
    fn a_time_is_read_as_it_was_written(
        minutes in 2..20_000i64,
        now in select(vec!["14:30:00", "2026-12-30T23:59:00Z", "2028-02-27T00:00:00Z"]),
        zone in select(vec!["UTC", "America/Chicago", "Asia/Kolkata", "Pacific/Auckland"]),
        cue in select(vec!["Resets at", "Try again on", "Your limit will reset at"]),
        format in select(vec![
            "%Y-%m-%dT%H:%M:%S%:z", "%Y-%m-%d %H:%M:%S (%Q)", "%a, %d %b %Y %H:%M:%S %z", "%b %-d, %-I:%M%P (%Q)",
            "%B %-d, %Y at %-I:%M %p UTC%:z", "%Y年%-m月%-d日 %H点%M分 (%Q)", "%s", "%s000",
        ]),
    ) {
        let time = at(now) + SignedDuration::from_mins(minutes);
        let written = time.to_zoned_datetime(TimeZone::get(zone).unwrap()).strftime(format).to_string();
        prop_assert_eq!(reset_in(&format!("{cue} {written}."), at(now)), Some(time), "{}", written);
    }

    #[test]
    fn a_delay_is_read_as_it_was_written(
        hours in 0..99i64, minutes in 0..60i64, seconds in 0..60i64,
        format in select(vec!["Try again in HhMmSs.", "Please wait H hours, M minutes and S seconds", "请H小时M分钟S秒后重试"]),
    ) {
        let written = format.replace('H', &hours.to_string()).replace('M', &minutes.to_string()).replace('S', &seconds.to_string());
        let delay = SignedDuration::from_secs(hours * 3600 + minutes * 60 + seconds);
        prop_assert_eq!(reset_in(&written, at("14:30:00")), Some(at("14:30:00") + delay));
    }

    #[test]
    fn no_wording_parks_a_run_for_more_than_a_year(
        words in TIME_WORDS,
        place in select(vec![
            "HTTP/2 429\n\nresets at @", "HTTP/2 429\nretry-after: @", "HTTP/2 429\nretry-after-ms: @",
            "HTTP/2 429\nx-ratelimit-reset: @", "HTTP/2 429\n\n{\"retry_after\": \"@\"}", "Usage limit reached, resets @",
        ]),
        now in select(vec!["14:30:00", "9999-12-30T21:59:00Z", "-009999-01-02T02:00:00Z"]),
    ) {
        let got = explain(place.replace('@', &words).as_bytes(), at(now), &resolve(json!({})).unwrap());
        let wait = at(now).duration_until(got.retry_at.unwrap());
        prop_assert!(!wait.is_negative() && wait <= SignedDuration::from_hours(367 * 24));
    }
}
