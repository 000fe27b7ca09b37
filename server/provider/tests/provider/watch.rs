use jiff::SignedDuration;
use lifeboat_provider::{Step, Watch};
use serde_json::{Value, json};

use crate::{at, resolve};

const LIMIT: &str = "Rate limit reached. Try again in 30 seconds.\n> ";

/// Shows each screen for so many seconds from 14:30, restarting the server at every tick, and lists the steps.
fn steps(settings: Value, screens: &[(&str, u32)]) -> Vec<String> {
    let policy = resolve(settings).unwrap();
    let mut watch = Watch::default();
    let mut now = at("14:30:00");
    let mut log = Vec::new();
    for screen in screens.iter().flat_map(|(screen, seconds)| (0..*seconds).map(move |_| screen)) {
        log.extend(watch.observe(screen, now, &policy).map(|step| match step {
            Step::Schedule(wait) => format!("schedule {} for {}", wait.attempt, wait.retry_at.strftime("%T")),
            Step::Inject(wait) => format!("inject {} at {}", wait.attempt, now.strftime("%T")),
            Step::CloseMenu => "close the menu".into(),
            Step::Cancel => "cancel".into(),
            Step::Exhausted(_) => "exhausted".into(),
        }));
        // A retry that is due stays so while a menu is in its way.
        assert!(watch.wake_at().is_none_or(|time| time >= now) || screen.contains("Esc to cancel"));
        watch = serde_json::from_value(json!(watch)).unwrap();
        now += SignedDuration::from_secs(1);
    }
    log
}

#[test]
fn an_error_that_stays_on_screen_keeps_its_deadline() {
    assert_eq!(steps(json!({}), &[(LIMIT, 35)]), ["schedule 1 for 14:30:30", "inject 1 at 14:30:30"]);
}

#[test]
fn a_countdown_or_a_redraw_does_not_move_the_deadline() {
    let later = LIMIT.replace("30", "20");
    assert_eq!(
        steps(json!({}), &[(LIMIT, 12), (&later, 5), ("", 1), (&later, 15)]),
        ["schedule 1 for 14:30:30", "cancel", "schedule 1 for 14:30:30", "inject 1 at 14:30:30"]
    );
}

#[test]
fn exhaustion_is_reported_once() {
    assert_eq!(
        steps(json!({"max_attempts_per_run": 1}), &[(LIMIT, 100), ("", 1), (LIMIT, 5)]),
        ["schedule 1 for 14:30:30", "inject 1 at 14:30:30", "exhausted"]
    );
}

#[test]
fn nothing_is_typed_into_a_program_that_recovered_by_itself() {
    let recovered = format!("{LIMIT}\nEditing main.rs\n> ");
    assert_eq!(steps(json!({}), &[(LIMIT, 10), (&recovered, 60)]), ["schedule 1 for 14:30:30", "cancel"]);
}

#[test]
fn a_429_in_test_output_or_code_starts_nothing() {
    let screens = [("test_429 ... ok\n429 passed\n> ", 2), ("if status == 429: raise RateLimitError()\n> ", 2)];
    assert_eq!(steps(json!({}), &screens), [""; 0]);
}

#[test]
fn a_clock_time_that_is_repeated_after_the_retry_is_not_tomorrows() {
    let first = "Session limit hit · resets 2:31pm\n> ";
    let second = format!("{first}retry\n{first}");
    assert_eq!(
        steps(json!({}), &[(first, 121), (&second, 1)]),
        ["schedule 1 for 14:32:00", "inject 1 at 14:32:00", "schedule 2 for 14:37:01"]
    );
}

#[test]
fn a_newer_time_replaces_the_wait_without_using_an_attempt() {
    let screens = [(LIMIT, 5), ("Weekly limit hit · resets 8pm\n> ", 60)];
    assert_eq!(steps(json!({}), &screens), ["schedule 1 for 14:30:30", "schedule 1 for 20:01:00"]);
}

#[test]
fn a_watch_that_wakes_late_does_not_type_inside_a_quiet_window() {
    let policy = resolve(json!({"quiet_windows": ["15:00-16:00"]})).unwrap();
    let mut watch = Watch::default();
    watch.observe(LIMIT, at("14:30:00"), &policy);
    assert!(matches!(watch.observe(LIMIT, at("15:10:00"), &policy), Some(Step::Schedule(_))));
    assert_eq!(watch.wake_at(), Some(at("16:00:00")));
}

#[test]
fn a_menu_is_closed_once_and_nothing_is_typed_into_it() {
    let limit = "Session limit hit · resets 2:31pm\n";
    let menu = format!(
        "{limit} What do you want to do?\n ❯ 1. Stop and wait for limit to reset\n   2. Upgrade your plan\n Enter to confirm · Esc to cancel\n"
    );
    assert_eq!(
        steps(json!({}), &[(&menu, 125), (&format!("{limit}> "), 1)]),
        ["schedule 1 for 14:32:00", "close the menu", "inject 1 at 14:32:05"]
    );
}
