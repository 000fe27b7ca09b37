//! Images. Nodes pull them, so the engine has whatever a registry has, and a built image is pushed to one.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use lifeboat_protocol::{Code, Result, RuntimeId, state::RuntimeSpec};
use lifeboat_runtime::engine::{BUILT_PREFIX, Build, Builder, ImageInfo, ImageSettings, Images};
use tokio::{
    sync::{OnceCell, mpsc},
    time::Instant,
};

use crate::{
    Kubernetes,
    client::{Kind, text},
    objects::{self, SETUP},
    registry::Listed,
    status,
};

/// How long what a probe found out is believed: a tag can come to mean another image.
pub const PROBE_LIFETIME: Duration = Duration::from_secs(300);

/// What is known of an image. Callers who want the same one share the work of finding out.
#[derive(Default)]
pub struct Known {
    /// Its most exact name, and what a pod of it shows.
    probed: OnceCell<(String, ImageSettings)>,
    listed: OnceCell<Listed>,
}

pub fn probe_name(runtime: RuntimeId) -> String {
    format!("{}-probe", objects::name(runtime))
}

impl Kubernetes {
    /// An image by its most exact name, and its settings.
    pub(crate) async fn image(
        &self,
        runtime: RuntimeId,
        name: &str,
        spec: &RuntimeSpec,
    ) -> Result<(String, ImageSettings)> {
        let name = self.name_for_nodes(name).await?;
        let known = self.known(&name);
        let (pinned, mut settings) = known.probed.get_or_try_init(|| self.probe(runtime, &name, spec)).await?.clone();
        if spec.as_docker {
            match known.listed.get_or_try_init(|| self.listed(&pinned)).await.cloned() {
                Ok(Listed { entrypoint, command, health_check, .. }) => {
                    settings = ImageSettings { entrypoint: Some(entrypoint), command, health_check, ..settings };
                }
                Err(_) if spec.container.entrypoint.is_some() => {}
                Err(error) => {
                    return Err(error.code.because(format!(
                        "as_docker: the image's entrypoint is unknown, as {error}; give the server a login for its \
                         registry, or state `container.entrypoint`"
                    )));
                }
            }
        }
        Ok((pinned, settings))
    }

    fn known(&self, name: &str) -> Arc<Known> {
        let mut images = self.images.lock();
        let remembers = self.objects.settings.pull_policy() != Some("Always");
        images.retain(|_, (since, _)| remembers && since.elapsed() < PROBE_LIFETIME);
        images.entry(name.into()).or_insert_with(|| (Instant::now(), Arc::default())).1.clone()
    }

    /// The pod is left for `create` to remove.
    async fn probe(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<(String, ImageSettings)> {
        let name = probe_name(runtime);
        self.ensure_policy(runtime, spec).await?;
        self.cluster.create(Kind::Pod, &self.objects.probe(&name, runtime, image, spec)).await?;
        let pod = self.wait_for_start(&name, status::has_set_up).await?;
        let found = serde_json::from_str(text(&status::state_of(&pod, SETUP)["terminated"]["message"]));
        let unreadable =
            |fault| Code::EngineRefused.because(format!("the settings of {image} are unreadable: {fault}"));
        Ok((status::pinned_image(&pod, image), found.map_err(unreadable)?))
    }

    /// A built image goes by its digest, since a forced build gives its tag to another, and nodes keep what they pulled.
    pub(crate) async fn name_for_nodes(&self, name: &str) -> Result<String> {
        if name.starts_with(BUILT_PREFIX) { Ok(self.listed(name).await?.pinned) } else { Ok(name.to_owned()) }
    }

    async fn listed(&self, name: &str) -> Result<Listed> {
        let absent = || Code::ImageUnavailable.because(format!("the registry has no image {name}"));
        self.find(name).await?.ok_or_else(absent)
    }

    async fn find(&self, name: &str) -> Result<Option<Listed>> {
        match (name.strip_prefix(BUILT_PREFIX), self.objects.settings.repository()) {
            (Some(tag), Some(repository)) => self.look_up(&format!("{repository}:{tag}")).await,
            (Some(_), None) => Ok(None),
            (None, _) => self.look_up(name).await,
        }
    }

    /// With the repository that it pushes to.
    pub(crate) fn builder(&self) -> Result<(&dyn Builder, &str)> {
        let why = "to look up, pull or build images on Kubernetes, set `[kubernetes] builder` and `registry`";
        self.builder.as_deref().zip(self.objects.settings.repository()).ok_or_else(|| Code::Unsupported.because(why))
    }
}

#[async_trait]
impl Images for Kubernetes {
    async fn has_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok(self.find(name).await?.map(|image| image.info))
    }

    /// Each node pulls an image for its first pod of it.
    async fn pull(&self, name: &str) -> Result<()> {
        self.listed(name).await.map(drop)
    }

    fn pull_progress(&self, _name: &str) -> Option<(u64, u64)> {
        None
    }

    async fn build(&self, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        let (builder, repository) = self.builder()?;
        let name = builder.build(build, progress.clone()).await?;
        // Some registries refuse to speak of a repository before its first push. A real fault shows in that push.
        if build.is_forced || !matches!(self.find(&name).await, Ok(Some(_))) {
            let _ = progress.try_send(format!("pushing to {repository}"));
            builder.push(&name, repository, name.trim_start_matches(BUILT_PREFIX)).await?;
        }
        Ok(name)
    }

    async fn vet_dockerfile(&self, text: &str) -> Result<()> {
        self.builder()?.0.vet_dockerfile(text).await
    }

    /// What is in the registry is left to its own rules of retention.
    async fn remove_built(&self, name: &str) -> Result<()> {
        self.builder()?.0.remove_built(name).await
    }
}
