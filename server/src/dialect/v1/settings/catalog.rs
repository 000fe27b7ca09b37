//! The providers, models and tools that a front-end can offer.

use std::collections::BTreeMap;

use lifeboat_provider::known_models;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::{Caller, Json, Query};

/// What `agent.tools` may name: the name, whether OpenHands' default agent has it, and what it does.
pub const TOOLS: [(&str, bool, &str); 5] = [
    ("terminal", true, "Runs commands in a persistent shell."),
    ("file_editor", true, "Views, creates and edits files."),
    ("task_tracker", true, "Keeps a list of tasks."),
    ("glob", false, "Finds files by name."),
    ("grep", false, "Finds files by their contents."),
];

#[derive(Deserialize)]
pub struct Filter {
    provider: Option<String>,
}

pub async fn providers(_: Caller) -> Json<Value> {
    Json(json!({"providers": Vec::from_iter(lifeboat_provider::providers())}))
}

pub async fn models(_: Caller, Query(Filter { provider }): Query<Filter>) -> Json<Value> {
    let prefix = provider.map(|provider| provider + "/").unwrap_or_default();
    let mut models: Vec<_> = known_models().filter(|model| model.starts_with(&prefix)).collect();
    models.sort();
    Json(json!({"models": models}))
}

pub async fn models_by_provider(_: Caller) -> Json<Value> {
    let (known, mut models) = (Vec::from_iter(known_models()), BTreeMap::<&str, Vec<&str>>::new());
    for (provider, name) in known.iter().filter_map(|model| model.split_once('/')) {
        models.entry(provider).or_default().push(name);
    }
    Json(json!({"models": models}))
}

pub async fn tool_names(_: Caller) -> Json<Value> {
    Json(json!(TOOLS.map(|(name, ..)| name)))
}

pub async fn tools(_: Caller) -> Json<Value> {
    let tools = TOOLS.map(|(name, in_default_set, description)| {
        json!({"name": name, "user_selectable": true, "usable": true, "description": description, "in_default_set": in_default_set})
    });
    Json(json!({"tools": tools}))
}
