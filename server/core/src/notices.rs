//! Recovery notices that an outcome holds, and that no answer has passed on yet.
//!
//! A supervisor gives each notice to one outcome. A conversation's log keeps that outcome in sight, but a runtime's own
//! may never be read: its caller hung up, its server died, or its protocol had no room for a notice. So such an
//! outcome's notices are stored as untold with it, and later outcomes repeat them until a route says that one was told.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{ActionId, Observation, Result, RuntimeId, observation::Recovery};
use lifeboat_runtime::Manager;
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{idempotency, shutdown::Shutdown};

const DOCUMENT: &str = "untold notices";
/// For a runtime whose outcomes nobody reads. Past this, the notices of the smallest losses are not repeated.
const MOST_REPEATED: usize = 32;

#[derive(Serialize, Deserialize)]
struct Untold {
    runtime: RuntimeId,
    /// The action whose outcome holds them.
    action: ActionId,
    recoveries: Vec<Recovery>,
}

pub struct UntoldNotices {
    store: Arc<Store>,
    manager: Arc<Manager>,
    shutdown: Shutdown,
    /// What the store has, so that an action costs no read.
    by_runtime: Mutex<HashMap<RuntimeId, Vec<Untold>>>,
}

fn deletion(action: ActionId) -> Write {
    Write::DeleteDocument { kind: DOCUMENT, key: action.to_string() }
}

impl UntoldNotices {
    pub(crate) async fn load(store: Arc<Store>, manager: Arc<Manager>, shutdown: Shutdown) -> Result<Self> {
        let mut by_runtime = HashMap::<RuntimeId, Vec<Untold>>::new();
        for untold in store.documents::<Untold>(DOCUMENT, "").await? {
            by_runtime.entry(untold.runtime).or_default().push(untold);
        }
        Ok(Self { store, manager, shutdown, by_runtime: Mutex::new(by_runtime) })
    }

    /// Puts the runtime's untold notices before the outcome's own.
    pub(crate) fn repeat_in(&self, runtime: RuntimeId, observation: &mut Observation) {
        let by_runtime = self.by_runtime.lock();
        let mut earlier = Vec::<Recovery>::new();
        for recovery in by_runtime.get(&runtime).into_iter().flatten().flat_map(|untold| &untold.recoveries) {
            if !earlier.contains(recovery) && !observation.recoveries.contains(recovery) {
                earlier.push(recovery.clone());
            }
        }
        while earlier.len() > MOST_REPEATED
            && let Some(least) = (0..earlier.len()).min_by_key(|&index| earlier[index].lost.len())
        {
            earlier.remove(least);
        }
        observation.recoveries.splice(..0, earlier);
    }

    /// Commits `writes`, which store `observation`. With that, the observation takes over the untold notices.
    pub(crate) async fn commit_with(
        &self,
        mut writes: Vec<Write>,
        runtime: RuntimeId,
        observation: &Observation,
    ) -> Result<()> {
        if observation.recoveries.is_empty() || self.manager.get(runtime).is_err() {
            return self.store.commit(writes).await;
        }
        let untold = Untold { runtime, action: observation.action_id, recoveries: observation.recoveries.clone() };
        let replaced = self.covered_by(&untold);
        writes.extend(replaced.iter().copied().map(deletion));
        writes.push(Write::document(DOCUMENT, untold.action, Some(runtime.0), &untold)?);
        self.store.commit(writes).await?;

        let mut by_runtime = self.by_runtime.lock();
        by_runtime.retain(|runtime, _| self.manager.get(*runtime).is_ok());
        let of_runtime = by_runtime.entry(runtime).or_default();
        of_runtime.retain(|earlier| !replaced.contains(&earlier.action));
        of_runtime.push(untold);
        Ok(())
    }

    /// Has a notice that no supervisor made told with the runtime's next outcome.
    pub async fn add(&self, runtime: RuntimeId, notice: Recovery) -> Result<()> {
        let action_id = idempotency::digest(&(runtime, &notice)).into();
        self.commit_with(
            Vec::new(),
            runtime,
            &Observation { action_id, recoveries: vec![notice], ..Default::default() },
        )
        .await
    }

    /// The actions whose notices `later` repeats, or has had no room for.
    fn covered_by(&self, later: &Untold) -> Vec<ActionId> {
        let is_full = later.recoveries.len() >= MOST_REPEATED;
        let is_covered =
            |earlier: &&Untold| is_full || earlier.recoveries.iter().all(|it| later.recoveries.contains(it));
        let by_runtime = self.by_runtime.lock();
        by_runtime.get(&later.runtime).into_iter().flatten().filter(is_covered).map(|earlier| earlier.action).collect()
    }

    /// An answer with this action's notices is on its way to a caller who is still there.
    pub fn mark_told(&self, runtime: RuntimeId, action: ActionId) {
        let mut by_runtime = self.by_runtime.lock();
        let Some(of_runtime) = by_runtime.get_mut(&runtime) else { return };
        let Some(index) = of_runtime.iter().position(|untold| untold.action == action) else { return };
        of_runtime.remove(index);
        let store = self.store.clone();
        self.shutdown.work.spawn(async move {
            if let Err(error) = store.commit(vec![deletion(action)]).await {
                tracing::warn!(%error, "could not record that a notice was told; the next server tells it again");
            }
        });
    }
}
