//! Reads large actions from the store as their turns come, so that the supervisor keeps only their outlines.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lifeboat_protocol::{Action, ActionId, Code, Result};
use tokio::task::{AbortHandle, JoinSet};

use crate::memory::{LargeAction, LinkMemory, Reservation};

const STORE_RETRY: Duration = Duration::from_millis(500);

pub struct Loaded {
    pub action: Action,
    pub reservation: Reservation,
}

#[derive(Default)]
pub struct LargeActions {
    stored: HashMap<ActionId, LargeAction>,
    loading: HashMap<ActionId, AbortHandle>,
    tasks: JoinSet<(ActionId, Result<Loaded>)>,
}

impl LargeActions {
    pub fn add(&mut self, id: ActionId, action: LargeAction) {
        self.stored.insert(id, action);
    }

    pub fn forget(&mut self, id: ActionId) {
        self.stored.remove(&id);
        if let Some(task) = self.loading.remove(&id) {
            task.abort();
        }
    }

    /// Starts to read the action, if it is large. False if it is not, and so can be sent as it is.
    pub fn load(&mut self, id: ActionId, memory: &Arc<LinkMemory>) -> bool {
        let Some(action) = self.stored.get(&id) else { return false };
        self.loading.entry(id).or_insert_with(|| self.tasks.spawn(load(id, action.clone(), memory.clone())));
        true
    }

    /// It is safe to cancel, and waits for ever while nothing is being read.
    pub async fn next_loaded(&mut self) -> (ActionId, Result<Loaded>) {
        while let Some(ended) = self.tasks.join_next().await {
            match ended {
                Ok((id, loaded)) => {
                    self.loading.remove(&id);
                    return (id, loaded);
                }
                Err(error) => {
                    let panicked = self.loading.extract_if(|_, task| task.id() == error.id()).next();
                    if let Some((id, _)) = panicked {
                        return (id, Err(Code::Internal.because(error)));
                    }
                }
            }
        }
        std::future::pending().await
    }
}

async fn load(id: ActionId, stored: LargeAction, memory: Arc<LinkMemory>) -> (ActionId, Result<Loaded>) {
    let reservation = memory.actions.reserve(stored.bytes).await;
    loop {
        match stored.source.action(id).await {
            Err(error) if error.code == Code::StoreFailed => tokio::time::sleep(STORE_RETRY).await,
            action => return (id, action.map(|action| Loaded { action, reservation })),
        }
    }
}
