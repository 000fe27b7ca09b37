//! When to try a provider again. A retry is never before the stated reset, and never inside a quiet window.
//!
//! Settings are checked once, in [`Settings::resolve`], so that deciding cannot fail.

mod window;

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};
use window::Window;

use crate::{Failure, FailureClass, Reset};

/// Thirty days, the longest billing period. A larger number is a mistake of unit.
const MAX_SECONDS: u64 = 30 * 86_400;
/// Two an hour.
const MAX_WINDOWS: usize = 48;
/// A terminal in line mode drops what goes beyond 4,095 bytes.
const MAX_RETRY_TEXT_BYTES: usize = 1024;
/// A year of windows back to back. Only a future change of a zone's rules could make them so.
const MAX_WINDOW_ENDS: usize = 366 * MAX_WINDOWS;

/// The `[provider_recovery]` table. A key that is unset takes the profile's value, or else the default.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// `true` unless set.
    pub enabled: Option<bool>,
    /// `glm` changes four defaults: the zone to `Asia/Shanghai`, the two delays to 300 and 18000, and the windows to
    /// `["UTC+8 12:00-18:00"]`.
    pub profile: Option<String>,
    /// An IANA name, or `UTC±H[:MM]` with east positive; `UTC` unless set.
    pub reset_timezone: Option<String>,
    /// Added to a stated time; 60 unless set. Whole seconds, at most 30 days, as are the delays.
    pub reset_grace_seconds: Option<u64>,
    /// For a passing failure; 60 unless set.
    pub transient_delay_seconds: Option<u64>,
    /// For a limit with no stated time; 300 unless set.
    pub rate_limit_fallback_delay_seconds: Option<u64>,
    /// When not to retry: at most 48, each `[zone] HH:MM-HH:MM`.
    pub quiet_windows: Option<Vec<String>>,
    /// Waits in a row; 3 unless set.
    pub max_attempts_per_run: Option<u32>,
    /// What the terminal watch types: one line of at most 1,024 bytes; `retry` unless set.
    pub retry_text: Option<String>,
}

struct Profile {
    zone: &'static str,
    transient_seconds: u64,
    fallback_seconds: u64,
    windows: &'static [&'static str],
}

const DEFAULT: Profile = Profile { zone: "UTC", transient_seconds: 60, fallback_seconds: 300, windows: &[] };
const GLM: Profile = Profile {
    zone: "Asia/Shanghai",
    transient_seconds: 300,
    fallback_seconds: 18_000,
    windows: &["UTC+8 12:00-18:00"],
};

impl Settings {
    /// The policy, or a sentence that names the key at fault.
    pub fn resolve(&self) -> Result<Policy, String> {
        let fault = |key: &str, why: String| format!("provider_recovery.{key}: {why}");
        let profile = match self.profile.as_deref().map(str::trim) {
            None | Some("") => DEFAULT,
            Some(name) if name.eq_ignore_ascii_case("glm") => GLM,
            Some(_) => return Err(fault("profile", "unknown profile; the only one is `glm`".into())),
        };
        let zone = window::known_zone(self.reset_timezone.as_deref().unwrap_or(profile.zone))
            .map_err(|why| fault("reset_timezone", why))?;
        let seconds = |key, value: Option<u64>, default| match value.unwrap_or(default) {
            seconds @ ..=MAX_SECONDS => Ok(SignedDuration::from_secs(seconds as i64)),
            _ => Err(fault(key, format!("is more than {MAX_SECONDS} (30 days)"))),
        };
        let windows: Vec<&str> = match &self.quiet_windows {
            Some(windows) => windows.iter().map(String::as_str).collect(),
            None => profile.windows.to_vec(),
        };
        let retry_text = self.retry_text.as_deref().unwrap_or("retry");
        if retry_text.len() > MAX_RETRY_TEXT_BYTES || retry_text.contains(char::is_control) {
            let why = format!("must be one line of at most {MAX_RETRY_TEXT_BYTES} bytes, without control characters");
            return Err(fault("retry_text", why));
        }
        Ok(Policy {
            enabled: self.enabled.unwrap_or(true),
            grace: seconds("reset_grace_seconds", self.reset_grace_seconds, 60)?,
            transient_delay: seconds(
                "transient_delay_seconds",
                self.transient_delay_seconds,
                profile.transient_seconds,
            )?,
            fallback_delay: seconds(
                "rate_limit_fallback_delay_seconds",
                self.rate_limit_fallback_delay_seconds,
                profile.fallback_seconds,
            )?,
            windows: quiet_windows(&windows, &zone).map_err(|why| fault("quiet_windows", why))?,
            max_attempts: self.max_attempts_per_run.unwrap_or(3),
            retry_text: retry_text.to_owned(),
            zone,
        })
    }
}

fn quiet_windows(texts: &[&str], zone: &TimeZone) -> Result<Vec<Window>, String> {
    if texts.len() > MAX_WINDOWS {
        return Err(format!("there are {}, and the limit is {MAX_WINDOWS}", texts.len()));
    }
    let parse =
        |(number, text): (u32, &&str)| Window::parse(text, zone).map_err(|why| format!("window {number}: {why}"));
    let windows = (1..).zip(texts).map(parse).collect::<Result<Vec<_>, _>>()?;
    if window::cover_a_whole_day(&windows) {
        return Err("they cover the whole day, so no retry could be made".into());
    }
    Ok(windows)
}

#[derive(Debug, Clone)]
pub struct Policy {
    enabled: bool,
    zone: TimeZone,
    grace: SignedDuration,
    transient_delay: SignedDuration,
    fallback_delay: SignedDuration,
    windows: Vec<Window>,
    max_attempts: u32,
    retry_text: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Wait(Wait),
    /// The failure would pass, but this run's attempts are spent.
    Exhausted,
    /// Waiting cannot help, or it is switched off.
    Stop,
}

/// A planned retry, with what the log says of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub class: FailureClass,
    pub reason: String,
    pub retry_at: Timestamp,
    /// From 1.
    pub attempt: u32,
    pub max_attempts: u32,
}

impl Policy {
    /// What to do about `failure`, after `attempts` waits in a row.
    pub fn decide(&self, failure: &Failure, attempts: u32, now: Timestamp) -> Decision {
        if !self.enabled || !failure.class.passes() {
            return Decision::Stop;
        }
        if attempts >= self.max_attempts {
            return Decision::Exhausted;
        }
        let plus = |time: Timestamp, delay| time.checked_add(delay).unwrap_or(Timestamp::MAX);
        let earliest = match failure.reset {
            Some(Reset::After(time)) => time,
            // A time that has passed is tried once. Repeating it would spend the whole budget in a moment.
            Some(Reset::At(time)) if attempts == 0 || plus(time, self.grace) > now => plus(time, self.grace),
            _ if failure.class == FailureClass::Transient => plus(now, self.transient_delay),
            _ => plus(now, self.fallback_delay),
        };
        Decision::Wait(Wait {
            class: failure.class,
            reason: failure.reason.clone(),
            retry_at: self.next_allowed(earliest.max(now)),
            attempt: attempts + 1,
            max_attempts: self.max_attempts,
        })
    }

    /// The first instant from `time` that is outside every quiet window. A wait that ends late should ask again.
    pub fn next_allowed(&self, time: Timestamp) -> Timestamp {
        window::window_ends(&self.windows, time).take(MAX_WINDOW_ENDS).last().unwrap_or(time)
    }

    /// The zone of a reset time that is stated without one.
    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// What the terminal watch types, before Enter.
    pub fn retry_text(&self) -> &str {
        &self.retry_text
    }
}
