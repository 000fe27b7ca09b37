//! The MCP servers of a runtime or of a conversation.

use lifeboat_protocol::{ConversationId, RuntimeId};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    actions::Target,
    http::{Caller, Json, Path, Reply},
    mcp::{self, Servers},
    remote::Reach,
};

#[derive(Serialize, ToSchema)]
pub struct McpServers {
    /// By name: `{command, args, env, cwd}` or `{url, headers, transport}`. A request may also put them under
    /// `mcpServers`, or send them bare. An answer hides the values of `env` and `headers`.
    #[schema(value_type = Object)]
    mcp_servers: Value,
}

async fn show(Caller { app, .. }: &Caller, target: Target) -> Reply<Json<McpServers>> {
    let mut mcp_servers = mcp::servers(app, target.runtime.id(), target.scope()).await?.shown();
    app.secrets.masker(target.runtime.id()).mask_json(&mut mcp_servers);
    Ok(Json(McpServers { mcp_servers }))
}

async fn replace(caller: &Caller, target: Target, body: Value) -> Reply<Json<McpServers>> {
    mcp::register(&caller.app, &target, &Servers::parse("mcp_servers", &body, Reach::of(caller))?).await?;
    show(caller, target).await
}

/// List a runtime's MCP servers
#[utoipa::path(get, path = "/api/runtimes/{id}/mcp-servers", tag = "mcp", params(("id" = RuntimeId, Path)),
    responses((status = OK, body = McpServers)))]
pub async fn get_runtime_mcp_servers(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<McpServers>> {
    show(&caller, Target::runtime(caller.runtime(id)?)).await
}

/// Replace a runtime's MCP servers
#[utoipa::path(put, path = "/api/runtimes/{id}/mcp-servers", tag = "mcp", params(("id" = RuntimeId, Path)),
    request_body = McpServers, responses((status = OK, body = McpServers)))]
pub async fn put_runtime_mcp_servers(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Json(body): Json<Value>,
) -> Reply<Json<McpServers>> {
    replace(&caller, Target::runtime(caller.runtime(id)?), body).await
}

/// List a conversation's MCP servers, its runtime's included
#[utoipa::path(get, path = "/api/conversations/{id}/mcp-servers", tag = "mcp", params(("id" = ConversationId, Path)),
    responses((status = OK, body = McpServers)))]
pub async fn get_conversation_mcp_servers(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Json<McpServers>> {
    show(&caller, Target::conversation(&caller.app, caller.conversation(id).await?)?).await
}

/// Replace a conversation's own MCP servers
#[utoipa::path(put, path = "/api/conversations/{id}/mcp-servers", tag = "mcp", params(("id" = ConversationId, Path)),
    request_body = McpServers, responses((status = OK, body = McpServers)))]
pub async fn put_conversation_mcp_servers(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(body): Json<Value>,
) -> Reply<Json<McpServers>> {
    replace(&caller, Target::conversation(&caller.app, caller.conversation(id).await?)?, body).await
}
