//! Commits, checkpoints and forks.
//!
//! A checkpoint is two images: a commit of the container, and a *seed* that holds only the kept paths. A fork gives
//! the first a name of its own, and lets Docker fill its volumes from the second, so no file passes through the server.

use std::io;

use bollard::{
    models::{ContainerConfig, Mount},
    query_parameters::{CommitContainerOptions, DownloadFromContainerOptions, TagImageOptions},
};
use futures::TryStreamExt;
use lifeboat_protocol::{CheckpointId, Code, Result, RuntimeId, state::RuntimeSpec};
use uuid::Uuid;

use super::{
    Core,
    client::Answer,
    names::{self, Labels},
    volumes::{Fill, mount},
};
use crate::engine::{Layout, Owner, short_hash};

/// Commits on top of one another before they are merged. Each layer slows a file lookup; a merge copies the image.
const MAX_DEPTH: usize = 16;
/// Docker's own limit is 125.
const MAX_LAYERS: usize = 120;
/// Where a holder mounts the kept paths, and so where a seed has them.
const SEED_DIR: &str = "/lifeboat-seed";

impl Core {
    pub(super) async fn commit(&self, owner: Owner, runtime: RuntimeId, container: &str) -> Result<String> {
        let api = self.client.api().await?;
        let source = api.quick.inspect_container(container, None).await.to("inspect the container")?;
        let base = self.find(&source.image.unwrap_or_default()).await?.unwrap_or_default();
        let layers = base.root_fs.and_then(|root| root.layers).map_or(0, |layers| layers.len()) + 1;
        let inherited = base.config.and_then(|config| config.labels).unwrap_or_default();
        let depth =
            inherited.get(names::DEPTH).and_then(|depth| depth.parse().ok()).unwrap_or(0usize).saturating_add(1);
        let config = source.config.unwrap_or_default();
        // A commit keeps every label that it is not given. A fork must not answer to its parent's.
        let mut labels: Labels = config.labels.unwrap_or_default();
        labels.iter_mut().for_each(|(name, value)| *value = inherited.get(name).cloned().unwrap_or_default());
        labels.extend(self.image_labels(owner, depth));
        let image =
            self.commit_as(owner, container, ContainerConfig { labels: Some(labels), ..Default::default() }).await?;
        if depth <= MAX_DEPTH && layers <= MAX_LAYERS {
            return Ok(image);
        }
        let flat = self.flatten(owner, runtime, &image, config.env).await;
        self.drop_name(&image).await?;
        flat
    }

    async fn commit_as(&self, owner: Owner, container: &str, config: ContainerConfig) -> Result<String> {
        let (repository, tag) = (self.names.repository(owner), Uuid::now_v7().simple().to_string());
        let image = format!("{repository}:{tag}");
        let options = CommitContainerOptions {
            container: Some(container.into()),
            repo: Some(repository),
            tag: Some(tag),
            pause: true,
            ..Default::default()
        };
        self.client.api().await?.bulk.commit_container(options, config).await.to("commit the container")?;
        Ok(image)
    }

    async fn flatten(&self, owner: Owner, runtime: RuntimeId, deep: &str, env: Option<Vec<String>>) -> Result<String> {
        let api = self.client.api().await?;
        let bare = &format!("{}:{}", self.names.repository(owner), Uuid::now_v7().simple());
        let labels = &self.image_labels(owner, 0);
        let merge = |holder: String| async move {
            let files = api.bulk.export_container(&holder).map_err(io::Error::other);
            self.import(bare, labels, files).await
        };
        self.holding(runtime, deep, Vec::new(), merge).await?;
        // An import takes settings only as Dockerfile lines, which cannot hold every value. A commit takes JSON.
        let config = ContainerConfig { env, labels: Some(labels.clone()), ..Default::default() };
        let restore = |holder: String| async move { self.commit_as(owner, &holder, config).await };
        let flat = self.holding(runtime, bare, Vec::new(), restore).await;
        self.drop_name(bare).await?;
        flat
    }

    /// Both owner labels are set, so that neither is inherited.
    fn image_labels(&self, owner: Owner, depth: usize) -> Labels {
        let (runtime, checkpoint) = match owner {
            Owner::Runtime(id) => (id.to_string(), String::new()),
            Owner::Checkpoint(id) => (String::new(), id.to_string()),
        };
        let labels = [
            (names::INSTANCE, self.names.instance.clone()),
            (names::RUNTIME, runtime),
            (names::CHECKPOINT, checkpoint),
            (names::DEPTH, depth.to_string()),
        ];
        labels.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The container is paused throughout, so that the two images show one instant.
    pub(super) async fn checkpoint(
        &self,
        id: CheckpointId,
        runtime: RuntimeId,
        container: &str,
        layout: Layout,
    ) -> Result<Layout> {
        let paused = match self.client.api().await?.quick.pause_container(container).await.to("pause the container") {
            Ok(()) => true,
            // It is stopped, or somebody else has paused it.
            Err(error) if error.code == Code::Conflict => false,
            Err(error) => return Err(error),
        };
        let saved = self.save(id, runtime, container, &layout).await;
        if paused && let Err(error) = self.unpause(container).await {
            tracing::debug!("after checkpoint {id}: {error}");
        }
        if saved.is_err() {
            self.remove(Owner::Checkpoint(id)).await?;
        }
        Ok(Layout { image: saved?, new_paths: Vec::new(), ..layout })
    }

    async fn save(&self, id: CheckpointId, runtime: RuntimeId, container: &str, layout: &Layout) -> Result<String> {
        let api = self.client.api().await?;
        let owner = Owner::Checkpoint(id);
        let image = self.commit(owner, runtime, container).await?;
        let mounts = seed_mounts(runtime, layout, &self.names.labels(runtime), Fill::Never);
        let copy = |holder: String| async move {
            let options = DownloadFromContainerOptions { path: SEED_DIR.into() };
            let files = api.bulk.download_from_container(&holder, Some(options)).map_err(io::Error::other);
            self.import(&self.seed(id), &self.image_labels(owner, 0), files).await
        };
        self.holding(runtime, &image, mounts, copy).await?;
        Ok(image)
    }

    pub(super) async fn fork(
        &self,
        runtime: RuntimeId,
        id: CheckpointId,
        saved: &Layout,
        spec: &RuntimeSpec,
    ) -> Result<Layout> {
        let api = self.client.api().await?;
        let (repository, tag) = (self.names.repository(Owner::Runtime(runtime)), "base");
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
        // Making the holder is what fills the volumes.
        self.holding(runtime, &self.seed(id), seed_mounts(runtime, saved, &labels, Fill::FromImage), async |_| Ok(()))
            .await?;
        layout.new_paths = self.missing_paths(runtime, &layout).await?;
        Ok(layout)
    }

    fn seed(&self, id: CheckpointId) -> String {
        format!("{}:seed", self.names.repository(Owner::Checkpoint(id)))
    }
}

/// Side by side, because kept paths may be nested, or be links.
fn seed_mounts(runtime: RuntimeId, layout: &Layout, labels: &Labels, fill: Fill) -> Vec<Mount> {
    let place = |path: &String| format!("{SEED_DIR}/{}", short_hash(path));
    layout.kept_paths.iter().map(|path| mount(names::kept_volume(runtime, path), &place(path), labels, fill)).collect()
}
