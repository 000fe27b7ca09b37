//! Payloads are the callers' JSON, kept as bytes.

use lifeboat_protocol::{Code, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::failed;

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|error| Code::Internal.because(error))
}

pub fn decode<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    serde_json::from_slice(payload).map_err(|error| failed(format!("a stored record cannot be read: {error}")))
}
