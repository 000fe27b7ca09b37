//! OpenHands' `agent` object, read. What cannot be honoured is refused, or else named in `unsupported`.

use lifeboat_protocol::{Code, Result, agent::ToolKind};
use lifeboat_provider::Llm;
use regex::Regex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::progress::yes;

/// OpenHands' tools that we lack. An agent works without them, and its presets name them, so they are only reported.
const ABSENT_TOOLS: [&str; 16] = [
    "applypatch",
    "askoracle",
    "browser",
    "browsertoolset",
    "classifyandswitchllm",
    "delegate",
    "inspectimagewithvision",
    "launchchildconversation",
    "planningfileeditor",
    "switchllm",
    "task",
    "tasktoolset",
    "tomconsult",
    "visioninspect",
    "workflow",
    "workflowtoolset",
];

/// Holds keys, so it is never stored or shown.
pub struct Settings {
    pub llm: Llm,
    /// `None` where condensing is switched off.
    pub condenser: Option<Condenser>,
    pub tools: Vec<ToolKind>,
    pub mcp_config: Map<String, Value>,
    pub tool_filter: Option<Regex>,
    pub system_prompt: Option<String>,
    pub persona: Option<String>,
    pub context: Context,
    pub unsupported: Vec<String>,
}

#[derive(Deserialize)]
pub struct Condenser {
    pub llm: Llm,
    /// In messages, the system prompt included.
    #[serde(default = "usual_size")]
    pub max_size: usize,
    pub max_tokens: Option<u64>,
    #[serde(default = "usual_start")]
    pub keep_first: usize,
}

fn usual_size() -> usize {
    240
}

fn usual_start() -> usize {
    2
}

#[derive(Deserialize)]
pub struct Context {
    #[serde(default)]
    pub skills: Vec<Skill>,
    #[serde(default)]
    disabled_skills: Vec<String>,
    pub system_message_suffix: Option<String>,
    pub user_message_suffix: Option<String>,
    #[serde(default = "yes")]
    pub load_project_skills: bool,
    pub current_datetime: Option<String>,
    pub secrets: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
pub struct Skill {
    pub name: String,
    pub content: String,
    pub description: Option<String>,
    trigger: Option<Trigger>,
    #[serde(default)]
    is_agentskills_format: bool,
    #[serde(default)]
    disable_model_invocation: bool,
    mcp_tools: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Trigger {
    #[serde(default, alias = "triggers")]
    keywords: Vec<String>,
    #[serde(default)]
    paths: Vec<String>,
}

impl Skill {
    pub fn is_always_on(&self) -> bool {
        self.trigger.is_none() && !self.is_agentskills_format
    }

    pub fn is_invocable(&self) -> bool {
        self.is_agentskills_format && !self.disable_model_invocation
    }

    pub fn is_triggered_by(&self, lowercase_text: &str) -> bool {
        let mut keywords = self.trigger.iter().flat_map(|trigger| &trigger.keywords);
        keywords.any(|keyword| !keyword.is_empty() && lowercase_text.contains(&keyword.to_lowercase()))
    }
}

#[derive(Deserialize)]
struct Given {
    llm: Llm,
    #[serde(default)]
    tools: Vec<NamedTool>,
    include_default_tools: Option<Vec<String>>,
    mcp_config: Option<Map<String, Value>>,
    filter_tools_regex: Option<String>,
    system_prompt: Option<String>,
    persona: Option<String>,
}

#[derive(Deserialize)]
struct NamedTool {
    name: String,
    params: Option<Map<String, Value>>,
}

/// Reads the request's object `field`, naming what is wrong with it.
pub fn read<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{field}.{}", error.path());
        Code::InvalidRequest.because(format!("{}: {}", path.trim_matches('.'), error.inner()))
    })
}

/// Whether a field asks for anything.
pub fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        _ => true,
    }
}

impl Settings {
    /// `client_tools` are the names that the request defines itself.
    pub fn parse(agent: &Value, client_tools: &[&str]) -> Result<Self> {
        if let Some(kind) = agent["kind"].as_str().filter(|kind| *kind != "Agent") {
            return Err(Code::Unsupported.because(format!("agent.kind: only `Agent` is supported, not `{kind}`")));
        }
        let given: Given = read("agent", agent)?;
        let mut unsupported = Vec::new();
        check("agent.llm", &given.llm, &mut unsupported)?;
        let context = Some(&agent["agent_context"]).filter(|context| !context.is_null());
        let mut context: Context = read("agent.agent_context", context.unwrap_or(&Map::new().into()))?;
        context.skills.retain(|skill| !context.disabled_skills.contains(&skill.name));
        let mut tools = tools(&given, client_tools, &mut unsupported)?;
        if context.skills.iter().any(Skill::is_invocable) && !tools.contains(&ToolKind::InvokeSkill) {
            tools.push(ToolKind::InvokeSkill);
        }
        unsupported.extend(unhonoured(agent, &context));
        let tool_filter = given.filter_tools_regex.map(|pattern| Regex::new(&format!("^(?:{pattern})"))).transpose();
        Ok(Self {
            condenser: condenser(&agent["condenser"], &given.llm, &mut unsupported)?,
            llm: given.llm,
            tools,
            mcp_config: given.mcp_config.unwrap_or_default(),
            tool_filter: tool_filter
                .map_err(|error| Code::InvalidRequest.because(format!("agent.filter_tools_regex: {error}")))?,
            system_prompt: given.system_prompt,
            persona: given.persona,
            context,
            unsupported,
        })
    }
}

fn check(field: &str, llm: &Llm, unsupported: &mut Vec<String>) -> Result<()> {
    llm.check().map_err(|fault| Code::InvalidRequest.because(format!("{field}: {fault}")))?;
    unsupported.extend(llm.unsupported().into_iter().map(|name| format!("{field}.{name}")));
    Ok(())
}

fn condenser(given: &Value, llm: &Llm, unsupported: &mut Vec<String>) -> Result<Option<Condenser>> {
    match given["kind"].as_str() {
        // With none, the agent's own model condenses, and only when the context is full.
        _ if given.is_null() => {
            Ok(Some(Condenser { llm: llm.clone(), max_size: usize::MAX, max_tokens: None, keep_first: usual_start() }))
        }
        Some("NoOpCondenser") => Ok(None),
        Some("LLMSummarizingCondenser") | None => {
            let condenser: Condenser = read("agent.condenser", given)?;
            check("agent.condenser.llm", &condenser.llm, unsupported)?;
            Ok(Some(condenser))
        }
        Some(kind) => Err(Code::Unsupported.because(format!("agent.condenser: `{kind}` is not supported"))),
    }
}

fn tools(given: &Given, client_tools: &[&str], unsupported: &mut Vec<String>) -> Result<Vec<ToolKind>> {
    let usual = ["finish".to_owned(), "think".to_owned()];
    let defaults = given.include_default_tools.as_deref().unwrap_or(&usual).iter().map(|name| (name, None));
    let mut kinds = Vec::new();
    for (name, params) in given.tools.iter().map(|tool| (&tool.name, tool.params.as_ref())).chain(defaults) {
        // Both `file_editor` and `FileEditorTool` are in use.
        let plain = name.trim().to_lowercase().replace('_', "");
        let kind = match plain.strip_suffix("tool").unwrap_or(&plain) {
            _ if client_tools.contains(&name.as_str()) => continue,
            "terminal" => ToolKind::Terminal,
            "fileeditor" => ToolKind::FileEditor,
            "tasktracker" => ToolKind::TaskTracker,
            "glob" => ToolKind::Glob,
            "grep" => ToolKind::Grep,
            "think" => ToolKind::Think,
            "finish" => ToolKind::Finish,
            "invokeskill" => ToolKind::InvokeSkill,
            plain if ABSENT_TOOLS.contains(&plain) => {
                unsupported.push(format!("agent.tools.{name}"));
                continue;
            }
            _ => return Err(Code::InvalidRequest.because(format!("agent.tools: there is no tool `{name}`"))),
        };
        let params = params.into_iter().flatten().filter(|(_, value)| is_set(value));
        unsupported.extend(params.map(|(param, _)| format!("agent.tools.{name}.params.{param}")));
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    Ok(kinds)
}

fn unhonoured(agent: &Value, context: &Context) -> Vec<String> {
    let mut names = Vec::new();
    for (field, usual) in
        [("system_prompt_filename", "system_prompt.j2"), ("security_policy_filename", "security_policy.j2")]
    {
        names.extend(agent[field].as_str().is_some_and(|file| file != usual).then(|| format!("agent.{field}")));
    }
    // The SDK itself sets these two, and our prompt needs neither.
    let arguments = agent["system_prompt_kwargs"].as_object().into_iter().flat_map(Map::keys);
    let arguments = arguments.filter(|name| !["cli_mode", "llm_security_analyzer"].contains(&name.as_str()));
    names.extend(arguments.map(|name| format!("agent.system_prompt_kwargs.{name}")));
    names.extend(is_set(&agent["critic"]).then(|| "agent.critic".to_owned()));
    for field in ["load_user_skills", "load_public_skills", "load_memory", "registered_marketplaces"] {
        names.extend(is_set(&agent["agent_context"][field]).then(|| format!("agent.agent_context.{field}")));
    }
    for Skill { name, trigger, mcp_tools, .. } in &context.skills {
        let by_path = trigger.as_ref().is_some_and(|trigger| !trigger.paths.is_empty());
        let has_servers = mcp_tools.as_ref().is_some_and(|servers| !servers.is_empty());
        let fields = [("trigger.paths", by_path), ("mcp_tools", has_servers)].into_iter().filter(|(_, set)| *set);
        names.extend(fields.map(|(field, _)| format!("agent.agent_context.skills.{name}.{field}")));
    }
    names
}
