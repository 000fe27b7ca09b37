//! OpenHands' description of an agent: read from a request, stored as it came, and read again for each run.

mod description;
mod from_settings;
mod hooks;
mod sub_agents;
mod tools;
mod unused;

use lifeboat_agent::Spec;
use lifeboat_core::{
    conversation::{Confirmation, Options, Progress, SecurityAnalyzer, Setup},
    mcp::{self, Servers},
    vault::Vault,
};
use lifeboat_http::{Caller, openhands::translate_mcp_auth};
use lifeboat_protocol::{Code, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use self::{description::Description, from_settings::agent_from_settings, unused::is_set};
pub use self::{
    hooks::hooks_as_configured,
    unused::{Unused, refuse_restrictions},
};
use super::secrecy::{hide_agent, hide_skills};

type Object = Map<String, Value>;

/// Skills included. It is kept in memory, and most of it goes to the model at every step.
const SETUP_BYTES: usize = 8 << 20;
/// Without these the agent would act otherwise than its caller relies on, so they are refused.
const REFUSED: [&str; 4] = ["plugins", "agent_launch_additions", "parent_conversation_id", "container"];
/// The client's own data, which may have any field in it.
const FREE_FORM: [&str; 2] = ["observability_metadata", "observability_parent_span_context"];
/// The client wants it back. It names the Python modules of its tools.
pub const TOOL_MODULES: &str = "tool_module_qualnames";
pub const HOOKS: &str = "hook_config";
pub const SKILL_FOLDERS: &[&str] = &[".agents/skills", ".openhands/skills", ".openhands/microagents", ".claude/skills"];
/// Those of an MCP server that are read, or that only describe it.
const MCP_FIELDS: [&str; 13] = [
    "args",
    "command",
    "cwd",
    "description",
    "disabled",
    "enabled",
    "env",
    "headers",
    "icon",
    "timeout",
    "transport",
    "type",
    "url",
];

/// What a creating request says of its agent.
pub struct NewAgent {
    pub setup: Setup,
    pub progress: Progress,
    pub secrets: Object,
    pub servers: Option<Servers>,
}

/// The fields at the top of a creating request that say how its agent runs.
#[derive(Deserialize)]
struct Guards {
    #[serde(default)]
    confirmation_policy: Confirmation,
    security_analyzer: Option<SecurityAnalyzer>,
    #[serde(flatten)]
    rest: Object,
}

/// Reads the request's object `field`, naming what is wrong with it.
pub fn read<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{field}.{}", error.path());
        Code::InvalidRequest.because(format!("{}: {}", path.trim_matches('.'), error.inner()))
    })
}

impl NewAgent {
    /// `request` has the fields of a creating request that are not the conversation's own. `None` if it has no agent.
    pub fn read(caller: &Caller, mut request: Object, unused: &mut Unused) -> Result<Option<Self>> {
        request.retain(|_, value| !value.is_null());
        for field in REFUSED {
            if request.shift_remove(field).is_some_and(|value| is_set(&value)) {
                return Err(Code::Unsupported.because(format!("{field}: this server does not support it")));
            }
        }
        // Sealed values say by themselves that they are.
        request.shift_remove("secrets_encrypted");
        let agent = request.shift_remove("agent");
        let settings = if agent.is_none() { request.shift_remove("agent_settings") } else { None };
        let Guards { confirmation_policy, security_analyzer, rest } = read("", &request.clone().into())?;
        let mut options: Options = read("", &rest.into())?;
        let mut others = std::mem::take(&mut options.for_client);
        others.extend(options.sub_agent.take().map(|name| ("sub_agent".to_owned(), name.into())));
        if agent.is_none() && settings.is_none() {
            // With no agent, there is nothing for these to restrict.
            request.retain(|name, value| !others.contains_key(name) && is_set(value));
            unused.list_fields("", &request, &Value::Null);
            note_others(others, unused);
            return Ok(None);
        }
        options.for_client.insert(TOOL_MODULES.into(), others.shift_remove(TOOL_MODULES).unwrap_or_else(|| json!({})));
        options.for_client.extend(others.shift_remove_entry(HOOKS));
        lifeboat_agent::check_options(&options)?;
        security_analyzer.iter().try_for_each(lifeboat_agent::check_analyzer)?;
        let definitions = others.shift_remove_entry(sub_agents::FIELD).filter(|(_, given)| is_set(given));
        note_others(others, unused);
        let mut agent = match settings {
            Some(settings) => agent_from_settings(read("agent_settings", &settings)?, unused),
            None => agent.unwrap_or_default(),
        };
        // They may hold keys, so they are sealed with it.
        if let Value::Object(agent) = &mut agent {
            agent.extend(definitions);
        }

        let Description { spec, secrets, mcp_config } = Description::read(&agent, &options, unused)?;
        lifeboat_agent::check_budget(&spec, &options)?;
        spec.models().try_for_each(|llm| caller.may_call_model(llm))?;
        let progress = Progress {
            confirmation: confirmation_policy,
            analyzer: security_analyzer,
            totals: spec.empty_totals(),
            ..Progress::default()
        };
        let servers = mcp_servers(caller, mcp_config, unused)?;
        Ok(Some(Self { setup: seal(&caller.core().vault, agent, options)?, progress, secrets, servers }))
    }
}

fn note_others(others: Object, unused: &mut Unused) {
    let (free_form, others) = others.into_iter().partition(|(name, _)| FREE_FORM.contains(&name.as_str()));
    unused.examine("", &others, &json!({"observability_span_name": "conversation"}));
    unused.list_fields("", &free_form, &Value::Null);
}

fn mcp_servers(caller: &Caller, config: Object, unused: &mut Unused) -> Result<Option<Servers>> {
    const FIELD: &str = "agent.mcp_config";
    if config.is_empty() {
        return Ok(None);
    }
    let mut config = config.into();
    translate_mcp_auth(FIELD, &mut config)?;
    for (name, server) in mcp::listed_servers(&mut config).as_object().into_iter().flatten() {
        let mut others = server.as_object().filter(|_| mcp::is_enabled(server)).cloned().unwrap_or_default();
        others.retain(|field, _| !MCP_FIELDS.contains(&field.as_str()));
        unused.list_fields(&format!("{FIELD}.{name}"), &others, &Value::Null);
    }
    Servers::parse(FIELD, config, caller.reach()).map(Some)
}

/// Its `unsupported` is left empty.
fn seal(vault: &Vault, mut agent: Value, options: Options) -> Result<Setup> {
    if agent.to_string().len() + json!(options).to_string().len() > SETUP_BYTES {
        return Err(Code::TooLarge.because(format!("agent: with its tools it is larger than {SETUP_BYTES} bytes")));
    }
    let sealed = vault.seal_json(&agent)?;
    let skills = agent.pointer_mut("/agent_context/skills").map(|skills| std::mem::replace(skills, json!([])));
    let mut skills = skills.unwrap_or_default();
    hide_skills(&mut skills);
    hide_agent(&mut agent);
    agent["kind"] = "Agent".into();
    Ok(Setup { shown: agent, skills, sealed, options, unsupported: Vec::new() })
}

/// The agent's [`lifeboat_agent::ReadSpec`].
pub fn read_spec(description: &Value, options: &Options) -> Result<Spec> {
    Ok(Description::read(description, options, &mut Unused::default())?.spec)
}

/// The same agent on another model. A condenser that had the old one's key and model follows it.
pub fn with_llm(before: &Setup, vault: &Vault, llm: Object) -> Result<Setup> {
    let mut agent = vault.open_json(&before.sealed)?;
    let old = std::mem::replace(&mut agent["llm"], llm.clone().into());
    if let Some(own) = agent.pointer_mut("/condenser/llm")
        && ["model", "api_key", "base_url"].iter().all(|field| own[field] == old[field])
    {
        let usage_id = own.get("usage_id").cloned();
        *own = llm.into();
        own["usage_id"] = usage_id.unwrap_or("condenser".into());
    }
    let mut unused = Unused::default();
    lifeboat_agent::check_budget(&Description::read(&agent, &before.options, &mut unused)?.spec, &before.options)?;
    let is_of_a_model = |name: &String| name.starts_with("agent.llm.") || name.starts_with("agent.condenser.llm.");
    let of_the_models = unused.into_names().into_iter().filter(is_of_a_model);
    let of_the_rest = before.unsupported.iter().filter(|name| !is_of_a_model(name)).cloned();
    Ok(Setup { unsupported: of_the_models.chain(of_the_rest).collect(), ..seal(vault, agent, before.options.clone())? })
}
