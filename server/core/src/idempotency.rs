//! Telling a repeated request from a new one.
//!
//! There is no table of keys. What a request makes carries its [`RequestKey`], stored in the same commit, so a key can
//! never be recorded without its effect, nor the reverse.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use lifeboat_protocol::{Code, Error, Result};
use lifeboat_runtime::RequestKey;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

/// Equal for values that are equal as JSON, whatever the order of their keys.
pub fn digest(value: &impl Serialize) -> Uuid {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    value.sort_all_objects();
    let mut hasher = Hasher(Sha256::new());
    serde_json::to_writer(&mut hasher, &value).expect("a hasher takes every write");
    let mut bytes = [0; 16];
    bytes.copy_from_slice(&hasher.0.finalize()[..16]);
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}

/// Spares a copy of a text that may be large.
struct Hasher(Sha256);

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// `key` must name everything within which the key counts.
pub fn request_key(key: &impl Serialize, body: &impl Serialize) -> RequestKey {
    RequestKey { key: digest(key), fingerprint: digest(body) }
}

/// Refuses a repeat whose body is not the first request's.
pub fn check_same(first: Option<Uuid>, repeat: Option<RequestKey>) -> Result<()> {
    match repeat {
        Some(repeat) if first != Some(repeat.fingerprint) => Err(mismatch()),
        _ => Ok(()),
    }
}

pub(crate) fn mismatch() -> Error {
    Code::IdempotencyMismatch.because("this idempotency key was already used with a different body")
}

/// One lock for each key that is in use.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<Uuid, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    /// Whether somebody has the turn, or waits for it.
    pub fn is_taken(&self, key: Uuid) -> bool {
        self.0.lock().get(&key).is_some_and(|lock| lock.strong_count() > 0)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    /// Digests are stored, so this one never changes.
    #[test]
    fn a_digest_is_that_of_the_compact_json_with_sorted_keys() {
        let value = serde_json::json!({"b": true, "a": [1, 2.5, {"d": "é\n", "c": null}]});
        assert_eq!(digest(&value).to_string(), "7be9cfe7-39f6-4c97-b584-bd20d7b251c7");
    }
}
