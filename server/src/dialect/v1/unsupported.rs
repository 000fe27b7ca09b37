//! The agent server's features that Lifeboat does not have. Their routes say so by name, and never fake a success.

use axum::response::Response;
use lifeboat_protocol::Code;

use super::error_response;
use crate::http::{Caller, Reply};

/// The start of a path, after `/api/conversations/{id}`, `/api` or nothing; and the feature.
const FEATURES: &[(&str, &str)] = &[
    ("acp", "ACP agents"),
    ("agent-profiles", "agent profiles"),
    ("app-backends", "canvas extensions"),
    ("auth/workspace-session", "serving workspace files as pages"),
    ("canvas-extensions", "canvas extensions"),
    ("children", "child conversations"),
    ("desktop", "the desktop"),
    ("file/download-trajectory", "trajectory archives"),
    ("git/repositories", "searching a git provider"),
    ("goal", "goals"),
    ("hooks", "hooks"),
    ("init", "deferred initialisation"),
    ("llm/provider-connections", "provider connections"),
    ("llm/subscription", "model subscriptions"),
    ("load_plugin", "plugins"),
    ("mcp", "testing MCP servers and their OAuth"),
    ("meta-profiles", "meta profiles"),
    ("navigate", "branching a conversation"),
    ("plugins", "plugins"),
    ("runtime", "managing a runtime through its conversation"),
    ("skills", "installed and public skills"),
    ("sub-agents", "sub-agents"),
    ("switch_acp_model", "ACP agents"),
    ("v1", "the OpenAI-compatible gateway"),
    ("vscode", "VS Code"),
    ("workspace", "serving workspace files as pages"),
];

/// For a path that has no route: the refusal, if the agent server has one there.
pub fn refusal(path: &str, caller: Reply<Caller>) -> Option<Response> {
    let in_conversation = path.strip_prefix("/api/conversations/").and_then(|rest| Some(rest.split_once('/')?.1));
    let rest = in_conversation.or(path.strip_prefix("/api/")).or(path.strip_prefix('/'))?;
    let is_under = |start| rest.strip_prefix(start).is_some_and(|tail| tail.is_empty() || tail.starts_with('/'));
    let (_, feature) = FEATURES.iter().find(|(start, _)| is_under(*start))?;
    let unsupported = || Code::Unsupported.because(format!("{path}: Lifeboat does not support {feature}"));
    Some(error_response(&caller.err().map_or_else(unsupported, |problem| problem.error)))
}
