//! One line of the table: two figures, and whether they meet a target.

use std::{fmt, time::Duration};

pub const HEADER: &str = "| Benchmark | Target | Lifeboat | Beside | Ratio | Verdict |\n|---|---|---|---|---|---|";

#[derive(Debug, Clone, Copy)]
pub struct Figure {
    pub value: f64,
    pub unit: &'static str,
}

impl Figure {
    pub fn megabytes(value: f64) -> Self {
        Self { value, unit: "MB" }
    }
}

impl From<Duration> for Figure {
    fn from(time: Duration) -> Self {
        Self { value: time.as_secs_f64() * 1000.0, unit: "ms" }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let decimals = [100.0, 10.0].iter().filter(|&&bound| self.value < bound).count();
        write!(out, "{:.decimals$} {}", self.value, self.unit)
    }
}

/// Lower figures are better.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    TimesFaster(f64),
    /// At most this many times the other figure.
    Within(f64),
    /// In the figure's own unit.
    Under(f64),
    /// A floor, or a figure that only informs.
    None,
}

#[derive(Debug)]
pub struct Row {
    pub name: String,
    pub target: Target,
    pub ours: Figure,
    pub beside: Option<(&'static str, Figure)>,
    /// It is among the ten that the manual shows first.
    pub is_headline: bool,
}

impl Row {
    pub fn new(name: impl Into<String>, target: Target, ours: impl Into<Figure>) -> Self {
        Self { name: name.into(), target, ours: ours.into(), beside: None, is_headline: false }
    }

    pub fn headline(self) -> Self {
        Self { is_headline: true, ..self }
    }

    pub fn beside(self, other: &'static str, figure: impl Into<Figure>) -> Self {
        Self { beside: Some((other, figure.into())), ..self }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, target, ours, beside, .. } = self;
        // With nothing beside it, a relative target is missed.
        let ratio = beside.map_or(f64::NAN, |(_, other)| ours.value / other.value);
        let (wanted, met) = match *target {
            Target::TimesFaster(times) => (format!("{times}× faster"), 1.0 / ratio >= times),
            Target::Within(times) => (format!("at most {times}×"), ratio <= times),
            Target::Under(limit) => (format!("under {limit} {}", ours.unit), ours.value < limit),
            Target::None => (String::new(), false),
        };
        let (beside, ratio) = match (beside, target) {
            (None, _) => Default::default(),
            (Some((other, figure)), Target::TimesFaster(_)) => {
                (format!("{figure}, {other}"), format!("{:.1}× faster", 1.0 / ratio))
            }
            (Some((other, figure)), _) => (format!("{figure}, {other}"), format!("{ratio:.2}×")),
        };
        let verdict = match target {
            Target::None => "",
            _ if met => "met",
            _ => "**missed**",
        };
        write!(out, "| {name} | {wanted} | {ours} | {beside} | {ratio} | {verdict} |")
    }
}
