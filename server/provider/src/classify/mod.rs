//! Reads a provider's failure: its class, its reason, and the reset time that it states.
//!
//! Pure, and linear in the input: no pattern backtracks, and each is applied to a bounded part of it.
//! `zone` is for times that are stated without one.

mod reply;
pub(crate) mod screen;
mod time;
mod wording;

use lifeboat_protocol::text::head;
use regex::Regex;
pub(crate) use reply::error_in;
pub use reply::http;
pub use screen::terminal;
pub(crate) use time::parse_zone;

/// Declares a pattern for lower-case text, which matches any of its alternatives and is compiled at first use.
macro_rules! pattern {
    ($(#[$doc:meta])* $name:ident = $($alternative:expr),+ $(,)?) => {
        $(#[$doc])*
        static $name: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| $crate::classify::compile(&[$($alternative),+]));
    };
}
use pattern;

/// Digits and word boundaries are ASCII's: a number may follow a Chinese character with no space between.
fn compile(alternatives: &[&str]) -> Regex {
    let source = alternatives.join("|").replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]");
    Regex::new(&source).expect("patterns are constants, and the tests compile each")
}
