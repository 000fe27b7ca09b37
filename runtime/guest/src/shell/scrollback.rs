//! The latest bytes that a watched command wrote to its terminal, for a person who attends it.

use std::collections::VecDeque;

/// Many redraws of a full screen. A reader who falls further behind is given the screen as it stands.
const KEPT_BYTES: usize = 256 * 1024;
/// The guest answers these itself. If the person's terminal did too, the program would read the second answer as keys.
const ANSWERED: [&[u8]; 3] = [b"\x1b[6n", b"\x1b[c", b"\x1b[0c"];

#[derive(Default)]
pub struct Scrollback {
    kept: VecDeque<u8>,
    /// Counted from the command's start.
    pub end: u64,
}

impl Scrollback {
    pub fn record(&mut self, mut bytes: &[u8]) {
        while let [byte, rest @ ..] = bytes {
            match ANSWERED.iter().find_map(|question| bytes.strip_prefix(*question)) {
                Some(after) => bytes = after,
                None => {
                    self.kept.push_back(*byte);
                    self.end += 1;
                    bytes = rest;
                }
            }
        }
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES));
    }

    /// `None` if some of them are no longer kept.
    pub fn since(&self, offset: u64) -> Option<Vec<u8>> {
        let wanted = usize::try_from(self.end.checked_sub(offset)?).ok()?;
        Some(self.kept.range(self.kept.len().checked_sub(wanted)?..).copied().collect())
    }

    pub fn all(&self) -> Vec<u8> {
        self.kept.iter().copied().collect()
    }
}
