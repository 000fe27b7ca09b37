//! Turns what a command prints into text that is safe to keep and to show.
//!
//!   bytes -> decode -> terminal -> mask -> log, window (and its spool), live
//!
//! The text does not depend on how the bytes were cut into chunks. Nothing leaves unmasked, and memory is bounded
//! whatever the command prints.

mod decode;
mod live;
mod log;
mod mask;
mod spool;
mod terminal;
#[cfg(test)]
mod tests;
mod window;

use lifeboat_protocol::{action::InvalidBytes, limits::DEFAULT_OUTPUT_BYTES, text::tail};
use regex::Regex;

use self::{decode::Decoder, live::LiveBuffer, terminal::Terminal, window::Window};
pub use self::{
    live::LiveChunk,
    log::Log,
    mask::Masker,
    spool::{LongText, LongTextReader, Spool, has_spare_room},
    window::{Taken, head_and_tail_of_file},
};

/// How far back `expect` patterns look: more than one read of a terminal or a pipe brings.
const EXPECT_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Escape codes go, CRLF becomes LF, and what follows a lone CR replaces its line.
    Terminal,
    Verbatim,
}

/// One stream of one command.
pub struct Capture {
    decoder: Decoder,
    terminal: Option<Terminal>,
    masker: Masker,
    /// Text that may be the start of a secret.
    held: String,
    /// The masked end of the text, which later bytes may still overwrite.
    unsettled: String,
    log: Option<Log>,
    window: Window,
    live: LiveBuffer,
}

impl Capture {
    pub fn new(mode: Mode, invalid_bytes: InvalidBytes, max_output_bytes: Option<usize>, masker: &Masker) -> Self {
        Self {
            decoder: Decoder::new(invalid_bytes),
            terminal: (mode == Mode::Terminal).then(Terminal::default),
            masker: masker.clone(),
            held: String::new(),
            unsettled: String::new(),
            log: None,
            window: Window::new(max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES)),
            live: LiveBuffer::default(),
        }
    }

    /// From now on the text is also in `log` by the time that `push` returns.
    pub fn set_log(&mut self, log: Log) {
        self.log = Some(log);
    }

    /// Lets it keep more than the default, if `max_output_bytes` asks for that.
    pub fn with_spool(mut self, spool: Spool) -> Self {
        self.window.spool = Some(spool);
        self
    }

    pub fn set_max_output_bytes(&mut self, max_output_bytes: Option<usize>) {
        self.window.cap = max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let text = self.decoder.decode(bytes);
        self.clean(&text);
        self.release(Masker::release);
    }

    /// The stream has ended: gives up waiting for the rest of a character or a secret. Call it before the last `take`.
    pub fn finish(&mut self) {
        let text = self.decoder.finish();
        self.clean(&text);
        self.settle_line();
        self.release(Masker::release_all);
    }

    /// The text since the last take, with an unfinished last line such as a prompt.
    pub fn take(&mut self) -> Taken {
        self.settle();
        self.window.take()
    }

    /// If a pattern matches the untaken text: its index, and the text before the earliest match. The match itself is
    /// dropped, and what follows it is left for the next take.
    pub fn take_until(&mut self, patterns: &[Regex]) -> Option<(usize, Taken)> {
        if patterns.is_empty() {
            return None;
        }
        let recent = self.recent(EXPECT_BYTES);
        let found = patterns.iter().enumerate().filter_map(|(index, pattern)| Some((index, pattern.find(&recent)?)));
        let (index, found) = found.min_by_key(|(_, found)| found.start())?;
        self.settle();
        self.window.drop_last(recent.len() - found.start());
        let before = self.window.take();
        self.window.push(&recent[found.end()..]);
        Some((index, before))
    }

    /// The end of the untaken text, at most `max_bytes` of it.
    pub fn recent(&self, max_bytes: usize) -> String {
        let unsettled = tail(&self.unsettled, max_bytes);
        let room = if unsettled.len() < self.unsettled.len() { 0 } else { max_bytes - unsettled.len() };
        [tail(self.window.tail(), room), unsettled].concat()
    }

    /// What is new since the last call, whatever was taken meanwhile. A redrawn line starts with a CR.
    pub fn live(&mut self) -> Option<LiveChunk> {
        self.live.next(&self.unsettled)
    }

    fn clean(&mut self, text: &str) {
        match &mut self.terminal {
            Some(terminal) => terminal.feed(text, &mut self.held),
            None => self.held.push_str(text),
        }
    }

    fn settle_line(&mut self) {
        if let Some(terminal) = &mut self.terminal {
            terminal.settle(&mut self.held);
        }
    }

    fn settle(&mut self) {
        if !self.unsettled.is_empty() {
            self.settle_line();
            self.release(Masker::release);
        }
    }

    fn release(&mut self, release: fn(&Masker, &mut String) -> String) {
        let settled = release(&self.masker, &mut self.held);
        self.unsettled = match self.terminal.as_ref().map(Terminal::line) {
            None | Some("") => String::new(),
            Some(line) => self.masker.release(&mut [&self.held, line].concat()),
        };
        if let Some(log) = &mut self.log {
            log.write(&settled, &self.unsettled);
        }
        self.window.push(&settled);
        self.live.push(&settled);
    }
}
