//! What went wrong with a provider. A failure is stored and shown, so it is short and holds no key.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::FailureClass;

/// Enough for a provider's sentence and its advice, but not for an echoed prompt or an error page.
const REASON_CHARS: usize = 400;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub class: FailureClass,
    /// One line, in the provider's words where it gave any.
    pub reason: String,
    /// Only a class that [passes](FailureClass::passes) has one.
    pub reset: Option<Reset>,
}

/// When the provider says that it will serve again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reset {
    /// Stated as a duration, which ends then by our own clock.
    After(Timestamp),
    /// Stated as a date or a time of day. That is by the provider's clock, so it gets the grace.
    At(Timestamp),
}

impl Reset {
    pub fn time(self) -> Timestamp {
        let (Self::After(time) | Self::At(time)) = self;
        time
    }
}

impl Failure {
    pub fn new(class: FailureClass, reason: &str) -> Self {
        let words = reason.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let reason = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1).take(REASON_CHARS).collect();
        Self { class, reason, reset: None }
    }

    pub(crate) fn with_reset(self, reset: Option<Reset>) -> Self {
        Self { reset: reset.filter(|_| self.class.passes()), ..self }
    }
}
