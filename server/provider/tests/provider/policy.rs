use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use lifeboat_provider::{
    Decision, Failure,
    FailureClass::{self, Quota, RateLimit, Transient},
    Reset,
};
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{at, resolve, seeded};

fn decide(settings: Value, class: FailureClass, reset: Option<Reset>, attempts: u32, now: Timestamp) -> Decision {
    resolve(settings).unwrap().decide(&Failure { class, reason: String::new(), reset }, attempts, now)
}

fn retry_at(settings: Value, class: FailureClass, reset: Option<Reset>, now: Timestamp) -> Timestamp {
    match decide(settings, class, reset, 0, now) {
        Decision::Wait(wait) => wait.retry_at,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_date_gets_the_grace_and_a_duration_does_not() {
    let when = |class, reset| retry_at(json!({}), class, reset, at("14:30:00"));
    assert_eq!(when(RateLimit, Some(Reset::At(at("15:00:00")))), at("15:01:00"));
    assert_eq!(when(RateLimit, Some(Reset::After(at("15:00:00")))), at("15:00:00"));
    assert_eq!(when(RateLimit, None), at("14:35:00"));
    assert_eq!(when(Transient, None), at("14:31:00"));
}

#[test]
fn a_set_value_beats_the_profile() {
    let when = |settings| retry_at(settings, RateLimit, None, at("01:00:00"));
    assert_eq!(when(json!({"profile": "glm"})), at("10:00:00"));
    assert_eq!(when(json!({"profile": "glm", "quiet_windows": []})), at("06:00:00"));
    assert_eq!(when(json!({"profile": "glm", "rate_limit_fallback_delay_seconds": 300})), at("01:05:00"));
}

#[test]
fn only_a_passing_failure_is_waited_for_and_only_within_the_budget() {
    let now = at("14:30:00");
    assert_eq!(decide(json!({}), Quota, None, 0, now), Decision::Stop);
    assert_eq!(decide(json!({"enabled": false}), RateLimit, None, 0, now), Decision::Stop);
    assert!(matches!(decide(json!({}), RateLimit, None, 2, now), Decision::Wait(wait) if wait.attempt == 3));
    assert_eq!(decide(json!({}), RateLimit, None, 3, now), Decision::Exhausted);
}

#[test]
fn windows_push_a_retry_across_midnight_one_another_and_clock_changes() {
    let pushed = |windows: &[&str], time| resolve(json!({"quiet_windows": windows})).unwrap().next_allowed(at(time));
    assert_eq!(pushed(&["UTC-3 10:00-12:00"], "13:00:00"), at("15:00:00"));
    assert_eq!(pushed(&["10:00-12:00"], "12:00:00"), at("12:00:00"));
    assert_eq!(pushed(&["02:00-03:00", "22:00 - 02:00"], "23:00:00"), at("2026-03-11T03:00:00Z"));
    assert_eq!(pushed(&["18:00-24:00"], "23:00:00"), at("2026-03-11T00:00:00Z"));
    // 02:30 does not exist on this night: the clocks go from 02:00 to 03:00.
    assert_eq!(pushed(&["America/Chicago 23:00-02:30"], "2026-03-08T06:00:00Z"), at("2026-03-08T08:00:00Z"));
}

#[test]
fn a_setting_that_makes_no_sense_is_refused_at_start_by_name() {
    for (settings, names) in [
        (json!({"reset_timezone": "Mars/Olympus"}), ["reset_timezone", "unknown zone"]),
        (json!({"profile": "gml"}), ["profile", "`glm`"]),
        (json!({"quiet_windows": ["25:00-26:00"]}), ["quiet_windows", "window 1: write it as"]),
        (json!({"quiet_windows": ["UTC+99 01:00-02:00"]}), ["quiet_windows", "window 1: unknown zone"]),
        (json!({"quiet_windows": ["00:00-24:00"]}), ["quiet_windows", "whole day"]),
        (json!({"quiet_windows": ["06:00-18:00", "18:00-06:00"]}), ["quiet_windows", "whole day"]),
        (json!({"quiet_windows": ["UTC 00:00-12:00", "Europe/London 13:00-01:00"]}), ["quiet_windows", "whole day"]),
        (json!({"reset_grace_seconds": u64::MAX}), ["reset_grace_seconds", "30 days"]),
        (json!({"retry_text": "go\n"}), ["retry_text", "one line"]),
        (json!({"enable": true}), ["unknown field", "`enable`"]),
    ] {
        let error = resolve(settings).unwrap_err();
        assert!(names.iter().all(|name| error.contains(name)), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_retry_is_at_the_first_minute_that_is_neither_early_nor_quiet(
        windows in vec((select(vec!["UTC", "America/Chicago", "Asia/Kolkata", "Europe/Lisbon"]), 0..1440i64, 1..400i64), 0..4),
        day in select(vec!["2026-03-07T12:00:00Z", "2026-03-28T12:00:00Z", "2026-10-31T12:00:00Z"]),
        minutes in 0..2000i64,
    ) {
        let clock = |minute: i64| format!("{:02}:{:02}", minute / 60 % 24, minute % 60);
        let texts: Vec<_> = windows.iter().map(|(zone, from, span)| format!("{zone} {}-{}", clock(*from), clock(from + span))).collect();
        let quiet = |time: &Timestamp| windows.iter().any(|(zone, from, span)| {
            let local = TimeZone::get(zone).unwrap().to_datetime(*time);
            (i64::from(local.hour()) * 60 + i64::from(local.minute()) - from).rem_euclid(1440) < *span
        });
        let minute = |n| at(day) + SignedDuration::from_mins(n);
        let got = retry_at(json!({"quiet_windows": texts}), RateLimit, Some(Reset::At(minute(minutes))), at(day));
        prop_assert_eq!(Some(got), (minutes + 1..).map(minute).find(|time| !quiet(time)));
    }

    #[test]
    fn any_window_is_refused_by_name_or_ends_within_a_day(
        window in "(UTC[+-]?[0-9]{0,2} |Asia/Tokyo |é | )?[0-2]?[0-9]:[0-6][0-9] ?[-–] ?[0-2]?[0-9]:[0-6]?[0-9]|[-–0-9: é]{0,14}",
    ) {
        match resolve(json!({"quiet_windows": [window]})) {
            Ok(policy) => {
                let allowed = policy.next_allowed(at("14:30:00"));
                prop_assert!((at("14:30:00")..at("2026-03-11T14:30:00Z")).contains(&allowed));
                prop_assert_eq!(policy.next_allowed(allowed), allowed);
            }
            Err(error) => prop_assert!(error.starts_with("provider_recovery.quiet_windows: ")),
        }
    }
}
