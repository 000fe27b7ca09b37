//! The agent server's features that Lifeboat does not have. Their routes say so by name, and never fake a success.

use axum::response::{IntoResponse, Response};
use lifeboat_http::{Caller, Json, Reply, Routes};
use lifeboat_protocol::Code;
use serde::Serialize;
use utoipa::ToSchema;

use super::answers::{TAG, refuse};

/// The start of a path, after `/api/conversations/{id}`, `/api` or nothing; and the feature.
const FEATURES: &[(&str, &str)] = &[
    ("acp", "ACP agents"),
    ("agent-profiles", "previews of an agent profile"),
    ("app-backends", "canvas extensions"),
    ("canvas-extensions", "canvas extensions"),
    ("children", "child conversations"),
    ("desktop", "the desktop"),
    ("git/repositories", "searching a git provider"),
    ("goal", "goals"),
    ("init", "deferred initialisation"),
    ("llm/provider-connections", "provider connections"),
    ("llm/subscription", "model subscriptions"),
    ("load_plugin", "plugins"),
    ("mcp", "testing MCP servers and their OAuth"),
    ("meta-profiles", "meta profiles"),
    ("plugins", "plugins"),
    ("runtime", "managing a runtime through its conversation"),
    ("skills", "installed and public skills"),
    ("sub-agents", "listing the sub-agents that a project defines"),
    ("switch_acp_model", "ACP agents"),
    ("v1", "the OpenAI-compatible gateway"),
    ("vscode", "VS Code"),
];

/// What a front-end asks about these features as it opens. It is told that there is none.
pub fn routes() -> Routes {
    Routes::tagged(TAG)
        .get("/api/vscode/url", "There is no VS Code", async |_: Caller| Json(Absence::Url { url: None }))
        .get("/api/vscode/status", "The same", async |_: Caller| {
            Json(Absence::Status { running: false, enabled: false })
        })
        .get("/api/plugins/installed", "There are no plugins", async |_: Caller| Json(Absence::Plugins { plugins: [] }))
        .get("/api/plugins/marketplace", "The same", async |_: Caller| Json(Absence::Plugins { plugins: [] }))
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = v1::Absence)]
enum Absence {
    Url { url: Option<String> },
    Status { running: bool, enabled: bool },
    Plugins { plugins: [String; 0] },
}

/// For a path that has no route: the refusal, if the agent server has one there.
pub fn refusal(path: &str, caller: Reply<Caller>) -> Option<Response> {
    let in_conversation = path.strip_prefix("/api/conversations/").and_then(|rest| Some(rest.split_once('/')?.1));
    let rest = in_conversation.or(path.strip_prefix("/api/")).or(path.strip_prefix('/'))?;
    let is_under = |start| rest.strip_prefix(start).is_some_and(|tail| tail.is_empty() || tail.starts_with('/'));
    let (_, feature) = FEATURES.iter().find(|(start, _)| is_under(*start))?;
    let unsupported = || Code::Unsupported.because(format!("{path}: Lifeboat does not support {feature}"));
    Some(refuse(&caller.err().map_or_else(unsupported, |problem| problem.error)).into_response())
}
