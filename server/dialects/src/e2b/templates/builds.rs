//! A build is announced, is sent its files, is started, and is then asked about. Only its result is stored, so a restart
//! of the server ends it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Extension, extract::State, http::StatusCode};
use futures::TryStreamExt;
use jiff::Timestamp;
use lifeboat_http::{Accepted, App, Body, Caller, Created, Json, Path, Query, Reply, Routes, media, tickets};
use lifeboat_protocol::{Code, Error, Result, state::RuntimeSpec, text};
use lifeboat_runtime::engine::{Build, BuildOptions};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::{io::AsyncWriteExt, sync::mpsc};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{
    Built, DEFAULT_TAG, Source, change, id_of,
    recipe::{Recipe, check_name},
    resolve,
};
use crate::e2b::errors::refuse_unknown;

const MOST_BUILDS: usize = 256;
/// Of one that has ended, or was never started. An address to upload to lasts as long.
const KEPT: Duration = Duration::from_secs(3600);
const MOST_UPLOADS: usize = 1024;
const UPLOAD_BYTES: u64 = 4 << 30;
/// Lines of one build, and the bytes of each. The reason for a failure has the last lines anyway.
const LOG: (usize, usize) = (2000, 1000);

pub fn routes() -> Routes {
    Routes::tagged("e2b")
        .post("/v3/templates", "Announce a template's build", announce)
        .get("/templates/{id}/files/{hash}", "Get the address to upload a step's files to", upload_address)
        .put("/templates/{id}/files/{hash}", "Upload a step's files", upload)
        .takes::<media::Gzip>()
        .post("/v2/templates/{id}/builds/{build}", "Start a build", start)
        .answers::<media::Empty<202>>()
        .get("/templates/{id}/builds/{build}/status", "Get a build's status and its log", status)
        .sharing(Builds::default())
}

#[derive(Clone, Default)]
struct Builds(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    builds: HashMap<Uuid, Progress>,
    /// By template and hash, for as long as that template has a build that has not ended.
    uploads: HashMap<(Uuid, String), Arc<NamedTempFile>>,
}

struct Progress {
    template: Uuid,
    request: Announcement,
    status: Status,
    since: Instant,
    log: Vec<LogEntry>,
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[schema(as = e2b::BuildStatus)]
#[serde(rename_all = "lowercase")]
enum Status {
    Waiting,
    Building,
    Ready,
    Error,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = e2b::LogEntry)]
struct LogEntry {
    #[schema(value_type = String, format = DateTime)]
    timestamp: Timestamp,
    level: &'static str,
    message: String,
}

impl Table {
    fn tidy(&mut self) {
        self.builds.retain(|_, build| build.status == Status::Building || build.since.elapsed() < KEPT);
        let unfinished = |build: &&Progress| matches!(build.status, Status::Waiting | Status::Building);
        self.uploads
            .retain(|(template, _), _| self.builds.values().filter(unfinished).any(|it| it.template == *template));
    }

    fn find(&mut self, id: Uuid) -> Result<&mut Progress> {
        let unknown = || Code::NotFound.because(format!("there is no build {id}; a restart of the server ends one"));
        self.builds.get_mut(&id).ok_or_else(unknown)
    }
}

#[derive(Clone, Deserialize, ToSchema)]
#[schema(as = e2b::NewBuild)]
struct Announcement {
    /// It may end in `:tag`.
    #[serde(alias = "alias")]
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(rename = "cpuCount")]
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u64>,
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: BTreeMap<String, serde_json::Value>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::AnnouncedBuild)]
struct Announced {
    #[serde(rename = "templateID")]
    template_id: String,
    #[serde(rename = "buildID")]
    build_id: String,
    public: bool,
    names: Vec<String>,
    aliases: Vec<String>,
    tags: Vec<String>,
}

async fn announce(
    caller: Caller,
    Extension(builds): Extension<Builds>,
    Json(mut request): Json<Announcement>,
) -> Reply<Accepted<Announced>> {
    caller.require_server_key()?;
    caller.core().runtimes.engine().images()?;
    refuse_unknown(&request.unknown)?;
    RuntimeSpec { cpus: request.cpu_count.map(f64::from), memory_mb: request.memory_mb, ..RuntimeSpec::default() }
        .validate()?;
    if let Some((name, tag)) = request.name.clone().rsplit_once(':') {
        name.clone_into(&mut request.name);
        request.tags.push(tag.to_owned());
    }
    request.tags.extend(request.tags.is_empty().then(|| DEFAULT_TAG.to_owned()));
    check_name("name", &request.name)?;
    request.tags.iter().try_for_each(|tag| check_name("tags", tag))?;

    let mut table = builds.0.lock();
    table.tidy();
    if table.builds.len() >= MOST_BUILDS {
        let ended = table.builds.iter().filter(|(_, build)| matches!(build.status, Status::Ready | Status::Error));
        let oldest = ended.min_by_key(|(_, build)| build.since).map(|(id, _)| *id);
        table
            .builds
            .remove(&oldest.ok_or_else(|| Code::AtCapacity.because(format!("{MOST_BUILDS} builds are under way")))?);
    }
    let id = Uuid::now_v7();
    let template = id_of(&request.name);
    let announced = Announced {
        template_id: template.to_string(),
        build_id: id.to_string(),
        public: false,
        names: vec![request.name.clone()],
        aliases: vec![request.name.clone()],
        tags: request.tags.clone(),
    };
    let status = Status::Waiting;
    table
        .builds
        .insert(id, Progress { template, request, status, since: Instant::now(), log: Vec::new(), failure: None });
    Ok(Accepted(announced))
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::UploadAddress)]
struct UploadAddress {
    /// False, since no upload outlasts its build.
    present: bool,
    url: String,
}

async fn upload_address(caller: Caller, Path((template, hash)): Path<(Uuid, String)>) -> Reply<Created<UploadAddress>> {
    caller.require_server_key()?;
    check_name("hash", &hash)?;
    let (ticket, _) = tickets::issue(&("e2b upload", template, &hash), &caller.app.keys, KEPT);
    let url = format!("{}/templates/{template}/files/{hash}?ticket={ticket}", caller.base_url());
    Ok(Created(UploadAddress { present: false, url }))
}

#[derive(Deserialize, IntoParams)]
struct Ticket {
    #[serde(default)]
    ticket: String,
}

fn no_room(error: std::io::Error) -> Error {
    Code::StoreFailed.because(format!("cannot hold the build's files in the data directory: {error}"))
}

async fn upload(
    State(app): State<Arc<App>>,
    Extension(builds): Extension<Builds>,
    Path((template, hash)): Path<(Uuid, String)>,
    Query(Ticket { ticket }): Query<Ticket>,
    body: Body,
) -> Reply<()> {
    tickets::check(&("e2b upload", template, &hash), &app.keys, &ticket)?;
    if builds.0.lock().uploads.len() >= MOST_UPLOADS {
        return Err(Code::AtCapacity.because(format!("{MOST_UPLOADS} uploads wait for their builds")).into());
    }
    let kept = NamedTempFile::new_in(&app.settings.spool_dir).map_err(no_room)?;
    let mut file = tokio::fs::File::from(kept.reopen().map_err(no_room)?);
    let mut chunks = body.limited(UPLOAD_BYTES)?;
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    builds.0.lock().uploads.insert((template, hash), Arc::new(kept));
    Ok(())
}

async fn start(
    caller: Caller,
    Extension(builds): Extension<Builds>,
    Path((_, id)): Path<(String, Uuid)>,
    Json(recipe): Json<Recipe>,
) -> Reply<(StatusCode, ())> {
    caller.require_server_key()?;
    refuse_unknown(&recipe.unknown)?;
    let mut table = builds.0.lock();
    let progress = table.find(id)?;
    // Any other is a repeat.
    if progress.status == Status::Waiting {
        progress.status = Status::Building;
        let builds = builds.clone();
        tokio::spawn(async move {
            let failure = build(&caller.app, &builds, id, recipe).await.err();
            let mut table = builds.0.lock();
            if let Ok(progress) = table.find(id) {
                progress.status = if failure.is_some() { Status::Error } else { Status::Ready };
                progress.failure = failure.map(|error| error.detail);
                progress.since = Instant::now();
            }
            table.tidy();
        });
    }
    Ok((StatusCode::ACCEPTED, ()))
}

async fn build(app: &App, builds: &Builds, id: Uuid, recipe: Recipe) -> Result<()> {
    let core = &app.core;
    let Source { spec, profile, .. } = match (&recipe.from_template, recipe.from_image.clone()) {
        (Some(template), None) => resolve(core, template).await?,
        (None, image @ Some(_)) => {
            Source { spec: RuntimeSpec { image, ..RuntimeSpec::default() }, ..Source::default() }
        }
        _ => return Err(Code::InvalidRequest.because("give one of `fromImage` and `fromTemplate`")),
    };
    if spec.checkpoint.is_some() {
        return Err(Code::Unsupported.because("fromTemplate: a template cannot be built on a snapshot"));
    }
    let base = spec.image.unwrap_or_else(|| core.runtimes.default_image().to_owned());
    let (template, request) = builds.0.lock().find(id).map(|progress| (progress.template, progress.request.clone()))?;
    let hashes = recipe.steps.iter().filter_map(|step| step.files_hash.clone());
    let upload_of = |hash: String| Some((hash.clone(), builds.0.lock().uploads.get(&(template, hash))?.clone()));
    let uploads = Vec::from_iter(hashes.filter_map(upload_of));
    let is_forced = recipe.is_forced();
    let context = NamedTempFile::new_in(&app.settings.spool_dir).map_err(no_room)?;
    let write = move || {
        let files = uploads.iter().map(|(hash, file)| (hash.clone(), file.path().to_owned())).collect();
        recipe.write(&base, profile, &files, context.as_file()).map(|profile| (profile, context))
    };
    let (profile, context) =
        tokio::task::spawn_blocking(write).await.map_err(|panic| Code::Internal.because(panic))??;

    let (progress, mut lines) = mpsc::channel::<String>(LOG.0);
    let keep_log = async {
        while let Some(line) = lines.recv().await {
            if let Some(build) = builds.0.lock().builds.get_mut(&id).filter(|build| build.log.len() < LOG.0) {
                let message = text::head(line.trim_end(), LOG.1).to_owned();
                build.log.push(LogEntry { timestamp: Timestamp::now(), level: "info", message });
            }
        }
    };
    let options = BuildOptions::default();
    let building = core.runtimes.build_image(Build { context: context.path(), options: &options, is_forced }, progress);
    let (image, ()) = tokio::join!(building, keep_log);
    let Announcement { tags, cpu_count, memory_mb, .. } = request;
    let built =
        Built { id, created_at: Timestamp::now(), image: image?, profile, cpus: cpu_count.map(f64::from), memory_mb };
    let tag = |template: &mut super::Template| {
        template.tags.extend(tags.into_iter().map(|tag| (tag, built.clone())));
        Ok(())
    };
    change(core, template, tag).await
}

#[derive(Deserialize, IntoParams)]
struct Offset {
    /// How many entries of the log have been read.
    #[serde(default, rename = "logsOffset")]
    logs_offset: usize,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Build)]
struct Report {
    #[serde(rename = "templateID")]
    template_id: String,
    #[serde(rename = "buildID")]
    build_id: String,
    status: Status,
    logs: Vec<String>,
    #[serde(rename = "logEntries")]
    log_entries: Vec<LogEntry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Reason>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::BuildFailure)]
struct Reason {
    message: String,
}

async fn status(
    caller: Caller,
    Extension(builds): Extension<Builds>,
    Path((_, id)): Path<(String, Uuid)>,
    Query(Offset { logs_offset }): Query<Offset>,
) -> Reply<Json<Report>> {
    caller.require_server_key()?;
    let mut table = builds.0.lock();
    let progress = table.find(id)?;
    let log_entries = progress.log.get(logs_offset..).unwrap_or_default().to_vec();
    Ok(Json(Report {
        template_id: progress.template.to_string(),
        build_id: id.to_string(),
        status: progress.status,
        logs: log_entries.iter().map(|entry| entry.message.clone()).collect(),
        log_entries,
        reason: progress.failure.clone().map(|message| Reason { message }),
    }))
}
