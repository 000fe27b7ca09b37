//! The providers, models and tools that a front-end can offer.

use std::collections::BTreeMap;

use lifeboat_http::{Caller, Json, Query};
use lifeboat_provider::known_models;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What `agent.tools` may name: the name, whether OpenHands' default agent has it, and what it does.
pub const TOOLS: [(&str, bool, &str); 13] = [
    ("terminal", true, "Runs commands in a persistent shell."),
    ("file_editor", true, "Views, creates and edits files."),
    ("task_tracker", true, "Keeps a list of tasks."),
    ("glob", false, "Finds files by name."),
    ("grep", false, "Finds files by their contents."),
    ("browser_tool_set", true, "Uses a browser, where the image has Chromium."),
    ("task_tool_set", false, "Hands work to sub-agents."),
    ("apply_patch", false, "Changes files by a patch."),
    ("read_file", false, "Reads a file."),
    ("write_file", false, "Writes a file."),
    ("edit", false, "Replaces text in a file."),
    ("list_directory", false, "Lists a folder."),
    ("planning_file_editor", false, "Views files, and edits a plan."),
];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    provider: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Providers)]
pub struct Providers {
    providers: Vec<&'static str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::Models)]
pub struct Models {
    models: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ModelsByProvider)]
pub struct ModelsByProvider {
    models: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ToolNames)]
pub struct ToolNames(Vec<&'static str>);

#[derive(Serialize, ToSchema)]
#[schema(as = v1::ToolCatalog)]
pub struct Tools {
    tools: Vec<Tool>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = v1::CatalogTool)]
struct Tool {
    name: &'static str,
    user_selectable: bool,
    usable: bool,
    description: &'static str,
    in_default_set: bool,
}

pub async fn providers(_: Caller) -> Json<Providers> {
    Json(Providers { providers: lifeboat_provider::providers().collect() })
}

pub async fn models(_: Caller, Query(Filter { provider }): Query<Filter>) -> Json<Models> {
    let prefix = provider.map(|provider| provider + "/").unwrap_or_default();
    let mut models: Vec<_> = known_models().filter(|model| model.starts_with(&prefix)).collect();
    models.sort();
    Json(Models { models })
}

pub async fn models_by_provider(_: Caller) -> Json<ModelsByProvider> {
    let mut models = BTreeMap::<String, Vec<String>>::new();
    for model in known_models() {
        if let Some((provider, name)) = model.split_once('/') {
            models.entry(provider.to_owned()).or_default().push(name.to_owned());
        }
    }
    Json(ModelsByProvider { models })
}

pub async fn tool_names(_: Caller) -> Json<ToolNames> {
    Json(ToolNames(TOOLS.map(|(name, ..)| name).into()))
}

pub async fn tools(_: Caller) -> Json<Tools> {
    let describe = |(name, in_default_set, description)| Tool {
        name,
        user_selectable: true,
        usable: true,
        description,
        in_default_set,
    };
    Json(Tools { tools: TOOLS.map(describe).into() })
}
