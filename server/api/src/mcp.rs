//! The MCP servers of a runtime or of a conversation.

use futures::TryStreamExt;
use lifeboat_core::{
    mcp::{CONFIG_BYTES, Servers},
    target::Target,
};
use lifeboat_http::{Body, Caller, Json, Path, Reply, Routes, openhands::translate_mcp_auth};
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

pub fn routes() -> Routes {
    Routes::tagged("mcp")
        .get("/api/runtimes/{id}/mcp-servers", "List a runtime's MCP servers", get_runtime_mcp_servers)
        .put("/api/runtimes/{id}/mcp-servers", "Replace a runtime's MCP servers", put_runtime_mcp_servers)
        .takes::<Json<McpServers>>()
        .get(
            "/api/conversations/{id}/mcp-servers",
            "List a conversation's MCP servers, its runtime's included",
            get_conversation_mcp_servers,
        )
        .put(
            "/api/conversations/{id}/mcp-servers",
            "Replace a conversation's own MCP servers",
            put_conversation_mcp_servers,
        )
        .takes::<Json<McpServers>>()
}

#[derive(Serialize, ToSchema)]
pub struct McpServers {
    /// By name: `{command, args, env, cwd}` or `{url, headers, transport}`. A request may also put them under
    /// `mcpServers`, or send them bare. An answer hides whatever may be a credential.
    #[schema(value_type = Object)]
    mcp_servers: Value,
}

async fn show(Caller { app, .. }: &Caller, target: Target) -> Reply<Json<McpServers>> {
    let mcp_servers = app.core.mcp.servers(target.runtime.id(), target.scope()).await?.shown();
    Ok(Json(McpServers { mcp_servers }))
}

/// Editors allow comments and trailing commas in these files.
async fn read_file(body: Body) -> Result<Value> {
    // Room for comments and indents.
    let chunks: Vec<_> = body.limited(4 * CONFIG_BYTES as u64)?.try_collect().await?;
    let malformed = |why: String| Code::MalformedJson.because(format!("the body is not valid JSON: {why}"));
    let text = String::from_utf8(chunks.concat()).map_err(|error| malformed(error.to_string()))?;
    let read = jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default());
    read.map_err(|error| malformed(error.to_string()))
}

async fn replace(caller: &Caller, target: Target, body: Body) -> Reply<Json<McpServers>> {
    let mut body = read_file(body).await?;
    translate_mcp_auth("mcp_servers", &mut body)?;
    caller.core().mcp.register(&target, &Servers::parse("mcp_servers", body, caller.reach())?).await?;
    show(caller, target).await
}

async fn get_runtime_mcp_servers(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<McpServers>> {
    show(&caller, Target::runtime(caller.runtime(id)?)).await
}

async fn put_runtime_mcp_servers(caller: Caller, Path(id): Path<RuntimeId>, body: Body) -> Reply<Json<McpServers>> {
    replace(&caller, Target::runtime(caller.runtime(id)?), body).await
}

async fn get_conversation_mcp_servers(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<McpServers>> {
    show(&caller, caller.conversation_target(id).await?).await
}

async fn put_conversation_mcp_servers(
    caller: Caller,
    Path(id): Path<ConversationId>,
    body: Body,
) -> Reply<Json<McpServers>> {
    replace(&caller, caller.conversation_target(id).await?, body).await
}
