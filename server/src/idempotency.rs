//! Telling a repeated request from a new one.
//!
//! There is no table of keys. What a request makes carries its [`Origin`], stored in the same commit, so a key can
//! never be recorded without its effect, nor the reverse.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::Origin;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

/// Equal for values that are equal as JSON, whatever the order of their keys.
pub fn digest(value: &impl Serialize) -> Uuid {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    value.sort_all_objects();
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&Sha256::digest(value.to_string())[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

/// `key` must name everything within which the key counts.
pub fn origin(key: &impl Serialize, body: &impl Serialize) -> Origin {
    Origin { key: digest(key), fingerprint: digest(body) }
}

/// Refuses a repeat whose body is not the first request's.
pub fn check_same(first: Option<Uuid>, repeat: Option<Origin>) -> Result<()> {
    match repeat {
        Some(repeat) if first != Some(repeat.fingerprint) => {
            Err(Code::IdempotencyMismatch.because("this idempotency key was already used with a different body"))
        }
        _ => Ok(()),
    }
}

/// One lock for each key that is in use.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<Uuid, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, key: Uuid) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
