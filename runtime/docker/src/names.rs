//! The names and labels by which an instance knows its own.
//!
//! Containers and volumes are owned by label. An image is owned by its names, because a fork shares its checkpoint's
//! image; its labels count only once it has no name left.

use std::collections::HashMap;

use lifeboat_protocol::{ProjectId, RuntimeId};
use lifeboat_runtime::engine::{Owner, short_hash};

pub const INSTANCE: &str = "lifeboat.instance";
pub const RUNTIME: &str = "lifeboat.runtime";
pub const CHECKPOINT: &str = "lifeboat.checkpoint";
pub const PROJECT: &str = "lifeboat.project";
/// On a container: the networks of its project that it joins.
pub const NETWORKS: &str = "lifeboat.networks";
/// On a guest volume, which no runtime owns. Its value is the instance.
pub const GUEST: &str = "lifeboat.guest";
/// On an empty volume that marks its owner as unused.
pub const UNUSED: &str = "lifeboat.unused";
/// On a volume that a fork filled, which the image must not fill again.
pub const SEEDED: &str = "lifeboat.seeded";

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

    pub fn project_labels(&self, project: ProjectId) -> Labels {
        [(INSTANCE.into(), self.instance.clone()), (PROJECT.into(), project.to_string())].into()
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
            Owner::Project(id) => format!("{IMAGES}/{}/project/{id}", self.namespace),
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
    let checkpoint = || labels.get(CHECKPOINT)?.parse().ok().map(Owner::Checkpoint);
    runtime().or_else(checkpoint).or_else(|| labels.get(PROJECT)?.parse().ok().map(Owner::Project))
}

pub fn project_network(project: ProjectId, network: &str) -> String {
    format!("lifeboat-{project}-{network}")
}

pub fn container(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}")
}

/// Until it is seen to work, and takes the runtime's own name.
pub fn successor(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}-next")
}

pub fn bare_container(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}-bare")
}

pub fn state_volume(runtime: RuntimeId) -> String {
    format!("lifeboat-{runtime}-state")
}

pub fn kept_volume(runtime: RuntimeId, path: &str) -> String {
    format!("lifeboat-{runtime}-{}", short_hash(path))
}

pub fn unused_mark(owner: Owner) -> String {
    format!("lifeboat-{}-unused", owner.id())
}
