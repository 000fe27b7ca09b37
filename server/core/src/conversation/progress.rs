//! The part of a conversation's state that is its agent's. It is stored at every step, so it stays small.

use lifeboat_protocol::{
    ConversationId, Result,
    agent::{ModelCall, Place, Totals},
};
use lifeboat_provider::Wait;
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};

use super::{Confirmation, SecurityAnalyzer};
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
    /// The event of that prompt, if it has skills that a message can trigger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skills_at: Option<u64>,
    pub last_message: Option<Place>,
    /// The event that it was rewound to, until it goes on from there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound_to: Option<Place>,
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
    #[serde(rename = "origins", skip_serializing_if = "Vec::is_empty")]
    pub request_keys: Vec<RequestKey>,
    /// Its sub-agents.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ConversationId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_child: Option<HeldSubAgent>,
}

/// What the current run has used up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The latest event before it began.
    pub began_after: u64,
    pub replies: u32,
    /// For the provider, since the latest reply.
    pub waits: u32,
    pub cost: f64,
    /// The model of a call whose cost is not known, so that no budget can be kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpriced: Option<String>,
}

/// A sub-agent's calls that wait for confirmation, as they were shown in its parent's log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldSubAgent {
    pub id: ConversationId,
    /// The first of the calls.
    pub call: Place,
    /// Why a person has refused them. Without it, the parent's next run allows them.
    pub refusal: Option<String>,
}

impl Progress {
    /// Whether a message is a repeat. If it is not, it is noted.
    pub fn has_received(&mut self, request_key: Option<RequestKey>) -> Result<bool> {
        let Some(request_key) = request_key else { return Ok(false) };
        if let Some(first) = self.request_keys.iter().find(|first| first.key == request_key.key) {
            return idempotency::check_same(Some(first.fingerprint), Some(request_key)).map(|()| true);
        }
        self.request_keys.insert(0, request_key);
        self.request_keys.truncate(ORIGINS_KEPT);
        Ok(false)
    }

    /// A run that has been stopped still has a call to see to.
    pub fn is_stopping(&self) -> bool {
        self.interrupted || self.pausing
    }

    pub fn total_cost(&self) -> f64 {
        self.totals.values().map(|total| total.cost).sum()
    }

    pub fn add(&mut self, call: &ModelCall) {
        let total = self.totals.entry(call.usage_id.clone()).or_default();
        let cost = call.cost.unwrap_or(0.0);
        let more = call.tokens;
        total.tokens = total.tokens.plus(more);
        total.model.clone_from(&call.model);
        total.context_window = call.context_window;
        total.latest_tokens = more.prompt.saturating_add(more.completion);
        total.cost += cost;
        self.run.cost += cost;
        if call.cost.is_none() {
            self.run.unpriced = Some(call.model.clone());
        }
    }
}
