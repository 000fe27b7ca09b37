//! What the model is told besides the conversation itself: the system prompt, skills, and its tools.

use std::{fmt::Write, path::Path};

use lifeboat_core::{
    actions::Call,
    browser,
    conversation::{Change, Setup, decode_event},
    skills::{self, Sources},
    target::Target,
};
use lifeboat_protocol::{
    Action, Code, Result,
    action::McpTools,
    agent::{Briefing, OfferedTool, Skill, ToolKind},
    event::EventBody,
};
use lifeboat_provider::Content;

use super::{
    Agent,
    history::History,
    spec::{Role, Spec},
    tools,
};

const PERSONA: &str =
    "You are a software engineer. You work for a user, in a Linux sandbox, through the tools you are given.";
const ENGINEER: &str = include_str!("engineer.md");
const PLANNER: &str = include_str!("planner.md");
const SANDBOX: &str = include_str!("sandbox.md");
/// For a server that has listed its tools before. If it takes longer, that list stands.
const LISTING_SECONDS: f64 = 10.0;

/// What the sandbox adds to a system prompt.
#[derive(Default)]
struct OfSandbox {
    skills: Vec<Skill>,
    mcp: Vec<OfferedTool>,
    lacks_browser: bool,
    left_out: Vec<String>,
}

/// For when the sandbox does not answer in time.
pub fn without_sandbox(agent: &Agent, setup: &Setup, spec: &Spec) -> Briefing {
    compose(agent, setup, spec, OfSandbox::default())
}

/// With the sandbox's instructions for agents, and the tools of its MCP servers. A skill that a message of `history`
/// would have triggered, had it been known then, is a part of it.
pub async fn complete(agent: &Agent, setup: &Setup, spec: &Spec, history: Option<&History>) -> Result<Briefing> {
    let target = agent.core.runtimes.target_of(agent.conversation.clone())?;
    let servers = agent.core.mcp.servers(target.runtime.id(), target.scope()).await?;
    let listing =
        futures::future::try_join_all(servers.names().map(|server| list_tools(agent, &target, server.clone())));
    let working_dir = agent.working_dir();
    let discovery = &spec.discovery;
    let project = discovery.of_project.then_some(working_dir.as_str());
    let finding =
        skills::find(&agent.core, &target, Sources { project, of_user: discovery.of_user, folders: discovery.folders });
    let wants_browser = spec.tools.iter().any(|tool| matches!(tool, ToolKind::Browser(_)));
    let probe = async { Ok(wants_browser && !browser::is_installed(&target).await?) };
    let (found, listed, lacks_browser) = tokio::try_join!(finding, listing, probe)?;

    let is_wanted = |skill: &Skill| {
        !discovery.disabled.contains(&skill.name) && spec.skills.iter().all(|given| given.name != skill.name)
    };
    // The nearest last, where it has the last word.
    let mut skills: Vec<_> = found.files.into_iter().rev().map(|file| file.skill).filter(is_wanted).collect();
    if let Some(history) = history {
        let unread: Vec<_> = history.unchecked_messages.iter().map(|place| history.text_of_message(*place)).collect();
        let unread = unread.join("\n").to_lowercase();
        for skill in skills.iter_mut().filter(|skill| !history.triggered_skills.contains(&skill.name)) {
            skill.is_always_on |= is_triggered(skill, &unread);
        }
    }
    let mcp = listed.into_iter().flatten().collect();
    Ok(compose(agent, setup, spec, OfSandbox { skills, mcp, lacks_browser, left_out: found.problems }))
}

async fn list_tools(agent: &Agent, target: &Target, server: String) -> Result<Vec<OfferedTool>> {
    let action = Action::McpTools(McpTools { server: server.clone(), timeout: None });
    let call = Call { target: target.clone(), action, request_key: None, unseen: true };
    let listing = agent.core.actions.perform(call).await?;
    match &listing.error {
        Some(error) => Err(Code::McpFailed.because(format!("the MCP server `{server}`: {}", error.message))),
        None => Ok(tools::listed_tools(&server, listing.result.as_ref().unwrap_or_default())),
    }
}

/// The same briefing with the tools that the MCP servers have now. `None` if those are the same.
pub async fn with_current_tools(agent: &Agent, setup: &Setup, spec: &Spec, old: &Briefing) -> Result<Option<Briefing>> {
    let target = agent.core.runtimes.target_of(agent.conversation.clone())?;
    let is_mcp = |tool: &OfferedTool| matches!(tool.kind, ToolKind::Mcp { .. });
    let (before, mut offered): (Vec<_>, Vec<_>) = old.tools.iter().cloned().partition(is_mcp);
    let mut listed = Vec::new();
    for server in agent.core.mcp.servers(target.runtime.id(), target.scope()).await?.names() {
        match agent.core.mcp.tools(&target, McpTools { server: server.clone(), timeout: Some(LISTING_SECONDS) }).await {
            Ok(listing) => listed.extend(tools::listed_tools(server, &listing)),
            Err(error) => {
                tracing::warn!(%error, "the agent keeps the MCP tools that it had");
                return Ok(None);
            }
        }
    }
    let now: Vec<_> = tools::offer(spec, &setup.options.client_tools, listed).into_iter().filter(is_mcp).collect();
    let has_changed = now.len() != before.len() || now.iter().any(|tool| !before.contains(tool));
    offered.extend(now);
    Ok(has_changed.then(|| Briefing { tools: offered, ..old.clone() }))
}

fn compose(agent: &Agent, setup: &Setup, spec: &Spec, mut found: OfSandbox) -> Briefing {
    let persona = spec.persona.as_deref().unwrap_or(PERSONA);
    let method = if matches!(spec.role, Role::Engineer) { ENGINEER } else { PLANNER };
    let mut text =
        spec.system_prompt.clone().unwrap_or_else(|| format!("{persona}\n\n{method}\n{}", SANDBOX.trim_end()));
    let mut section = |body: std::fmt::Arguments| _ = write!(text, "\n\n{body}");
    let working_dir = agent.working_dir();
    section(format_args!("Your working directory is {working_dir}."));
    if spec.tools.contains(&ToolKind::PlanningFileEditor) {
        section(format_args!("The plan's file is {}.", Path::new(&working_dir).join(&spec.plan_path).display()));
    }
    if let Role::Planner { structure: Some(structure) } = &spec.role {
        section(format_args!("{structure}"));
    }
    if let Some(time) = &spec.began_at {
        section(format_args!("This conversation began at {time}."));
    }
    let skills = || found.skills.iter().chain(&spec.skills);
    skills().filter(|skill| skill.is_always_on).for_each(|skill| section(format_args!("{}", guidance(skill))));
    let listed = |skill: &Skill| format!("\n- {}: {}", skill.name, skill.description.as_deref().unwrap_or(""));
    let catalogue: String = skills().filter(|skill| skill.is_invocable).map(listed).collect();
    if !catalogue.is_empty() {
        section(format_args!("When one of these skills fits the task, load it with `invoke_skill`:{catalogue}"));
    }
    if let Some(suffix) = &spec.system_suffix {
        section(format_args!("{suffix}"));
    }

    let mut tools = tools::offer(spec, &setup.options.client_tools, found.mcp);
    if !catalogue.is_empty() && !spec.tools.contains(&ToolKind::InvokeSkill) {
        tools.extend(tools::built_in(&ToolKind::InvokeSkill));
    }
    if found.lacks_browser {
        tools.retain(|tool| !matches!(tool.kind, ToolKind::Browser(_)));
        found.left_out.push(format!("the browser tools: {}", browser::NO_CHROMIUM));
    }
    found.skills.retain(|skill| !skill.is_always_on || skill.is_invocable);
    Briefing { text, tools, skills: found.skills, left_out: [setup.unsupported.clone(), found.left_out].concat() }
}

pub fn log(change: &mut Change, briefing: Briefing) -> Result<()> {
    if !briefing.left_out.is_empty() {
        tracing::warn!(conversation = %change.state.id, left_out = briefing.left_out.join("; "), "an agent lacks a part of what was asked for");
    }
    let has_triggers = briefing.skills.iter().any(|skill| !skill.keywords.is_empty());
    let seq = change.log(EventBody::SystemPrompt(briefing))?;
    change.progress().skills_at = has_triggers.then_some(seq);
    Ok(())
}

/// The sandbox's skills, if a message can trigger any.
pub async fn found_skills(agent: &Agent) -> Result<Vec<Skill>> {
    let Some(seq) = agent.progress().skills_at else { return Ok(Vec::new()) };
    let event = agent.conversation.events(seq - 1, 1).await?.pop().map(|json| decode_event(&json)).transpose()?;
    Ok(match event.map(|event| event.body) {
        Some(EventBody::SystemPrompt(briefing)) => briefing.skills,
        _ => Vec::new(),
    })
}

/// The part of the system prompt that can change between two steps.
pub fn secrets_notice(agent: &Agent) -> String {
    let secrets = agent.core.secrets.descriptions(agent.conversation.runtime_id, Some(agent.conversation.id));
    let described =
        |(name, purpose): (String, Option<String>)| purpose.map(|it| format!("{name} ({it})")).unwrap_or(name);
    let names: Vec<_> = secrets.into_iter().map(described).collect();
    if names.is_empty() {
        return String::new();
    }
    format!(
        "\n\nThese secrets are in the shell's environment: {}. Use them as variables. Their values are hidden from you.",
        names.join(", ")
    )
}

/// The skills that a message triggers for the first time, and what the model reads after the message.
pub fn additions(
    spec: &Spec,
    found: &[Skill],
    content: &[Content],
    triggered: &[String],
) -> (Vec<String>, Vec<String>) {
    let text = tools::text_of(content).to_lowercase();
    let fresh = spec.skills.iter().chain(found).filter(|skill| !triggered.contains(&skill.name));
    let (names, mut additions): (Vec<_>, Vec<_>) =
        fresh.filter(|skill| is_triggered(skill, &text)).map(|skill| (skill.name.clone(), guidance(skill))).unzip();
    additions.extend(spec.message_suffix.iter().filter(|suffix| !suffix.trim().is_empty()).cloned());
    (names, additions)
}

pub fn guidance(skill: &Skill) -> String {
    let file = skill.path.as_ref().map(|path| format!(" file={path:?}")).unwrap_or_default();
    let paths = if file.is_empty() { "" } else { " Relative paths in it start at its file's folder." };
    format!(
        "Follow this guidance where it applies.{paths}\n<skill name={:?}{file}>\n{}\n</skill>",
        skill.name,
        skill.content.trim()
    )
}

fn is_triggered(skill: &Skill, lowercase_text: &str) -> bool {
    let is_in_word = |neighbour: Option<char>| neighbour.is_some_and(|it| it.is_ascii_alphanumeric());
    let stands_alone = |(start, found): (usize, &str)| {
        !is_in_word(lowercase_text[..start].chars().next_back())
            && !is_in_word(lowercase_text[start + found.len()..].chars().next())
    };
    let keywords = skill.keywords.iter().filter(|keyword| !keyword.is_empty());
    keywords.map(|keyword| keyword.to_lowercase()).any(|it| lowercase_text.match_indices(&it).any(stands_alone))
}
