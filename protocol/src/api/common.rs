//! What many routes answer with.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{ActionId, Code, Observation};

/// The answer to a request that has nothing else to say.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Success {
    pub success: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Null on the last page.
    pub next_page_id: Option<Uuid>,
}

impl<T> Page<T> {
    /// The first `limit` of `rest`.
    pub fn of(mut rest: impl Iterator<Item = T>, limit: u32, id: impl Fn(&T) -> Uuid) -> Self {
        let items: Vec<T> = rest.by_ref().take(limit as usize).collect();
        Self { next_page_id: rest.next().and(items.last().map(id)), items }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: String,
    /// The value of the label `lifeboat.instance` on this server's containers and volumes.
    pub instance: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemBody {
    /// Stable.
    pub code: Code,
    pub status: u16,
    /// Plain, and the same for every occurrence of the code. Like `remedy`, it follows `Accept-Language`.
    pub title: String,
    /// The cause of this occurrence.
    pub detail: String,
    pub remedy: String,
    /// The same request or task may succeed later, unchanged.
    pub retryable: bool,
    /// An action that was accepted before the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action_id: Option<ActionId>,
    /// Its recorded outcome, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Observation>)]
    pub observation: Option<Arc<Observation>>,
}
