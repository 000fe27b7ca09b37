//! The names and labels by which an instance knows its own.
//!
//! Containers and volumes are owned by label. An image is owned by its names, because a fork shares its checkpoint's
//! image; its labels count only once it has no name left.

use std::collections::HashMap;

use lifeboat_protocol::RuntimeId;

use crate::engine::{Owner, short_hash};

pub const INSTANCE: &str = "lifeboat.instance";
pub const RUNTIME: &str = "lifeboat.runtime";
pub const CHECKPOINT: &str = "lifeboat.checkpoint";
/// On a guest volume, which no runtime owns. Its value is the instance.
pub const GUEST: &str = "lifeboat.guest";
/// On a volume that a fork filled, which the image must not fill again.
pub const SEEDED: &str = "lifeboat.seeded";
/// On an image: how many of its layers are our commits.
pub const DEPTH: &str = "lifeboat.depth";

/// Our images exist only in the engine. Nobody else can publish under this name.
pub const IMAGES: &str = "localhost/lifeboat";

pub type Labels = HashMap<String, String>;

pub struct Names {
    pub instance: String,
    /// The instance, in characters that any name may hold.
    namespace: String,
}

impl Names {
    pub fn new(instance: String) -> Self {
        Self { namespace: short_hash(&instance), instance }
    }

    pub fn labels(&self, runtime: RuntimeId) -> Labels {
        [(INSTANCE.into(), self.instance.clone()), (RUNTIME.into(), runtime.to_string())].into()
    }

    pub fn instance_filter(&self) -> String {
        format!("{INSTANCE}={}", self.instance)
    }

    pub fn guest_volume(&self, hash: &str) -> String {
        format!("lifeboat-guest-{}-{hash}", self.namespace)
    }

    pub fn repository(&self, owner: Owner) -> String {
        match owner {
            Owner::Runtime(id) => format!("{IMAGES}/{}/runtime/{id}", self.namespace),
            Owner::Checkpoint(id) => format!("{IMAGES}/{}/checkpoint/{id}", self.namespace),
        }
    }

    pub fn owner_of_image(&self, name: &str) -> Option<Owner> {
        let (repository, _tag) = name.strip_prefix(&format!("{IMAGES}/{}/", self.namespace))?.split_once(':')?;
        match repository.split_once('/')? {
            ("runtime", id) => id.parse().ok().map(Owner::Runtime),
            ("checkpoint", id) => id.parse().ok().map(Owner::Checkpoint),
            _ => None,
        }
    }
}

pub fn owner_by_label(labels: &Labels) -> Option<Owner> {
    let runtime = || labels.get(RUNTIME)?.parse().ok().map(Owner::Runtime);
    runtime().or_else(|| labels.get(CHECKPOINT)?.parse().ok().map(Owner::Checkpoint))
}

pub fn container(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}")
}

pub fn state_volume(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}-state")
}

pub fn kept_volume(runtime: RuntimeId, path: &str) -> String {
    format!("lifeboat-{runtime}-{}", short_hash(path))
}
