//! Makes the runs that share a key wait together. When the wait is over one of them tries, and the others follow it
//! one by one only if it gets through. A gate lasts as long as a run holds it; the waits themselves are stored.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use lifeboat_provider::{Llm, Wait};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Gates(Mutex<HashMap<Key, Weak<Gate>>>);

type Key = [u8; 32];

#[derive(Default)]
pub struct Gate {
    closed: Mutex<Option<Wait>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl Gates {
    pub fn of(&self, llm: &Llm) -> Arc<Gate> {
        let provider = llm.base_url.as_deref().or(llm.model.split_once('/').map(|(provider, _)| provider));
        let key = llm.api_key.as_ref().map_or("", ExposeSecret::expose_secret);
        let key = Sha256::new().chain_update(provider.unwrap_or_default()).chain_update([0]).chain_update(key);
        let (key, mut gates) = (key.finalize().into(), self.0.lock());
        gates.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate = Arc::default();
            gates.retain(|_, gate| gate.strong_count() > 0);
            gates.insert(key, Arc::downgrade(&gate));
            gate
        })
    }
}

impl Gate {
    /// The later of two waits stands.
    pub fn close(&self, wait: &Wait) {
        let mut closed = self.closed.lock();
        if closed.as_ref().is_none_or(|earlier| earlier.retry_at < wait.retry_at) {
            *closed = Some(wait.clone());
        }
    }

    pub fn open(&self) {
        *self.closed.lock() = None;
    }

    /// It stays closed after its time, until a call has got through.
    pub fn closed(&self) -> Option<Wait> {
        self.closed.lock().clone()
    }

    pub async fn turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }
}
