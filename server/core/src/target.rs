//! Where an action runs, and whose log it goes to.

use std::sync::Arc;

use lifeboat_protocol::{Result, RuntimeId, Scope};
use lifeboat_runtime::Runtime;
use lifeboat_store::{Store, Write};
use uuid::Uuid;

use crate::conversation::Conversation;

#[derive(Clone)]
pub struct Target {
    pub runtime: Runtime,
    pub conversation: Option<Arc<Conversation>>,
}

impl Target {
    pub fn runtime(runtime: Runtime) -> Self {
        Self { runtime, conversation: None }
    }

    pub fn scope(&self) -> Scope {
        self.conversation.as_ref().map(|conversation| conversation.id)
    }

    /// What its documents are deleted with.
    pub fn owner(&self) -> Uuid {
        owner(self.runtime.id(), self.scope())
    }

    /// Stores something that it owns, unless it has been deleted.
    pub(crate) async fn commit(&self, store: &Store, write: Write) -> Result<()> {
        self.runtime.check_exists()?;
        let Some(conversation) = &self.conversation else { return store.commit(vec![write]).await };
        let mut change = conversation.begin().await?;
        change.also(write);
        change.commit().await
    }
}

/// The conversation's id if there is one, else the runtime's.
pub(crate) fn owner(runtime: RuntimeId, scope: Scope) -> Uuid {
    scope.map_or(runtime.0, |conversation| conversation.0)
}
