//! An accepted action, as it is stored until it has an outcome.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use lifeboat_protocol::{Action, ActionId, Code, Result, RuntimeId, Scope};
use lifeboat_runtime::{
    Joined, Submission,
    memory::{ActionSource, LargeAction, SMALL_BYTES, reduce_to_outline},
};
use lifeboat_store::{Store, decode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::vault::{Sealed, Vault};

/// What a later server needs to see an action through. It is stored, so fields are only ever added, with defaults.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub id: ActionId,
    pub runtime: RuntimeId,
    pub scope: Scope,
    /// With its secrets hidden.
    pub action: Action,
    /// The action as it was given, if it has variables or spells out a secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<Sealed<Action>>,
    pub fingerprint: Option<Uuid>,
    /// When its scope came to be. It counts only without `notices_before`.
    pub joined: Timestamp,
    /// How many recovery notices the runtime had by then.
    #[serde(default)]
    pub notices_before: Option<u64>,
    #[serde(default)]
    pub by_agent: bool,
    pub unseen: bool,
    /// Names the journal that the runtime had when the action was accepted. Another journal knows nothing of it.
    pub epoch: String,
    /// How many claims that journal had made, at least.
    #[serde(default)]
    pub claims: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
}

impl Intent {
    /// A large action is left in the store, where it takes `stored_bytes`, until its turn comes.
    pub fn into_submission(self, stored_bytes: usize, intents: &Arc<StoredIntents>) -> Result<Submission> {
        let summary = self.action.summary();
        let mut action = intents.unsealed(self.action, self.sealed)?;
        let mut large = None;
        if stored_bytes > SMALL_BYTES && !super::runs_in_server(&action) {
            reduce_to_outline(&mut action);
            large = Some(LargeAction { bytes: stored_bytes, source: intents.clone() });
        }
        Ok(Submission {
            id: self.id,
            scope: self.scope,
            action,
            summary,
            large,
            joined: self.notices_before.map_or(Joined::At(self.joined), Joined::AfterNotice),
            by_agent: self.by_agent,
            unseen: self.unseen,
            working_dir: self.working_dir,
        })
    }
}

pub struct StoredIntents {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
}

impl StoredIntents {
    /// Also gives its size in the store. `None` once the action has an outcome, or has been deleted.
    pub async fn get(&self, id: ActionId) -> Result<Option<(Intent, usize)>> {
        self.store.intent(id).await?.map(|stored| Ok((decode(&stored)?, stored.len()))).transpose()
    }

    fn unsealed(&self, shown: Action, sealed: Option<Sealed<Action>>) -> Result<Action> {
        sealed.map_or(Ok(shown), |sealed| self.vault.open_json(&sealed))
    }
}

#[async_trait]
impl ActionSource for StoredIntents {
    async fn action(&self, id: ActionId) -> Result<Action> {
        let deleted = || Code::Cancelled.because("its conversation or runtime was deleted before it started");
        let (intent, _) = self.get(id).await?.ok_or_else(deleted)?;
        self.unsealed(intent.action, intent.sealed)
    }
}
