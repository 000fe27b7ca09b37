//! Reads OpenHands' `agent` object into a [`Spec`]. What cannot be honoured is refused, or else noted as unused.

use lifeboat_agent::{Condenser, Discovery, Hooks, Role, Spec};
use lifeboat_core::conversation::Options;
use lifeboat_protocol::{
    Code, Result,
    agent::{Skill, ToolKind},
};
use lifeboat_provider::Llm;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    HOOKS, Object, SKILL_FOLDERS,
    hooks::{VARIABLE_PREFIX, read_hooks},
    read, sub_agents,
    tools::{GivenTool, Toolbox},
    unused::Unused,
};

const PLANNING_PROMPT: &str = "system_prompt_planning.j2";
const USUAL_PLAN_PATH: &str = ".agents_tmp/PLAN.md";
const MOST_CALLS_AT_ONCE: usize = 16;
/// Fields of a skill that describe it, and ask for nothing.
const SKILL_LABELS: [&str; 5] = ["compatibility", "license", "metadata", "resources", "version"];
const USUAL_MAX_SIZE: usize = 240;
const USUAL_KEEP_FIRST: usize = 2;

pub struct Description {
    pub spec: Spec,
    pub secrets: Object,
    pub mcp_config: Object,
}

#[derive(Deserialize)]
struct GivenAgent {
    llm: Llm,
    #[serde(default)]
    tools: Vec<GivenTool>,
    include_default_tools: Option<Vec<String>>,
    mcp_config: Option<Object>,
    filter_tools_regex: Option<String>,
    tool_concurrency_limit: Option<usize>,
    system_prompt: Option<String>,
    #[serde(default)]
    system_prompt_kwargs: Value,
    persona: Option<String>,
    agent_context: Option<GivenContext>,
    #[serde(default)]
    condenser: Value,
    #[serde(flatten)]
    other: Object,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenContext {
    skills: Vec<GivenSkill>,
    disabled_skills: Vec<String>,
    system_message_suffix: Option<String>,
    user_message_suffix: Option<String>,
    load_project_skills: Option<bool>,
    load_user_skills: bool,
    current_datetime: Option<String>,
    secrets: Option<Object>,
    #[serde(flatten)]
    other: Object,
}

#[derive(Deserialize)]
struct GivenSkill {
    name: String,
    content: String,
    description: Option<String>,
    source: Option<String>,
    trigger: Option<GivenTrigger>,
    #[serde(default)]
    is_agentskills_format: bool,
    #[serde(default)]
    disable_model_invocation: bool,
    #[serde(flatten)]
    other: Object,
}

#[derive(Deserialize)]
struct GivenTrigger {
    #[serde(default, alias = "triggers")]
    keywords: Vec<String>,
    #[serde(flatten)]
    other: Object,
}

#[derive(Deserialize)]
struct GivenCondenser {
    llm: Llm,
    max_size: Option<usize>,
    max_tokens: Option<u64>,
    keep_first: Option<usize>,
    #[serde(flatten)]
    other: Object,
}

impl Description {
    pub fn read(agent: &Value, options: &Options, unused: &mut Unused) -> Result<Self> {
        if let Some(kind) = agent["kind"].as_str().filter(|kind| *kind != "Agent") {
            return Err(Code::Unsupported.because(format!("agent.kind: only `Agent` is supported, not `{kind}`")));
        }
        let mut given: GivenAgent = read("agent", agent)?;
        check_llm("agent.llm", &given.llm, unused)?;
        let mut toolbox = Toolbox::read(given.tools, given.include_default_tools, &options.client_tools, unused)?;
        let definitions = given.other.shift_remove(sub_agents::FIELD).unwrap_or_default();
        // The SDK sends every definition that its process knows, whether or not this agent can use one.
        let definitions = match toolbox.kinds.contains(&ToolKind::Task) {
            true => sub_agents::read_definitions(&definitions, unused)?,
            false => Vec::new(),
        };
        let is_planner = given.other.get("system_prompt_filename").is_some_and(|name| name == PLANNING_PROMPT);
        let defaults = json!({
            "kind": "Agent",
            "system_prompt_filename": if is_planner { PLANNING_PROMPT } else { "system_prompt.j2" },
            "security_policy_filename": "security_policy.j2",
        });
        unused.examine("agent", &given.other, &defaults);
        // The SDK itself sets the first two, and our prompt needs neither.
        let is_known = |name: &str| {
            ["cli_mode", "llm_security_analyzer"].contains(&name) || is_planner && name == "plan_structure"
        };
        for name in
            given.system_prompt_kwargs.as_object().into_iter().flat_map(Object::keys).filter(|name| !is_known(name))
        {
            unused.list(format!("agent.system_prompt_kwargs.{name}"));
        }
        let structure = given.system_prompt_kwargs["plan_structure"].as_str().map(str::to_owned);

        let context = given.agent_context.unwrap_or_default();
        let defaults = json!({
            "load_memory": false,
            "load_public_skills": false,
            "marketplace_path": "marketplaces/default.json",
        });
        unused.examine("agent.agent_context", &context.other, &defaults);
        let enabled = context.skills.into_iter().filter(|skill| !context.disabled_skills.contains(&skill.name));
        let skills: Vec<_> = enabled.map(|given| skill(given, unused)).collect();
        if skills.iter().any(|skill| skill.is_invocable) && !toolbox.kinds.contains(&ToolKind::InvokeSkill) {
            toolbox.kinds.push(ToolKind::InvokeSkill);
        }

        let hooks = read_hooks(HOOKS, options.for_client.get(HOOKS).unwrap_or_default())?;
        let spec = Spec {
            condenser: condenser(&given.condenser, &given.llm, unused)?,
            llm: given.llm,
            tools: toolbox.kinds,
            tool_filter: given.filter_tools_regex.as_deref().map(tool_filter).transpose()?,
            calls_at_once: given.tool_concurrency_limit.unwrap_or(1).clamp(1, MOST_CALLS_AT_ONCE),
            finish_schema: toolbox.finish_schema,
            plan_path: toolbox.plan_path.unwrap_or_else(|| USUAL_PLAN_PATH.to_owned()),
            role: if is_planner { Role::Planner { structure } } else { Role::Engineer },
            system_prompt: given.system_prompt,
            persona: given.persona,
            system_suffix: context.system_message_suffix,
            message_suffix: context.user_message_suffix,
            discovery: Discovery {
                of_project: context.load_project_skills.unwrap_or(true),
                of_user: context.load_user_skills,
                folders: SKILL_FOLDERS,
                disabled: context.disabled_skills,
            },
            began_at: context.current_datetime,
            skills,
            hooks: Hooks { all: hooks, variable_prefix: VARIABLE_PREFIX },
            sub_agents: definitions.iter().map(sub_agents::Definition::summary).collect(),
        };
        let spec = match &options.sub_agent {
            Some(name) => sub_agents::specialise(spec, &definitions, name)?,
            None => spec,
        };
        Ok(Self {
            spec,
            secrets: context.secrets.unwrap_or_default(),
            mcp_config: given.mcp_config.unwrap_or_default(),
        })
    }
}

fn check_llm(field: &str, llm: &Llm, unused: &mut Unused) -> Result<()> {
    llm.check().map_err(|fault| Code::InvalidRequest.because(format!("{field}: {fault}")))?;
    llm.unsupported().into_iter().for_each(|name| unused.list(format!("{field}.{name}")));
    Ok(())
}

/// As Python's `re.match`, which starts at the start.
fn tool_filter(pattern: &str) -> Result<Regex> {
    Regex::new(&format!("^(?:{pattern})"))
        .map_err(|error| Code::InvalidRequest.because(format!("agent.filter_tools_regex: {error}")))
}

fn skill(mut given: GivenSkill, unused: &mut Unused) -> Skill {
    let field = format!("agent.agent_context.skills.{}", given.name);
    if let Some(trigger) = &mut given.trigger {
        trigger.other.retain(|name, _| name != "type");
        unused.list_fields(&format!("{field}.trigger"), &trigger.other, &Value::Null);
    }
    given.other.retain(|name, _| !SKILL_LABELS.contains(&name.as_str()));
    unused.list_fields(&field, &given.other, &Value::Null);
    Skill {
        name: given.name,
        content: given.content,
        description: given.description,
        path: given.source.filter(|source| source.starts_with('/')),
        is_always_on: given.trigger.is_none() && !given.is_agentskills_format,
        is_invocable: given.is_agentskills_format && !given.disable_model_invocation,
        keywords: given.trigger.map(|trigger| trigger.keywords).unwrap_or_default(),
    }
}

/// What a condenser has by default, and we have no use for.
pub fn condenser_defaults() -> Value {
    json!({
        "kind": "LLMSummarizingCondenser",
        "minimum_progress": 0.1,
        "hard_context_reset_max_retries": 5,
        "hard_context_reset_context_scaling": 0.8,
    })
}

fn condenser(given: &Value, llm: &Llm, unused: &mut Unused) -> Result<Option<Condenser>> {
    match given["kind"].as_str() {
        // With none, the agent's own model condenses, and only when the context is full.
        _ if given.is_null() => Ok(Some(Condenser {
            llm: llm.clone(),
            max_size: usize::MAX,
            max_tokens: None,
            keep_first: USUAL_KEEP_FIRST,
        })),
        Some("NoOpCondenser") => Ok(None),
        Some("LLMSummarizingCondenser") | None => {
            let given: GivenCondenser = read("agent.condenser", given)?;
            check_llm("agent.condenser.llm", &given.llm, unused)?;
            unused.examine("agent.condenser", &given.other, &condenser_defaults());
            Ok(Some(Condenser {
                llm: given.llm,
                max_size: given.max_size.unwrap_or(USUAL_MAX_SIZE),
                max_tokens: given.max_tokens,
                keep_first: given.keep_first.unwrap_or(USUAL_KEEP_FIRST),
            }))
        }
        Some(kind) => Err(Code::Unsupported.because(format!("agent.condenser: `{kind}` is not supported"))),
    }
}
