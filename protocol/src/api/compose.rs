//! Reading Compose files that are on a client's machine. The server asks for what it needs, and keeps nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::projects::ProjectSpec;

/// Every path is absolute, and is the client's.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ComposeRequest {
    /// A later one is merged over an earlier one.
    pub compose_files: Vec<String>,
    /// Where their relative paths start; the first one's folder if absent.
    pub folder: Option<String>,
    /// The task's folder, outside which they may name no file; `folder` if absent.
    pub root: Option<String>,
    /// The main service; else the one with `x-default: true`, or the one named `default` or `main`.
    pub main: Option<String>,
    /// Also ask for each Dockerfile, and refuse one that the engine cannot build.
    pub check_builds: bool,
    /// What has been asked for so far.
    pub files: BTreeMap<String, TaskFile>,
    /// The same. `null` is unset.
    pub variables: BTreeMap<String, Option<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TaskFile {
    Missing,
    /// A link leads out of the task's folder.
    Outside,
    Folder,
    File {
        base64: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ComposeAnswer {
    /// Add these to the request, and send it again.
    Needs(Needs),
    Plan(Box<ComposePlan>),
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Needs {
    /// With their bytes.
    pub files: BTreeSet<String>,
    /// Only what kind of thing each is.
    pub paths: BTreeSet<String>,
    pub variables: BTreeSet<String>,
}

/// Build the images, create the project with `hold`, make the copies, then start it.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ComposePlan {
    pub project: ProjectSpec,
    /// By service. The result is that service's `image`.
    pub builds: BTreeMap<String, PlannedBuild>,
    pub copies: Vec<PlannedCopy>,
    /// Where the project will differ from Compose's.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PlannedBuild {
    pub context: String,
    pub dockerfile: String,
    /// The Dockerfile's text, in place of that file.
    pub dockerfile_inline: Option<String>,
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
    pub platform: Option<String>,
    pub force: bool,
}

/// Takes the place of a bind mount of the task's own files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum PlannedCopy {
    File { source: String, service: String, path: String },
    Folder { source: String, volume: String },
}
