//! What a conversation has changed in its working directory, as git would see it. It is read from the file history, so
//! the sandbox needs no git.

use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_core::{conversation::Conversation, moments};
use lifeboat_history::{PinnedStep, Scope};
use lifeboat_http::{Caller, Json, Path, Query, Reply, Routes, media};
use lifeboat_protocol::{ConversationId, Result, api::WorkDone};
use lifeboat_runtime::{Moment, Runtime, engine::normal_path};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::history::patch_response;

const MOST_FILES: usize = 20_000;
/// It is held in memory.
const FILE_BYTES: u64 = 64 << 20;

pub fn routes() -> Routes {
    Routes::tagged("history")
        .get("/api/conversations/{id}/changes", "List what a conversation has changed", list_work)
        .about("In its working directory, since its first message. New files that a `.gitignore` ignores are left out.")
        .get("/api/conversations/{id}/patch", "Get the same changes as a patch", get_work_as_patch)
        .about("`git apply` takes it. A file over 4 MiB is only named.")
        .answers::<media::Patch>()
        .get("/api/conversations/{id}/changes/file", "Get a file as it was", get_stored_file)
        .about("Up to 64 MiB. `Lifeboat-Mode` is its mode as git writes it. Of a link, the body is its target.")
        .answers::<media::Binary>()
}

struct Work {
    conversation: Arc<Conversation>,
    runtime: Runtime,
    folder: String,
}

impl Work {
    async fn of(caller: &Caller, id: ConversationId) -> Result<Self> {
        let conversation = caller.conversation(id).await?;
        let runtime = caller.runtime(conversation.runtime_id)?;
        let folder = conversation.snapshot().state.absolute_working_dir(&runtime.record().layout.working_dir);
        Ok(Self { conversation, runtime, folder: normal_path(&folder) })
    }

    async fn start(&self, caller: &Caller) -> Result<PinnedStep> {
        let (runtime, step) = moments::start_of(caller.core(), &self.conversation).await?;
        caller.may_reach(runtime.id()).map(|()| step)
    }

    async fn ends(&self, caller: &Caller, Until { step }: Until) -> Result<[PinnedStep; 2]> {
        Ok([self.start(caller).await?, self.runtime.pin_step(step.map_or(Moment::Latest, Moment::Step)).await?])
    }

    fn scope(&self) -> Scope<'_> {
        Scope { folder: &self.folder, heeds_gitignore: true }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Until {
    /// Up to this step; the latest if absent.
    step: Option<u64>,
}

async fn list_work(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(until): Query<Until>,
) -> Reply<Json<WorkDone>> {
    let work = Work::of(&caller, id).await?;
    let steps = work.ends(&caller, until).await?;
    let (mut items, ignored) = work.runtime.changes_in(&steps, work.scope(), MOST_FILES + 1).await?;
    let truncated = items.len() > MOST_FILES;
    items.truncate(MOST_FILES);
    let [_, latest] = &steps;
    let omission = latest.omission.clone().or(work.runtime.history_status().unsaved_reason);
    Ok(Json(WorkDone { folder: work.folder, step: latest.number, items, truncated, ignored, omission }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Masking {
    /// Hides secrets, for a patch that is to be read and not applied.
    #[serde(default)]
    masked: bool,
}

async fn get_work_as_patch(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(until): Query<Until>,
    Query(Masking { masked }): Query<Masking>,
) -> Reply<Response> {
    let work = Work::of(&caller, id).await?;
    let mut patch = work.runtime.patch(&work.ends(&caller, until).await?, work.scope()).await?;
    if masked {
        caller.core().secrets.output_masker(work.runtime.id(), Some(id)).mask(&mut patch);
    }
    Ok(patch_response(patch))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Version {
    /// Relative to the working directory.
    path: String,
    /// If absent, it is as the conversation found it.
    step: Option<u64>,
}

async fn get_stored_file(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Query(Version { path, step }): Query<Version>,
) -> Reply<Response> {
    let work = Work::of(&caller, id).await?;
    let step = match step {
        Some(number) => work.runtime.pin_step(Moment::Step(number)).await?,
        None => work.start(&caller).await?,
    };
    let file = work.runtime.stored_file(&step, &normal_path(&format!("{}/{path}", work.folder)), FILE_BYTES).await?;
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, [("lifeboat-mode", file.mode)], file.bytes).into_response())
}
