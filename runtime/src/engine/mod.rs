//! Where containers come from. An engine carries out single steps and decides nothing about recovery.
//!
//! Everything that an engine makes is labelled with the store's instance id, and it touches nothing else. Every method
//! answers within a bounded time. An engine that cannot be reached gives `engine_unavailable`; any other error is
//! permanent.

pub mod docker;
pub mod fenced;
mod guest;
pub mod kubernetes;
mod layout;
pub mod local;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    pin::Pin,
};

use async_trait::async_trait;
use futures::stream::BoxStream;
use lifeboat_protocol::{CheckpointId, Code, Error, Result, RuntimeId, observation::Cause, state::RuntimeSpec};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};

pub use self::guest::write_guest;

/// Has bash, git, Python and a compiler. Where it cannot be pulled, the Docker engine makes a stand-in.
pub const DEFAULT_IMAGE: &str = "python:3.13-bookworm";

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The store's id.
    pub instance: String,
    /// A static Linux program to use in place of the embedded guest.
    pub guest_binary: Option<PathBuf>,
}

#[async_trait]
pub trait Engine: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// False if a container's files end with it, so that it can be neither started again nor committed.
    fn keeps_containers(&self) -> bool {
        true
    }

    /// The engine's own description of itself, if it answers.
    async fn version(&self) -> Result<String>;

    /// Gets `image`, pulling it if need be, and makes the runtime's volumes.
    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout>;

    /// Refuses an order that is known to fail, before a working container is given up for it.
    async fn vet(&self, _order: Order<'_>) -> Result<()> {
        Ok(())
    }

    /// Makes a stopped container on the runtime's volumes. A leftover container of this runtime is removed first.
    async fn create(&self, order: Order<'_>) -> Result<Created>;

    /// Does nothing to a container that is running. One that is gone, or on its way out, gives `not_found`.
    async fn start(&self, container: &str) -> Result<()>;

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

    /// Saves a container's files outside the kept paths, as an image that belongs to the runtime.
    async fn commit(&self, runtime: RuntimeId, container: &str) -> Result<String>;

    /// Drops an image that `commit` made, as soon as nothing is built on it.
    async fn discard(&self, image: &str) -> Result<()>;

    /// Saves every file of a container, kept paths included, apart from its runtime. The answer is for `fork`.
    async fn checkpoint(
        &self,
        id: CheckpointId,
        runtime: RuntimeId,
        container: &str,
        layout: &Layout,
    ) -> Result<Layout>;

    /// Like `prepare`, from a checkpoint. The new runtime goes on working after the checkpoint is removed.
    async fn fork(&self, runtime: RuntimeId, id: CheckpointId, saved: &Layout, spec: &RuntimeSpec) -> Result<Layout>;

    /// Removes the owner's containers, volumes and images. What is already gone is no error.
    async fn remove(&self, owner: Owner) -> Result<()>;

    /// The owners of all that this instance has in the engine.
    async fn owners(&self) -> Result<Vec<Owner>>;

    /// Names runtimes whose containers died, were paused or were removed. Ends when the engine goes away.
    fn alarms(&self) -> BoxStream<'static, RuntimeId>;

    /// Removes what the instance's containers share, unless one still needs it. It is made again on demand.
    async fn shutdown(&self) {}

    /// Never pulls.
    async fn has_image(&self, _name: &str) -> Result<Option<ImageInfo>> {
        Err(no_images(self.name()))
    }

    /// Does nothing if the engine has the image. Callers who want the same one share a pull.
    async fn pull(&self, _name: &str) -> Result<()> {
        Err(no_images(self.name()))
    }

    /// While the image is being pulled: the bytes downloaded, and those of the layers that are known so far.
    fn pull_progress(&self, _name: &str) -> Option<(u64, u64)> {
        None
    }

    /// Answers with an image whose name follows from the content. Callers with the same content share a build, which
    /// goes on if they leave. Each gets the lines printed since it joined, except while its `progress` is full.
    async fn build(&self, _build: Build<'_>, _progress: mpsc::Sender<String>) -> Result<String> {
        Err(no_images(self.name()))
    }
}

fn no_images(engine: &str) -> Error {
    Code::Unsupported.because(format!("the {engine} engine does not look up, pull or build images"))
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
    /// A path inside the context.
    pub dockerfile: &'a str,
    pub args: &'a BTreeMap<String, String>,
}

/// What a runtime's containers are made of. Worked out once, because a commit changes an image's settings.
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
}

#[derive(Debug, Clone, Copy)]
pub struct Order<'a> {
    pub runtime: RuntimeId,
    /// `layout.image`, or the result of a `commit`.
    pub image: &'a str,
    pub layout: &'a Layout,
    pub spec: &'a RuntimeSpec,
    /// Only a runtime's first container fills the kept paths from the image.
    pub first: bool,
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
    /// `oom` only if a lack of memory ended the guest itself, not if it once ended a child.
    Stopped {
        oom: bool,
    },
    /// Removed, or being removed.
    Gone,
    /// Past starting again, and its files with it. Only from an engine that does not keep containers.
    Ended(Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    Runtime(RuntimeId),
    Checkpoint(CheckpointId),
}

/// A byte stream to a guest. Dropping both halves closes it, and leaves the guest running.
pub struct Connection {
    pub reader: Pin<Box<dyn AsyncRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Stands for any bytes in the name of a volume, an image or a file.
fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|fault| Code::Internal.because(fault))?
}
