//! `/api/images`. Images are the engine's, shared by all runtimes, so every route needs the server's key.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use lifeboat_protocol::{Code, Result, limits::MAP_ENTRIES};
use lifeboat_runtime::engine::Build;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::{
    io::AsyncWriteExt,
    sync::{Semaphore, SemaphorePermit, mpsc},
};
use utoipa::{IntoParams, ToSchema};

use super::files::Binary;
use crate::{
    app::App,
    http::{Body, Caller, Json, Language, Problem, ProblemBody, Query, Reply},
};

/// A context waits on the data directory's disk while it is hashed and built.
const CONTEXT_BYTES: u64 = 4 << 30;
/// Build requests under way, each with a context on disk. Those with the same content share one build.
static BUILDS: Semaphore = Semaphore::const_new(256);
/// Lines that a slow reader may fall behind by before it misses some.
const BACKLOG_LINES: usize = 1024;
/// Well within the minute after which proxies commonly close a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ImageName {
    /// Such as `python:3.13`.
    name: String,
}

#[derive(Serialize, ToSchema)]
pub struct ImageInfo {
    name: String,
    /// In bytes.
    size: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    created_at: Option<Timestamp>,
}

/// One line of a build's answer. The last is `image` or `error`.
#[derive(Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum BuildLine<'a> {
    Log {
        text: &'a str,
    },
    /// The build goes on, and has printed nothing for a while.
    Waiting,
    Image {
        name: &'a str,
    },
    Error {
        problem: ProblemBody<'a>,
    },
}

enum Update {
    Log(String),
    Waiting,
    Done(Result<String, Problem>),
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Recipe {
    /// A path inside the context; `Dockerfile` if absent.
    dockerfile: Option<String>,
    /// A build argument, as `NAME=value`. It can be given more than once.
    #[param(value_type = Option<Vec<String>>)]
    arg: BTreeMap<String, String>,
}

impl Recipe {
    fn parse(query: Vec<(String, String)>) -> Result<Self> {
        let mut recipe = Self { dockerfile: None, arg: BTreeMap::new() };
        let invalid = |rule: String| Err(Code::InvalidRequest.because(rule));
        for (key, value) in query {
            match (key.as_str(), value.split_once('=').filter(|(name, _)| !name.is_empty())) {
                ("dockerfile", _) => recipe.dockerfile = Some(value),
                ("arg", Some((name, value))) => drop(recipe.arg.insert(name.into(), value.into())),
                ("arg", None) => return invalid("arg: must be NAME=value".into()),
                _ => return invalid(format!("unknown parameter `{key}`, expected `dockerfile` or `arg`")),
            }
        }
        if recipe.arg.len() > MAP_ENTRIES {
            return invalid(format!("arg: is given more than {MAP_ENTRIES} times"));
        }
        Ok(recipe)
    }
}

/// Look up an image
///
/// It never pulls.
#[utoipa::path(get, path = "/api/images", tag = "images", params(ImageName), responses((status = OK, body = ImageInfo)))]
pub async fn get_image(caller: Caller, Query(ImageName { name }): Query<ImageName>) -> Reply<Json<ImageInfo>> {
    caller.require_server_key()?;
    let found = caller.app.runtimes.engine().has_image(&name).await?;
    let image = found.ok_or_else(|| Code::NotFound.because(format!("the engine has no image {name}")))?;
    Ok(Json(ImageInfo { name, size: image.size, created_at: image.created }))
}

/// Pull an image, unless the engine has it
///
/// Callers who want the same image share one pull.
#[utoipa::path(post, path = "/api/images/pull", tag = "images", request_body = ImageName,
    responses((status = OK, body = ImageInfo)))]
pub async fn pull_image(caller: Caller, Json(image): Json<ImageName>) -> Reply<Json<ImageInfo>> {
    caller.require_server_key()?;
    caller.app.runtimes.engine().pull(&image.name).await?;
    get_image(caller, Query(image)).await
}

#[derive(Serialize, ToSchema)]
pub struct PullProgress {
    downloaded_bytes: u64,
    /// Of the layers that have begun, so it can grow.
    total_bytes: u64,
}

/// See how far a pull has come
#[utoipa::path(get, path = "/api/images/pull", tag = "images", params(ImageName),
    responses((status = OK, body = PullProgress)))]
pub async fn get_pull(caller: Caller, Query(ImageName { name }): Query<ImageName>) -> Reply<Json<PullProgress>> {
    caller.require_server_key()?;
    let progress = caller.app.runtimes.engine().pull_progress(&name);
    let (downloaded_bytes, total_bytes) =
        progress.ok_or_else(|| Code::NotFound.because(format!("{name} is not being pulled")))?;
    Ok(Json(PullProgress { downloaded_bytes, total_bytes }))
}

/// Build an image
///
/// The body is a tar of the build context, which may be gzipped. The image's name follows from the content, so a repeat
/// builds nothing, and callers with the same content share one build. Hanging up does not cancel it. A failure before
/// the first line is an ordinary problem; a later one is the last line.
#[utoipa::path(post, path = "/api/images", tag = "images", params(Recipe),
    request_body(content = Binary, content_type = "application/x-tar"),
    responses((status = OK, body = BuildLine, content_type = "application/x-ndjson")))]
pub async fn build_image(caller: Caller, Query(query): Query<Vec<(String, String)>>, body: Body) -> Reply<Response> {
    caller.require_server_key()?;
    caller.app.check_accepting()?;
    let recipe = Recipe::parse(query)?;
    let turn = BUILDS.try_acquire().map_err(|_| Code::AtCapacity.because("too many builds are under way"))?;
    let context = spool(&caller.app, body).await?;
    let language = Language::of(&caller.headers);
    let mut updates = Box::pin(build(caller.app, context, recipe, turn));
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
    let context = NamedTempFile::new_in(app.config.spool_dir()).map_err(failed)?;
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
    recipe: Recipe,
    turn: SemaphorePermit<'static>,
) -> impl Stream<Item = Update> {
    let (progress, mut lines) = mpsc::channel(BACKLOG_LINES);
    // In a task, so that the turn lasts as long as the build even if its caller leaves.
    let mut building = tokio::spawn(async move {
        let _turn = turn;
        let dockerfile = recipe.dockerfile.as_deref().unwrap_or("Dockerfile");
        let build = Build { context: context.path(), dockerfile, args: &recipe.arg };
        let built = app.draining.run_until_cancelled(app.runtimes.engine().build(build, progress)).await;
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
    fn line(&self, language: Language) -> String {
        let line = match self {
            Self::Log(text) => BuildLine::Log { text },
            Self::Waiting => BuildLine::Waiting,
            Self::Done(Ok(name)) => BuildLine::Image { name },
            Self::Done(Err(problem)) => BuildLine::Error { problem: problem.body(language) },
        };
        format!("{}\n", serde_json::json!(line))
    }
}
