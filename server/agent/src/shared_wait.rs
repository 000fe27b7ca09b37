//! Makes the runs that share a model and a key wait together. When the time is up one of them tries, and the others follow it one
//! by one only if it gets through. A shared wait lasts as long as a run holds it; each run also stores its own.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use lifeboat_provider::{Llm, Wait};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

/// By the digest of a model, its address and its key. Providers set their limits for each model.
#[derive(Default)]
pub struct SharedWaits(Mutex<HashMap<u64, Weak<SharedWait>>>);

#[derive(Default)]
pub struct SharedWait {
    current: Mutex<Option<Wait>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl SharedWaits {
    pub fn of(&self, llm: &Llm) -> Arc<SharedWait> {
        let digest = llm.server_digest();
        let mut waits = self.0.lock();
        waits.get(&digest).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Arc::default();
            waits.retain(|_, shared| shared.strong_count() > 0);
            waits.insert(digest, Arc::downgrade(&shared));
            shared
        })
    }
}

impl SharedWait {
    /// The later of two waits stands.
    pub fn extend_to(&self, wait: &Wait) {
        let mut current = self.current.lock();
        if current.as_ref().is_none_or(|earlier| earlier.retry_at < wait.retry_at) {
            *current = Some(wait.clone());
        }
    }

    pub fn end(&self) {
        *self.current.lock() = None;
    }

    /// It stays after its time, until a call has got through.
    pub fn current(&self) -> Option<Wait> {
        self.current.lock().clone()
    }

    pub async fn turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }
}
