//! Where containers come from. An engine carries out single steps and decides nothing about recovery.
//!
//! Everything that an engine makes is labelled with the store's instance id, and it touches nothing else. Every method
//! answers within a bounded time. An engine that cannot be reached gives `engine_unavailable`.

mod entrypoint;
pub mod fenced;
mod guest;
pub(crate) mod identity;
mod layout;
pub mod local;
mod membership;

use std::{collections::BTreeMap, fmt, path::Path, pin::Pin};

use async_trait::async_trait;
use futures::stream::BoxStream;
pub use lifeboat_history::BuildOptions;
use lifeboat_protocol::{
    CheckpointId, Code, ProjectId, Result, RuntimeId, container::HealthCheck, observation::Cause, state::RuntimeSpec,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};
use uuid::Uuid;

pub use self::{
    guest::Guest,
    layout::{ImageSettings, can_be_kept, normal_path},
    membership::{Attachment, Membership, SharedMount},
};

/// Has bash, git, Python and a compiler. It is the image where none is named.
pub const DEFAULT_IMAGE: &str = "python:3.13-bookworm";

/// The name of an image that Lifeboat built is this and a hash, on every engine.
pub const BUILT_PREFIX: &str = "localhost/lifeboat/build:";

#[derive(Clone)]
pub struct Options {
    /// The store's id.
    pub instance: String,
    pub guest: Guest,
}

#[async_trait]
pub trait Engine: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// False if a container's files end with it, so that it cannot be started again.
    fn keeps_containers(&self) -> bool {
        true
    }

    /// Whether it knows a project's networks and shared volumes.
    fn runs_projects(&self) -> bool {
        false
    }

    /// Whether it carries out this field of `ContainerOptions`.
    fn has_option(&self, _name: &str) -> bool {
        false
    }

    /// False if a service's next container may have another address.
    fn keeps_addresses(&self) -> bool {
        true
    }

    /// Whether it keeps a container that is to have no network from the network, or else refuses to start it.
    fn closes_networks(&self) -> bool {
        false
    }

    /// Where the runtime's files are, as its guest sees them. `None` if no history may cover them.
    fn places(&self, _runtime: RuntimeId, _layout: &Layout) -> Option<Places> {
        Some(Places::of_container())
    }

    /// The engine's own description of itself, if it answers.
    async fn version(&self) -> Result<String>;

    /// Tells this daemon, cluster or folder from every other of its kind.
    async fn identity(&self) -> Result<String>;

    /// Whether the runtime's files or its container are here. `container` may be an id of any engine's.
    async fn holds(&self, runtime: RuntimeId, container: &str) -> Result<bool>;

    /// The image for a runtime that names none of its own. Only if the settings name none either may it be a stand-in,
    /// which then goes by its own name.
    async fn default_image(&self, configured: Option<&str>) -> Result<String> {
        Ok(configured.unwrap_or(DEFAULT_IMAGE).to_owned())
    }

    /// Gets `image`, pulling it if need be, and makes the runtime's volumes.
    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout>;

    /// Refuses a plan that is known to fail, before a working container is given up for it.
    async fn vet(&self, _plan: ContainerPlan<'_>) -> Result<()> {
        Ok(())
    }

    /// False if one of the kept paths has been removed. `create` would make it again, empty.
    async fn has_kept_paths(&self, runtime: RuntimeId, layout: &Layout) -> Result<bool>;

    /// Whether the kept paths, which `has_kept_paths` has given up, may yet come back with the container's machine.
    async fn is_stranded(&self, _runtime: RuntimeId, _container: &str) -> Result<bool> {
        Ok(false)
    }

    /// For an engine of several machines, each of which has its own copy of an image.
    async fn machine_of(&self, _container: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The `VOLUME`s of an image that a runtime is to move to.
    async fn volumes_of(&self, _runtime: RuntimeId, _image: &str, _spec: &RuntimeSpec) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// What a name means now, as `Layout::image`. The image is pulled if need be.
    async fn pin_image(&self, name: &str, _platform: Option<&str>) -> Result<String> {
        Ok(name.to_owned())
    }

    /// An image for `Purpose::Bare` that does not depend on the runtime's own. `None` if the engine has no images.
    async fn bare_image(&self, runtime: RuntimeId, configured: Option<&str>) -> Result<Option<String>>;

    /// Makes a stopped container on the runtime's volumes. The one that it replaces stays until `keep_only`, if that
    /// has files of its own.
    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created>;

    /// Makes this the runtime's container, and removes its others. If it is gone, nothing is removed: `not_found`.
    async fn keep_only(&self, _runtime: RuntimeId, _container: &str) -> Result<()> {
        Ok(())
    }

    /// The container that the runtime last worked in, if it still exists, whatever a store may say.
    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>>;

    /// Does nothing to a container that is running. One that is gone, or on its way out, gives `not_found`.
    async fn start(&self, container: &str) -> Result<()>;

    /// Cuts an adopted container off from other sandboxes, if it is not yet. That may break its open connections.
    async fn isolate(&self, _plan: ContainerPlan<'_>, _container: &str) -> Result<()> {
        Ok(())
    }

    /// Connects to the guest of a running container.
    async fn attach(&self, container: &str) -> Result<Connection>;

    /// Like `attach`, but so that a frozen server's connection to the same guest is cut off, and can block nothing.
    async fn attach_alone(&self, container: &str) -> Result<Connection> {
        self.attach(container).await
    }

    /// Starts a second guest beside a hung one, on the same journal. It ends with the connection.
    async fn attach_fallback(&self, container: &str) -> Result<Connection>;

    async fn inspect(&self, container: &str) -> Result<ContainerState>;

    async fn unpause(&self, container: &str) -> Result<()>;

    /// Returns once the container has stopped or is gone.
    async fn kill(&self, container: &str) -> Result<()>;

    /// Removes a container, running or not. The kept paths stay.
    async fn remove_container(&self, container: &str) -> Result<()>;

    /// Saves a container's files outside its volumes, as an image that belongs to the runtime.
    async fn commit(&self, _runtime: RuntimeId, _container: &str) -> Result<String> {
        Err(Code::Unsupported.because(format!(
            "read_only: the {} engine cannot put a parent's files into a root that cannot be written",
            self.name()
        )))
    }

    /// Like `prepare`, from a checkpoint that release 0.1.0 kept in the engine. The new runtime goes on working after
    /// the checkpoint is removed.
    async fn fork(&self, runtime: RuntimeId, id: CheckpointId, saved: &Layout, spec: &RuntimeSpec) -> Result<Layout>;

    /// Removes the owner's containers, volumes, images and networks. What is already gone is no error.
    async fn remove(&self, owner: Owner) -> Result<()>;

    /// The owners of all that this instance has in the engine.
    async fn owners(&self) -> Result<Vec<Owner>>;

    /// Leaves a mark that no caller has had the owner yet. It lasts until `mark_used` or `remove`.
    async fn mark_unused(&self, owner: Owner) -> Result<()>;

    async fn mark_used(&self, owner: Owner) -> Result<()>;

    /// The owners that have that mark.
    async fn unused(&self) -> Result<Vec<Owner>>;

    /// Names runtimes whose containers died, were paused or were removed. Ends when the engine goes away.
    fn alarms(&self) -> BoxStream<'static, RuntimeId>;

    /// Removes what the instance's containers share, unless one still needs it. It is made again on demand.
    async fn shutdown(&self) {}

    fn images(&self) -> Result<&dyn Images> {
        Err(Code::Unsupported.because(format!("the {} engine does not look up, pull or build images", self.name())))
    }
}

#[async_trait]
pub trait Images: Send + Sync {
    /// Never pulls.
    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>>;

    /// Does nothing if the engine has the image. Callers who want the same one share a pull.
    async fn pull(&self, name: &str) -> Result<()>;

    /// While the image is being pulled: the bytes downloaded, and those of the layers that are known so far.
    fn pull_progress(&self, name: &str) -> Option<(u64, u64)>;

    /// Answers with an image whose name follows from the content. Callers with the same content share a build, which
    /// goes on if they leave. Each gets the lines printed since it joined, except while its `progress` is full.
    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String>;

    /// Refuses a Dockerfile that this engine is known not to build as it is meant.
    async fn vet_dockerfile(&self, text: &str) -> Result<()>;

    /// For an image that `build` named. One that a container uses stays, which gives `conflict`.
    async fn remove_built(&self, name: &str) -> Result<()>;
}

/// Builds images for an engine that can only pull them.
#[async_trait]
pub trait Builder: Images {
    /// Sends an image that it has built to a registry.
    async fn push(&self, name: &str, repository: &str, tag: &str) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageInfo {
    /// In bytes.
    pub size: u64,
    pub created: Option<jiff::Timestamp>,
}

#[derive(Debug, Clone, Copy)]
pub struct Build<'a> {
    /// A tar file, which may be gzipped.
    pub context: &'a Path,
    pub options: &'a BuildOptions,
    /// Every step is run again, even if the image exists.
    pub is_forced: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Places {
    /// The folder whose files the history covers.
    pub files: String,
    /// The guest's own.
    pub state: String,
    /// The files are an image's root, with volumes in it.
    pub is_container: bool,
}

impl Places {
    pub fn of_container() -> Self {
        Self { files: "/".into(), state: "/.lifeboat/state".into(), is_container: true }
    }
}

/// What a runtime's containers are made of. It is worked out once, so a later image cannot change it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The original image, by a name that cannot come to mean another.
    pub image: String,
    /// `None` is the guest's own user.
    pub user: Option<String>,
    /// As the guest sees it.
    pub working_dir: String,
    pub kept_paths: Vec<String>,
    /// The kept paths that the user should own, should the image not have them.
    pub new_paths: Vec<String>,
    /// With its command. Empty if nothing is to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entrypoint: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    /// The image may have an entrypoint that should run, and the engine cannot tell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_entrypoint_unknown: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct ContainerPlan<'a> {
    pub runtime: RuntimeId,
    /// `layout.image`, or the result of a `commit`.
    pub image: &'a str,
    pub layout: &'a Layout,
    pub spec: &'a RuntimeSpec,
    pub membership: Option<&'a Membership>,
    pub purpose: Purpose<'a>,
}

impl ContainerPlan<'_> {
    /// The folders in memory, with their mount options. A read-only root gets a `/tmp`, unless it is to be as Docker's.
    pub fn tmpfs(&self) -> BTreeMap<String, String> {
        let spec = self.spec;
        let needs_tmp = spec.read_only && !spec.as_docker && !self.layout.kept_paths.iter().any(|path| path == "/tmp");
        let asked = spec.container.tmpfs.iter().map(|(path, options)| (normal_path(path), options.clone()));
        asked.chain(needs_tmp.then(|| ("/tmp".into(), "rw,exec,mode=1777".into()))).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// Only a runtime's first container fills the kept paths from the image.
    First,
    /// To take the place of this container, once it is seen to work.
    Replace(&'a str),
    /// To show that the engine can start a container, or to read the kept paths. Its guest has a state of its own.
    Bare,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Created {
    pub container: String,
    /// A kept path's volume had been removed, and was made again.
    pub workspace_lost: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerState {
    Running,
    Paused,
    /// `Oom` only if a lack of memory ended the guest itself, not if it once ended a child.
    Stopped(Cause),
    /// Removed, or being removed.
    Gone,
    /// Past starting again, and its files with it. Only from an engine that does not keep containers.
    Ended(Cause),
}

impl ContainerState {
    pub fn exists(self) -> bool {
        !matches!(self, Self::Gone | Self::Ended(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Runtime(RuntimeId),
    Checkpoint(CheckpointId),
    /// It owns only networks.
    Project(ProjectId),
}

impl Owner {
    pub fn id(self) -> Uuid {
        match self {
            Self::Runtime(id) => id.0,
            Self::Checkpoint(id) => id.0,
            Self::Project(id) => id.0,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runtime(id) => write!(formatter, "runtime {id}"),
            Self::Checkpoint(id) => write!(formatter, "checkpoint {id}"),
            Self::Project(id) => write!(formatter, "project {id}"),
        }
    }
}

/// A byte stream to a guest. Dropping both halves closes it, and leaves the guest running.
pub struct Connection {
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Stands for any bytes in the name of a volume, an image or a file.
pub fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// Runs work that waits for the disk or for a process, off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|fault| Code::Internal.because(fault))?
}
