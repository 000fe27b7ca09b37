//! Finds, pulls, pushes and imports images.

use std::{collections::HashMap, io, pin::pin, sync::Arc, time::Duration};

use bollard::{
    auth::DockerCredentials,
    models::ImageInspect,
    query_parameters::{CreateImageOptions, PushImageOptions, TagImageOptions},
};
use bytes::Bytes;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures::{Stream, TryStreamExt, future::ready};
use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::engine::{DEFAULT_IMAGE, blocking};
use tokio::time::Instant;

use crate::{
    Daemon, cli_config,
    client::{Answer, BULK_WAIT, within},
    host_image,
    names::{IMAGES, Labels},
};

/// Docker Hub, as `docker login` stores it.
pub const HUB: &str = "https://index.docker.io/v1/";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// A pull that says nothing for this long is stuck. Docker reports several times a second while bytes move.
const PULL_SILENCE: Duration = Duration::from_secs(300);
/// A credential helper may be waiting for a keychain that nobody will unlock.
const CREDENTIALS_WAIT: Duration = Duration::from_secs(20);

impl Daemon {
    pub(crate) async fn find(&self, name: &str) -> Result<Option<ImageInspect>> {
        check_name(name)?;
        let found = self.client.api().await?.quick.inspect_image(name).await.found(&format!("look up image {name}"));
        found.map_err(unavailable)
    }

    pub(crate) async fn find_or_pull(self: &Arc<Self>, name: &str) -> Result<ImageInspect> {
        self.find_or_pull_for(name, None).await
    }

    /// `platform` is such as `linux/amd64`. Callers who want the same image share one pull.
    pub(crate) async fn find_or_pull_for(self: &Arc<Self>, name: &str, platform: Option<&str>) -> Result<ImageInspect> {
        if let Some(image) = self.find_for(name, platform).await? {
            return Ok(image);
        }
        let daemon = self.clone();
        let image = name.to_owned();
        let wanted = platform.map(str::to_owned);
        let work = |_| async move {
            let fetched = match daemon.find_for(&image, wanted.as_deref()).await? {
                Some(_) => Ok(()),
                None if image == host_image::NAME => daemon.make_stand_in(&image).await,
                None => daemon.pull(&image, wanted).await,
            };
            daemon.pulls.lock().remove(&image);
            fetched
        };
        let which = platform.map_or_else(|| name.to_owned(), |platform| format!("{name} for {platform}"));
        self.shared_work.join(&which, None, work).await.map_err(|error| match platform {
            Some(platform) => unavailable(error.code.because(format!("platform {platform}: {error}"))),
            None => unavailable(error),
        })?;
        let missing = || Code::ImageUnavailable.because(format!("the engine has no image {which}, even after a pull"));
        self.find_for(name, platform).await?.ok_or_else(missing)
    }

    async fn find_for(&self, name: &str, platform: Option<&str>) -> Result<Option<ImageInspect>> {
        Ok(self.find(name).await?.filter(|image| platform.is_none_or(|platform| is_for(image, platform))))
    }

    /// The name of the default image, or of its stand-in where it can be neither found nor pulled.
    pub(crate) async fn default_or_stand_in(self: &Arc<Self>) -> Result<&'static str> {
        if self.default_unavailable.initialized() {
            return Ok(if self.find(DEFAULT_IMAGE).await?.is_some() { DEFAULT_IMAGE } else { host_image::NAME });
        }
        match self.find_or_pull(DEFAULT_IMAGE).await {
            Err(error) if error.code == Code::ImageUnavailable => {
                let name = host_image::NAME;
                if self.default_unavailable.set(()).is_ok() {
                    tracing::warn!("using {name}, a small image made of this machine's own tools, because {error}");
                }
                Ok(name)
            }
            obtained => obtained.map(|_| DEFAULT_IMAGE),
        }
    }

    async fn pull(&self, name: &str, platform: Option<String>) -> Result<()> {
        if name.starts_with(IMAGES) {
            return Err(
                Code::ImageUnavailable.because(format!("image {name} is not in the engine, and is in no registry"))
            );
        }
        let api = self.client.api().await?;
        tracing::info!("pulling {name}");
        // With no tag, Docker would pull them all.
        let pinned = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
        let tag = (!pinned).then(|| "latest".into());
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            tag,
            platform: platform.unwrap_or_default(),
            ..Default::default()
        };
        let mut updates = pin!(api.bulk.create_image(Some(options), None, credentials(registry(name)).await));
        let step = format!("pull image {name}");
        let mut reported = Instant::now();
        let mut layers = HashMap::<_, (i64, i64)>::new();
        while let Some(update) = within(PULL_SILENCE, &step, async { updates.try_next().await.to(&step) }).await? {
            match (update.status.as_deref(), update.progress_detail) {
                (Some("Downloading"), Some(bytes)) => {
                    layers.insert(update.id, (bytes.current.unwrap_or_default(), bytes.total.unwrap_or_default()));
                }
                (Some("Download complete"), _) => layers.get_mut(&update.id).into_iter().for_each(|it| it.0 = it.1),
                _ => {}
            }
            let (done, known) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            self.pulls.lock().insert(name.into(), (i64::unsigned_abs(done), i64::unsigned_abs(known)));
            if reported.elapsed() >= PROGRESS_EVERY {
                reported = Instant::now();
                let doing = update.status.unwrap_or_default();
                tracing::info!("pulling {name}: {} of {} MiB so far ({doing})", done >> 20, known >> 20);
            }
        }
        tracing::info!("pulled {name}");
        Ok(())
    }

    /// The image keeps only its own name, so that removing that removes it.
    pub(crate) async fn push(self: &Arc<Self>, name: &str, repository: &str, tag: &str) -> Result<()> {
        let daemon = self.clone();
        let [name, repository, tag] = [name, repository, tag].map(str::to_owned);
        let target = format!("{repository}:{tag}");
        let step = format!("push image {target}");
        let key = step.clone();
        let work = |_| async move {
            let api = daemon.client.api().await?;
            let new_name = TagImageOptions { repo: Some(repository.clone()), tag: Some(tag.clone()) };
            api.quick.tag_image(&name, Some(new_name)).await.to(&step)?;
            let options = PushImageOptions { tag: Some(tag), ..Default::default() };
            let updates = api.bulk.push_image(&repository, Some(options), credentials(registry(&target)).await);
            let pushed = within(BULK_WAIT, &step, async { updates.try_for_each(|_| ready(Ok(()))).await.to(&step) });
            pushed.await.and(daemon.remove_image(&target).await)
        };
        self.shared_work.join(&key, None, work).await
    }

    async fn make_stand_in(&self, name: &str) -> Result<()> {
        let cannot = |fault| {
            Code::ImageUnavailable
                .because(format!("{DEFAULT_IMAGE} cannot be pulled, nor a stand-in made: {fault}; pass `--image`"))
        };
        let archive = blocking(move || host_image::archive().map_err(cannot)).await?;
        self.import(name, &Labels::new(), file_stream(archive)).await
    }

    /// Makes an image of one layer from a tar.
    pub(crate) async fn import(
        &self,
        name: &str,
        labels: &Labels,
        files: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.into()),
            changes: labels.iter().map(|(name, value)| format!("LABEL {name}={value:?}")).collect(),
            ..Default::default()
        };
        let updates =
            self.client.api().await?.bulk.create_image(Some(options), Some(bollard::body_try_stream(files)), None);
        let step = "import an image";
        within(BULK_WAIT, step, async { updates.try_for_each(|_| ready(Ok(()))).await.to(step) }).await
    }
}

/// A variant, as in `linux/arm64/v8`, is not compared, since few images state theirs.
fn is_for(image: &ImageInspect, platform: &str) -> bool {
    let platform = platform.to_ascii_lowercase();
    let (os, rest) = platform.split_once('/').unwrap_or(("linux", &platform));
    let architecture = match rest.split('/').next() {
        Some("x86_64" | "x86-64") => Some("amd64"),
        Some("aarch64") => Some("arm64"),
        Some("linux") => image.architecture.as_deref(),
        other => other,
    };
    image.os.as_deref() == Some(os) && image.architecture.as_deref() == architecture
}

pub fn file_stream(file: std::fs::File) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 * 1024)
}

fn unavailable(error: lifeboat_protocol::Error) -> lifeboat_protocol::Error {
    if error.code == Code::EngineUnavailable { error } else { Code::ImageUnavailable.because(error) }
}

/// The name becomes a part of a URL's path, unescaped.
fn check_name(name: &str) -> Result<()> {
    let plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-:@[]".contains(letter))
    };
    if name.split('/').all(plain) {
        return Ok(());
    }
    Err(Code::ImageUnavailable.because(format!("{name:?} is not an image's name, such as `python:3.13`")))
}

pub fn registry(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) | None => HUB,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        Some(_) => HUB,
    }
}

/// What `docker login` stored, directly or in a helper. Without it a pull is anonymous.
pub async fn credentials(registry: &str) -> Option<DockerCredentials> {
    let server = registry.to_owned();
    let lookup = tokio::task::spawn_blocking(move || cli_config::login(&server));
    let known = DockerCredentials { serveraddress: Some(registry.into()), ..Default::default() };
    match tokio::time::timeout(CREDENTIALS_WAIT, lookup).await.ok()?.ok()? {
        Ok(DockerCredential::IdentityToken(token)) => Some(DockerCredentials { identitytoken: Some(token), ..known }),
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Some(DockerCredentials { username: Some(username), password: Some(password), ..known })
        }
        // A helper fails when it has nothing for this registry.
        Err(CredentialRetrievalError::NoCredentialConfigured | CredentialRetrievalError::HelperFailure { .. }) => None,
        Err(fault) => {
            tracing::warn!("going on without Docker credentials for {registry}: {fault}");
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_looked_up_for_the_images_own_registry() {
        let images = ["python:3", "org/app", "docker.io/org/app", "registry.example/a/b:1", "localhost:5000/a"];
        assert_eq!(images.map(registry), [HUB, HUB, HUB, "registry.example", "localhost:5000"]);
    }

    #[test]
    fn a_name_cannot_change_the_request_that_carries_it() {
        for name in ["", "../info", "a/../../info", "a?b", "a#b", "a b", "a%2f", "/a", "a\n"] {
            assert_eq!(check_name(name).unwrap_err().code, Code::ImageUnavailable, "{name:?}");
        }
        assert_eq!(check_name("localhost:5000/a_b/c-d:1.0@sha256:00"), Ok(()));
    }
}
