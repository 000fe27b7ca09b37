//! The tools of MCP servers.

use lifeboat_protocol::{
    Action, Result,
    action::Mcp,
    agent::{Answer, OfferedTool, ToolKind},
};
use lifeboat_provider::Tool;
use serde::Serialize;
use serde_json::Value;

use super::{
    arguments::Fields,
    context::{CallContext, MAIN},
    offer::{has_summary, plain_name},
};

#[derive(Serialize)]
pub struct Arguments {
    #[serde(skip)]
    server: String,
    #[serde(skip)]
    tool: String,
    /// The server checks them.
    data: Fields,
}

/// Stored with the answer.
#[derive(Serialize)]
struct Details {
    tool_name: String,
}

impl Arguments {
    pub fn new(server: &str, tool: &str, data: Fields) -> Self {
        Self { server: server.into(), tool: tool.into(), data }
    }
}

/// From the result of `mcp_tools`.
pub fn listed_tools(server: &str, listing: &Value) -> Vec<OfferedTool> {
    let offered = |tool: &Value| {
        let name = tool["name"].as_str()?;
        let description = tool["description"].as_str().unwrap_or_default().into();
        let parameters = tool.get("inputSchema").filter(|schema| schema.is_object())?.clone();
        let definition = Tool { name: plain_name(name), description, parameters };
        let kind = ToolKind::Mcp { server: server.into(), tool: name.into(), own_summary: has_summary(&definition) };
        Some(OfferedTool { kind, definition })
    };
    listing["tools"].as_array().into_iter().flatten().filter_map(offered).collect()
}

pub async fn perform(context: &CallContext<'_>, Arguments { server, tool, data }: Arguments) -> Result<Answer> {
    let call = Mcp { server, tool: tool.clone(), arguments: data.into_iter().collect(), timeout: None };
    let observation = context.act(MAIN, Action::Mcp(call)).await?;
    Ok(context.report(&observation, &observation.output, &Details { tool_name: tool }))
}
