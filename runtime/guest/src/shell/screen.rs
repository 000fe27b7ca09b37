//! What a person would see of a watched command, and typing into it.
//!
//! The screen shows only what the program that now has the terminal has drawn: it is wiped when another takes over.
//! So nothing is typed into one program because of another's message.

use std::{
    io,
    num::NonZeroU16,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use lifeboat_protocol::message::{self, Typing};
use rustix::{
    process::{Pid, test_kill_process},
    termios::{self, LocalModes, OptionalActions, OutputModes, Winsize},
};

use super::session::{Terminal, WINDOW};

/// A CLI takes a line break that comes with the text for part of a paste, and does not submit it.
const ENTER_AFTER: Duration = Duration::from_millis(200);
/// Looks, after any output, that search /proc for the terminal's reader. A still screen then costs nothing.
const SEARCHES: u8 = 3;
/// Columns or rows. The most bounds the screen's memory.
const CELLS: (u16, u16) = (4, 1000);

pub struct Screen {
    master: OwnedFd,
    parser: vt100::Parser<Answers>,
    /// Counts the programs that have had the terminal.
    program: u64,
    group: Option<Pid>,
    /// Tells apart the programs of one script, which share a group.
    reader: Option<Pid>,
    searches_left: u8,
    pub enter_at: Option<Instant>,
}

/// To the questions that full-screen programs ask of a terminal, and wait for.
#[derive(Default)]
struct Answers(String);

impl vt100::Callbacks for Answers {
    fn unhandled_csi(
        &mut self,
        screen: &mut vt100::Screen,
        mark: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        c: char,
    ) {
        let (row, column) = screen.cursor_position();
        match (mark, params, c) {
            (None, [[6]], 'n') => self.0 += &format!("\x1b[{};{}R", row + 1, column + 1),
            (None, [] | [[0]], 'c') => self.0 += "\x1b[?1;2c",
            _ => {}
        }
    }
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count.clamp(CELLS.0, CELLS.1)).unwrap_or(NonZeroU16::MIN)
}

fn blank(window: Winsize) -> vt100::Parser<Answers> {
    vt100::Parser::new_with_callbacks(cells(window.ws_row), cells(window.ws_col), 0, Answers::default())
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = termios::tcsetwinsize(&self.master, WINDOW);
    }
}

impl Screen {
    /// Until it is reset, the terminal then echoes and ends its lines as an ordinary one, which drawing relies on.
    pub fn attach(terminal: &Terminal) -> io::Result<Self> {
        let master = terminal.master.try_clone()?;
        let mut modes = termios::tcgetattr(&master)?;
        modes.local_modes |= LocalModes::ECHO;
        modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        termios::tcsetattr(&master, OptionalActions::Now, &modes)?;
        let parser = blank(WINDOW);
        Ok(Self { master, parser, program: 0, group: None, reader: None, searches_left: 0, enter_at: None })
    }

    pub fn draw(&mut self, bytes: &[u8]) {
        self.follow_handover();
        self.parser.process(bytes);
        self.searches_left = SEARCHES;
        let answers = std::mem::take(&mut self.parser.callbacks_mut().0);
        self.press(&answers);
    }

    pub fn look(&mut self, typing: Option<&Typing>, find_reader: impl FnOnce() -> Option<Pid>) -> message::Screen {
        self.follow_handover();
        if let Some(left) = self.searches_left.checked_sub(1) {
            self.searches_left = left;
            self.reader = find_reader().or(self.reader);
        }
        if let Some(typing) = typing.filter(|typing| typing.program == self.program) {
            self.press(&typing.text);
            self.enter_at = Some(Instant::now() + ENTER_AFTER);
        }
        message::Screen { program: self.program, text: self.parser.screen().contents() }
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        let columns = cells(columns);
        let rows = cells(rows);
        if self.parser.screen().size() != (rows, columns) {
            self.parser.screen_mut().set_size(rows, columns);
            _ = termios::tcsetwinsize(&self.master, Winsize { ws_row: rows.get(), ws_col: columns.get(), ..WINDOW });
        }
    }

    /// What makes a terminal show the same.
    pub fn picture(&self) -> Vec<u8> {
        self.parser.screen().state_formatted().into_bytes()
    }

    /// Call it at `enter_at`.
    pub fn press_enter(&mut self) {
        self.follow_handover();
        if self.enter_at.take().is_some() {
            self.press("\r");
        }
    }

    fn follow_handover(&mut self) {
        let group = termios::tcgetpgrp(&self.master).ok();
        if group != self.group || self.reader.is_some_and(|reader| test_kill_process(reader).is_err()) {
            let window = termios::tcgetwinsize(&self.master).unwrap_or(WINDOW);
            self.parser = blank(window);
            self.program += 1;
            self.group = group;
            self.reader = None;
            self.enter_at = None;
        }
    }

    /// A program that has left a terminal's whole buffer unread misses these keys.
    fn press(&self, keys: &str) {
        if !keys.is_empty() {
            _ = rustix::io::write(&self.master, keys.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const DRAWING: &str =
        "\x1b\\[\\??((0|1|2|6|49|50|199|200|1049|65535);?){0,2}[@-Xa-u]|\x1b[78DEMc]|[a船\u{301}\r\n\t\x08]{1,4}";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// A panic here would end the guest, and every process with it.
        #[test]
        fn whatever_is_drawn_fits_the_screen(codes in vec(DRAWING, 0..40)) {
            let mut parser = blank(WINDOW);
            parser.process(codes.concat().as_bytes());
            prop_assert!(parser.screen().contents().lines().count() <= WINDOW.ws_row.into());
        }
    }
}
