//! The small notations inside Compose's values: commands, sizes and durations.

use std::sync::LazyLock;

use lifeboat_protocol::Result;
use regex::Regex;

use crate::invalid;

/// Splits a command as Compose does, which is not as a shell does: `#` is a letter, and an operator ends the command.
pub fn split(command: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut letters = command.chars();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None | Some('"'), '\\') => word.get_or_insert_default().extend(letters.next()),
            (Some(open), _) if letter == open => quote = None,
            (None, '\'' | '"') => {
                quote = Some(letter);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, ';' | '&' | '|' | '<' | '>') => {
                // As in `2>&1`.
                word.take_if(|word| letter == '>' && word.starts_with(|first: char| first.is_ascii_digit()));
                break;
            }
            _ => word.get_or_insert_default().push(letter),
        }
    }
    if quote.is_some() {
        return Err(invalid("its quote is never closed"));
    }
    words.extend(word);
    Ok(words)
}

/// In bytes. Every unit is a power of 1,024.
pub fn size(text: &str) -> Result<u64> {
    static SIZE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^([0-9.]+) ?(?:([kmgtp])i?)?b?$").expect("it is a valid pattern"));
    let lower = text.to_ascii_lowercase();
    let bytes = SIZE.captures(&lower).and_then(|found| {
        let power = found.get(2).and_then(|unit| "kmgtp".find(unit.as_str())).map_or(0, |index| index + 1);
        Some(found[1].parse::<f64>().ok()? * (1u64 << (10 * power)) as f64)
    });
    bytes.map(|bytes| bytes as u64).ok_or_else(|| invalid(format!("`{text}` is not a size such as 512m")))
}

/// In seconds.
pub fn duration(text: &str) -> Result<f64> {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([0-9.]+)(ns|us|µs|ms|s|m|h|d)").expect("it is a valid pattern"));
    let parts = PART.captures_iter(text).map(|part| {
        let unit = match &part[2] {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => 86_400.0,
        };
        Some(part[1].parse::<f64>().ok()? * unit)
    });
    let is_whole = text == "0" || (!text.is_empty() && PART.replace_all(text, "").is_empty());
    parts
        .sum::<Option<f64>>()
        .filter(|_| is_whole)
        .ok_or_else(|| invalid(format!("`{text}` is not a duration such as 1m30s")))
}
