//! What `list`, `glob` and `grep` found, and what they passed over.

use std::{fmt::Write, path::Path};

use lifeboat_protocol::{
    Observation, Remark,
    limits::{DEFAULT_OUTPUT_BYTES, DEFAULT_RESULTS},
    text::head_and_tail,
};

/// The names of a `list` that asks for more entries than the default.
const LONG_LIST_BYTES: usize = 2 * 1024 * 1024;
/// Of the paths that were passed over for one reason.
const PATHS_NAMED: usize = 5;

pub struct Results {
    limit: usize,
    text: String,
    count: usize,
    pub truncated: bool,
}

impl Results {
    pub fn new(limit: usize) -> Self {
        Self { limit, text: String::new(), count: 0, truncated: false }
    }

    /// False if there was no room for it.
    pub fn add(&mut self, line: std::fmt::Arguments) -> bool {
        let max_bytes = if self.limit > DEFAULT_RESULTS { LONG_LIST_BYTES } else { DEFAULT_OUTPUT_BYTES };
        self.truncated = self.count == self.limit || self.text.len() >= max_bytes;
        if !self.truncated {
            self.count += 1;
            _ = writeln!(self.text, "{line}");
        }
        !self.truncated
    }

    pub fn into_observation(mut self) -> Observation {
        if self.limit > DEFAULT_RESULTS {
            self.text = head_and_tail(self.text, DEFAULT_OUTPUT_BYTES).text;
        }
        if self.truncated {
            _ = writeln!(self.text, "[... only the first {} results are shown ...]", self.count);
        }
        Observation { output: self.text, truncated: self.truncated, ..Observation::default() }
    }
}

#[derive(Default)]
pub struct PassedOver {
    first: Vec<String>,
    count: usize,
}

impl PassedOver {
    pub fn add(&mut self, path: &Path) {
        self.count += 1;
        if self.count <= PATHS_NAMED {
            self.first.push(path.display().to_string());
        }
    }

    /// `reason` opens a sentence that the paths end.
    pub fn tell(&self, reason: &str, observation: &mut Observation) {
        let more = self.count - self.first.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        if self.count > 0 {
            observation.remark(Remark::Note { text: format!("{reason}: {}{more}.", self.first.join(", ")) });
        }
    }
}
