//! Projects: runtimes that share networks and volumes, and that start, fork and end together.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::runtimes::RuntimeInfo;
use crate::{CheckpointId, ProjectId, RuntimeId, state::RuntimeSpec};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSpec {
    pub services: BTreeMap<String, ServiceSpec>,
    /// The service that an agent works in; the first by name if absent.
    pub main: Option<String>,
    /// Each is this project's alone.
    pub networks: BTreeMap<String, NetworkSpec>,
    /// In place of all the above: start from a project's checkpoint.
    pub checkpoint: Option<CheckpointId>,
    /// Every runtime gets them too.
    pub labels: BTreeMap<String, String>,
    /// Delete the project after this long with nothing to do.
    pub ttl_seconds: Option<f64>,
    /// Make the containers, and run no entrypoint until `start`, so that files can be put there first.
    pub hold: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceSpec {
    /// `as_docker` is implied. Its `network` counts only if the service joins none of the project's.
    pub runtime: RuntimeSpec,
    pub depends_on: BTreeMap<String, Condition>,
    /// The networks that it joins, each with its names there besides the service's own.
    pub networks: BTreeMap<String, Vec<String>>,
    pub volumes: Vec<VolumeMount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Started,
    Healthy,
    /// Its entrypoint has ended with the exit code 0.
    Completed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSpec {
    /// It leads nowhere outside the project.
    pub internal: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// Services that name the same volume share it.
    pub volume: String,
    pub path: String,
    #[serde(default)]
    pub read_only: bool,
    /// It starts empty, whatever the image has at `path`.
    #[serde(default)]
    pub no_copy: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProjectStatus {
    Creating,
    /// Its containers exist, and not every service has come up.
    Created,
    Ready,
    Deleting,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ProjectInfo {
    pub id: ProjectId,
    pub status: ProjectStatus,
    pub main: String,
    pub services: BTreeMap<String, RuntimeInfo>,
    /// Where each volume's files can be read and written.
    pub volumes: BTreeMap<String, VolumePlace>,
    pub labels: BTreeMap<String, String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct VolumePlace {
    pub runtime_id: RuntimeId,
    pub path: String,
}
