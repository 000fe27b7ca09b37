//! Runtimes, their checkpoints, and what they use.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    CheckpointId, ProjectId, RuntimeId,
    observation::Recovery,
    state::{AtDeadline, Network, RuntimeSpec, RuntimeStatus},
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RuntimeInfo {
    pub id: RuntimeId,
    pub status: RuntimeStatus,
    /// Counts its container starts.
    pub generation: u64,
    pub container_id: String,
    /// Every route is also served under this address, for this runtime.
    pub url: String,
    /// Opens this runtime and its conversations, and nothing else.
    pub key: String,
    pub image: String,
    pub working_dir: String,
    /// The folders that outlive every container.
    pub kept_paths: Vec<String>,
    pub memory_mb: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub network: Network,
    pub runtime_class: Option<String>,
    pub labels: BTreeMap<String, String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// How often it has come back from a fault.
    pub recoveries: u64,
    pub last_recovery: Option<LastRecovery>,
    /// How many answered actions and uploads have changes that may not be in the history yet.
    #[serde(default)]
    pub unsaved_actions: u64,
    /// Why they cannot be saved just now.
    pub unsaved_reason: Option<String>,
    /// What its history takes, compressed.
    #[serde(default)]
    pub history_bytes: u64,
    /// The project that it belongs to, and its name there.
    pub project_id: Option<ProjectId>,
    pub service: Option<String>,
    /// What runs as the job `entrypoint`; empty if nothing does.
    #[serde(default)]
    pub entrypoint: Vec<String>,
    /// Where it differs from what was asked for.
    #[serde(default)]
    pub notes: Vec<String>,
    #[serde(default)]
    pub deadline: Option<DeadlineInfo>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeadlineInfo {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub then: AtDeadline,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LastRecovery {
    /// When it ended.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[serde(flatten)]
    pub notice: Recovery,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Deleted {
    pub deleted: Vec<RuntimeId>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolInfo {
    /// The setting `[pool] size`.
    pub size: usize,
    /// Containers that are started, and wait to be taken.
    pub ready: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PoolRequest {
    pub size: usize,
    /// As for creating a runtime.
    #[serde(default)]
    pub runtime: RuntimeSpec,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedPool {
    pub name: String,
    pub size: usize,
    /// What a creation must ask for to take one. Its `env`, labels, lifetimes and policies are its own.
    pub runtime: RuntimeSpec,
    /// Containers that are started, and wait to be taken.
    pub ready: usize,
    /// Why it is not being filled.
    pub failure: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NamedPools {
    pub items: Vec<NamedPool>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckpointInfo {
    pub id: CheckpointId,
    /// Where it was taken. That runtime may be gone.
    pub runtime_id: RuntimeId,
    pub image: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// When it is deleted, if it has a lifetime.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

/// Every field is optional.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointRequest {
    pub labels: BTreeMap<String, String>,
    /// Delete it after this long. Its forks go on working.
    pub ttl_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageList {
    pub items: Vec<RuntimeUsage>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RuntimeUsage {
    pub runtime_id: RuntimeId,
    /// Oldest first.
    pub samples: Vec<UsageSample>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageSample {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// In cores, since the sample before.
    pub cpu: f64,
    pub memory_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ListeningPorts {
    /// TCP, in rising order.
    pub ports: Vec<u16>,
}
