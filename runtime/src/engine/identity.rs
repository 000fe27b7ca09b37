//! Tells one engine from another of its kind.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

/// One daemon, one cluster's namespace, or one folder of the local engine. It is stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineIdentity {
    /// `Engine::name`.
    pub name: String,
    /// `Engine::identity`.
    pub id: String,
}

impl fmt::Display for EngineIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the {} engine `{}`", self.name, self.id)
    }
}

/// The engine's last answer, since asking Docker takes longer than most actions do.
#[derive(Default)]
pub struct IdentityCache(Mutex<Arc<OnceCell<EngineIdentity>>>);

impl IdentityCache {
    /// Call it when another daemon may have taken the engine's address.
    pub fn clear(&self) {
        *self.0.lock() = Arc::default();
    }

    pub(crate) fn cell(&self) -> Arc<OnceCell<EngineIdentity>> {
        self.0.lock().clone()
    }

    pub(crate) fn holds(&self, identity: &EngineIdentity) -> bool {
        self.0.lock().get() == Some(identity)
    }
}
