//! An agent as it is stored: sealed whole, beside a copy without its keys. Showing it never opens the seal.

use lifeboat_protocol::{
    Code, Result,
    agent::{Total, Totals},
    provider::Tool,
};
use lifeboat_provider::Llm;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    Confirmation, Progress, SecurityAnalyzer,
    progress::yes,
    settings::{Settings, is_set, read},
    tools,
};
use crate::vault::{Sealed, Vault};

/// Skills included. It is kept in memory, and most of it goes to the model at every step.
const SETUP_BYTES: usize = 8 << 20;
const REDACTED: &str = "**********";
/// Without these the agent would act otherwise than its caller relies on, so they are refused.
const REFUSED: [&str; 7] = [
    "hook_config",
    "plugins",
    "worktree",
    "agent_profile_id",
    "agent_launch_additions",
    "parent_conversation_id",
    "container",
];
const REPORTED: [&str; 9] = [
    "agent_definitions",
    "title_llm_profile",
    "prompt",
    "observability_metadata",
    "observability_tags",
    "observability_parent_span_context",
    "agent_settings.verification.critic_enabled",
    "agent_settings.enable_classify_and_switch_llm_tool",
    "agent_settings.active_meta_profile",
];

/// Stored apart from the state, and only when it changes. Fields are only ever added, with defaults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The request's `agent`, with no keys and no skills.
    pub shown: Value,
    pub skills: Value,
    sealed: Sealed,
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
    #[serde(default)]
    pub tool_module_qualnames: Map<String, Value>,
}

fn usual_iterations() -> std::num::NonZeroU32 {
    const { std::num::NonZeroU32::new(500).expect("it is not zero") }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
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
    parameters: Value,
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

/// What a creating request says of its agent.
pub struct Launch {
    pub setup: Setup,
    pub progress: Progress,
    pub secrets: Map<String, Value>,
    pub mcp_config: Map<String, Value>,
    /// The agent's and its condenser's.
    pub models: Vec<Llm>,
}

#[derive(Deserialize)]
struct Guards {
    #[serde(default)]
    confirmation_policy: Confirmation,
    security_analyzer: Option<SecurityAnalyzer>,
}

impl Launch {
    /// Reads OpenHands' create request. `None` if it has no agent.
    pub fn parse(vault: &Vault, mut request: Map<String, Value>) -> Result<Option<Self>> {
        request.retain(|_, value| !value.is_null());
        let agent = request.remove("agent").or_else(|| request.get("agent_settings").cloned().map(agent_from_settings));
        let request = Value::Object(request);
        if let Some(field) = REFUSED.into_iter().find(|field| is_set(&request[field])) {
            return Err(Code::Unsupported.because(format!("{field}: this server does not support it")));
        }
        let Some(agent) = agent else { return Ok(None) };
        let (options, guards): (Options, Guards) = (read("", &request)?, read("", &request)?);
        options.validate()?;
        let (mut setup, settings) = Setup::new(vault, agent, options)?;
        let is_given = |field: &&str| is_set(field.split('.').fold(&request, |value, part| &value[part]));
        setup.unsupported.extend(REPORTED.into_iter().filter(is_given).map(str::to_owned));
        let progress = Progress {
            confirmation: guards.confirmation_policy,
            analyzer: guards.security_analyzer,
            totals: settings.empty_totals(),
            ..Progress::default()
        };
        let secrets = settings.context.secrets.unwrap_or_default();
        let models = settings.condenser.map(|condenser| condenser.llm).into_iter().chain([settings.llm]).collect();
        Ok(Some(Self { setup, progress, secrets, mcp_config: settings.mcp_config, models }))
    }
}

impl Options {
    fn validate(&self) -> Result<()> {
        let invalid = |rule: String| Err(Code::InvalidRequest.because(rule));
        for (field, budget) in
            [("max_budget_per_run", self.max_budget_per_run), ("max_budget_per_task", self.max_budget_per_task)]
        {
            if budget.is_some_and(|dollars| dollars <= 0.0) {
                return invalid(format!("{field}: must be above 0"));
            }
        }
        for (index, ClientTool { name, parameters, .. }) in self.client_tools.iter().enumerate() {
            if *name != tools::plain_name(name) || name.is_empty() || parameters["type"] != "object" {
                return invalid(format!("client_tools: `{name}` needs a plain name, and an object as its parameters"));
            }
            if tools::is_built_in(name) || self.client_tools[..index].iter().any(|earlier| earlier.name == *name) {
                return invalid(format!("client_tools: the name `{name}` is taken"));
            }
        }
        Ok(())
    }

    fn parse(&self, agent: &Value) -> Result<Settings> {
        Settings::parse(agent, &self.client_tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>())
    }
}

impl Settings {
    pub(super) fn empty_totals(&self) -> Totals {
        // The agent's own comes last, and so wins where the two share a name.
        let models = self.condenser.iter().map(|condenser| &condenser.llm).chain([&self.llm]);
        models.map(|llm| (llm.usage_id.clone(), Total { model: llm.model.clone(), ..Total::default() })).collect()
    }
}

impl Setup {
    fn new(vault: &Vault, mut agent: Value, options: Options) -> Result<(Self, Settings)> {
        let settings = options.parse(&agent)?;
        let text = agent.to_string();
        if text.len() + json!(options).to_string().len() > SETUP_BYTES {
            return Err(Code::TooLarge.because(format!("agent: with its tools it is larger than {SETUP_BYTES} bytes")));
        }
        redact(&mut agent, false);
        agent["kind"] = "Agent".into();
        let skills = agent.pointer_mut("/agent_context/skills").map(|skills| std::mem::replace(skills, json!([])));
        let (skills, unsupported) = (skills.unwrap_or_default(), settings.unsupported.clone());
        Ok((Self { shown: agent, skills, sealed: vault.seal(&text), options, unsupported }, settings))
    }

    pub(super) fn open(&self, vault: &Vault) -> Result<Settings> {
        self.options.parse(&vault.open_json(&self.sealed)?)
    }

    /// The same agent on another model. A condenser that had the old one's key or model follows it.
    pub(super) fn with_llm(&self, vault: &Vault, llm: Map<String, Value>) -> Result<Self> {
        let mut agent: Value = vault.open_json(&self.sealed)?;
        let old = std::mem::replace(&mut agent["llm"], llm.clone().into());
        if let Some(own) = agent.pointer_mut("/condenser/llm")
            && ["model", "api_key", "base_url"].iter().all(|field| own[field] == old[field])
        {
            let usage_id = own.get("usage_id").cloned();
            *own = llm.into();
            own["usage_id"] = usage_id.unwrap_or("condenser".into());
        }
        let (mut setup, _) = Self::new(vault, agent, self.options.clone())?;
        setup.unsupported.extend(self.unsupported.iter().filter(|name| REPORTED.contains(&name.as_str())).cloned());
        Ok(setup)
    }
}

/// Front-ends send their saved settings in place of an agent.
fn agent_from_settings(settings: Value) -> Value {
    let usual_tools = json!([{"name": "terminal"}, {"name": "file_editor"}, {"name": "task_tracker"}]);
    let kind = if settings["agent_kind"] == "acp" { "ACPAgent" } else { "Agent" };
    let mut agent = json!({"kind": kind, "tools": usual_tools});
    for field in ["llm", "tools", "mcp_config", "agent_context", "persona"] {
        if !settings[field].is_null() {
            agent[field] = settings[field].clone();
        }
    }
    let given = &settings["condenser"];
    agent["condenser"] = match settings["llm"].as_object().cloned() {
        Some(mut llm) if given["enabled"] != false && given["condenser_kind"] != "no_op" => {
            llm.insert("usage_id".into(), "condenser".into());
            let limits = ["max_size", "max_tokens", "keep_first"].into_iter().filter(|field| !given[field].is_null());
            let fixed = [("kind", "LLMSummarizingCondenser".into()), ("llm", llm.into())];
            limits.map(|field| (field, given[field].clone())).chain(fixed).collect()
        }
        _ => json!({"kind": "NoOpCondenser"}),
    };
    agent
}

/// Takes out whatever may hold a credential, and leaves what OpenHands' models still accept.
fn redact(value: &mut Value, keys_are_names: bool) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, false)),
        Value::Object(fields) => {
            for (name, value) in fields {
                match name.as_str() {
                    _ if keys_are_names => redact(value, false),
                    "api_key"
                    | "aws_access_key_id"
                    | "aws_secret_access_key"
                    | "aws_session_token"
                    | "secrets"
                    | "auth" => *value = Value::Null,
                    "extra_headers" | "headers" | "env" => {
                        value.as_object_mut().into_iter().flatten().for_each(|(_, value)| *value = REDACTED.into());
                    }
                    "base_url" | "url" => redact_url(value),
                    "mcp_config" | "mcp_tools" | "mcpServers" => {
                        let nested = value.get("mcpServers").is_some();
                        redact(value, !nested);
                    }
                    _ => redact(value, false),
                }
            }
        }
        _ => {}
    }
}

fn redact_url(value: &mut Value) {
    let Some(mut url) = value.as_str().and_then(|url| reqwest::Url::parse(url).ok()) else { return };
    if url.password().is_some() || !url.username().is_empty() || url.query().is_some() {
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        *value = url.to_string().into();
    }
}
