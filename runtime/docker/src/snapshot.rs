//! Images that Lifeboat makes itself, and forks of the checkpoints of release 0.1.0.
//!
//! Such a checkpoint is two images: a commit of the container, and a *seed* that holds only the kept paths. A fork gives
//! the first a name of its own, and lets Docker fill its volumes from the second.

use bollard::{
    models::{ContainerConfig, Mount},
    query_parameters::{CommitContainerOptions, TagImageOptions},
};
use bytes::Bytes;
use futures::stream;
use lifeboat_protocol::{CheckpointId, Code, Result, RuntimeId, state::RuntimeSpec};
use lifeboat_runtime::engine::{Layout, Owner, short_hash};
use uuid::Uuid;

use crate::{
    Daemon,
    client::Answer,
    names::{self, Labels},
    volumes::{Fill, mount},
};

/// Where a seed has the kept paths.
const SEED_DIR: &str = "/lifeboat-seed";
/// Two blocks of zeros end an archive.
static EMPTY_TAR: [u8; 1024] = [0; 1024];

impl Daemon {
    pub(crate) async fn commit(&self, runtime: RuntimeId, container: &str) -> Result<String> {
        let repository = self.names.repository(Owner::Runtime(runtime));
        let tag = Uuid::now_v7().simple().to_string();
        let image = format!("{repository}:{tag}");
        let options = CommitContainerOptions {
            container: Some(container.into()),
            repo: Some(repository),
            tag: Some(tag),
            pause: true,
            ..Default::default()
        };
        let config = ContainerConfig { labels: Some(self.names.labels(runtime)), ..Default::default() };
        self.client.api().await?.bulk.commit_container(options, config).await.to("commit the container")?;
        Ok(image)
    }

    /// An image with no files. The guest needs none, and nothing has to be pulled for it.
    pub(crate) async fn empty_image(&self, runtime: RuntimeId) -> Result<String> {
        let owner = Owner::Runtime(runtime);
        let name = format!("{}:empty", self.names.repository(owner));
        if self.find(&name).await?.is_none() {
            let archive = stream::iter([Ok(Bytes::from_static(&EMPTY_TAR))]);
            self.import(&name, &self.names.labels(runtime), archive).await?;
        }
        Ok(name)
    }

    pub(crate) async fn fork(
        &self,
        runtime: RuntimeId,
        id: CheckpointId,
        saved: &Layout,
        spec: &RuntimeSpec,
    ) -> Result<Layout> {
        let api = self.client.api().await?;
        let repository = self.names.repository(Owner::Runtime(runtime));
        let tag = "base";
        let mut layout = saved.forked(format!("{repository}:{tag}"), spec)?;
        let options = TagImageOptions { repo: Some(repository), tag: Some(tag.into()) };
        if api.quick.tag_image(&saved.image, Some(options)).await.found("name the fork's image")?.is_none() {
            return Err(
                Code::ImageUnavailable.because(format!("the image of checkpoint {id} is no longer in the engine"))
            );
        }
        let mut labels = self.names.labels(runtime);
        self.make_volumes(runtime, &layout.new_paths, &labels).await?;
        labels.insert(names::SEEDED.into(), "true".into());
        // Making the helper is what fills the volumes.
        self.with_helper(runtime, &self.seed(id), seed_mounts(runtime, saved, &labels), async |_| Ok(())).await?;
        layout.new_paths = self.missing_paths(runtime, &layout).await?;
        Ok(layout)
    }

    fn seed(&self, id: CheckpointId) -> String {
        format!("{}:seed", self.names.repository(Owner::Checkpoint(id)))
    }
}

/// Side by side, because kept paths may be nested, or be links.
fn seed_mounts(runtime: RuntimeId, layout: &Layout, labels: &Labels) -> Vec<Mount> {
    let place = |path: &String| format!("{SEED_DIR}/{}", short_hash(path));
    layout
        .kept_paths
        .iter()
        .map(|path| mount(names::kept_volume(runtime, path), &place(path), labels, Fill::FromImage))
        .collect()
}
