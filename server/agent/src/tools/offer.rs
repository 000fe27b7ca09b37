//! Which tools the model is offered, and under which names.

use lifeboat_core::conversation::ClientTool;
use lifeboat_protocol::agent::{OfferedTool, ToolKind};
use lifeboat_provider::Tool;
use serde_json::json;

use super::{
    arguments::{RISK, SUMMARY},
    built_in, finish, task,
};
use crate::spec::Spec;

/// The strictest provider's limit.
const NAME_CHARS: usize = 64;

/// A client's tool may have the name of any other built-in one, and then takes its place.
const RESERVED: [ToolKind; 8] = [
    ToolKind::Terminal,
    ToolKind::FileEditor,
    ToolKind::TaskTracker,
    ToolKind::Glob,
    ToolKind::Grep,
    ToolKind::Think,
    ToolKind::Finish,
    ToolKind::InvokeSkill,
];

pub fn is_reserved(name: &str) -> bool {
    RESERVED.iter().filter_map(built_in).any(|tool| tool.definition.name == name)
}

/// As every provider takes it. Gemini's must start with a letter or `_`.
pub fn plain_name(name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit() || first == '-').then_some('_');
    lead.into_iter()
        .chain(name.chars())
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
        .take(NAME_CHARS)
        .collect()
}

pub(super) fn has_summary(tool: &Tool) -> bool {
    tool.parameters["properties"].get(SUMMARY).is_some()
}

/// An MCP tool has its server's name before its own where there are several servers, or its own is taken.
pub fn offer(spec: &Spec, clients: &[ClientTool], mcp: Vec<OfferedTool>) -> Vec<OfferedTool> {
    let built_in = |kind: &ToolKind| match (kind, &spec.finish_schema) {
        (ToolKind::Task, _) => {
            Some(OfferedTool { kind: ToolKind::Task, definition: task::definition(&spec.sub_agents) })
        }
        (ToolKind::Finish, Some(schema)) => {
            Some(OfferedTool { kind: ToolKind::Finish, definition: finish::typed(schema) })
        }
        _ => built_in(kind),
    };
    let mut tools: Vec<_> = spec.tools.iter().filter_map(built_in).collect();
    tools.retain(|tool| clients.iter().all(|client| client.name != tool.definition.name));
    tools.extend(clients.iter().map(ClientTool::definition).map(|definition| OfferedTool {
        kind: ToolKind::Client { own_summary: has_summary(&definition) },
        definition,
    }));
    let server_of = |tool: &OfferedTool| match &tool.kind {
        ToolKind::Mcp { server, .. } => server.clone(),
        _ => String::new(),
    };
    let several = mcp.windows(2).any(|pair| server_of(&pair[0]) != server_of(&pair[1]));
    for mut tool in mcp {
        let taken = |name: &str| tools.iter().any(|earlier| earlier.definition.name == name);
        if several || taken(&tool.definition.name) {
            tool.definition.name = plain_name(&format!("{}_{}", server_of(&tool), tool.definition.name));
        }
        if taken(&tool.definition.name) {
            tool.definition.name = plain_name(&format!("t{}_{}", tools.len(), tool.definition.name));
        }
        tools.push(tool);
    }
    tools.retain(|tool| {
        let wanted = spec.tool_filter.as_ref().is_none_or(|filter| filter.is_match(&tool.definition.name));
        wanted || matches!(tool.kind, ToolKind::Finish | ToolKind::Think | ToolKind::InvokeSkill)
    });
    tools
}

/// With the arguments that are about a call, and not for its tool.
pub fn for_model(tools: &[OfferedTool], rate_risk: bool) -> Vec<Tool> {
    let declare = |OfferedTool { kind, definition }: &OfferedTool| {
        let mut tool = definition.clone();
        if !tool.parameters["properties"].is_object() {
            tool.parameters["properties"] = json!({});
        }
        if !has_summary(&tool) {
            tool.parameters["properties"][SUMMARY] =
                json!({"type": "string", "description": "What this call is for, in a few words."});
        }
        if rate_risk && !matches!(kind, ToolKind::Finish | ToolKind::Think) {
            let about = "Always give it. LOW only reads. MEDIUM changes the project. HIGH is hard to undo, reaches \
                         outside the project, or sends data out.";
            tool.parameters["properties"][RISK] =
                json!({"type": "string", "enum": ["LOW", "MEDIUM", "HIGH"], "description": about});
        }
        tool
    };
    tools.iter().map(declare).collect()
}
