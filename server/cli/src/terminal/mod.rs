//! The operator's terminal. Whatever a sandbox, a label or a model says goes through here, and so stays text.

mod keyboard;
mod progress;
mod raw;
mod signals;

use std::io::{ErrorKind, IsTerminal, Write};

pub use self::{
    keyboard::{Keyboard, read_stdin, read_text},
    progress::{bytes_bar, counted, show_steps, spinner},
    raw::{RawMode, size},
    signals::{Signalled, Signals},
};

/// Nobody reads stdout any more.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
pub struct ClosedPipe;

/// A terminal acts on these, or lets them reorder the text around them.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn spelled_out(text: &str, keep: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if !is_active(character) || keep.contains(&character) => shown.push(character),
            '\n' => shown += "\\n",
            ..='\u{ff}' => shown += &format!("\\x{:02x}", u32::from(character)),
            _ => shown.extend(character.escape_unicode()),
        }
    }
    shown
}

/// With control characters spelled out. A carriage return, which could hide what came before it, ends the line.
pub fn escaped(text: &str) -> String {
    spelled_out(&text.replace("\r\n", "\n").replace('\r', "\n"), &['\n', '\t'])
}

/// The same for a name, which must not pass for several lines either.
pub fn one_line(text: &str) -> String {
    spelled_out(text, &[])
}

pub fn dollars(amount: f64) -> String {
    if amount < 0.1 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

pub fn stdout_is_terminal() -> bool {
    std::io::stdout().is_terminal()
}

/// To stdout, as it is.
pub fn write_raw(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match progress::suspended(|| stdout.write_all(bytes).and_then(|()| stdout.flush())) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => anyhow::Context::context(written, "cannot write to stdout"),
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    write_raw(escaped(text).as_bytes())
}

pub fn print_line(text: &str) -> anyhow::Result<()> {
    print(&format!("{text}\n"))
}

/// One line, which means the same to a parser.
pub fn print_json(value: &serde_json::Value) -> anyhow::Result<()> {
    let mut line = String::new();
    for character in value.to_string().chars() {
        match is_active(character) {
            true => line += &format!("\\u{:04x}", u32::from(character)),
            false => line.push(character),
        }
    }
    write_raw((line + "\n").as_bytes())
}

/// To stderr, whose reader may have left.
pub fn print_to_stderr(text: &str) {
    let _ = progress::suspended(|| std::io::stderr().write_all(escaped(text).as_bytes()));
}

/// Lifeboat's own words, on stderr.
pub fn tell(news: &str) {
    let line = format!("lifeboat: {}", one_line(news));
    match raw::is_on() {
        true => raw::show_on_top(&line),
        false => print_to_stderr(&(line + "\n")),
    }
}

pub fn print_table(rows: &[Vec<String>]) -> anyhow::Result<()> {
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.iter().map(|cell| one_line(cell)).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
        print_line(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}
