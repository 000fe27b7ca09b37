//! Finds the reset time that a text states. A time counts only beside a word that makes it one, such as "resets".

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, Time},
    tz::{Offset, TimeZone},
};
use regex::Captures;

use super::{head, pattern};
use crate::Reset;

/// No allowance takes longer to refill, so a later time is a misreading, which must not park a run for ever.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(366 * 24);
/// The longest way to write a date, a time and a zone.
const STATEMENT_BYTES: usize = 120;
/// A message states its time early; more cues than this are an echoed prompt.
const CUES_TRIED: usize = 64;

const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

pattern! { CUE = concat!(
    r"(?:reset(?:s|ting)?|try(?:ing)? again|retry|expires?|available|regain access|wait|until|refresh(?:es)?|renews?",
    r"|resumes?|come back|reached\||将[在于]|请[在于]|等待|重置|恢复)",
    r#"(?:[ \n:：=_~("'\\-]|again|about|approximately|around|after|at|on\b|in|for|by|is|until|delay|seconds"#,
    r"|time(?:stamp)?|时间|为|北京)*",
) }
pattern! {
    /// Google's structured delay, which beats the sentence beside it.
    RETRY_DELAY = r#"retrydelay[ :"'\\]+"#
}
pattern! { SECONDS_FIELD = r"(?:[_-]after|retryafter|seconds)[^a-z]*[:=]" }
pattern! {
    /// Chinese puts the cue last: "30 秒后重试".
    LATER = r"(?:\d+ ?(?:天|个?小时|分钟?|秒钟?) ?)+[之以]?后"
}
pattern! { NUMBER = r"^\d+(?:\.\d+)?" }
pattern! { AMOUNT = r"^(?:[ ,]|and )*(\d+(?:\.\d+)?|an? |one ) ?([a-z]+|天|个?小时|分钟?|毫秒|秒钟?)" }
pattern! { DAY = r"^(today|tomorrow|今天|明天|明日|(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*)[ ,.]*" }
pattern! { DATE =
    r"^(?<y1>\d{4}) ?[-/年] ?(?<m1>\d\d?) ?[-/月] ?(?<d1>\d\d?) ?日?",
    r"^(?<m2>[a-z]{3,9})\.? (?<d2>\d\d?)(?:st|nd|rd|th)?\b(?:,? (?<y2>\d{4})\b)?",
    r"^(?<d3>\d\d?)(?:st|nd|rd|th)? (?<m3>(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*)(?:,? (?<y3>\d{4})\b)?",
    r"^(?<m4>\d\d?)[/月](?<d4>\d\d?)(?:/(?<y4>\d{4})|日)?",
}
pattern! { CLOCK = concat!(
    r"^(?:[ ,t]|at )*(?:(?<word>midnight|noon)|(?<half>凌晨|上午|下午|晚上)? ?(?<hour>\d\d?)",
    r"(?:(?<mark>[:点时])(?<minute>\d\d)?分?(?::(?<second>\d\d)(?<fraction>\.\d+)?)?)? ?(?:(?<meridiem>[ap])\.?m\b\.?)?)",
) }
pattern! { ZONE =
    r"^[ (（\[]*(北京时间|(?:utc|gmt)? ?[+-]\d\d?(?::?\d\d)?|[a-z_]+(?:/[a-z0-9_+-]+)+|[a-z]+)"
}
pattern! { OFFSET = r"^(?:utc|gmt)? ?([+-])(\d\d?)(?::?([0-5]\d))?$" }

/// The first reset time in lower-case `text`.
pub(super) fn stated(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    let cues = RETRY_DELAY.find(text).into_iter().chain(CUE.find_iter(text).take(CUES_TRIED));
    let mut cued = cues.filter_map(|cue| {
        let rest = head(&text[cue.end()..], STATEMENT_BYTES);
        // A bare number needs a field name for its unit.
        if SECONDS_FIELD.is_match(cue.as_str()) { field(rest, now, zone) } else { statement(rest, now, zone) }
    });
    cued.next().or_else(|| after(duration(LATER.find(text)?.as_str())?, now))
}

/// The value of a header or a JSON field, in which a small bare number counts seconds.
pub(super) fn field(value: &str, now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    statement(value, now, zone).or_else(|| after(NUMBER.find(value)?.as_str().parse().ok()?, now))
}

pub(super) fn after(seconds: f64, now: Timestamp) -> Option<Reset> {
    let delay = SignedDuration::try_from_secs_f64(seconds).ok().filter(|d| !d.is_negative() && *d <= LONGEST_WAIT)?;
    now.checked_add(delay).ok().map(Reset::After)
}

fn statement(text: &str, now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    let text = text.replace('\n', " ");
    if let Some(seconds) = duration(&text) {
        return after(seconds, now);
    }
    let time = epoch(&text).or_else(|| calendar(&text, now, zone))?;
    (now.duration_until(time) <= LONGEST_WAIT).then_some(Reset::At(time))
}

fn duration(mut text: &str) -> Option<f64> {
    let mut total = None;
    while let Some(amount) = AMOUNT.captures(text) {
        let unit = match &amount[2] {
            "ms" | "millisecond" | "milliseconds" | "毫秒" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" | "秒" | "秒钟" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" | "分" | "分钟" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" | "小时" | "个小时" => 3_600.0,
            "d" | "day" | "days" | "天" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => break,
        };
        *total.get_or_insert(0.0) += amount[1].parse().unwrap_or(1.0) * unit;
        text = &text[amount[0].len()..];
    }
    total
}

fn epoch(text: &str) -> Option<Timestamp> {
    let number: f64 = NUMBER.find(text)?.as_str().parse().ok()?;
    let milliseconds = match number {
        1e9..1e10 => number * 1e3,
        1e12..1e13 => number,
        _ => return None,
    };
    Timestamp::from_millisecond(milliseconds.round() as i64).ok()
}

/// A day, a date and a time of day, each optional, and then a zone. What is left open means its next occurrence.
fn calendar(mut text: &str, now: Timestamp, default_zone: &TimeZone) -> Option<Timestamp> {
    let mut take = |pattern: &regex::Regex| {
        let found = pattern.captures(text)?;
        text = &text[found[0].len()..];
        Some(found)
    };
    let day = take(&DAY);
    let date = take(&DATE);
    let clock = take(&CLOCK);
    let day = day.or_else(|| DAY.captures(text.trim_start()));
    let time = match clock {
        Some(clock) => time_of_day(&clock)?,
        None if date.is_some() => Time::midnight(),
        None => return None,
    };
    let named = ZONE.captures(text).and_then(|name| stated_zone(&name[1], default_zone, now));
    let zone = named.as_ref().unwrap_or(default_zone);
    let today = zone.to_datetime(now).date();
    // Where the clocks go back, a time occurs twice; the second is never early.
    let on = |date: Date| zone.to_ambiguous_timestamp(date.to_datetime(time)).later().ok();

    if let Some(date) = date {
        let part = |names: [&str; 4]| names.iter().find_map(|name| date.name(name)).map(|part| part.as_str());
        let month = part(["m1", "m2", "m3", "m4"])?;
        let month = month.parse().ok().or_else(|| Some(MONTHS.iter().position(|m| month.starts_with(m))? as i8 + 1))?;
        let day = part(["d1", "d2", "d3", "d4"])?.parse().ok()?;
        let in_year = |year| on(Date::new(year, month, day).ok()?);
        return match part(["y1", "y2", "y3", "y4"]) {
            Some(year) => in_year(year.parse().ok()?),
            // A date that has just passed is a stale banner, not next year's.
            None => (today.year() - 1..=today.year() + 1)
                .filter_map(in_year)
                .min_by_key(|time| now.duration_until(*time).abs()),
        };
    }
    let weekday = match day.as_ref().map(|day| &day[1]) {
        Some("today" | "今天") => return on(today),
        Some("tomorrow" | "明天" | "明日") => return on(today.tomorrow().ok()?),
        name => name.and_then(|name| WEEKDAYS.iter().position(|day| name.starts_with(day))),
    };
    std::iter::successors(Some(today), |date| date.tomorrow().ok())
        .take(8)
        .filter(|date| weekday.is_none_or(|day| date.weekday().to_monday_zero_offset() as usize == day))
        .filter_map(on)
        // "3pm", read at 15:00:20, is not tomorrow's.
        .find(|time| time.duration_until(now) < SignedDuration::from_mins(1))
}

fn time_of_day(clock: &Captures) -> Option<Time> {
    let part = |name| clock.name(name).map(|part| part.as_str());
    if let Some(word) = part("word") {
        return Time::new(if word == "noon" { 12 } else { 0 }, 0, 0, 0).ok();
    }
    let number = |name| part(name).map_or(Some(0), |digits| digits.parse::<i8>().ok());
    let hour = match (part("meridiem").or(part("half")), number("hour")?) {
        (Some("p" | "下午" | "晚上"), hour @ ..12) => hour + 12,
        (Some("a" | "凌晨"), 12) => 0,
        (Some(_), hour) => hour,
        (None, hour) => part("mark").map(|_| hour)?,
    };
    let nanoseconds = part("fraction").and_then(|digits| digits.parse::<f64>().ok()).unwrap_or(0.0) * 1e9;
    Time::new(hour, number("minute")?, number("second")?, nanoseconds.round() as i32).ok()
}

fn stated_zone(name: &str, default: &TimeZone, now: Timestamp) -> Option<TimeZone> {
    parse_zone(match name {
        "z" => "utc",
        "北京时间" | "sgt" | "hkt" => "+8",
        // China Standard Time for those who are on it, else Central.
        "cst" if default.to_offset(now).seconds() == 8 * 3600 => "+8",
        "pt" | "pacific" => "America/Los_Angeles",
        "mt" | "mountain" => "America/Denver",
        "ct" | "central" => "America/Chicago",
        "et" | "eastern" => "America/New_York",
        "pst" => "-8",
        "pdt" | "mst" => "-7",
        "mdt" | "cst" => "-6",
        "cdt" | "est" => "-5",
        "edt" => "-4",
        "bst" | "cet" => "+1",
        "cest" | "eet" => "+2",
        "eest" | "msk" => "+3",
        "ist" => "+5:30",
        "jst" | "kst" => "+9",
        "aest" => "+10",
        "aedt" => "+11",
        name => name,
    })
}

/// An IANA name, or an offset such as `UTC+8` or `-03:30`. East is positive, unlike in POSIX.
pub(crate) fn parse_zone(name: &str) -> Option<TimeZone> {
    let name = name.trim().to_ascii_lowercase();
    // The default is settled without a pattern or the zone database, which keeps the server's start quick.
    if name == "utc" || name == "gmt" {
        return Some(TimeZone::UTC);
    }
    let Some(offset) = OFFSET.captures(&name) else {
        return TimeZone::get(&name).ok().filter(|zone| !zone.is_unknown());
    };
    let hours = offset[2].parse::<i32>().ok().filter(|hours| *hours <= 14)?;
    let minutes = offset.get(3).map_or(Some(0), |minutes| minutes.as_str().parse().ok())?;
    let sign = if &offset[1] == "-" { -1 } else { 1 };
    Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok().map(TimeZone::fixed)
}
