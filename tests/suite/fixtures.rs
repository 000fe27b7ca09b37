//! The programs in `tests/fixtures`, and setting a sandbox up with them.

use lifeboat_tests::{Replied, Result, Sandbox, Value, json, repository};
use reqwest::Method;

/// Puts a fixture in the working directory.
pub async fn provide(sandbox: &Sandbox, name: &str) -> Result<()> {
    sandbox.upload(name, std::fs::read(repository("tests/fixtures").join(name))?).await
}

pub async fn set_secrets(sandbox: &Sandbox, secrets: Value) -> Result<()> {
    let answer = sandbox.api.post(&format!("{}/secrets", sandbox.path), json!({"secrets": secrets})).await?;
    assert_eq!(answer.expect(200)?, json!({"success": true}));
    Ok(())
}

pub async fn set_mcp_servers(sandbox: &Sandbox, servers: Value) -> Result<Value> {
    sandbox.api.request(Method::PUT, &format!("{}/mcp-servers", sandbox.path)).json(&servers).reply().await?.ok()
}

pub fn tool(server: &str, tool: &str) -> Value {
    json!({"kind": "mcp", "server": server, "tool": tool})
}

/// A conversation with the MCP server `unruly`.
pub async fn with_unruly_server(api: &lifeboat_tests::Api) -> Result<Sandbox> {
    let servers = json!({"unruly": {"command": "python3", "args": ["unruly_server.py"]}});
    let sandbox = api.conversation(json!({"mcp_servers": servers})).await?;
    provide(&sandbox, "unruly_server.py").await?;
    Ok(sandbox)
}
