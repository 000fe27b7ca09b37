//! A terminal of one line: enough to drop escape codes and collapse progress bars, and no more.
//!
//! Only the current line can change. Text is never wrapped, and tabs stay tabs.

use vte::{Params, Parser, Perform};

/// A longer line is no progress bar. It is passed on as it comes, so an endless one takes no memory.
const LINE_BYTES: usize = 4096;
/// An escape code that is longer, or meets a line end, is given up: a stray one must not swallow the output.
const ESCAPE_BYTES: usize = 4096;

const BELL: u8 = 0x07;
const BACKSPACE: u8 = 0x08;
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;
const ESCAPE: u8 = 0x1b;

#[derive(Default)]
pub struct Terminal {
    line: Line,
    /// Made at the first escape code, which most commands never print.
    parser: Option<Box<Parser>>,
    /// The length so far of the escape code being read.
    escape_bytes: Option<usize>,
}

impl Terminal {
    /// Appends to `settled` the text that can no longer change.
    pub fn feed(&mut self, mut text: &str, settled: &mut String) {
        while !text.is_empty() {
            if self.escape_bytes.is_some() {
                text = self.read_escape(text, settled);
                continue;
            }
            let is_control = |byte| matches!(byte, b'\r' | BELL | BACKSPACE | SHIFT_OUT | SHIFT_IN | ESCAPE);
            let (plain, rest) = text.split_at(text.bytes().position(is_control).unwrap_or(text.len()));
            // The commonest case by far: a whole line, and the terminal's CRLF.
            if self.line.is_fresh() && rest.starts_with("\r\n") {
                settled.push_str(plain);
                settled.push('\n');
                text = &rest[2..];
                continue;
            }
            self.line.write(plain, settled);
            match rest.as_bytes().first() {
                None => return,
                Some(&ESCAPE) => {
                    self.escape_bytes = Some(0);
                    text = rest;
                    continue;
                }
                Some(b'\r') => self.line.returned = true,
                Some(&BACKSPACE) if !self.line.returned => _ = self.line.text.pop(),
                Some(_) => {}
            }
            text = &rest[1..];
        }
    }

    /// The unfinished line, less what was settled of it.
    pub fn line(&self) -> &str {
        &self.line.text
    }

    /// Passes the unfinished line on as it stands. Should it be redrawn, the new text gets a line of its own.
    pub fn settle(&mut self, settled: &mut String) {
        self.line.settle(settled);
    }

    /// Returns the text after the escape code.
    fn read_escape<'a>(&mut self, text: &'a str, settled: &mut String) -> &'a str {
        let mut length = self.escape_bytes.take().unwrap_or_default();
        let parser = self.parser.get_or_insert_default();
        let mut code = EscapeCode { line: &mut self.line, settled, ended: false };
        for (at, character) in text.char_indices() {
            if character == '\n' || length > ESCAPE_BYTES {
                self.parser = None;
                return &text[at..];
            }
            let end = at + character.len_utf8();
            length += end - at;
            parser.advance(&mut code, &text.as_bytes()[at..end]);
            // An ESC that ends one code also starts the next.
            if std::mem::take(&mut code.ended) && character != char::from(ESCAPE) {
                return &text[end..];
            }
        }
        self.escape_bytes = Some(length);
        ""
    }
}

#[derive(Default)]
struct Line {
    text: String,
    /// The cursor went back to the start, so the next text replaces the line.
    returned: bool,
    /// The line's start was passed on, and cannot be taken back.
    settled: bool,
}

impl Line {
    fn is_fresh(&self) -> bool {
        self.text.is_empty() && !self.returned && !self.settled
    }

    fn write(&mut self, plain: &str, settled: &mut String) {
        let Some((first, rest)) = plain.split_once('\n') else { return self.extend(plain, settled) };
        self.extend(first, settled);
        self.settle(settled);
        settled.push('\n');
        self.returned = false;
        self.settled = false;
        let (whole, unfinished) = rest.split_at(rest.rfind('\n').map_or(0, |at| at + 1));
        settled.push_str(whole);
        self.extend(unfinished, settled);
    }

    fn extend(&mut self, text: &str, settled: &mut String) {
        if text.is_empty() {
            return;
        }
        if self.returned {
            if self.settled {
                settled.push('\n');
            }
            self.text.clear();
            self.returned = false;
            self.settled = false;
        }
        self.text.push_str(text);
        if self.settled || self.text.len() > LINE_BYTES {
            self.settle(settled);
        }
    }

    fn settle(&mut self, settled: &mut String) {
        self.settled |= !self.text.is_empty();
        settled.push_str(&self.text);
        self.text.clear();
    }
}

struct EscapeCode<'a> {
    line: &'a mut Line,
    settled: &'a mut String,
    ended: bool,
}

impl Perform for EscapeCode<'_> {
    /// The parser leaves a malformed code without a word, so this is the first sign that it is over.
    fn print(&mut self, character: char) {
        self.line.extend(character.encode_utf8(&mut [0; 4]), self.settled);
        self.ended = true;
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        let first = params.iter().next().and_then(|param| param.first()).copied().unwrap_or_default();
        match (action, first) {
            ('G', 0 | 1) => self.line.returned = true,
            ('K', 0) if self.line.returned => self.line.text.clear(),
            ('K', 2) => self.line.text.clear(),
            _ => {}
        }
        self.ended = true;
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.ended = true;
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], _: bool) {
        self.ended = true;
    }
}
