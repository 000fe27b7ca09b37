//! A mapping whose keys are taken one by one. Whatever is left at the end has had no effect, and is refused.

use std::{collections::BTreeMap, str::FromStr};

use lifeboat_protocol::Result;
use serde_json::{Map, Value};

use crate::{at, invalid, unsupported, words};

pub struct Section {
    /// The keys that lead here, each with a dot.
    prefix: String,
    keys: Map<String, Value>,
}

pub fn text(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Err(invalid("must be a single value")),
    }
}

/// One value stands for a list of it.
pub fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        one => vec![one],
    }
}

pub fn entries(value: Value) -> Result<Map<String, Value>> {
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(entries) => Ok(entries),
        _ => Err(invalid("must be a mapping")),
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| invalid(format!("`{text}` is not a number that fits here")))
}

impl Section {
    /// `name` is empty for a service, or for the top of a file.
    pub fn new(name: &str, value: Value) -> Result<Self> {
        if name.is_empty() {
            return Ok(Self { prefix: String::new(), keys: entries(value)? });
        }
        Ok(Self { prefix: format!("{name}."), keys: entries(value).map_err(at(name))? })
    }

    pub fn name_of(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.keys.shift_remove(key).filter(|value| !value.is_null())
    }

    pub fn read<T>(&mut self, key: &str, read: impl FnOnce(Value) -> Result<T>) -> Result<Option<T>> {
        self.take(key).map(read).transpose().map_err(at(&self.name_of(key)))
    }

    /// An empty text, as an unset variable leaves, counts as absent.
    pub fn parse<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        let read = |value| Some(text(value)?).filter(|text| !text.is_empty()).map(|text| parse(&text)).transpose();
        self.read(key, read).map(Option::flatten)
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        self.parse(key, |text| Ok(text.to_owned()))
    }

    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key)?.ok_or_else(|| invalid(format!("`{}` is missing", self.name_of(key))))
    }

    pub fn flag_if_any(&mut self, key: &str) -> Result<Option<bool>> {
        self.parse(key, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(invalid(format!("`{text}` is neither true nor false"))),
        })
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        self.flag_if_any(key).map(Option::unwrap_or_default)
    }

    /// `None` for 0 too, which Docker takes for unset.
    pub fn size(&mut self, key: &str) -> Result<Option<u64>> {
        Ok(self.parse(key, words::size)?.filter(|bytes| *bytes > 0))
    }

    pub fn list(&mut self, key: &str) -> Result<Vec<String>> {
        self.read(key, |value| items(value).into_iter().map(text).collect()).map(Option::unwrap_or_default)
    }

    pub fn entries(&mut self, key: &str) -> Result<Map<String, Value>> {
        self.read(key, entries).map(Option::unwrap_or_default)
    }

    /// An entry with no value gets `absent`'s, or is left out.
    pub fn pairs(&mut self, key: &str, absent: impl Fn(&str) -> Option<String>) -> Result<BTreeMap<String, String>> {
        let pair = |(name, value): (String, Value)| match value {
            Value::Null => absent(&name).map(|value| Ok((name, value))),
            value => Some(text(value).map_err(at(&name)).map(|value| (name.clone(), value))),
        };
        self.read(key, |value| entries(value)?.into_iter().filter_map(pair).collect()).map(Option::unwrap_or_default)
    }

    pub fn section(&mut self, key: &str) -> Result<Self> {
        Self::new(&self.name_of(key), self.take(key).unwrap_or_default())
    }

    /// For keys that change nothing which a program in the project could see.
    pub fn pass_over(&mut self, keys: &[&str]) {
        self.keys.retain(|key, _| !keys.contains(&key.as_str()));
    }

    /// Refuses the key unless it has one of these values.
    pub fn allow_only(&mut self, key: &str, allowed: &[&str]) -> Result<()> {
        match self.text(key)? {
            Some(value) if !allowed.contains(&value.as_str()) => {
                Err(unsupported(format!("`{}: {value}`", self.name_of(key))))
            }
            _ => Ok(()),
        }
    }

    pub fn finish(self) -> Result<()> {
        let says_nothing = |value: &Value| match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(entries) => entries.is_empty(),
            other => other.is_null() || *other == false,
        };
        match self.keys.iter().find(|(key, value)| !key.starts_with("x-") && !says_nothing(value)) {
            Some((key, _)) => Err(unsupported(format!("`{}`", self.name_of(key)))),
            None => Ok(()),
        }
    }
}
