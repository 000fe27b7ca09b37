//! Addresses that are sent the events of conversations' logs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{ConversationId, RuntimeId};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    pub url: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Only the conversations on this runtime.
    pub runtime_id: Option<RuntimeId>,
    pub conversation_id: Option<ConversationId>,
    /// Only events of these kinds; all if it is empty.
    #[serde(default)]
    pub kinds: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct WebhookInfo {
    pub id: Uuid,
    /// Of its URL, whose path may hold a token.
    pub origin: String,
    pub runtime_id: Option<RuntimeId>,
    pub conversation_id: Option<ConversationId>,
    pub kinds: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// What deliveries are signed with. Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Why a delivery that is still owed has failed.
    pub failure: Option<String>,
}
