//! What a runtime is asked to be, and the statuses of runtimes and conversations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CheckpointId, action::Replay};

/// Every field is optional.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeSpec {
    /// Any Linux image; the server's `--image` if absent.
    pub image: Option<String>,
    /// Added to the image's. Use secrets for what must not be stored in the clear.
    pub env: BTreeMap<String, String>,
    /// As Docker's `USER`; the image's if absent.
    pub user: Option<String>,
    /// The image's `WORKDIR` if absent, else `/workspace`.
    pub working_dir: Option<String>,
    /// More folders to keep, besides `/workspace`, the working directory and the image's `VOLUME`s.
    pub persist: Vec<String>,
    pub memory_mb: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub network: Network,
    /// Only the kept paths and `/tmp` can be written.
    pub read_only: bool,
    /// The engine's name for an OCI runtime, such as `runsc`.
    pub runtime_class: Option<String>,
    pub replay: Option<Replay>,
    pub recovery: Option<Switch>,
    pub labels: BTreeMap<String, String>,
    /// Stop the container after this long with nothing to do. An action wakes it.
    pub idle_seconds: Option<f64>,
    /// Delete the runtime this long after its creation.
    pub ttl_seconds: Option<f64>,
    /// Start from this checkpoint's files.
    pub checkpoint: Option<CheckpointId>,
    /// By name: `{command, args, env, cwd}` or `{url, headers, transport}`. They are stored apart, encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub mcp_servers: Option<serde_json::Value>,
}

/// The settings that a migration can change. An absent one stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migration {
    pub memory_mb: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub runtime_class: Option<String>,
}

impl RuntimeSpec {
    pub fn migrated(&self, to: Migration) -> Self {
        Self {
            memory_mb: to.memory_mb.or(self.memory_mb),
            cpus: to.cpus.or(self.cpus),
            pids: to.pids.or(self.pids),
            runtime_class: to.runtime_class.or_else(|| self.runtime_class.clone()),
            ..self.clone()
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Network {
    #[default]
    Bridge,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    On,
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeStatus {
    Creating,
    Ready,
    Recovering,
    /// Idle; an action wakes it.
    Stopped,
    /// Recovery is off or exhausted; the next action starts afresh.
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExecutionStatus {
    #[default]
    Idle,
    Running,
    Paused,
    WaitingForConfirmation,
    Finished,
    Error,
    Stuck,
}
