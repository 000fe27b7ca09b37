//! Quiet windows: hours of the day, by some zone's wall clock, in which no retry is made.

use jiff::{SignedDuration, Timestamp, civil::Time, tz::TimeZone};

use crate::classify::parse_zone;

const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Clone)]
pub(super) struct Window {
    zone: TimeZone,
    start: Time,
    /// Excluded. Before `start` where the window crosses midnight.
    end: Time,
}

impl Window {
    /// Reads `[zone] HH:MM-HH:MM`.
    pub(super) fn parse(text: &str, default_zone: &TimeZone) -> Result<Self, String> {
        const SHAPE: &str = "write it as `[zone] HH:MM-HH:MM`, such as `UTC+8 12:00-18:00`";
        let (rest, end) = text.rsplit_once(['-', '–']).ok_or(SHAPE)?;
        let (zone, start) = rest.trim().rsplit_once(char::is_whitespace).unwrap_or(("", rest));
        let (start, end) = clock(start).zip(clock(end)).ok_or(SHAPE)?;
        if start == end {
            return Err("it ends when it starts, so it is empty or covers the whole day".into());
        }
        let zone = if zone.is_empty() { default_zone.clone() } else { known_zone(zone)? };
        Ok(Self { zone, start, end })
    }

    /// If `time` is inside: the window's end, or a change of the clocks if that comes first.
    fn next_chance(&self, time: Timestamp) -> Option<Timestamp> {
        let clock = self.zone.to_datetime(time).time();
        let left = match (self.start <= clock, clock < self.end, self.end < self.start) {
            (true, true, _) | (false, true, true) => clock.duration_until(self.end),
            (true, false, true) => clock.duration_until(self.end) + DAY,
            _ => return None,
        };
        let end = time.checked_add(left).ok()?;
        Some(self.zone.following(time).next().map_or(end, |change| change.timestamp().min(end)))
    }
}

/// Every instant from `time` at which a window ends and the next must be consulted. The last is outside them all.
pub(super) fn window_ends(windows: &[Window], time: Timestamp) -> impl Iterator<Item = Timestamp> {
    std::iter::successors(Some(time), |time| windows.iter().find_map(|window| window.next_chance(*time)))
}

/// Windows in different zones slide over one another with the seasons, so each week of a year is tried.
pub(super) fn cover_a_whole_day(windows: &[Window]) -> bool {
    const YEAR_2026: Timestamp = Timestamp::constant(1_767_225_600, 0);
    (0..53)
        .map(|week| YEAR_2026 + DAY * (7 * week))
        .any(|start| window_ends(windows, start).any(|end| end >= start + DAY))
}

pub(super) fn known_zone(name: &str) -> Result<TimeZone, String> {
    parse_zone(name).ok_or_else(|| "unknown zone; use an IANA name such as `Asia/Shanghai`, or `UTC+8`".into())
}

fn clock(text: &str) -> Option<Time> {
    match text.trim() {
        "24:00" => Some(Time::midnight()),
        text => Time::strptime("%H:%M", text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_quiet_windows() {
        lifeboat_fuzz::text(&["UTC+8:30 22:00-06:00", "Europe/Paris 02:00-03:00"], |text| {
            if let Ok(window) = Window::parse(text, &TimeZone::UTC) {
                assert!(window_ends(&[window], Timestamp::UNIX_EPOCH).take(2).is_sorted());
            }
        });
    }
}
