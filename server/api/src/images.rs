//! `/api/images`. Images are the engine's, shared by all runtimes, so every route needs the server's key.

use lifeboat_protocol::api::{BuildLine, ImageInfo, ImageName, PullProgress};
use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use lifeboat_http::{App, Body, Caller, Json, Language, Problem, Query, Reply, Routes, media};
use lifeboat_protocol::{Code, Result, limits::MAP_ENTRIES};
use lifeboat_runtime::engine::{Build, BuildOptions};
use serde::Deserialize;
use tempfile::NamedTempFile;
use tokio::{
    io::AsyncWriteExt,
    sync::{Semaphore, SemaphorePermit, mpsc},
};
use utoipa::IntoParams;

/// A context waits on the data directory's disk while it is hashed and built.
const CONTEXT_BYTES: u64 = 4 << 30;
/// Build requests under way, each with a context on disk. Those with the same content share one build.
static BUILDS: Semaphore = Semaphore::const_new(256);
/// Lines that a slow reader may fall behind by before it misses some.
const BACKLOG_LINES: usize = 1024;
/// Well within the minute after which proxies commonly close a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub fn routes() -> Routes {
    Routes::tagged("images")
        .get("/api/images", "Look up an image", get_image)
        .about("It never pulls.")
        .post("/api/images/pull", "Pull an image, unless the engine has it", pull_image)
        .about("Callers who want the same image share one pull.")
        .get("/api/images/pull", "See how far a pull has come", get_pull)
        .post("/api/images", "Build an image", build_image)
        .about(
            "The body is a tar of the build context, which may be gzipped. The image's name follows from the \
             content and the base images, so a repeat builds nothing, and callers with the same content share one build. \
             Hanging up does not cancel it. A failure before the first line is an ordinary problem; \
             a later one is the last line.",
        )
        .takes::<media::Tar>()
        .answers::<media::JsonLines<BuildLine>>()
}

enum Update {
    Log(String),
    Waiting,
    Done(Result<String, Problem>),
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct BuildQuery {
    /// A path inside the context; `Dockerfile` if absent.
    dockerfile: Option<String>,
    /// A build argument, as `NAME=value`. It can be given more than once.
    #[serde(default)]
    arg: Vec<String>,
    /// The last stage to build.
    target: Option<String>,
    /// Such as `linux/amd64`; the engine's own if absent.
    platform: Option<String>,
    /// Run every step again, even if the image exists.
    #[serde(default)]
    force: bool,
}

impl BuildQuery {
    fn arguments(&self) -> Result<BTreeMap<String, String>> {
        if self.arg.len() > MAP_ENTRIES {
            return Err(Code::InvalidRequest.because(format!("arg: is given more than {MAP_ENTRIES} times")));
        }
        let split = |argument: &String| match argument.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
            _ => Err(Code::InvalidRequest.because("arg: must be NAME=value")),
        };
        self.arg.iter().map(split).collect()
    }
}

async fn get_image(caller: Caller, Query(ImageName { name }): Query<ImageName>) -> Reply<Json<ImageInfo>> {
    caller.require_server_key()?;
    let found = caller.core().runtimes.engine().images()?.has_image(&name).await?;
    let image = found.ok_or_else(|| Code::NotFound.because(format!("the engine has no image {name}")))?;
    Ok(Json(ImageInfo { name, size: image.size, created_at: image.created }))
}

async fn pull_image(caller: Caller, Json(image): Json<ImageName>) -> Reply<Json<ImageInfo>> {
    caller.require_server_key()?;
    caller.core().runtimes.engine().images()?.pull(&image.name).await?;
    get_image(caller, Query(image)).await
}

async fn get_pull(caller: Caller, Query(ImageName { name }): Query<ImageName>) -> Reply<Json<PullProgress>> {
    caller.require_server_key()?;
    let progress = caller.core().runtimes.engine().images()?.pull_progress(&name);
    let (downloaded_bytes, total_bytes) =
        progress.ok_or_else(|| Code::NotFound.because(format!("{name} is not being pulled")))?;
    Ok(Json(PullProgress { downloaded_bytes, total_bytes }))
}

async fn build_image(caller: Caller, Query(query): Query<BuildQuery>, body: Body) -> Reply<Response> {
    caller.require_server_key()?;
    caller.core().shutdown.check_accepting()?;
    let args = query.arguments()?;
    let dockerfile = query.dockerfile.unwrap_or_else(|| BuildOptions::default().dockerfile);
    let options = BuildOptions { dockerfile, args, target: query.target, platform: query.platform };
    let turn = BUILDS.try_acquire().map_err(|_| Code::AtCapacity.because("too many builds are under way"))?;
    let context = spool(&caller.app, body).await?;
    let language = Language::of(&caller.headers);
    let mut updates = Box::pin(build(caller.app, context, options, query.force, turn));
    let first = match updates.next().await {
        Some(Update::Done(Err(problem))) => return Err(problem),
        first => first,
    };
    let lines = stream::iter(first).chain(updates).map(move |update| Ok::<_, Infallible>(update.line(language)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)).into_response())
}

async fn spool(app: &App, body: Body) -> Result<NamedTempFile> {
    let failed = |fault: io::Error| Code::StoreFailed.because(format!("could not keep the build context: {fault}"));
    let mut chunks = body.limited(CONTEXT_BYTES)?;
    let context = NamedTempFile::new_in(&app.settings.spool_dir).map_err(failed)?;
    let mut file = tokio::fs::File::from_std(context.reopen().map_err(failed)?);
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk).await.map_err(failed)?;
    }
    file.flush().await.map_err(failed)?;
    Ok(context)
}

fn build(
    app: Arc<App>,
    context: NamedTempFile,
    options: BuildOptions,
    is_forced: bool,
    turn: SemaphorePermit<'static>,
) -> impl Stream<Item = Update> {
    let (progress, mut lines) = mpsc::channel(BACKLOG_LINES);
    // In a task, so that the turn lasts as long as the build even if its caller leaves.
    let mut building = tokio::spawn(async move {
        let _turn = turn;
        let build = Build { context: context.path(), options: &options, is_forced };
        let built =
            app.core.shutdown.draining.run_until_cancelled(app.core.runtimes.build_image(build, progress)).await;
        built.unwrap_or_else(|| Err(Code::ShuttingDown.because("the server stopped during the build")))
    });
    async_stream::stream! {
        loop {
            tokio::select! {
                biased;
                Some(line) = lines.recv() => yield Update::Log(line),
                built = &mut building => {
                    let built = built.unwrap_or_else(|panic| Err(Code::Internal.because(panic)));
                    yield Update::Done(built.map_err(Problem::from));
                    break;
                }
                () = tokio::time::sleep(KEEP_ALIVE) => yield Update::Waiting,
            }
        }
    }
}

impl Update {
    fn line(self, language: Language) -> String {
        let line = match self {
            Self::Log(text) => BuildLine::Log { text },
            Self::Waiting => BuildLine::Waiting,
            Self::Done(Ok(name)) => BuildLine::Image { name },
            Self::Done(Err(problem)) => BuildLine::Error { problem: problem.body(language) },
        };
        format!("{}\n", serde_json::json!(line))
    }
}
