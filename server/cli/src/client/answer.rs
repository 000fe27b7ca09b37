//! What the server answers with.

use std::ops::Deref;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::Value;

use crate::terminal;

/// An object together with its JSON, so that `--json` also prints what a later server has added.
pub struct Answer<T> {
    pub value: T,
    pub json: Value,
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Answer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Value::deserialize(deserializer)?;
        Ok(Self { value: T::deserialize(&json).map_err(D::Error::custom)?, json })
    }
}

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Leaves a runtime's key out, since output ends up in logs.
pub fn print_without_key(mut object: Value) -> anyhow::Result<()> {
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove("key");
    }
    terminal::print_json(&object)
}
