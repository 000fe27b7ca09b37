//! The part of a conversation's state that is its agent's. It is stored at every step, so it stays small.

use lifeboat_protocol::{
    Result,
    agent::{ModelCall, Place, Totals},
};
use lifeboat_provider::Wait;
use lifeboat_runtime::Origin;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::idempotency;

/// A repeat follows its message closely, so few others come between them.
const ORIGINS_KEPT: usize = 16;

/// Stored, so fields are only ever added, with defaults.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub confirmation: Confirmation,
    pub analyzer: Option<SecurityAnalyzer>,
    /// The system prompt has all that the sandbox adds to it.
    pub briefed: bool,
    pub last_message: Option<Place>,
    pub triggered_skills: Vec<String>,
    pub invoked_skills: Vec<String>,
    /// The title is only the start of the first message, and the model is still to be asked for one.
    pub wants_title: bool,
    pub totals: Totals,
    pub run: Tally,
    pub wait: Option<Wait>,
    /// A person has ended the wait.
    pub retry_now: bool,
    /// A person has interrupted, and the calls that were under way have no results yet.
    pub interrupted: bool,
    /// A person has paused, and a call may still be under way.
    pub pausing: bool,
    /// Of the latest messages that had an idempotency key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
}

/// What the current run has used up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The latest event before it began.
    pub began_after: u64,
    pub replies: u32,
    pub waits: u32,
    pub cost: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind")]
pub enum Confirmation {
    #[default]
    #[serde(rename = "NeverConfirm")]
    Never,
    #[serde(rename = "AlwaysConfirm")]
    Always,
    #[serde(rename = "ConfirmRisky")]
    Risky {
        #[serde(default = "high")]
        threshold: Risk,
        #[serde(default = "yes")]
        confirm_unknown: bool,
    },
}

fn high() -> Risk {
    Risk::High
}

pub(super) fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Risk {
    Low,
    Medium,
    High,
}

/// Any other kind is refused by name: a guard that silently did nothing would be worse than none.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind")]
pub enum SecurityAnalyzer {
    /// The model rates its own calls.
    #[serde(rename = "LLMSecurityAnalyzer")]
    Model,
}

impl Progress {
    /// Whether a message is a repeat. If it is not, it is noted.
    pub fn has_received(&mut self, origin: Option<Origin>) -> Result<bool> {
        let Some(origin) = origin else { return Ok(false) };
        if let Some(first) = self.origins.iter().find(|first| first.key == origin.key) {
            return idempotency::check_same(Some(first.fingerprint), Some(origin)).map(|()| true);
        }
        self.origins.insert(0, origin);
        self.origins.truncate(ORIGINS_KEPT);
        Ok(false)
    }

    /// A run that has been stopped still has a call to see to.
    pub fn is_stopping(&self) -> bool {
        self.interrupted || self.pausing
    }

    /// Whether a call that the model rated so must wait for a person. A rating counts only with an analyzer.
    pub fn holds(&self, rating: Option<Risk>) -> bool {
        match self.confirmation {
            Confirmation::Never => false,
            Confirmation::Always => true,
            Confirmation::Risky { threshold, confirm_unknown } => {
                self.analyzer.and(rating).map_or(confirm_unknown, |risk| risk >= threshold)
            }
        }
    }

    pub fn total_cost(&self) -> f64 {
        self.totals.values().map(|total| total.cost).sum()
    }

    pub fn add(&mut self, call: &ModelCall) {
        let (total, cost) = (self.totals.entry(call.usage_id.clone()).or_default(), call.cost.unwrap_or(0.0));
        let (sum, more) = (&mut total.tokens, call.tokens);
        for (sum, more) in [
            (&mut sum.prompt, more.prompt),
            (&mut sum.completion, more.completion),
            (&mut sum.cache_read, more.cache_read),
            (&mut sum.cache_write, more.cache_write),
            (&mut sum.reasoning, more.reasoning),
        ] {
            *sum = sum.saturating_add(more);
        }
        total.model.clone_from(&call.model);
        total.context_window = call.context_window;
        total.latest_tokens = more.prompt.saturating_add(more.completion);
        total.cost += cost;
        self.run.cost += cost;
    }
}
