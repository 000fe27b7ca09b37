//! A message of JSON-RPC, which MCP is carried in.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

/// A request, a notification or a response.
#[derive(Deserialize, ToSchema)]
#[schema(as = JsonRpcMessage)]
pub struct Message {
    #[serde(rename = "jsonrpc")]
    _version: Option<String>,
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(default)]
    pub params: Value,
}
