//! Reads `agent_definitions`: the kinds of sub-agent, beside the four that every agent with `task` has.

use std::num::NonZeroU32;

use lifeboat_agent::{Role, Spec, SubAgent};
use lifeboat_core::conversation::{Confirmation, Risk};
use lifeboat_protocol::{
    Code, Result,
    agent::{HookPoint, ToolKind},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, hooks::read_hooks, read, tools::kinds_named, unused::Unused};

pub const FIELD: &str = "agent_definitions";
/// Fields that describe a definition, and ask for nothing.
const LABELS: [&str; 6] = ["color", "level", "metadata", "profile_store_dir", "source", "when_to_use_examples"];
const REPORTING: &str = "\
Another agent has given you this task, and will read only your last message. Make that a complete report, with the paths, \
names and figures that it needs. You cannot ask it anything.";

/// The name, the tools, what it is for, and what it is told.
const BUILT_IN: [(&str, &[&str], &str, &str); 4] = [
    ("general-purpose", &["terminal", "file_editor", "task_tracker"], "Reads, changes and runs code.", ""),
    (
        "code-explorer",
        &["terminal"],
        "Finds out how code works, and changes nothing.",
        "Change no file and start no server. Cite each finding by its file and line.",
    ),
    (
        "bash-runner",
        &["terminal"],
        "Runs builds, tests and other commands with long output, and reports what matters.",
        "Run what you are asked to, and mend nothing. Report the counts, and each failure with its cause.",
    ),
    (
        "web-researcher",
        &["browser_tool_set", "terminal"],
        "Looks things up on the web.",
        "Prefer a project's own documentation, and give the address of each source.",
    ),
];

#[derive(Default, Deserialize)]
pub struct Definition {
    name: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    tools: Vec<String>,
    #[serde(default)]
    system_prompt: String,
    #[serde(default)]
    hooks: Value,
    permission_mode: Option<PermissionMode>,
    max_iteration_per_run: Option<NonZeroU32>,
    max_budget_per_run: Option<f64>,
    #[serde(flatten)]
    other: Object,
}

#[derive(Clone, Copy, Deserialize)]
enum PermissionMode {
    #[serde(rename = "always_confirm")]
    Always,
    #[serde(rename = "never_confirm")]
    Never,
    #[serde(rename = "confirm_risky")]
    Risky,
}

pub fn read_definitions(given: &Value, unused: &mut Unused) -> Result<Vec<Definition>> {
    let mut definitions = read::<Option<Vec<Definition>>>(FIELD, given)?.unwrap_or_default();
    for definition in &mut definitions {
        let field = format!("{FIELD}.{}", definition.name);
        read_hooks(&format!("{field}.hooks"), &definition.hooks)?;
        if definition.max_budget_per_run.is_some_and(|dollars| dollars <= 0.0) {
            return Err(Code::InvalidRequest.because(format!("{field}.max_budget_per_run: must be above 0")));
        }
        for name in definition.tools.iter().filter(|name| kinds_named(name).is_none_or(|kinds| kinds.is_empty())) {
            unused.list(format!("{field}.tools.{name}"));
        }
        definition.other.retain(|name, _| !LABELS.contains(&name.as_str()));
        unused.list_fields(&field, &definition.other, &json!({"model": "inherit"}));
    }
    for (name, tools, description, prompt) in BUILT_IN {
        if definitions.iter().all(|given| given.name != name) {
            let [name, description, system_prompt] = [name, description, prompt].map(str::to_owned);
            let tools = tools.iter().map(|tool| (*tool).to_owned()).collect();
            definitions.push(Definition { name, description, tools, system_prompt, ..Definition::default() });
        }
    }
    Ok(definitions)
}

impl Definition {
    pub fn summary(&self) -> SubAgent {
        SubAgent {
            name: self.name.clone(),
            description: self.description.clone(),
            confirmation: self.permission_mode.map(|mode| match mode {
                PermissionMode::Always => Confirmation::Always,
                PermissionMode::Never => Confirmation::Never,
                PermissionMode::Risky => Confirmation::Risky { threshold: Risk::High, confirm_unknown: true },
            }),
            max_iterations: self.max_iteration_per_run,
            max_budget_per_run: self.max_budget_per_run,
        }
    }
}

/// The sub-agent `name` of the agent `parent`. It keeps the parent's model, instructions, filter and guards on tools.
pub fn specialise(mut parent: Spec, definitions: &[Definition], name: &str) -> Result<Spec> {
    let definition = definitions.iter().find(|definition| definition.name == name);
    let definition = definition.ok_or_else(|| Code::Internal.because(format!("there is no sub-agent `{name}`")))?;
    let mut tools = Vec::new();
    for kind in definition
        .tools
        .iter()
        .filter_map(|name| kinds_named(name))
        .flatten()
        .chain([ToolKind::Finish, ToolKind::Think])
    {
        if !tools.contains(&kind) {
            tools.push(kind);
        }
    }
    parent.hooks.all.retain(|hook| matches!(hook.point, HookPoint::PreToolUse | HookPoint::PostToolUse));
    parent.hooks.all.extend(read_hooks(FIELD, &definition.hooks)?);
    let suffixes = [parent.system_suffix.as_deref().unwrap_or_default(), &definition.system_prompt, REPORTING];
    Ok(Spec {
        tools,
        finish_schema: None,
        role: Role::Engineer,
        system_prompt: None,
        system_suffix: Some(suffixes.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")),
        message_suffix: None,
        ..parent
    })
}
