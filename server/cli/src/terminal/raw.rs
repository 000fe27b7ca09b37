//! Handing the terminal to a program in a sandbox, and taking it back.

use std::{
    io::{IsTerminal, Write, stderr, stdin, stdout},
    sync::atomic::{AtomicBool, Ordering},
};

use rustix::termios::{self, OptionalActions, Termios};

/// Undoes what a program that was cut off leaves on: colours, a hidden cursor, mouse reports, bracketed paste and the
/// other screen.
const SANE: &str = "\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?1047l";

static ON: AtomicBool = AtomicBool::new(false);

/// Until it is dropped every key, Ctrl-C too, is read as it is typed.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let usual = termios::tcgetattr(stdin()).ok()?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).ok()?;
        ON.store(true, Ordering::Relaxed);
        Some(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if stdout().is_terminal() {
            let _ = super::write_raw(SANE.as_bytes());
        }
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
        ON.store(false, Ordering::Relaxed);
    }
}

pub fn is_on() -> bool {
    ON.load(Ordering::Relaxed) && stderr().is_terminal()
}

/// Over the first row, so that the program's cursor stays where the program believes it is.
pub fn show_on_top(line: &str) {
    let line: String = line.chars().take(size().0.into()).collect();
    let _ = write!(stderr(), "\x1b7\x1b[H\x1b[0;7m{line}\x1b[0m\x1b[K\x1b8");
}

/// Columns and rows.
pub fn size() -> (u16, u16) {
    let window = termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stdin())).ok();
    window.map(|window| (window.ws_col, window.ws_row)).filter(|&(cols, rows)| cols > 0 && rows > 0).unwrap_or((80, 24))
}
