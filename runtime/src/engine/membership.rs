//! A runtime's place in a project. It is stored.

use lifeboat_protocol::{ProjectId, RuntimeId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub project: ProjectId,
    /// `None` for the keeper: the runtime whose kept paths are the volumes that the services share.
    pub service: Option<String>,
    /// The project has no other runtime, so a fork of this one lacks nothing.
    pub is_alone: bool,
    /// If there are any, they take the place of the spec's `network`.
    pub networks: Vec<Attachment>,
    pub shared: Vec<SharedMount>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub network: String,
    pub is_internal: bool,
    /// Not even the host's own ports can be reached on it, since one of its members has a network policy.
    #[serde(default)]
    pub hides_host: bool,
    pub names: Vec<String>,
    /// Decides its address, which must not change with its container: a program may have looked it up only once.
    pub position: u8,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedMount {
    pub keeper: RuntimeId,
    /// The keeper's kept path.
    pub source: String,
    pub path: String,
    pub read_only: bool,
    /// While it is empty, the service's first container fills it from the image.
    pub is_filled_from_image: bool,
}
