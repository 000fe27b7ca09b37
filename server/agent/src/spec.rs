//! What an agent is: its model, its tools and its instructions.
//!
//! It is stored sealed, in the words of whoever asked for it. The [`ReadSpec`] that the server is wired with reads it.

use std::num::NonZeroU32;

use lifeboat_core::conversation::{Confirmation, Options};
use lifeboat_protocol::{
    Result,
    agent::{Skill, ToolKind, Total, Totals},
};
use lifeboat_provider::Llm;
use regex::Regex;
use serde_json::Value;

use crate::Hooks;

pub type ReadSpec = fn(description: &Value, options: &Options) -> Result<Spec>;

/// Holds keys, so it is never stored or shown.
pub struct Spec {
    pub llm: Llm,
    /// `None` where condensing is switched off.
    pub condenser: Option<Condenser>,
    /// The built-in ones.
    pub tools: Vec<ToolKind>,
    /// Only the tools whose name it matches are offered.
    pub tool_filter: Option<Regex>,
    /// Of a reply's calls that change nothing, or are for MCP servers.
    pub calls_at_once: usize,
    /// A JSON Schema for more arguments of `finish`.
    pub finish_schema: Option<Value>,
    /// The one file that `planning_file_editor` may change.
    pub plan_path: String,
    pub role: Role,
    /// In place of our prompt.
    pub system_prompt: Option<String>,
    /// In place of its first paragraph.
    pub persona: Option<String>,
    /// The end of the system prompt.
    pub system_suffix: Option<String>,
    /// Follows each of a person's messages.
    pub message_suffix: Option<String>,
    pub discovery: Discovery,
    /// The time that the model is told, in the caller's words.
    pub began_at: Option<String>,
    pub skills: Vec<Skill>,
    pub hooks: Hooks,
    /// The kinds that `task` can start.
    pub sub_agents: Vec<SubAgent>,
}

/// What our system prompt tells the model that it is for.
pub enum Role {
    Engineer,
    Planner {
        /// What the plan must have in it, in the caller's words.
        structure: Option<String>,
    },
}

/// Which of the sandbox's instructions the agent gets.
pub struct Discovery {
    pub of_project: bool,
    pub of_user: bool,
    /// Where skills are, below a folder of the project and below the home folder.
    pub folders: &'static [&'static str],
    /// By name.
    pub disabled: Vec<String>,
}

/// The rest of it is the [`Spec`] that is read with its name in the options.
pub struct SubAgent {
    pub name: String,
    pub description: String,
    /// These three are the parent's where they are absent.
    pub confirmation: Option<Confirmation>,
    pub max_iterations: Option<NonZeroU32>,
    pub max_budget_per_run: Option<f64>,
}

pub struct Condenser {
    pub llm: Llm,
    /// In messages, the system prompt included.
    pub max_size: usize,
    pub max_tokens: Option<u64>,
    /// The messages at the start that are never summarised.
    pub keep_first: usize,
}

impl Spec {
    /// Its condenser's, and then its own.
    pub fn models(&self) -> impl Iterator<Item = &Llm> {
        self.condenser.iter().map(|condenser| &condenser.llm).chain([&self.llm])
    }

    /// Where two models share a `usage_id`, the agent's own is the one named.
    pub fn empty_totals(&self) -> Totals {
        self.models()
            .map(|llm| (llm.usage_id.clone(), Total { model: llm.model.clone(), ..Total::default() }))
            .collect()
    }
}
