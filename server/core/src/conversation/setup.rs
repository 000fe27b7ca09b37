//! A conversation's agent as it is stored: sealed whole, beside a copy without its secrets.

use lifeboat_protocol::provider::Tool;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::guards::yes;
use crate::vault::Sealed;

/// Stored apart from the state, and only when it changes. Fields are only ever added, with defaults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// What may be shown of the description, but for its skills, which can be large.
    pub shown: Value,
    pub skills: Value,
    /// The agent's description, in the words of whoever asked for it.
    pub sealed: Sealed<Value>,
    pub options: Options,
    /// The fields and tools of the request that have no effect here.
    pub unsupported: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Options {
    #[serde(default = "usual_iterations")]
    pub max_iterations: std::num::NonZeroU32,
    /// In US dollars.
    pub max_budget_per_run: Option<f64>,
    pub max_budget_per_task: Option<f64>,
    #[serde(default = "yes")]
    pub stuck_detection: bool,
    #[serde(default)]
    pub stuck_detection_thresholds: Thresholds,
    #[serde(default = "yes")]
    pub autotitle: bool,
    #[serde(default)]
    pub client_tools: Vec<ClientTool>,
    /// For a sub-agent: which of the description's it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sub_agent: Option<String>,
    /// Fields in the words of whoever asked for the agent, who may want them back.
    #[serde(flatten)]
    pub for_client: Map<String, Value>,
}

fn usual_iterations() -> std::num::NonZeroU32 {
    const { std::num::NonZeroU32::new(500).expect("it is not zero") }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    pub action_observation: u8,
    pub action_error: u8,
    pub monologue: u8,
    pub alternating_pattern: u8,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { action_observation: 4, action_error: 3, monologue: 3, alternating_pattern: 6 }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClientTool {
    pub name: String,
    description: String,
    #[serde(default = "no_parameters")]
    pub parameters: Value,
    annotations: Option<Value>,
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

impl ClientTool {
    pub fn definition(&self) -> Tool {
        Tool { name: self.name.clone(), description: self.description.clone(), parameters: self.parameters.clone() }
    }
}
