//! What a runtime is asked to be, and the statuses of runtimes and conversations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    ActionId, CheckpointId, RuntimeId,
    action::{Replay, is_default},
    container::ContainerOptions,
};

pub use crate::network::{Credential, Network, NetworkPolicy};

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
    /// False leaves the working directory an ordinary folder, which is `/` if the image names none. If absent, it is
    /// true unless `as_docker` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_working_dir: Option<bool>,
    /// As `docker run` does: the image's entrypoint and command run, and no mount or limit is added.
    #[serde(skip_serializing_if = "is_default")]
    pub as_docker: bool,
    /// Only with `as_docker`.
    #[serde(skip_serializing_if = "is_default")]
    pub container: ContainerOptions,
    /// Whether set-id programs, such as `sudo`, gain their rights. If absent, it is what `as_docker` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sudo: Option<bool>,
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
    /// Delete the runtime after this long with nothing to do.
    pub ttl_seconds: Option<f64>,
    /// Unlike `ttl_seconds`, it comes even if the runtime is in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Deadline>,
    /// Start from this checkpoint's files.
    pub checkpoint: Option<CheckpointId>,
    /// Start from the files of a step in another runtime's history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<ForkPoint>,
    /// By name: `{command, args, env, cwd}` or `{url, headers, transport}`. They are stored apart, encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub mcp_servers: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deadline {
    /// From now, or for a new runtime from when it is ready.
    pub seconds: f64,
    #[serde(default)]
    pub then: AtDeadline,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AtDeadline {
    #[default]
    Delete,
    /// Every file is kept, and the next action starts it again.
    Stop,
}

/// A step of a runtime: the one after `action_id`, the one numbered `step`, or with neither the present.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkPoint {
    pub runtime_id: RuntimeId,
    pub action_id: Option<ActionId>,
    pub step: Option<u64>,
}

/// The settings that a migration can change. An absent one stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Migration {
    /// The files that the runtime has added or changed are laid over this image's.
    pub image: Option<String>,
    pub memory_mb: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub runtime_class: Option<String>,
}

impl RuntimeSpec {
    pub fn keeps_working_dir(&self) -> bool {
        self.keep_working_dir.unwrap_or(!self.as_docker)
    }

    pub fn allows_sudo(&self) -> bool {
        self.sudo.unwrap_or(self.as_docker)
    }

    pub fn migrated(&self, to: Migration) -> Self {
        Self {
            image: to.image.or_else(|| self.image.clone()),
            memory_mb: to.memory_mb.or(self.memory_mb),
            cpus: to.cpus.or(self.cpus),
            pids: to.pids.or(self.pids),
            runtime_class: to.runtime_class.or_else(|| self.runtime_class.clone()),
            ..self.clone()
        }
    }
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
