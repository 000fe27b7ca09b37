//! The image calls. A build makes its `target_image` an alias: of what was built, or of the base if nothing had to be.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::Path,
    sync::Arc,
    time::Duration,
};

use axum::Extension;
use base64::{prelude::BASE64_STANDARD, read::DecoderReader};
use flate2::read::GzDecoder;
use jiff::Timestamp;
use lifeboat_core::{Core, documents::Kind, idempotency};
use lifeboat_http::{Caller, Json, Query, Reply, media::Binary};
use lifeboat_protocol::{Code, Result, limits::UPLOAD_BYTES};
use lifeboat_runtime::engine::{Build, BuildOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::sync::{mpsc, watch};
use utoipa::{IntoParams, ToSchema};

use super::dockerfile::Recipe;
use crate::{form::Form, zips::Spool};

/// No registry can have this name, so an unknown alias is never pulled from a stranger.
const REGISTRY_PREFIX: &str = "lifeboat.invalid";
const ALIASES: Kind<Alias> = Kind::named("image alias");
const DOCKERFILE: &str = "Dockerfile";
const DOCKERFILE_BYTES: u64 = 1 << 20;
/// Builds that are under way or have failed. Each of the former has a context on disk.
const MOST_BUILDS: usize = 256;
/// The client sleeps for 30 s after each answer that is not the last, and gives a request 60 s.
const STATUS_WAIT: Duration = Duration::from_secs(25);
/// A build with no step to run ends at once, and is then there for a caller who does not ask for its status.
const ALIAS_WAIT: Duration = Duration::from_secs(1);
const SERVER_LEFT_OUT: &str = "the steps that install OpenHands' own action server, whose place Lifeboat takes";

#[derive(Serialize, Deserialize)]
struct Alias {
    name: String,
    base: String,
    created_at: Timestamp,
    /// `base` is what the build made, and not the Dockerfile's base.
    #[serde(default)]
    was_built: bool,
    /// It comes from V0's template, of which only the user's steps were run.
    #[serde(default)]
    lacks_server: bool,
}

/// `None` while the build is under way.
type Ending = watch::Receiver<Option<Result<()>>>;

/// By id. A build that has succeeded is known by its alias.
#[derive(Clone, Default)]
pub struct Builds(Arc<Mutex<HashMap<String, Ending>>>);

/// Also an alias's key in the store.
fn build_id(name: &str) -> String {
    idempotency::digest(&name).to_string()
}

async fn alias(core: &Core, name: &str) -> Result<Option<Alias>> {
    core.documents.get(&ALIASES, &build_id(name)).await
}

/// The image that a name stands for.
pub async fn resolve(core: &Core, name: &str) -> Result<String> {
    Ok(alias(core, name).await?.map_or_else(|| name.to_owned(), |alias| alias.base))
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::RegistryPrefix)]
pub struct RegistryPrefix {
    registry_prefix: &'static str,
}

pub async fn prefix(caller: Caller) -> Reply<Json<RegistryPrefix>> {
    caller.require_server_key()?;
    Ok(Json(RegistryPrefix { registry_prefix: REGISTRY_PREFIX }))
}

#[derive(Deserialize, IntoParams)]
pub struct ImageName {
    image: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::ImageLookup)]
pub struct ImageLookup {
    exists: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    image: Option<ImageFacts>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::ImageFacts)]
struct ImageFacts {
    #[schema(value_type = Option<String>, format = DateTime)]
    upload_time: Option<Timestamp>,
    image_size_bytes: u64,
}

/// An alias exists even if its base has yet to be pulled.
pub async fn exists(caller: Caller, Query(ImageName { image }): Query<ImageName>) -> Reply<Json<ImageLookup>> {
    caller.require_server_key()?;
    let alias = alias(caller.core(), &image).await?;
    let stored = match caller.core().runtimes.engine().images() {
        Ok(images) => images.has_image(alias.as_ref().map_or(&image, |alias| &alias.base)).await?,
        Err(_) => None,
    };
    // What was built cannot be pulled, so once the engine has lost it, the client must have it built again.
    let alias = alias.filter(|alias| stored.is_some() || !alias.was_built);
    let exists = alias.is_some() || stored.is_some();
    let upload_time = alias.map(|alias| alias.created_at).or(stored.as_ref().and_then(|image| image.created));
    let image_size_bytes = stored.map_or(0, |image| image.size);
    Ok(Json(ImageLookup { exists, image: exists.then_some(ImageFacts { upload_time, image_size_bytes }) }))
}

#[derive(Serialize, Deserialize, IntoParams, ToSchema)]
#[schema(as = remote::BuildId)]
pub struct BuildId {
    build_id: String,
}

#[derive(ToSchema)]
#[schema(as = remote::BuildForm)]
#[expect(dead_code, reason = "only describes a form")]
pub struct BuildForm {
    /// A tar.gz in base64, with a `Dockerfile` at its top.
    #[schema(inline)]
    context: Binary,
    target_image: String,
}

/// The shorter `tags` get no alias: a client that finds one puts it in its next `FROM`.
pub async fn build(caller: Caller, Extension(builds): Extension<Builds>, mut form: Form) -> Reply<Json<BuildId>> {
    caller.require_server_key()?;
    let mut encoded = None;
    let mut name = None;
    while let Some(field) = form.next().await? {
        match field.part.name() {
            Some("context") => encoded = Some(Spool::fill(&caller.app, field.into_stream()).await?),
            Some("target_image") => name = Some(field.text().await?),
            _ => {}
        }
    }
    let encoded = encoded.ok_or_else(|| Form::missing("context"))?.rewound()?;
    let name = name.filter(|name| !name.is_empty()).ok_or_else(|| Form::missing("target_image"))?;
    let mut context = NamedTempFile::new_in(&caller.app.settings.spool_dir).map_err(context_not_kept)?;
    let decoding = tokio::task::spawn_blocking(move || decode(encoded, &mut context).map(|text| (text, context)));
    let (dockerfile, context) = decoding.await.map_err(|panic| Code::Internal.because(panic))?.map_err(|fault| {
        Code::InvalidRequest.because(format!("context: is not a tar.gz in base64 with a Dockerfile: {fault}"))
    })?;

    let build_id = build_id(&name);
    let core = caller.core().clone();
    let mut ending =
        builds.start(&build_id, async move { make(&core, name, Recipe::of(&dockerfile), context).await })?;
    let _ = tokio::time::timeout(ALIAS_WAIT, ending.wait_for(Option::is_some)).await;
    Ok(Json(BuildId { build_id }))
}

impl Builds {
    /// A build of the same name that is under way is joined: the name is a hash of what goes into it.
    fn start(&self, id: &str, work: impl Future<Output = Result<()>> + Send + 'static) -> Result<Ending> {
        let mut builds = self.0.lock();
        if let Some(first) = builds.get(id).filter(|first| first.borrow().is_none()) {
            return Ok(first.clone());
        }
        if builds.len() >= MOST_BUILDS {
            builds.retain(|_, ending| ending.borrow().is_none());
        }
        if builds.len() >= MOST_BUILDS {
            return Err(Code::AtCapacity.because(format!("{MOST_BUILDS} builds are under way")));
        }
        let (end, ending) = watch::channel(None);
        builds.insert(id.to_owned(), ending.clone());
        let all = self.clone();
        let id = id.to_owned();
        tokio::spawn(async move {
            let outcome = work.await;
            if outcome.is_ok() {
                all.0.lock().remove(&id);
            }
            end.send_replace(Some(outcome));
        });
        Ok(ending)
    }
}

async fn make(core: &Core, name: String, recipe: Recipe, context: NamedTempFile) -> Result<()> {
    let id = build_id(&name);
    let lacks_server = matches!(recipe, Recipe::Template { .. });
    let (base, was_built) = match recipe {
        Recipe::Base(base) => (resolve(core, &base).await?, false),
        Recipe::Template { base, extras } if extras.is_empty() => (resolve(core, &base).await?, false),
        Recipe::Template { base, extras } => {
            let base = resolve(core, &base).await?;
            let dockerfile = format!("FROM {base}\nSHELL [\"/bin/bash\", \"-c\"]\n{extras}\n");
            pack_alone(&dockerfile, &context).map_err(context_not_kept)?;
            (run_steps(core, &id, context.path()).await?, true)
        }
        Recipe::Other => (run_steps(core, &id, context.path()).await?, true),
    };
    let alias = Alias { name, base, created_at: Timestamp::now(), was_built, lacks_server };
    core.documents.put(&ALIASES, &id, None, &alias).await
}

async fn run_steps(core: &Core, id: &str, context: &Path) -> Result<String> {
    // Otherwise an earlier build's alias would pass for the success of one that failed, or ended with its server.
    core.documents.delete(&ALIASES, vec![id.to_owned()]).await?;
    let (unread_progress, _) = mpsc::channel(1);
    let build = Build { context, options: &BuildOptions::default(), is_forced: false };
    core.runtimes.build_image(build, unread_progress).await
}

#[derive(Serialize, ToSchema)]
#[schema(as = remote::BuildStatus)]
#[serde(tag = "status", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum BuildStatus {
    Working,
    Success {
        image: String,
        /// The engine's own name for the image.
        alias_of: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        left_out: Option<&'static str>,
    },
    Failure {
        error: String,
    },
}

pub async fn status(
    caller: Caller,
    Extension(builds): Extension<Builds>,
    Query(BuildId { build_id }): Query<BuildId>,
) -> Reply<Json<BuildStatus>> {
    caller.require_server_key()?;
    let ending = builds.0.lock().get(&build_id).cloned();
    if let Some(mut ending) = ending {
        let _ = tokio::time::timeout(STATUS_WAIT, ending.wait_for(Option::is_some)).await;
        match ending.borrow().clone() {
            None => return Ok(Json(BuildStatus::Working)),
            Some(Err(error)) => return Ok(Json(BuildStatus::Failure { error: error.detail })),
            Some(Ok(())) => {}
        }
    }
    let unknown = || Code::NotFound.because(format!("there is no build {build_id}; a restart of the server ends one"));
    let alias = caller.core().documents.get(&ALIASES, &build_id).await?.ok_or_else(unknown)?;
    let left_out = alias.lacks_server.then_some(SERVER_LEFT_OUT);
    Ok(Json(BuildStatus::Success { image: alias.name, alias_of: alias.base, left_out }))
}

fn context_not_kept(fault: io::Error) -> lifeboat_protocol::Error {
    Code::StoreFailed.because(format!("cannot hold the build context in the data directory: {fault}"))
}

/// Writes the tar.gz to `context`, and returns its Dockerfile.
fn decode(encoded: File, context: &mut NamedTempFile) -> io::Result<String> {
    io::copy(&mut DecoderReader::new(BufReader::new(encoded), &BASE64_STANDARD), context)?;
    context.rewind()?;
    for entry in tar::Archive::new(GzDecoder::new(context).take(UPLOAD_BYTES)).entries()? {
        let entry = entry?;
        if Path::new(".").join(entry.path()?) != Path::new(".").join(DOCKERFILE) {
            continue;
        }
        if entry.size() > DOCKERFILE_BYTES {
            return Err(io::Error::other(format!("it is longer than {DOCKERFILE_BYTES} bytes")));
        }
        return io::read_to_string(entry);
    }
    Err(io::Error::other("none is at its top"))
}

/// Makes `context` a tar that holds only this Dockerfile.
fn pack_alone(dockerfile: &str, context: &NamedTempFile) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(dockerfile.len() as u64);
    let mut tar = tar::Builder::new(File::create(context.path())?);
    tar.append_data(&mut header, DOCKERFILE, dockerfile.as_bytes())?;
    tar.finish()
}
