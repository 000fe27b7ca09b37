//! Builds an image with BuildKit. Its name is a hash of its context and its bases, so the engine is the cache.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    fs::File,
    io::{self, Seek},
    pin::pin,
    sync::Arc,
};

use bollard::{
    body_try_stream,
    moby::buildkit::v1::StatusResponse,
    models::BuildInfoAux,
    query_parameters::{BuildImageOptions, BuilderVersion},
};
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::engine::{BUILT_PREFIX, Build, blocking};
use sha2::{Digest, Sha256};
use tokio::sync::{broadcast, mpsc};
use uuid::Uuid;

use crate::{
    Daemon,
    client::{BULK_WAIT, explain, within},
    context::{digest, relative},
    dockerfile::{self, Base},
    images::{credentials, file_stream, registry},
};

/// A failed step prints its cause last.
const FAILURE_LINES: usize = 20;
const LINE_CHARS: usize = 2000;
/// Docker 23's. The BuildKit in an older engine takes a heredoc's lines for instructions.
const API_WITH_HEREDOCS: (usize, usize) = (1, 42);

impl Daemon {
    pub(crate) async fn build(self: &Arc<Self>, build: Build<'_>, progress: mpsc::Sender<String>) -> Result<String> {
        let path = build.context.to_owned();
        let options = build.options.clone();
        // The file stays open, so that the caller who began a shared build may leave and delete it.
        let (body, context) = blocking(move || {
            let read = || {
                let mut file = File::open(path)?;
                let context = digest(&file, &options)?;
                file.rewind()?;
                let lead_in = stream::iter([context.lead_in().map(Bytes::from)]);
                Ok::<_, io::Error>((lead_in.chain(file_stream(file)).boxed(), context))
            };
            read().map_err(|fault| Code::InvalidRequest.because(format!("the build context: {fault}")))
        })
        .await?;
        self.vet_dockerfile(&context.dockerfile).await?;
        let bases = dockerfile::bases(&context.dockerfile, build.options);
        let image = self.name_build(&context.hash, &bases, &progress).await?;
        let options = BuildImageOptions {
            t: Some(image.clone()),
            dockerfile: relative(build.options.dockerfile.as_ref()).to_string_lossy().into_owned(),
            buildargs: Some(build.options.args.clone().into_iter().collect()),
            target: build.options.target.clone().unwrap_or_default(),
            platform: build.options.platform.clone().unwrap_or_default(),
            nocache: build.is_forced,
            version: BuilderVersion::BuilderBuildKit,
            session: Some(Uuid::now_v7().simple().to_string()),
            ..Default::default()
        };
        let daemon = self.clone();
        let name = image.clone();
        let work = |lines| async move {
            if !options.nocache && daemon.find(&name).await?.is_some() {
                return Ok(());
            }
            within(BULK_WAIT, "build the image", daemon.run_build(options, body, &bases, lines)).await
        };
        self.shared_work.join(&format!("{image} {}", build.is_forced), Some(progress), work).await?;
        Ok(image)
    }

    pub(crate) async fn vet_dockerfile(&self, text: &str) -> Result<()> {
        if !dockerfile::needs_heredocs(text) {
            return Ok(());
        }
        let version = self.client.api().await?.quick.client_version();
        if (version.major_version, version.minor_version) >= API_WITH_HEREDOCS {
            return Ok(());
        }
        Err(Code::Unsupported.because(
            "the Dockerfile has a heredoc, which this engine's BuildKit is too old for; use Docker 23 or later, or \
             start the file with `# syntax=docker/dockerfile:1`",
        ))
    }

    /// Pulls the bases that are missing. One that cannot be had is left to the build, which may not need its stage.
    async fn name_build(
        self: &Arc<Self>,
        context: &str,
        bases: &[Base],
        progress: &mpsc::Sender<String>,
    ) -> Result<String> {
        let mut hash = Sha256::new_with_prefix(context);
        for Base { name, platform } in bases {
            match self.find_or_pull_for(name, platform.as_deref()).await {
                Ok(found) => hash.update(found.id.unwrap_or_default()),
                Err(error) if error.code == Code::ImageUnavailable => drop(progress.try_send(error.detail)),
                Err(error) => return Err(error),
            }
        }
        Ok(format!("{BUILT_PREFIX}{}", hex::encode(&hash.finalize()[..16])))
    }

    async fn run_build(
        &self,
        options: BuildImageOptions,
        body: BoxStream<'static, io::Result<Bytes>>,
        bases: &[Base],
        lines: broadcast::Sender<String>,
    ) -> Result<()> {
        let api = self.client.api().await?;
        let mut logins = HashMap::new();
        for server in bases.iter().map(|base| registry(&base.name)) {
            logins.extend(credentials(server).await.map(|login| (server.to_owned(), login)));
        }
        let mut updates = pin!(api.bulk.build_image(options, Some(logins), Some(body_try_stream(body))));
        let mut begun = HashSet::new();
        let mut last = VecDeque::new();
        loop {
            let text = match updates.try_next().await {
                Ok(Some(update)) => match update.aux {
                    Some(BuildInfoAux::BuildKit(status)) => news_in(status, &mut begun),
                    Some(BuildInfoAux::Default(_)) | None => update.stream.unwrap_or_default(),
                },
                Ok(None) => return Ok(()),
                Err(fault) => {
                    let error = explain(&fault, "build the image");
                    let code = if error.code == Code::EngineUnavailable { error.code } else { Code::EngineRefused };
                    last.push_front(error.detail);
                    return Err(code.because(Vec::from(last).join("\n")));
                }
            };
            for line in text.lines().filter(|line| !line.trim().is_empty()) {
                let line: String = line.chars().take(LINE_CHARS).collect();
                if last.len() == FAILURE_LINES {
                    last.pop_front();
                }
                last.push_back(line.clone());
                // Nobody may be listening.
                let _ = lines.send(line);
            }
        }
    }
}

/// The names of the steps that have just begun, and what steps have printed.
fn news_in(status: StatusResponse, begun: &mut HashSet<String>) -> String {
    let steps = status.vertexes.into_iter().filter(|step| step.started.is_some() && begun.insert(step.digest.clone()));
    let printed = status.logs.iter().map(|log| String::from_utf8_lossy(&log.msg).into_owned());
    steps.map(|step| step.name + "\n").chain(printed).collect()
}
