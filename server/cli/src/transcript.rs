//! A command's output from its two sources: the live stream, which is early but may skip, and the observations, which
//! are late but whole. Each line is printed once, from whichever source has it first.

use std::collections::VecDeque;

use lifeboat_protocol::limits::MAX_OUTPUT_BYTES;

use super::terminal::escaped;

const WIPE_LINE: &str = "\r\x1b[K";

#[derive(Default)]
pub struct Transcript {
    /// A terminal is also shown the unfinished line, which a progress bar redraws.
    on_terminal: bool,
    /// The live stream has skipped, so its lines can no longer be counted.
    pub is_behind: bool,
    /// The unfinished line of each source, and as it was printed.
    live: String,
    observed: String,
    printed: String,
    /// Lines that the live stream gave, and no observation yet.
    ahead: VecDeque<String>,
    ahead_bytes: usize,
    /// Lines that observations gave, and the live stream not yet.
    overtaken: usize,
}

impl Transcript {
    pub fn new(on_terminal: bool) -> Self {
        Self { on_terminal, ..Self::default() }
    }

    /// Returns what to write, as does `observe`.
    pub fn stream(&mut self, text: &str) -> String {
        self.is_behind |= self.ahead_bytes > MAX_OUTPUT_BYTES;
        if self.is_behind {
            return String::new();
        }
        if text.starts_with('\r') {
            self.live.clear();
        }
        let mut news = String::new();
        for line in whole_lines(&mut self.live, text.strip_prefix('\r').unwrap_or(text)) {
            match self.overtaken.checked_sub(1) {
                Some(fewer) => self.overtaken = fewer,
                None => {
                    news += &self.print(line.clone());
                    self.ahead_bytes += line.len();
                    self.ahead.push_back(line);
                }
            }
        }
        if self.on_terminal && self.overtaken == 0 && !self.printed.starts_with(&self.live) {
            news += &self.print(self.live.clone());
        }
        news
    }

    pub fn observe(&mut self, output: &str) -> String {
        let mut news = String::new();
        for line in whole_lines(&mut self.observed, output) {
            match self.ahead.pop_front() {
                Some(early) if early == line => {
                    self.ahead_bytes -= line.len();
                    continue;
                }
                // The command was started again, or its output was cut. A repeat is better than a loss.
                Some(_) => {
                    self.is_behind = true;
                    self.ahead.clear();
                }
                None => self.overtaken += 1,
            }
            news += &self.print(line);
        }
        if self.ahead.is_empty() && !self.printed.starts_with(&self.observed) {
            news += &self.print(self.observed.clone());
        }
        news
    }

    /// What turns the unfinished line into `line`.
    fn print(&mut self, line: String) -> String {
        let news = match line.strip_prefix(&self.printed) {
            Some(rest) => escaped(rest),
            None => [if self.on_terminal { WIPE_LINE } else { "\n" }, &escaped(&line)].concat(),
        };
        self.printed = if line.ends_with('\n') { String::new() } else { line };
        news
    }
}

/// Adds `text` to `unfinished`, and takes out the lines that are then whole.
fn whole_lines(unfinished: &mut String, text: &str) -> Vec<String> {
    unfinished.push_str(text);
    let end = text.rfind('\n').map_or(0, |last| unfinished.len() - text.len() + last + 1);
    unfinished.drain(..end).as_str().split_inclusive('\n').map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_redrawn_line_is_wiped_on_a_terminal_and_printed_once_elsewhere() {
        for (on_terminal, expected) in [(true, "10%\r\x1b[K99%\r\x1b[Kdone\nend"), (false, "done\nend")] {
            let mut transcript = Transcript::new(on_terminal);
            let streamed = ["10%", "\r99%", "\rdone\n"].map(|chunk| transcript.stream(chunk)).concat();
            assert_eq!(streamed + &transcript.observe("done\nend"), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn the_output_is_printed_once_however_the_sources_race(
            output in "[ab\n]{0,40}", on_terminal: bool, steps in vec((0..9u8, 0..8usize), 0..30),
        ) {
            let mut transcript = Transcript::new(on_terminal);
            let mut printed = String::new();
            let mut live = &output[..];
            let mut observed = &output[..];
            for (source, length) in steps {
                let rest = if source < 5 { &mut live } else { &mut observed };
                let chunk;
                (chunk, *rest) = rest.split_at(length.min(rest.len()));
                match source {
                    0 => transcript.is_behind = true,
                    1..5 => printed += &transcript.stream(chunk),
                    _ => printed += &transcript.observe(chunk),
                }
            }
            prop_assert_eq!(printed + &transcript.observe(observed), output);
        }
    }
}
