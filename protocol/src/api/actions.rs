//! Actions that were not waited for, and folders.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ActionId, Observation, observation::Entry};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum ActionState {
    #[schema(value_type = Observation)]
    Finished(Arc<Observation>),
    Pending {
        action_id: ActionId,
        status: Pending,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pending {
    Pending,
}

impl ActionState {
    pub fn action_id(&self) -> ActionId {
        match self {
            Self::Finished(observation) => observation.action_id,
            Self::Pending { action_id, .. } => *action_id,
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Folder {
    /// Absolute.
    pub path: String,
    pub items: Vec<Entry>,
    /// There are more than the first 2,000.
    pub truncated: bool,
}
