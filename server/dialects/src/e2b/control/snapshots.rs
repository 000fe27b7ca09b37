//! A snapshot is a checkpoint of a sandbox. Its name, if it has one, is a label.

use lifeboat_core::{Core, project_lifecycle};
use lifeboat_http::{Caller, Created, Json, Path, Query, Reply};
use lifeboat_protocol::{
    Code,
    api::CheckpointRequest,
    limits::PATH_BYTES,
    observation::{Cause, Loss, Method, Recovery},
    text,
};
use lifeboat_runtime::Checkpoint;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    find,
    listing::{Page, Paging, place},
};
use crate::e2b::sandbox::{Settings, runtime_id};

const NAME_LABEL: &str = "e2b.name";
/// Present if its caller knew that it would hold no process.
const FILES_ONLY_LABEL: &str = "e2b.files_only";
/// The words of the notices of lost files that its sandbox had yet to tell.
const LOSS_LABEL: &str = "e2b.loss";

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::SnapshotRequest)]
pub struct Request {
    name: Option<String>,
    /// True is refused. If absent, the first command in each sandbox that is made of it is told.
    memory: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Snapshot)]
pub struct Snapshot {
    #[serde(rename = "snapshotID")]
    snapshot_id: String,
    names: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
pub struct Filter {
    #[serde(rename = "sandboxID")]
    sandbox_id: Option<String>,
    name: Option<String>,
}

impl Snapshot {
    fn of(checkpoint: &Checkpoint) -> Self {
        Self {
            snapshot_id: checkpoint.id.to_string(),
            names: Vec::from_iter(checkpoint.labels.get(NAME_LABEL).cloned()),
        }
    }
}

fn all(core: &Core) -> impl Iterator<Item = Checkpoint> + use<> {
    core.checkpoints.list().into_iter().filter(|checkpoint| Settings::in_labels(&checkpoint.spec.labels).is_some())
}

fn goes_by(checkpoint: &Checkpoint, name: &str) -> bool {
    name.parse() == Ok(checkpoint.id) || checkpoint.labels.get(NAME_LABEL).is_some_and(|own| own == name)
}

/// Those with this id or name.
pub fn named(core: &Core, name: &str) -> Vec<Checkpoint> {
    all(core).filter(|checkpoint| goes_by(checkpoint, name)).collect()
}

pub fn is_known_to_hold_only_files(checkpoint: &Checkpoint) -> bool {
    checkpoint.labels.contains_key(FILES_ONLY_LABEL)
}

pub fn loss_in(checkpoint: &Checkpoint) -> Option<Recovery> {
    let message = format!("Before its snapshot was taken: {}", checkpoint.labels.get(LOSS_LABEL)?);
    let lost = vec![Loss::FilesOutsideWorkspace];
    Some(Recovery { cause: Cause::Requested, method: Method::Migrate, lost, message, service: None })
}

pub async fn take(caller: Caller, Path(id): Path<String>, Json(request): Json<Request>) -> Reply<Created<Snapshot>> {
    let sandbox = find(&caller, &id)?;
    if request.memory == Some(true) {
        return Err(Code::Unsupported.because("memory: a snapshot holds every file, and no process").into());
    }
    let request_key = caller.request_key(("e2b snapshots", sandbox.runtime.id()), &request)?;
    let losses = Vec::from_iter(sandbox.untold_losses(caller.core()).await?.into_iter().map(|notice| notice.message));
    let labels = [
        request.name.map(|name| (NAME_LABEL, name)),
        request.memory.map(|_| (FILES_ONLY_LABEL, String::new())),
        (!losses.is_empty()).then(|| (LOSS_LABEL, text::head(&losses.join(" "), PATH_BYTES).to_owned())),
    ];
    let labels = labels.into_iter().flatten().map(|(label, value)| (label.to_owned(), value)).collect();
    let request = CheckpointRequest { labels, ttl_seconds: None };
    let checkpoint =
        project_lifecycle::checkpoint_runtime(caller.core(), sandbox.runtime, request, request_key).await?;
    Ok(Created(Snapshot::of(&checkpoint)))
}

pub async fn list(caller: Caller, Query(filter): Query<Filter>, Query(paging): Query<Paging>) -> Reply<Page<Snapshot>> {
    caller.require_server_key()?;
    let matching = all(caller.core()).filter(|checkpoint| {
        filter.sandbox_id.as_ref().is_none_or(|id| runtime_id(id) == Ok(checkpoint.runtime))
            && filter.name.as_ref().is_none_or(|name| goes_by(checkpoint, name))
    });
    Ok(paging
        .select(matching.map(|checkpoint| (place(checkpoint.created_at, checkpoint.id), checkpoint)), Snapshot::of)?)
}
